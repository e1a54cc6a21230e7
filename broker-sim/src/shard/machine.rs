//! What a coordinator's state machine is given, and what it gives back.

use bytes::Bytes;
use uuid::Uuid;

use super::schema::{Malformed, Oversized};
use crate::batch::Marker;
use crate::config::{ConfigResource, Overrides};

/// A deadline that never comes.
pub(crate) const NEVER: i64 = i64::MAX;

/// Names one request until it is answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(super) u64);

/// A record of an internal topic. No value makes it a tombstone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StateRecord {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// One incarnation of a transactional producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// As much of a topic as a coordinator needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicShape {
    pub id: Uuid,
    pub partitions: i32,
}

/// The cluster's topics and run-time settings, as the coordinator's broker knows them.
pub(crate) trait Catalog {
    fn shape(&self, name: &str) -> Option<TopicShape>;
    fn name_of(&self, id: Uuid) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
    fn overrides(&self, resource: &ConfigResource) -> Option<&Overrides>;
}

/// What one step decided. Its records are appended as one batch, and its replies wait for them.
pub(crate) struct Effects<Reply> {
    pub records: Vec<Result<StateRecord, Oversized>>,
    /// The producer to whose transaction the records belong.
    pub transaction: Option<Producer>,
    /// Ends a transaction. A step that has one has no records.
    pub marker: Option<Marker>,
    pub replies: Vec<(Ticket, Reply)>,
}

/// One event's view of the world, and the place for its effects.
pub(crate) struct Step<'a, Reply> {
    /// Milliseconds since the Unix epoch, by the cluster's clock.
    pub now: i64,
    pub catalog: &'a dyn Catalog,
    pub effects: Effects<Reply>,
}

/// The state that one partition of an internal topic describes.
pub(crate) trait Machine {
    /// The answer to a request that the machine parks and answers in a later step.
    type Reply;

    /// Applies a record that an earlier coordinator wrote, perhaps in the `transaction` of a producer id.
    fn replay(&mut self, record: StateRecord, transaction: Option<i64>) -> Result<(), Malformed>;

    /// Only a machine that writes in transactions meets their markers.
    fn replay_marker(&mut self, _marker: Marker) {}

    /// Every record below `end_offset` has been replayed.
    fn loaded(&mut self, step: &mut Step<'_, Self::Reply>, end_offset: i64);

    /// A topic was created, deleted or given more partitions.
    fn topics_changed(&mut self, _step: &mut Step<'_, Self::Reply>) {}

    /// When [`Machine::on_timer`] is next due, or [`NEVER`].
    fn next_deadline(&self) -> i64;

    fn on_timer(&mut self, step: &mut Step<'_, Self::Reply>);

    /// The last step's records are in the log, which now ends at `end_offset`.
    fn appended(&mut self, end_offset: i64);

    /// The last step's records were refused. Returns whether the machine has undone the step; if it has
    /// not, it is thrown away and loaded again.
    fn undo(&mut self, record_count: usize) -> bool;

    /// Everything below `high_watermark` will survive a failover.
    fn replicated(&mut self, high_watermark: i64);
}
