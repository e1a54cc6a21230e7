//! Single, blocking attempts at requests about topics and offsets.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings::{self as c, rd_kafka_admin_op_t as Operation, rd_kafka_resp_err_t as Code};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::native::{About, Topic};
use super::{Event, Kind, Native, Queue, array, events, explain, millis, text};
use crate::config::{NewTopic, Properties};
use crate::error::Error;
use crate::record::{TopicName, TopicPartition};

const CLUSTER_DEFAULT: i32 = -1;

/// Why an attempt failed.
#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    pub(crate) reason: String,
    /// Whether asking again may help.
    pub(crate) is_passing: bool,
}

impl Refusal {
    pub(crate) fn passing(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_passing: true }
    }

    pub(crate) fn lasting(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_passing: false }
    }

    fn new(code: Code, reason: String) -> Self {
        use RDKafkaErrorCode::*;
        let is_lasting = matches!(
            code.into(),
            InvalidArgument
                | InvalidTopic
                | InvalidPartitions
                | InvalidReplicationFactor
                | InvalidReplicaAssignment
                | InvalidConfig
                | InvalidRequest
                | PolicyViolation
                | UnsupportedFeature
                | UnsupportedVersion
                | TopicAuthorizationFailed
                | ClusterAuthorizationFailed
                | Authentication
        );
        Self { reason: if reason.is_empty() { explain(code) } else { reason }, is_passing: !is_lasting }
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self::new(code, String::new())
    }
}

/// What tells a topic from an earlier one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TopicId(pub(crate) u128);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// `None` from a broker that is too old to have ids.
    pub(crate) id: Option<TopicId>,
    pub(crate) partitions: i32,
    /// Of its first partition.
    pub(crate) replicas: i32,
}

/// Its callers check topic names first, and give each topic or partition once.
pub(crate) struct AdminClient {
    // Dropped in this order.
    main: Queue,
    client: Native,
}

impl AdminClient {
    pub(crate) fn new(properties: &Properties) -> Result<Self, Error> {
        let client = Native::new(Kind::Producer, properties, events::ERROR)?;
        Ok(Self { main: Queue::main(&client), client })
    }

    /// Waits until the cluster answers. Call it before anything else.
    pub(crate) fn connect(&self, properties: &Properties) -> Result<(), Error> {
        self.client.connect(&self.main, properties)
    }

    /// The last trouble with a connection since this was last called. Calling it keeps those from piling up.
    pub(crate) fn take_connection_error(&self) -> Option<String> {
        self.main.errors().last().map(|(_, reason)| reason)
    }

    pub(crate) fn topic_names(&self, timeout: Duration) -> Result<Vec<TopicName>, Refusal> {
        Ok(self.client.metadata(About::AllTopics, timeout)?.topic_names().map(TopicName::from).collect())
    }

    /// Describes those of `topics` that exist, and creates none.
    pub(crate) fn describe(
        &self,
        topics: &[TopicName],
        timeout: Duration,
    ) -> Result<Vec<(TopicName, TopicInfo)>, Refusal> {
        let Some(first) = topics.first() else { return Ok(Vec::new()) };
        // Left to itself librdkafka asks the last controller that it heard of, and waits if that one is down.
        let alive =
            self.client.metadata(About::Topic(&Topic::new(&self.client, first)?), timeout)?.answered_by();
        let names = topics.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the collection copies the names, and the request copies the collection.
        let event = self.request(
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            alive,
            timeout,
            |options, queue| unsafe {
                let collection =
                    c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
                c::rd_kafka_DescribeTopics(self.client.ptr(), collection, options, queue);
                c::rd_kafka_TopicCollection_destroy(collection);
            },
        )?;

        let (mut found, mut count) = (Vec::new(), 0);
        // SAFETY: everything that is read here belongs to `event`.
        unsafe {
            let result = c::rd_kafka_event_DescribeTopics_result(event.ptr());
            for &topic in array(c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count), count) {
                let name = TopicName::from(&*text(c::rd_kafka_TopicDescription_name(topic)));
                match c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)) {
                    Code::RD_KAFKA_RESP_ERR_NO_ERROR => {}
                    Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                    code => return Err(Refusal::new(code, format!("`{name}`: {}", explain(code)))),
                }
                let (uuid, mut partitions, mut replicas) =
                    (c::rd_kafka_TopicDescription_topic_id(topic), 0, 0);
                if let [first, ..] =
                    array(c::rd_kafka_TopicDescription_partitions(topic, &raw mut partitions), partitions)
                {
                    c::rd_kafka_TopicPartitionInfo_replicas(*first, &raw mut replicas);
                }
                let high = u128::from(c::rd_kafka_Uuid_most_significant_bits(uuid).cast_unsigned());
                let id =
                    high << 64 | u128::from(c::rd_kafka_Uuid_least_significant_bits(uuid).cast_unsigned());
                let [partitions, replicas] =
                    [partitions, replicas].map(|count| count.try_into().unwrap_or(i32::MAX));
                found.push((name, TopicInfo { id: (id != 0).then_some(TopicId(id)), partitions, replicas }));
            }
        }
        Ok(found)
    }

    /// Creates the topics. One that exists already is no error.
    pub(crate) fn create(&self, topics: &[&NewTopic], timeout: Duration) -> Result<(), Refusal> {
        let owned = topics.iter().map(|topic| NativeNewTopic::new(topic)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = owned.iter().map(|topic| topic.0).collect();
        // SAFETY: the request copies the topics.
        let event = self.request(
            Operation::RD_KAFKA_ADMIN_OP_CREATETOPICS,
            None,
            timeout,
            |options, queue| unsafe {
                c::rd_kafka_CreateTopics(
                    self.client.ptr(),
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    options,
                    queue,
                );
            },
        )?;

        let mut count = 0;
        // SAFETY: everything that is read here belongs to `event`.
        unsafe {
            let result = c::rd_kafka_event_CreateTopics_result(event.ptr());
            for &topic in array(c::rd_kafka_CreateTopics_result_topics(result, &raw mut count), count) {
                let code = c::rd_kafka_topic_result_error(topic);
                if !matches!(
                    code,
                    Code::RD_KAFKA_RESP_ERR_NO_ERROR | Code::RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS
                ) {
                    let Refusal { reason, is_passing } =
                        Refusal::new(code, text(c::rd_kafka_topic_result_error_string(topic)).into());
                    let name = text(c::rd_kafka_topic_result_name(topic));
                    let reason = if topics.len() == 1 { reason } else { format!("`{name}`: {reason}") };
                    return Err(Refusal { reason, is_passing });
                }
            }
        }
        Ok(())
    }

    /// Empty for a topic that does not exist.
    pub(crate) fn topic_settings(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<BTreeMap<String, String>, Refusal> {
        let name = c_string(topic)?;
        // SAFETY: the resource copies the name, and the request copies the resource.
        let event = self.request(
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
            None,
            timeout,
            |options, queue| unsafe {
                let mut resource = c::rd_kafka_ConfigResource_new(
                    c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
                    name.as_ptr(),
                );
                c::rd_kafka_DescribeConfigs(self.client.ptr(), &raw mut resource, 1, options, queue);
                c::rd_kafka_ConfigResource_destroy(resource);
            },
        )?;

        let (mut resources, mut entries) = (0, 0);
        // SAFETY: everything that is read here belongs to `event`.
        unsafe {
            let result = c::rd_kafka_event_DescribeConfigs_result(event.ptr());
            let found =
                array(c::rd_kafka_DescribeConfigs_result_resources(result, &raw mut resources), resources);
            let Some(&resource) = found.first() else { return Ok(BTreeMap::new()) };
            match c::rd_kafka_ConfigResource_error(resource) {
                Code::RD_KAFKA_RESP_ERR_NO_ERROR => {}
                Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => return Ok(BTreeMap::new()),
                code => return Err(code.into()),
            }
            let entries = array(c::rd_kafka_ConfigResource_configs(resource, &raw mut entries), entries);
            let read = |&entry| {
                (
                    text(c::rd_kafka_ConfigEntry_name(entry)).into(),
                    text(c::rd_kafka_ConfigEntry_value(entry)).into(),
                )
            };
            Ok(entries.iter().map(read).collect())
        }
    }

    /// The first offset with `timestamp` or a later one, for those partitions that have one.
    /// As in the protocol, -2 asks for the start of the log and -1 for its end.
    pub(crate) fn offsets(
        &self,
        partitions: &[TopicPartition],
        timestamp: i64,
        timeout: Duration,
    ) -> Result<Vec<(TopicPartition, i64)>, Refusal> {
        let mut list = TopicPartitionList::with_capacity(partitions.len());
        for name in partitions {
            let added = list.add_partition_offset(&name.topic, name.partition, Offset::from_raw(timestamp));
            added.map_err(|error| Refusal::lasting(error.to_string()))?;
        }
        // SAFETY: the client and the list are live.
        match unsafe { c::rd_kafka_offsets_for_times(self.client.ptr(), list.ptr(), millis(timeout)) } {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => {}
            code => return Err(code.into()),
        }
        let mut found = Vec::new();
        // SAFETY: the elements live as long as `list`.
        unsafe {
            for element in array((*list.ptr()).elems, list.count()) {
                let name = TopicPartition::new(&*text(element.topic), element.partition);
                if element.err != Code::RD_KAFKA_RESP_ERR_NO_ERROR {
                    return Err(Refusal::new(element.err, format!("{name}: {}", explain(element.err))));
                } else if element.offset >= 0 {
                    found.push((name, element.offset));
                } else if timestamp < 0 {
                    return Err(Refusal::passing(format!("{name}: its leader gave no offset")));
                }
            }
        }
        Ok(found)
    }

    /// Has `send` make a request of `broker`, or else of the controller, and waits for the answer.
    fn request(
        &self,
        operation: Operation,
        broker: Option<i32>,
        timeout: Duration,
        send: impl FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> Result<Event, Refusal> {
        let queue = Queue::new(&self.client);
        // SAFETY: the request copies the options. The setters write no message into a buffer of size 0.
        unsafe {
            let options = c::rd_kafka_AdminOptions_new(self.client.ptr(), operation);
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis(timeout), ptr::null_mut(), 0);
            if let Some(broker) = broker {
                c::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            }
            send(options, queue.ptr());
            c::rd_kafka_AdminOptions_destroy(options);
        }
        // librdkafka answers by the timeout, if only to say that it has passed.
        let event = queue.poll(timeout + Duration::from_secs(1)).ok_or(Code::RD_KAFKA_RESP_ERR__TIMED_OUT)?;
        event.error().map_or(Ok(event), |(code, reason)| Err(Refusal::new(code, reason)))
    }
}

fn c_string(text: &str) -> Result<CString, Refusal> {
    CString::new(text).map_err(|_| Refusal::lasting(format!("{text:?} has a NUL character in it")))
}

struct NativeNewTopic(*mut c::rd_kafka_NewTopic_t);

impl NativeNewTopic {
    fn new(topic: &NewTopic) -> Result<Self, Refusal> {
        let name = c_string(&topic.name)?;
        let (partitions, replicas) =
            (topic.partitions.unwrap_or(CLUSTER_DEFAULT), topic.replicas.unwrap_or(CLUSTER_DEFAULT));
        let mut message = [0; 256];
        // SAFETY: the strings are copied, and the buffer has the size given and stays NUL-terminated.
        unsafe {
            let native = c::rd_kafka_NewTopic_new(
                name.as_ptr(),
                partitions,
                replicas,
                message.as_mut_ptr(),
                message.len(),
            );
            if native.is_null() {
                return Err(Refusal::lasting(text(message.as_ptr())));
            }
            let native = Self(native);
            for (setting, value) in &topic.config {
                c::rd_kafka_NewTopic_set_config(
                    native.0,
                    c_string(setting)?.as_ptr(),
                    c_string(value)?.as_ptr(),
                );
            }
            Ok(native)
        }
    }
}

impl Drop for NativeNewTopic {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_NewTopic_destroy(self.0) };
    }
}
