//! All that a poll thread knows about one partition that it holds.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

use super::history::History;
use crate::client::rdkafka::consumer::PartitionQueue;
use crate::dispatch::assigned_partition::{AssignedPartition, CommitWaiter};
use crate::policy::flow::PartitionUsage;
use crate::policy::window::{Checkpoint, Position, Window};
use crate::record::TopicPartition;

pub(super) struct Partition {
    pub(super) name: TopicPartition,
    pub(super) queue: PartitionQueue,
    pub(super) assigned: Arc<AssignedPartition>,
    pub(super) window: Window,
    /// Set while tracking is about to start afresh. Nothing is taken in or committed meanwhile.
    pub(super) restart: Option<Restart>,
    /// Its topic has been deleted and created again, so its offsets mean nothing any more.
    pub(super) is_obsolete: bool,
    pub(super) history: History,
    /// Nothing is taken in: the assignment hook has not finished, or the partition is being revoked.
    pub(super) gated: bool,
    pub(super) fetch: FetchState,
    pub(super) commit: CommitState,
    /// The oldest unsettled record, since when it has been, and when that was last logged.
    pub(super) oldest: Option<Oldest>,
}

pub(super) struct Restart {
    pub(super) position: Position,
    /// Calls that are still running then are cancelled.
    pub(super) deadline: Instant,
    /// The seeks that wait for this restart. Dropping these tells them that it is over.
    pub(super) seeks: Vec<mpsc::Sender<()>>,
}

#[derive(Default)]
pub(super) struct FetchState {
    /// Paused in librdkafka, to give its share of the prefetch budget back.
    pub(super) paused: bool,
    /// librdkafka's position cannot be trusted until we have told it ours.
    pub(super) must_seek: bool,
    /// The group has no commit for it, and the first fetch has yet to show where its log starts.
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
    /// The coordinator refused the last commit because the partition does not exist.
    pub(super) is_missing: bool,
    pub(super) waiters: Vec<CommitWaiter>,
}

pub(super) struct Oldest {
    pub(super) offset: i64,
    pub(super) since: Instant,
    pub(super) logged_at: Option<Instant>,
}

impl Partition {
    pub(super) fn usage(&self) -> PartitionUsage {
        PartitionUsage { load: self.window.load(), record_bytes: self.fetch.record_bytes }
    }

    pub(super) fn takes_in(&self) -> bool {
        !self.gated && self.is_current()
    }

    /// Whether its window stands for the log that the broker has, and the position that the listener wants.
    pub(super) fn is_current(&self) -> bool {
        self.restart.is_none() && !self.is_obsolete
    }

    /// A commit of 0 for a log that starts later would make the next owner report records as deleted unread.
    pub(super) fn may_commit(&self) -> bool {
        self.is_current() && !self.fetch.starts_blind
    }

    /// Takes note of what has been settled.
    pub(super) fn sweep(&mut self) {
        if self.assigned.take_changed() {
            self.window.sweep();
            self.commit.clean = false;
        }
    }
}
