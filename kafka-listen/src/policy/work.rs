//! Records on their way to a handler, with their failed attempts. `F` is whatever describes a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::record_slice::{RecordSlice, RecordSlices};

/// Records that are handled one call at a time share a lane.
pub(crate) type LaneId = u64;

/// The lanes of one job or call. A lane may be listed more than once.
pub(crate) type LaneIds = SmallVec<[LaneId; 1]>;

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

    /// Grows to cover `next`, if that follows directly and neither has failed.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let is_fresh = |work: &Self| work.tries == Tries::default();
        self.lane == next.lane && is_fresh(self) && is_fresh(next) && self.slice.absorb(&next.slice)
    }

    /// Removes and returns the first `count` records.
    pub(super) fn split_front(&mut self, count: usize) -> Self {
        Self { slice: self.slice.split_front(count), recovery: self.recovery.take(), ..*self }
    }
}

/// Records that a call has finished with, as the scheduler needs them if they have to come again.
pub(crate) struct Handled<F> {
    pub(crate) records: RecordSlices,
    /// The call had only this one record, so a failed send is that record's failure.
    pub(crate) was_alone: bool,
    pub(crate) tries: Tries,
    pub(crate) kind: HandledAs<F>,
}

pub(crate) enum HandledAs<F> {
    /// The handler has succeeded.
    Success,
    /// The record was not for the handler.
    Filtered,
    Recovery(PendingRecovery<F>),
}

impl<F> Handled<F> {
    pub(super) fn culprit(&self) -> Option<i64> {
        self.was_alone.then(|| self.records[0].first_offset())
    }
}

/// The recovery of a record that has used up its attempts on this topic.
#[derive(Clone)]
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
#[derive(Clone)]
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
