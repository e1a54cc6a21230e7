//! What a coordinator's state machine is given, and what it gives back.

use bytes::Bytes;
use uuid::Uuid;

use super::schema::{Malformed, Oversized};
use crate::batch::Marker;
use crate::config::{ConfigResource, Overrides};

/// A deadline that never comes.
pub(crate) const NEVER: i64 = i64::MAX;

/// Identifies a request until it is answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestId(pub(super) u64);

/// A record of an internal topic. No value makes it a tombstone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StateRecord {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// One incarnation of a transactional producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

/// The metadata that a coordinator needs about a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicMetadata {
    pub id: Uuid,
    pub partitions: i32,
}

/// The cluster's topics and run-time settings, as the coordinator's broker knows them.
pub(crate) trait Catalog {
    fn topic_metadata(&self, name: &str) -> Option<TopicMetadata>;
    fn name_of(&self, id: Uuid) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
    fn overrides(&self, resource: &ConfigResource) -> Option<&Overrides>;
}

/// What one step decided. Its records are appended as one batch, and its replies wait for them.
pub(crate) struct Effects<Reply> {
    pub records: Vec<Result<StateRecord, Oversized>>,
    /// The producer to whose transaction the records belong.
    pub transaction: Option<ProducerIdAndEpoch>,
    /// A marker that ends a transaction. A step with a marker has no records.
    pub marker: Option<Marker>,
    pub replies: Vec<(RequestId, Reply)>,
}

/// The inputs of one event, and the effects that it produces.
pub(crate) struct Step<'a, Reply> {
    /// Milliseconds since the Unix epoch, by the cluster's clock.
    pub now: i64,
    pub catalog: &'a dyn Catalog,
    pub effects: Effects<Reply>,
}

/// The state that one partition of an internal topic describes.
pub(crate) trait StateMachine {
    /// The answer to a request that the machine parks and answers in a later step.
    type Reply;

    /// Applies a record that an earlier coordinator wrote. `transaction` is the producer id if the record is
    /// transactional.
    fn replay(&mut self, record: StateRecord, transaction: Option<i64>) -> Result<(), Malformed>;

    /// Applies a transaction marker. Only a machine that writes transactional records gets any.
    fn replay_marker(&mut self, _marker: Marker) {}

    /// Called once every record below `end_offset` has been replayed.
    fn loaded(&mut self, step: &mut Step<'_, Self::Reply>, end_offset: i64);

    /// Called when a topic was created, deleted or given more partitions.
    fn topics_changed(&mut self, _step: &mut Step<'_, Self::Reply>) {}

    /// When [`StateMachine::on_timer`] is next due, or [`NEVER`].
    fn next_deadline(&self) -> i64;

    fn on_timer(&mut self, step: &mut Step<'_, Self::Reply>);

    /// Called when the last step's records have been appended. The log now ends at `end_offset`.
    fn appended(&mut self, end_offset: i64);

    /// Called when the log refused the last step's records. Returns whether the machine has undone the step.
    /// If not, it is discarded and loaded again.
    fn undo(&mut self, record_count: usize) -> bool;

    /// Called when the high watermark advances. Everything below it will survive a failover.
    fn replicated(&mut self, high_watermark: i64);
}
