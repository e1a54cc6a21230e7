//! All that a poll thread knows about one partition that it holds.

use std::sync::Arc;
use std::time::Instant;

use crate::admin::TopicId;
use crate::client::consumer::PartitionQueue;
use crate::container::tenure::{CommitWaiter, Tenure};
use crate::policy::flow::Tenant;
use crate::policy::window::{Checkpoint, Window};
use crate::record::TopicPartition;

pub(super) struct Partition {
    pub(super) name: TopicPartition,
    /// Tells a recreated topic from the one whose offsets we track.
    pub(super) topic_id: Option<TopicId>,
    pub(super) queue: PartitionQueue,
    pub(super) tenure: Arc<Tenure>,
    pub(super) window: Window,
    /// Set to have tracking start afresh from this offset. Nothing is taken in or committed meanwhile.
    pub(super) restart_at: Option<i64>,
    /// Nothing is taken in: the assignment hook has not finished, or the partition is being let go.
    pub(super) gated: bool,
    pub(super) fetch: FetchState,
    pub(super) commit: CommitState,
    /// The oldest unsettled record, since when it has been, and when that was last logged.
    pub(super) oldest: Option<Oldest>,
}

#[derive(Default)]
pub(super) struct FetchState {
    /// Paused in librdkafka, to give its share of the prefetch budget back.
    pub(super) parked: bool,
    /// librdkafka's position cannot be trusted until we have told it ours.
    pub(super) must_seek: bool,
    /// Its position is a guess, so a first record beyond it is no gap.
    pub(super) starts_blind: bool,
    /// It has records waiting and no room for them.
    pub(super) starved: bool,
    /// The size of its recent records, or 0 before the first.
    pub(super) record_bytes: usize,
    /// Measures how long the front of its queue has waited.
    pub(super) backlog: Option<Backlog>,
    /// When its first staged record is due, on a retry topic.
    pub(super) due_at: Option<Instant>,
}

pub(super) struct Backlog {
    /// What is left of the records that were queued when the measuring began.
    pub(super) records: usize,
    /// The bytes that the consumer had taken or dropped by then, plus what this partition has added to that since.
    pub(super) bytes_gone: usize,
}

#[derive(Default)]
pub(super) struct CommitState {
    /// What the broker has, if we know.
    pub(super) stored: Option<Checkpoint>,
    /// Known to allow no newer commit.
    pub(super) clean: bool,
    pub(super) waiters: Vec<CommitWaiter>,
}

pub(super) struct Oldest {
    pub(super) offset: i64,
    pub(super) since: Instant,
    pub(super) logged_at: Option<Instant>,
}

impl Partition {
    pub(super) fn tenant(&self) -> Tenant {
        Tenant { load: self.window.load(), record_bytes: self.fetch.record_bytes }
    }

    pub(super) fn takes_in(&self) -> bool {
        !self.gated && self.restart_at.is_none()
    }

    /// Takes note of what has been settled.
    pub(super) fn sweep(&mut self) {
        if self.tenure.take_changed() {
            self.window.sweep();
            self.commit.clean = false;
        }
    }
}
