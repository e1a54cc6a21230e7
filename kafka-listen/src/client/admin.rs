//! The admin client's interface, and the plain data that it returns.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the binary changes topics and groups"))]

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::config::NewTopic;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// The most topics to give to one call of [`AdminAttempt::topic_settings`] or [`AdminAttempt::delete_topics`].
/// The cost of a call may grow with the square of its list's length.
pub(crate) const TOPICS_PER_CALL: usize = 500;

/// The most groups to give to one call, for the same reason.
pub(crate) const GROUPS_PER_CALL: usize = 100;

/// A connection to a cluster. Dropping it may block. `crate::admin` adds retries and deadlines.
pub(crate) trait AdminClient: Send + Sync {
    /// Makes no request. The id is empty if the brokers are too old to have one.
    fn cluster_id(&self) -> String;

    /// Returns the last connection error since the previous call. Errors are kept until they are taken.
    fn take_connection_error(&self) -> Option<String>;

    /// Starts an attempt, in which each request to a broker may take up to `timeout`.
    fn attempt(&self, timeout: Duration) -> Box<dyn AdminAttempt + '_>;
}

/// The blocking requests of one attempt.
///
/// Callers check topic names first, pass no empty list of names, and name each topic, partition or group once.
pub(crate) trait AdminAttempt {
    fn describe_cluster(&self) -> AdminResult<ClusterInfo>;

    fn list_topics(&self) -> AdminResult<Vec<TopicName>>;

    /// Leaves out the topics that do not exist, and never makes a broker create one.
    fn describe_topics(&self, topics: &[TopicName]) -> AdminResult<LayoutResults>;

    /// Leaves out the topics that do not exist.
    fn topic_settings(&self, topics: &[TopicName]) -> AdminResult<SettingsByTopic>;

    /// Returns how many of the topics existed already. `replicas` is empty, or lists the brokers of each partition.
    fn create_topics(&self, topics: &[&NewTopic], replicas: &[Vec<i32>]) -> AdminResult<usize>;

    /// Grows a topic to `total` partitions. `replicas` is empty, or lists the brokers of each added partition.
    fn create_partitions(&self, topic: &str, total: usize, replicas: &[Vec<i32>]) -> AdminResult<()>;

    /// A topic that does not exist is not an error.
    fn delete_topics(&self, topics: &[TopicName]) -> AdminResult<()>;

    /// A partition that does not exist is a retriable error. For a time, partitions with no record that late are left out.
    fn list_offsets(&self, partitions: &[TopicPartition], spec: OffsetSpec) -> AdminResult<Positions>;

    /// Each list in `by_leader` holds one broker's partitions. A broker that does not answer costs only its own entries.
    fn log_ends(&self, by_leader: &[Vec<TopicPartition>]) -> BTreeMap<TopicPartition, LogEnd>;

    /// Fails unless every broker answers, since each broker knows only the groups that it coordinates.
    fn list_groups(&self) -> AdminResult<Vec<GroupListing>>;

    /// Keeps the order of `groups`. A group that does not exist is described as `Dead`.
    fn describe_groups(&self, groups: &[String]) -> AdminResult<Vec<GroupDescription>>;

    /// Returns all the committed offsets of each group, in the order of `groups`.
    fn group_offsets(&self, groups: &[String]) -> AdminResult<Vec<Positions>>;

    /// Commits offsets, with empty metadata, for a group that has no members.
    fn alter_group_offsets(&self, group: &str, offsets: &PartitionOffsets) -> AdminResult<()>;

    /// Returns the partitions that the coordinator refused, each with the reason.
    fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> AdminResult<PartitionErrors>;

    fn delete_group(&self, group: &str) -> AdminResult<()>;
}

pub(crate) type AdminResult<T> = Result<T, AdminError>;
pub(crate) type PartitionOffsets = BTreeMap<TopicPartition, i64>;
pub(crate) type PartitionErrors = BTreeMap<TopicPartition, String>;
pub(crate) type Positions = BTreeMap<TopicPartition, Position>;
pub(crate) type TopicLayouts = BTreeMap<TopicName, TopicLayout>;
/// Each topic's layout, or the fatal error that concerns that topic alone, such as a missing permission.
pub(crate) type LayoutResults = BTreeMap<TopicName, AdminResult<TopicLayout>>;
/// A topic's settings by name, each with its value and who set it.
pub(crate) type TopicSettings = BTreeMap<String, (String, SetBy)>;
pub(crate) type SettingsByTopic = BTreeMap<TopicName, TopicSettings>;

/// Why an attempt failed.
#[derive(Debug, Clone)]
pub(crate) struct AdminError {
    pub(crate) reason: String,
    pub(crate) is_retriable: bool,
}

impl AdminError {
    pub(crate) fn retriable(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_retriable: true }
    }

    pub(crate) fn fatal(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_retriable: false }
    }

    /// Adds the name of the topic, partition or group that the error concerns.
    pub(crate) fn about(self, name: impl Display) -> Self {
        Self { reason: format!("`{name}`: {}", self.reason), ..self }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct ClusterInfo {
    pub(crate) cluster_id: String,
    /// The brokers that are up, sorted by id.
    pub(crate) brokers: Vec<BrokerInfo>,
}

#[derive(Debug, Serialize)]
pub(crate) struct BrokerInfo {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
}

/// Distinguishes a topic from an earlier topic of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TopicId(pub(crate) u128);

#[derive(Debug, Clone)]
pub(crate) struct TopicLayout {
    /// `None` if the brokers are too old to have topic ids.
    pub(crate) id: Option<TopicId>,
    pub(crate) is_internal: bool,
    /// Sorted by partition number, from 0.
    pub(crate) partitions: Vec<PartitionInfo>,
}

impl TopicLayout {
    pub(crate) fn partition(&self, partition: i32) -> Option<&PartitionInfo> {
        self.partitions.get(usize::try_from(partition).ok()?)
    }

    pub(crate) fn partition_count(&self) -> i32 {
        self.partitions.len().try_into().unwrap_or(i32::MAX)
    }
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct PartitionInfo {
    pub(crate) partition: i32,
    pub(crate) leader: Option<i32>,
    pub(crate) replicas: Vec<i32>,
    pub(crate) isr: Vec<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SetBy {
    /// The setting has Kafka's default value.
    Nobody,
    Cluster,
    Topic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OffsetSpec {
    Earliest,
    /// The last stable offset, which is the start of the oldest open transaction if there is one.
    Latest,
    /// The first record with this timestamp or a later one.
    Time(SystemTime),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogEnd {
    pub(crate) high_watermark: i64,
    /// The start of the oldest open transaction, or else the high watermark.
    pub(crate) last_stable: i64,
}

#[derive(Debug, Serialize)]
pub(crate) struct GroupListing {
    pub(crate) group: String,
    /// `Classic` or `Consumer`.
    #[serde(rename = "type")]
    pub(crate) kind: String,
    /// Spelt as in Kafka's tools, except that `Assigning` and `Reconciling` are reported as `Unknown`.
    pub(crate) state: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct GroupDescription {
    #[serde(flatten)]
    pub(crate) listing: GroupListing,
    pub(crate) coordinator: Option<BrokerInfo>,
    pub(crate) assignment_strategy: String,
    pub(crate) members: Vec<MemberDescription>,
}

impl GroupDescription {
    pub(crate) fn exists(&self) -> bool {
        self.listing.state != "Dead"
    }

    pub(crate) fn is_active(&self) -> bool {
        self.exists() && self.listing.state != "Empty"
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct MemberDescription {
    pub(crate) consumer_id: String,
    pub(crate) group_instance_id: Option<String>,
    pub(crate) host: String,
    pub(crate) client_id: String,
    pub(crate) assignment: Vec<TopicPartition>,
    /// Only the `consumer` group protocol has a target assignment.
    pub(crate) target_assignment: Option<Vec<TopicPartition>>,
}

/// The topics of `partitions`, each once and in order.
pub(crate) fn topics_of(partitions: &[TopicPartition]) -> Vec<TopicName> {
    BTreeSet::from_iter(partitions.iter().map(|name| name.topic.clone())).into_iter().collect()
}
