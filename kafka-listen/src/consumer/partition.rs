//! One partition that a member holds: its state, its window of unsettled records, and what the broker has of it.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

use crate::client::consumer::Committed;
use crate::dispatch::assigned_partition::{AssignedPartition, CommitWaiter};
use crate::policy::commit_metadata::{CommitMetadata, Incarnation};
use crate::policy::done_map::DoneMap;
use crate::policy::flow::PartitionUsage;
use crate::policy::window::{Checkpoint, Position, Window};
use crate::record::TopicPartition;

pub(super) enum PartitionState {
    /// It waits for the assignment hook.
    Starting,
    /// Its records are taken in and dispatched.
    Active,
    /// It is being given up, and waits for its calls and their acknowledgments.
    Draining,
    /// It is being given up, and waits for its last commit.
    Committing,
    /// Its last transaction may or may not commit. It waits for its calls, and restarts from what the group has stored
    /// by then, or from where its log was truncated if that is earlier.
    InDoubt { truncated_at: Option<Position> },
    /// It waits for its calls, to go on from another position. Nothing is committed meanwhile.
    Restarting(Box<Restart>),
    /// Its topic has been deleted and created again, so its offsets must never be committed.
    Obsolete,
}

pub(super) struct Restart {
    pub(super) position: Position,
    /// Calls that are still running then are cancelled.
    pub(super) deadline: Instant,
    /// The seeks that wait for this restart.
    pub(super) seeks: Vec<mpsc::Sender<()>>,
    pub(super) then: PartitionState,
}

/// Where a partition starts.
pub(super) enum Start {
    Committed(Committed),
    /// The user has asked for this position, or the group is new and starts from the end of the log.
    At(Position),
    Earliest,
}

pub(super) struct Partition {
    pub(super) name: TopicPartition,
    pub(super) state: PartitionState,
    pub(super) assigned: Arc<AssignedPartition>,
    /// The topic that its offsets belong to. `None` if the broker has no topic ids.
    pub(super) incarnation: Option<Incarnation>,
    pub(super) window: Window,
    /// The group has no commit for it, and the first fetch has yet to show where its log starts.
    pub(super) awaits_log_start: bool,
    /// It has records waiting and no room for them.
    pub(super) is_starved: bool,
    /// The size of its recent records, or 0 before the first.
    pub(super) record_bytes: usize,
    /// When its first staged record is due, on a retry topic.
    pub(super) due_at: Option<Instant>,
    /// What the broker has, if that is known.
    pub(super) stored: Option<Checkpoint>,
    /// Its window may allow a newer commit than the last.
    pub(super) is_dirty: bool,
    /// The coordinator refused the last commit because the partition does not exist.
    pub(super) is_missing: bool,
    pub(super) commit_waiters: Vec<CommitWaiter>,
}

impl Partition {
    pub(super) fn new(
        name: TopicPartition,
        assigned: Arc<AssignedPartition>,
        incarnation: Option<Incarnation>,
        start: Start,
        settles_out_of_order: bool,
    ) -> Self {
        let (position, inherited, stored) = match &start {
            Start::Committed(Committed { position, metadata }) => {
                let text = CommitMetadata::decode(metadata, position.offset).done_map;
                let inherited = DoneMap::decode(text, position.offset);
                // Foreign metadata stays until there is progress of our own to store.
                let (done_map, described_end) = inherited
                    .as_ref()
                    .map_or((String::new(), position.offset), |map| (text.to_owned(), map.end));
                (*position, inherited, Some(Checkpoint { position: *position, done_map, described_end }))
            }
            Start::At(position) => (*position, None, None),
            Start::Earliest => (Position::without_epoch(0), None, None),
        };
        Self {
            name,
            state: PartitionState::Starting,
            assigned,
            incarnation,
            window: Window::new(position, inherited, settles_out_of_order),
            awaits_log_start: matches!(start, Start::Earliest),
            is_starved: false,
            record_bytes: 0,
            due_at: None,
            stored,
            is_dirty: true,
            is_missing: false,
            commit_waiters: Vec::new(),
        }
    }

    /// A partition that is restarting enters `state` afterwards, and an obsolete one never does.
    pub(super) fn enter(&mut self, state: PartitionState) {
        match &mut self.state {
            PartitionState::Restarting(restart) => restart.then = state,
            PartitionState::Obsolete => {}
            current => *current = state,
        }
    }

    pub(super) fn is_active(&self) -> bool {
        matches!(self.state, PartitionState::Active)
    }

    /// Whether its window stands for the log that the broker has, and for the position that the listener wants.
    pub(super) fn is_current(&self) -> bool {
        !matches!(self.state, PartitionState::Restarting(_) | PartitionState::Obsolete)
    }

    /// A commit of 0 for a log that starts later would make the next owner report records as deleted unread.
    pub(super) fn may_commit(&self) -> bool {
        self.is_current() && !self.awaits_log_start
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        matches!(self.state, PartitionState::InDoubt { .. })
    }

    pub(super) fn has_news_to_commit(&self) -> bool {
        self.may_commit() && (self.is_dirty || self.assigned.has_changed())
    }

    pub(super) fn usage(&self) -> PartitionUsage {
        PartitionUsage { load: self.window.load(), record_bytes: self.record_bytes }
    }

    /// What may be committed now. It also takes note of what transactions have stored.
    pub(super) fn checkpoint(&mut self, metadata_limit: usize) -> Checkpoint {
        let checkpoint = self.window.checkpoint(metadata_limit);
        // Read second, since a transaction notes its offset before it settles its records.
        if let Some(position) = self.assigned.take_stored() {
            self.stored =
                Some(Checkpoint { position, done_map: String::new(), described_end: position.offset });
        }
        checkpoint
    }

    /// A new epoch alone is not worth a commit.
    pub(super) fn has_stored(&self, checkpoint: &Checkpoint) -> bool {
        self.stored.as_ref().is_some_and(|stored| {
            stored.position.offset == checkpoint.position.offset && stored.done_map == checkpoint.done_map
        })
    }

    /// Answers the waiters whose records `stored` covers. The others wait for a later commit.
    pub(super) fn answer_waiters(&mut self, waiters: Vec<CommitWaiter>, stored: &Checkpoint) {
        for waiter in waiters {
            if waiter.offset < stored.described_end {
                let _ = waiter.reply.send(Ok(()));
            } else {
                self.commit_waiters.push(waiter);
            }
        }
    }
}

/// Finds a partition in a list that is sorted by name.
pub(super) fn index_of(partitions: &[Partition], name: &TopicPartition) -> Option<usize> {
    partitions.binary_search_by(|partition| partition.name.cmp(name)).ok()
}

/// A list of partitions that is short enough to log.
pub(super) fn summary(names: &[TopicPartition]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<String> = names.iter().take(SHOWN).map(ToString::to_string).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
