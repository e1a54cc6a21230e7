//! What topics there are, and how they are laid out and set.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::time::Duration;

use serde::Serialize;

use super::{AdminClient, AdminError, Options, c_strings, items};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind, rd_kafka_admin_op_t as Operation};
use crate::client::rdkafka::native::{About, Topic};
use crate::client::rdkafka::text;
use crate::record::TopicName;

/// What tells a topic from an earlier one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TopicId(pub(crate) u128);

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    /// `None` from a broker that is too old to have ids.
    pub(crate) id: Option<TopicId>,
    #[cfg(feature = "cli")]
    pub(crate) is_internal: bool,
    /// In order, from 0.
    pub(crate) partitions: Vec<Placement>,
}

impl Layout {
    pub(crate) fn partition(&self, partition: i32) -> Option<&Placement> {
        self.partitions.get(usize::try_from(partition).ok()?)
    }
}

/// For each topic that exists, its layout or why that may not be read.
pub(crate) type Layouts = BTreeMap<TopicName, Result<Layout, AdminError>>;

/// The brokers that have a partition.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Placement {
    pub(crate) partition: i32,
    pub(crate) leader: Option<i32>,
    pub(crate) replicas: Vec<i32>,
    pub(crate) isr: Vec<i32>,
}

/// A topic's settings by name, each with who set it.
pub(crate) type Settings = BTreeMap<String, (String, SetBy)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SetBy {
    Nobody,
    Cluster,
    Topic,
}

impl AdminClient {
    pub(crate) fn topic_names(&self, timeout: Duration) -> Result<Vec<TopicName>, AdminError> {
        Ok(self.client.metadata(About::AllTopics, timeout)?.topic_names().map(TopicName::from).collect())
    }

    /// Describes those of `topics` that exist, and creates none.
    pub(crate) fn describe(
        &self,
        topics: &[TopicName],
        timeout: Duration,
    ) -> Result<BTreeMap<TopicName, Layout>, AdminError> {
        self.describe_each(topics, timeout)?.into_iter().map(|(name, layout)| Ok((name, layout?))).collect()
    }

    /// Like [`describe`](Self::describe), but a topic that is refused for good does not fail the others.
    pub(crate) fn describe_each(
        &self,
        topics: &[TopicName],
        timeout: Duration,
    ) -> Result<Layouts, AdminError> {
        let Some(first) = topics.first() else { return Ok(BTreeMap::new()) };
        // Left to itself librdkafka asks the last controller that it heard of, and waits if that one is down.
        let alive =
            self.client.metadata(About::Topic(&Topic::new(&self.client, first)?), timeout)?.answered_by();
        let names = c_strings(topics)?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the collection copies the names, and the request copies the collection.
        let send = |options: Options, queue| unsafe {
            let collection =
                c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            c::rd_kafka_DescribeTopics(self.client.ptr(), collection, options, queue);
            c::rd_kafka_TopicCollection_destroy(collection);
        };
        let event = self.request(Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, alive, timeout, send)?;

        let mut found = BTreeMap::new();
        // SAFETY: everything that is read here belongs to `event`.
        unsafe {
            let result = c::rd_kafka_event_DescribeTopics_result(event.ptr());
            for &topic in items(|count| c::rd_kafka_DescribeTopics_result_topics(result, count)) {
                let name = TopicName::from(&*text(c::rd_kafka_TopicDescription_name(topic)));
                match c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)) {
                    ErrorCode::NONE => drop(found.insert(name, Ok(layout(topic)))),
                    code if code.kind() == ErrorKind::UnknownTopicOrPartition => {}
                    code => match AdminError::from(code).about(&name) {
                        admin_error if admin_error.is_retriable => return Err(admin_error),
                        admin_error => drop(found.insert(name, Err(admin_error))),
                    },
                }
            }
        }
        Ok(found)
    }

    /// The settings of those of `topics` that exist.
    pub(crate) fn topic_settings(
        &self,
        topics: &[TopicName],
        timeout: Duration,
    ) -> Result<BTreeMap<TopicName, Settings>, AdminError> {
        let names = c_strings(topics)?;
        // SAFETY: each resource copies its name, and the request copies the resources.
        let send = |options: Options, queue| unsafe {
            let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let mut resources: Vec<_> =
                names.iter().map(|name| c::rd_kafka_ConfigResource_new(kind, name.as_ptr())).collect();
            let (first, count) = (resources.as_mut_ptr(), resources.len());
            c::rd_kafka_DescribeConfigs(self.client.ptr(), first, count, options, queue);
            c::rd_kafka_ConfigResource_destroy_array(first, count);
        };
        let event = self.request(Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, None, timeout, send)?;

        let mut found = BTreeMap::new();
        // SAFETY: everything that is read here belongs to `event`.
        unsafe {
            let result = c::rd_kafka_event_DescribeConfigs_result(event.ptr());
            for &resource in items(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count)) {
                let name = TopicName::from(&*text(c::rd_kafka_ConfigResource_name(resource)));
                match c::rd_kafka_ConfigResource_error(resource) {
                    ErrorCode::NONE => drop(found.insert(name, settings(resource))),
                    code if code.kind() == ErrorKind::UnknownTopicOrPartition => {}
                    code => return Err(code.into()),
                }
            }
        }
        Ok(found)
    }
}

/// # Safety
/// `topic` is live.
unsafe fn layout(topic: *const c::rd_kafka_TopicDescription_t) -> Layout {
    // SAFETY: everything that is read here belongs to `topic`. A partition with no leader has a null one.
    unsafe {
        let ids = |nodes: &[*const c::rd_kafka_Node_t]| {
            nodes.iter().map(|&node| c::rd_kafka_Node_id(node)).collect()
        };
        let placement = |&info| Placement {
            partition: c::rd_kafka_TopicPartitionInfo_partition(info),
            leader: c::rd_kafka_TopicPartitionInfo_leader(info)
                .as_ref()
                .map(|node| c::rd_kafka_Node_id(node)),
            replicas: ids(items(|count| c::rd_kafka_TopicPartitionInfo_replicas(info, count))),
            isr: ids(items(|count| c::rd_kafka_TopicPartitionInfo_isr(info, count))),
        };
        let mut partitions: Vec<Placement> =
            items(|count| c::rd_kafka_TopicDescription_partitions(topic, count))
                .iter()
                .map(placement)
                .collect();
        partitions.sort_unstable_by_key(|placement| placement.partition);
        let uuid = c::rd_kafka_TopicDescription_topic_id(topic);
        let high = u128::from(c::rd_kafka_Uuid_most_significant_bits(uuid).cast_unsigned());
        let id = high << 64 | u128::from(c::rd_kafka_Uuid_least_significant_bits(uuid).cast_unsigned());
        Layout {
            id: (id != 0).then_some(TopicId(id)),
            #[cfg(feature = "cli")]
            is_internal: c::rd_kafka_TopicDescription_is_internal(topic) != 0,
            partitions,
        }
    }
}

/// # Safety
/// `resource` is a live topic.
unsafe fn settings(resource: *const c::rd_kafka_ConfigResource_t) -> Settings {
    const DEFAULT_CONFIG: c_int = c::rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DEFAULT_CONFIG as c_int;
    const DYNAMIC_TOPIC_CONFIG: c_int =
        c::rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG as c_int;
    // SAFETY: everything that is read here belongs to `resource`.
    unsafe {
        let read = |&entry| {
            let set_by = match c::rd_kafka_ConfigEntry_source(entry) {
                DEFAULT_CONFIG => SetBy::Nobody,
                DYNAMIC_TOPIC_CONFIG => SetBy::Topic,
                _ => SetBy::Cluster,
            };
            let (name, value) = (c::rd_kafka_ConfigEntry_name(entry), c::rd_kafka_ConfigEntry_value(entry));
            (text(name).into_owned(), (text(value).into_owned(), set_by))
        };
        items(|count| c::rd_kafka_ConfigResource_configs(resource, count)).iter().map(read).collect()
    }
}
