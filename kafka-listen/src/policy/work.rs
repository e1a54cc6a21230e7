//! Records on their way to a handler, with their failed attempts. `F` is whatever describes a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record_slice::RecordSlice;

/// Records that are handled one call at a time share a lane.
pub(super) type LaneId = u64;

/// How often records have been tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tries {
    /// The failed handler calls that included these records.
    pub(crate) calls: u32,
    /// The failures that were attributed to this record. Only these use up its attempts.
    pub(crate) failures: u32,
}

/// Consecutive records of one lane that have the same attempt count and the same delay.
pub(super) struct Work<F> {
    pub(super) slice: RecordSlice,
    pub(super) lane: LaneId,
    pub(super) arrived: Instant,
    pub(super) tries: Tries,
    /// The largest batch that may include these records. The limit halves each time that a batch fails without naming a record.
    pub(super) batch_limit: usize,
    pub(super) not_before: Option<Instant>,
    /// Set once a record has used up its attempts. `slice` then holds only that record.
    pub(super) recovery: Option<PendingRecovery<F>>,
}

impl<F> Work<F> {
    pub(super) fn new(slice: RecordSlice, lane: LaneId, arrived: Instant, tries: Tries) -> Self {
        Self { slice, lane, arrived, tries, batch_limit: usize::MAX, not_before: None, recovery: None }
    }

    /// Removes and returns the first `count` records.
    pub(super) fn split_front(&mut self, count: usize) -> Self {
        Self { slice: self.slice.split_front(count), recovery: self.recovery.take(), ..*self }
    }
}

/// The recovery of a record that has used up its attempts on this topic.
pub(crate) struct PendingRecovery<F> {
    pub(crate) route: RecoveryRoute,
    /// The handler's last failure.
    pub(crate) cause: Arc<F>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecoveryRoute {
    /// Send it to the retry topic with this index.
    RetryTopic(usize),
    /// Do as `on_failure` says.
    GiveUp,
}

/// A failed handler call, or a failed recovery.
pub(crate) struct Fault<F> {
    pub(crate) cause: Arc<F>,
    /// The offset of the record that failed. `None` if a batch failed as a whole.
    pub(crate) culprit: Option<i64>,
    pub(crate) retry: Retry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    WithBackoff,
    After(Duration),
    Never,
}
