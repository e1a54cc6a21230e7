//! A Kafka consumer, as listeners, the reader of replies and the binary see it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Instant;

use super::producer::GroupMetadata;
use crate::policy::window::Position;
use crate::record::{Chunk, TopicName, TopicPartition};

/// One thread owns a consumer, and polls it whenever its waker is called or the time from
/// [`prepare_to_wait`](Self::prepare_to_wait) has come. Errors arrive as events.
///
/// It hands over each partition's records in order from the position that it was given, with none repeated. Whenever
/// the log makes that impossible, it says so. It keeps what it has fetched ahead within its budget.
pub(crate) trait Consumer {
    /// Replaces the subscription. Given the same topics again, it looks for partitions that have been added.
    fn subscribe(&mut self, topics: &[TopicName]);

    /// Never waits. Calling it also tells the group that the member is alive.
    fn next_event(&mut self) -> Option<ConsumerEvent>;

    /// Starts to fetch, from the start of the log where there is no position. If the consumer has subscribed, this
    /// answers [`Rebalance::Assign`].
    fn assign(&mut self, starts: &[(TopicPartition, Option<Position>)]);

    /// Stops fetching. If the consumer has subscribed, this answers [`Rebalance::Revoke`].
    fn unassign(&mut self, names: &[TopicPartition]);

    /// Drops what has been fetched for a partition, and goes on from `position`.
    fn seek(&mut self, name: &TopicPartition, position: Position);

    /// The partitions that have records waiting. A different one comes first each time.
    fn ready_partitions(&mut self) -> Vec<ReadyPartition>;

    /// Takes records of a ready partition, without waiting. Call it even if there is no room for any.
    fn fetch(&mut self, name: &TopicPartition, demand: Demand) -> Vec<Fetched>;

    /// Pauses and resumes partitions by the latest demands, and returns when to poll even if nothing has come.
    fn prepare_to_wait(&mut self, now: Instant) -> Option<Instant>;

    /// Says that the next poll may be long in coming, and that the caller needs no answer from a broker before it.
    /// Fetching then stops at the budget, however long that takes.
    #[cfg(feature = "cli")]
    fn expect_no_polls(&self) {}

    /// The end of a partition's log, as of its last fetch.
    fn log_end(&self, name: &TopicPartition) -> Option<i64>;

    /// The commits of those of `names` that have one. It can block for a few seconds.
    fn committed(&mut self, names: &[TopicPartition]) -> Result<Offsets, ConsumerError>;

    /// Sends a commit. One [`ConsumerEvent::Committed`] follows.
    fn commit(&mut self, offsets: &Offsets);

    /// `None` if the consumer has subscribed, and is not in the current generation of its group. Asking also has a
    /// heartbeat sent, if one is due.
    fn group_metadata(&self) -> Option<GroupMetadata>;

    /// Whether it has asked to join or has given partitions up, and no assignment has followed yet.
    fn awaits_assignment(&self) -> bool;

    /// Leaves the group, by `deadline` if the coordinator answers. [`ConsumerEvent::Closed`] follows. From now on the
    /// consumer answers rebalances by itself, the open ones too.
    ///
    /// A static member stays in its group, unless `forces_rebalance` is set.
    fn close(&mut self, deadline: Instant, forces_rebalance: bool);
}

pub(crate) enum ConsumerEvent {
    /// The group waits until it is answered. Rebalances are answered in their order.
    Rebalance(Rebalance),
    /// The answer to a commit: the partitions that failed.
    Committed(BTreeMap<TopicPartition, ConsumerError>),
    /// A topic was deleted and created again. Only a new consumer can read it.
    TopicRecreated(TopicName),
    Error(ConsumerError),
    Closed,
}

#[derive(Debug, Clone)]
pub(crate) enum Rebalance {
    /// The list is empty if the group has no more partitions for this member.
    Assign(Vec<TopicPartition>),
    /// If the partitions are `lost`, the group has already given them to others.
    Revoke { names: Vec<TopicPartition>, lost: bool },
}

pub(crate) struct ReadyPartition {
    pub(crate) name: TopicPartition,
    /// Its records were dropped to keep within the budget. They are fetched again once the caller runs low.
    pub(crate) is_paused: bool,
}

/// How many records of one partition the caller can take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    pub(crate) room: usize,
    /// The records that the caller still holds. The more there are, the longer it can go without a fetch.
    pub(crate) unsettled: usize,
    /// The most records to take in this call, and to put in one chunk.
    pub(crate) records_per_call: usize,
    pub(crate) records_per_chunk: usize,
}

impl Demand {
    /// For a caller that is done with each record before it takes more.
    pub(crate) const UNLIMITED: Self =
        Self { room: usize::MAX, unsettled: 0, records_per_call: 1024, records_per_chunk: 1024 };
}

pub(crate) enum Fetched {
    /// In ascending order of offset.
    Records(Chunk),
    /// The log has no more records below this offset.
    End(i64),
    /// These offsets were deleted before they were read.
    Deleted(Range<i64>),
    /// The log no longer has the records before the consumer's position, which has moved back to this one.
    Truncated(Position),
    Error(ConsumerError),
}

/// An offset and its metadata, as a group stores them.
#[derive(Debug, Clone)]
pub(crate) struct Committed {
    pub(crate) position: Position,
    /// Other tools may have stored any bytes.
    pub(crate) metadata: Vec<u8>,
}

pub(crate) type Offsets = BTreeMap<TopicPartition, Committed>;

#[derive(Debug, Clone)]
pub(crate) struct ConsumerError {
    pub(crate) severity: Severity,
    pub(crate) message: String,
}

impl fmt::Display for ConsumerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Sorts errors by what a listener should do about them. The gravest come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// The consumer is finished, and its partitions belong to others.
    Evicted,
    /// The error will not heal.
    Fatal,
    /// The group's members have no assignor in common.
    AssignorMismatch,
    /// A commit was not sent, because the group has given the member's partitions to others.
    PartitionsLost,
    /// The broker will not store this much commit metadata.
    MetadataTooLarge,
    Disconnected,
    MissingTopic,
    /// The consumer tries again by itself.
    Retriable,
    /// The group has gone on to a generation that this member is not part of yet.
    OutOfGroup,
    Rebalancing,
}
