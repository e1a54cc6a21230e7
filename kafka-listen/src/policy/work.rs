//! Records on their way to a handler, with their history. `F` is whatever describes a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record_slice::RecordSlice;

/// Records that are handled one call at a time share a lane.
pub(super) type LaneId = u64;

/// How often records have been tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tries {
    /// Failed calls that they were part of.
    pub(crate) calls: u32,
    /// Failures that were this record's own: only these use up its attempts.
    pub(crate) failures: u32,
}

/// Neighbouring records of one lane that share a history.
pub(super) struct Work<F> {
    pub(super) slice: RecordSlice,
    pub(super) lane: LaneId,
    pub(super) arrived: Instant,
    pub(super) tries: Tries,
    /// The largest batch that they may be in. It halves each time that a batch fails without naming a record.
    pub(super) batch_limit: usize,
    pub(super) not_before: Option<Instant>,
    /// Set once the handler is done with the record: then `slice` holds just that one.
    pub(super) verdict: Option<Verdict<F>>,
}

impl<F> Work<F> {
    pub(super) fn new(slice: RecordSlice, lane: LaneId, arrived: Instant, tries: Tries) -> Self {
        Self { slice, lane, arrived, tries, batch_limit: usize::MAX, not_before: None, verdict: None }
    }

    /// Removes and returns the first `count` records.
    pub(super) fn split_front(&mut self, count: usize) -> Self {
        Self { slice: self.slice.split_front(count), verdict: self.verdict.take(), ..*self }
    }
}

/// What is to become of a record that the handler will not see again from this topic.
pub(crate) struct Verdict<F> {
    pub(crate) next: Next,
    /// The handler's last failure.
    pub(crate) cause: Arc<F>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    /// Send it to the retry topic with this index.
    RetryTopic(usize),
    /// Do as `on_failure` says.
    GiveUp,
}

/// A failed call, or a failure to carry out a [`Verdict`].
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
