//! The admin client, on librdkafka's admin API.
//!
//! The rdkafka crate's `AdminClient` has five of these requests, but it reads a broker's error code as a Rust enum, which
//! is undefined behaviour for a code newer than librdkafka, and it discards the broker's error messages.

mod request;
mod response;

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use self::request::{AdminArg, Request};
use super::ffi::{self as c, ErrorCode, ErrorKind, events, millis, text};
use super::list::List;
use super::native::{About, Kind, Native, TopicHandle};
use super::queue::{Queue, QueueName};
use crate::client::admin::{
    AdminAttempt, AdminClient, AdminError, AdminResult, ClusterInfo, GroupDescription, GroupListing,
    LayoutResults, LogEnd, OffsetSpec, PartitionErrors, PartitionOffsets, Positions, SettingsByTopic,
    topics_of,
};
use crate::config::{NewTopic, Properties};
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::epoch_millis;
use crate::record::{TopicName, TopicPartition};

/// The timestamps with which ListOffsets asks for the start and the end of a log.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

pub(crate) struct RdkafkaAdmin {
    main: Queue,
    client: Native,
    /// The broker that last answered a request for metadata.
    last_broker: Mutex<Option<i32>>,
}

impl RdkafkaAdmin {
    /// Blocks until the cluster answers. A broker that leaves a request unanswered for `hung_after` is disconnected.
    pub(crate) fn connect(mut properties: Properties, hung_after: Duration) -> Result<Self, Error> {
        // A request's own timeout leaves the connection open, and librdkafka would go on asking that broker for metadata.
        properties.set_default("socket.timeout.ms", hung_after.as_millis());
        let client = Native::new(Kind::Producer, &properties, events::ERROR)?;
        let main = Queue::open(&client, QueueName::Main);
        let last_broker = Mutex::new(client.connect(&main, &properties)?.answered_by);
        Ok(Self { main, client, last_broker })
    }
}

impl AdminClient for RdkafkaAdmin {
    fn cluster_id(&self) -> String {
        // SAFETY: the client is live. The id is null, or a string that we must free, which the rdkafka crate fails to do.
        unsafe {
            let native = c::rd_kafka_clusterid(self.client.ptr(), 0);
            let id = text(native).into_owned();
            c::rd_kafka_mem_free(self.client.ptr(), native.cast());
            id
        }
    }

    fn take_connection_error(&self) -> Option<String> {
        self.main.errors().last().map(|(_, reason)| reason)
    }

    fn attempt(&self, timeout: Duration) -> Box<dyn AdminAttempt + '_> {
        Box::new(RdkafkaAttempt { client: &self.client, last_broker: &self.last_broker, timeout })
    }
}

struct RdkafkaAttempt<'client> {
    client: &'client Native,
    last_broker: &'client Mutex<Option<i32>>,
    timeout: Duration,
}

impl RdkafkaAttempt<'_> {
    fn request(&self) -> Request<'_> {
        Request::new(self.client, None, self.timeout)
    }
}

impl AdminAttempt for RdkafkaAttempt<'_> {
    fn describe_cluster(&self) -> AdminResult<ClusterInfo> {
        self.request().send(c::rd_kafka_DescribeCluster).read(response::cluster)
    }

    fn list_topics(&self) -> AdminResult<Vec<TopicName>> {
        Ok(self.client.metadata(About::AllTopics, self.timeout)?.topics)
    }

    fn describe_topics(&self, topics: &[TopicName]) -> AdminResult<LayoutResults> {
        let Some(first) = topics.first() else { return Ok(LayoutResults::new()) };
        // By default librdkafka asks the last controller that it heard of, and waits if that broker is down. So the
        // request goes to the broker that answered last time, while a probe finds out which one answers now.
        let ask = |broker| Request::new(self.client, broker, self.timeout).describe_topics(topics);
        let last = *self.last_broker.lock();
        let early = last.map(|_| ask(last)).transpose()?;
        let topic = TopicHandle::new(self.client, first)?;
        let now = self.client.metadata(About::Topic(&topic), self.timeout)?.answered_by;
        *self.last_broker.lock() = now;
        let early = early.filter(|early| now == last || early.has_result());
        early.map_or_else(|| ask(now), Ok)?.read(response::layouts)
    }

    fn topic_settings(&self, topics: &[TopicName]) -> AdminResult<SettingsByTopic> {
        let resources = topics.iter().map(|topic| request::topic_resource(topic));
        self.request().send_with(c::rd_kafka_DescribeConfigs, resources)?.read(response::settings)
    }

    fn create_topics(&self, topics: &[&NewTopic], replicas: &[Vec<i32>]) -> AdminResult<usize> {
        let topics = topics.iter().map(|topic| request::new_topic(topic, replicas));
        self.request().send_with(c::rd_kafka_CreateTopics, topics)?.read(|result| {
            let topics = result.items(c::rd_kafka_CreateTopics_result_topics);
            response::check_topics(topics, Some(ErrorKind::TopicAlreadyExists))
        })
    }

    fn create_partitions(&self, topic: &str, total: usize, replicas: &[Vec<i32>]) -> AdminResult<()> {
        let partitions = request::new_partitions(topic, total, replicas);
        self.request().send_with(c::rd_kafka_CreatePartitions, [partitions])?.read(|result| {
            response::check_topics(result.items(c::rd_kafka_CreatePartitions_result_topics), None).map(drop)
        })
    }

    fn delete_topics(&self, topics: &[TopicName]) -> AdminResult<()> {
        let (new, destroy) = (c::rd_kafka_DeleteTopic_new, c::rd_kafka_DeleteTopic_destroy);
        let topics = topics.iter().map(|topic| AdminArg::named(topic, new, destroy));
        self.request().send_with(c::rd_kafka_DeleteTopics, topics)?.read(|result| {
            let topics = result.items(c::rd_kafka_DeleteTopics_result_topics);
            response::check_topics(topics, Some(ErrorKind::UnknownTopicOrPartition)).map(drop)
        })
    }

    fn list_offsets(&self, partitions: &[TopicPartition], spec: OffsetSpec) -> AdminResult<Positions> {
        // Describing the topics also refreshes the leaders that librdkafka has cached.
        let layouts = self.describe_topics(&topics_of(partitions))?;
        for name in partitions {
            let layout = layouts.get(&name.topic).map(Result::as_ref).transpose().map_err(Clone::clone)?;
            if layout.and_then(|layout| layout.partition(name.partition)).is_none() {
                return Err(AdminError::retriable(format!("there is no partition {name}")));
            }
        }
        let timestamp = match spec {
            OffsetSpec::Earliest => EARLIEST,
            OffsetSpec::Latest => LATEST,
            OffsetSpec::Time(time) => epoch_millis(time),
        };
        let list = list_of(partitions.iter().map(|name| (name, timestamp)));
        // SAFETY: the client and the list are live.
        match unsafe { c::rd_kafka_offsets_for_times(self.client.ptr(), list.ptr(), millis(self.timeout)) } {
            ErrorCode::NONE => {}
            code => return Err(code.into()),
        }
        let found = response::positions(list.entries())?;
        match partitions.iter().find(|name| timestamp < 0 && !found.contains_key(name)) {
            Some(name) => Err(AdminError::retriable("its leader gave no offset").about(name)),
            None => Ok(found),
        }
    }

    fn log_ends(&self, by_leader: &[Vec<TopicPartition>]) -> BTreeMap<TopicPartition, LogEnd> {
        use c::rd_kafka_IsolationLevel_t::*;
        let send = |partitions: &Vec<TopicPartition>| {
            let list = list_of(partitions.iter().map(|name| (name, LATEST)));
            [RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED, RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED]
                .map(|level| self.request().list_offsets(&list, level))
        };
        let mut ends = BTreeMap::new();
        for requests in Vec::from_iter(by_leader.iter().map(send)) {
            let [stable, high] = requests.map(|sent| sent.read(response::offsets).unwrap_or_default());
            for (name, stable) in stable {
                let Some(&high) = high.get(&name) else { continue };
                // The log may grow between the two requests, which the broker can receive in either order.
                ends.insert(name, LogEnd { high_watermark: high.max(stable), last_stable: high.min(stable) });
            }
        }
        ends
    }

    fn list_groups(&self) -> AdminResult<Vec<GroupListing>> {
        self.request().send(c::rd_kafka_ListConsumerGroups).read(response::listings)
    }

    fn describe_groups(&self, groups: &[String]) -> AdminResult<Vec<GroupDescription>> {
        self.request().describe_groups(groups)?.read(response::groups)
    }

    fn group_offsets(&self, groups: &[String]) -> AdminResult<Vec<Positions>> {
        // librdkafka takes one group per request, so all the requests are sent before the first is awaited.
        let send = |group: &String| {
            let (new, destroy) =
                (c::rd_kafka_ListConsumerGroupOffsets_new, c::rd_kafka_ListConsumerGroupOffsets_destroy);
            let all_partitions = AdminArg::group_partitions(group, None, new, destroy);
            self.request().send_with(c::rd_kafka_ListConsumerGroupOffsets, [all_partitions])
        };
        let read = |sent: AdminResult<Request<'_>>| {
            let groups = c::rd_kafka_ListConsumerGroupOffsets_result_groups;
            sent?.read(|result| response::positions(result.group_partitions(groups)?))
        };
        Vec::from_iter(groups.iter().map(send)).into_iter().map(read).collect()
    }

    fn alter_group_offsets(&self, group: &str, offsets: &PartitionOffsets) -> AdminResult<()> {
        let list = list_of(offsets.iter().map(|(name, offset)| (name, *offset)));
        let (new, destroy) =
            (c::rd_kafka_AlterConsumerGroupOffsets_new, c::rd_kafka_AlterConsumerGroupOffsets_destroy);
        let change = AdminArg::group_partitions(group, Some(&list), new, destroy);
        self.request().send_with(c::rd_kafka_AlterConsumerGroupOffsets, [change])?.read(|result| {
            let entries = result.group_partitions(c::rd_kafka_AlterConsumerGroupOffsets_result_groups)?;
            if entries.iter().any(|entry| entry.code().kind() == ErrorKind::UnknownMemberId) {
                return Err(AdminError::fatal("the group has become active"));
            }
            response::positions(entries).map(drop)
        })
    }

    fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> AdminResult<PartitionErrors> {
        let (new, destroy) =
            (c::rd_kafka_DeleteConsumerGroupOffsets_new, c::rd_kafka_DeleteConsumerGroupOffsets_destroy);
        let change = AdminArg::group_partitions(group, Some(&List::of(partitions)), new, destroy);
        self.request().send_with(c::rd_kafka_DeleteConsumerGroupOffsets, [change])?.read(|result| {
            let entries = result.group_partitions(c::rd_kafka_DeleteConsumerGroupOffsets_result_groups)?;
            let refused = entries.iter().filter(|entry| entry.code().is_error());
            Ok(refused.map(|entry| (entry.name(), entry.code().to_string())).collect())
        })
    }

    fn delete_group(&self, group: &str) -> AdminResult<()> {
        let group = AdminArg::named(group, c::rd_kafka_DeleteGroup_new, c::rd_kafka_DeleteGroup_destroy);
        let sent = self.request().send_with(c::rd_kafka_DeleteGroups, [group])?;
        sent.read(|result| result.group_partitions(c::rd_kafka_DeleteGroups_result_groups).map(drop))
    }
}

/// A topic's `max.message.bytes`, through a producer's own connections.
pub(super) fn batch_limit(client: &Native, topic: &str, timeout: Duration) -> AdminResult<usize> {
    // This finds a broker that is up, and may make it create the topic.
    let probe = client.metadata(About::Topic(&TopicHandle::new(client, topic)?), timeout)?;
    let request = Request::new(client, probe.answered_by, timeout);
    let sent = request.send_with(c::rd_kafka_DescribeConfigs, [request::topic_resource(topic)])?;
    let (_, settings) = sent
        .read(response::settings)?
        .pop_first()
        .ok_or_else(|| AdminError::retriable("the broker does not know of the topic"))?;
    let limit = settings.get("max.message.bytes").and_then(|(value, _)| value.parse().ok());
    limit.ok_or_else(|| AdminError::fatal("the broker gave no `max.message.bytes`"))
}

fn list_of<'a>(offsets: impl Iterator<Item = (&'a TopicPartition, i64)>) -> List {
    let mut list = List::new();
    for (name, offset) in offsets {
        list.add(&name.topic, name.partition).set_position(Position::without_epoch(offset));
    }
    list
}
