//! The request that a running listener stop.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

/// Raised once, by the app, by the user, or by the listener itself when it fails.
#[derive(Default)]
pub(crate) struct StopSignal {
    deadline: OnceLock<Instant>,
    failed: AtomicBool,
    poll_threads: Mutex<Vec<Waker>>,
}

impl StopSignal {
    /// Registers a poll thread to be woken when the signal is raised.
    pub(crate) fn watch(&self, waker: Waker) {
        self.poll_threads.lock().push(waker);
    }

    /// If the signal has been raised before, the earlier deadline is kept.
    pub(crate) fn raise(&self, deadline: Instant) {
        self.deadline.get_or_init(|| deadline);
        self.poll_threads.lock().iter().for_each(Waker::wake_by_ref);
    }

    /// The time until which handlers may run, or `None` if the signal has not been raised.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline.get().copied()
    }

    /// Returns whether this is the first failure.
    pub(crate) fn mark_failed(&self) -> bool {
        !self.failed.swap(true, SeqCst)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(SeqCst)
    }
}
