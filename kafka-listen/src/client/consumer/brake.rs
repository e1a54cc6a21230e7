//! Holds librdkafka's fetching back while the poll thread is behind.
//!
//! librdkafka limits each partition's queue, but not their sum. The poll thread keeps that to the budget, which it can
//! do only as often as it comes round. On a busy machine a backlog of many partitions would flood in meanwhile.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::client::interceptor::{FETCH_API, Interceptor};

/// Once this much has come since the poll thread's last round, the next response waits before it is parsed. It is
/// lowered for responses that swell as they are unpacked.
const MOST_UNSEEN_BYTES: usize = 2 << 20;

/// The poll thread may itself be waiting for an answer that this broker's thread has to read.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Brake {
    /// `None` once the client is closing.
    unseen_bytes: Mutex<Option<usize>>,
    most_unseen_bytes: AtomicUsize,
    released: Condvar,
    wake_poll_thread: Box<dyn Fn() + Send + Sync>,
}

impl Brake {
    pub(super) fn new(wake_poll_thread: impl Fn() + Send + Sync + 'static) -> Self {
        let wake_poll_thread = Box::new(wake_poll_thread);
        Self {
            unseen_bytes: Mutex::new(Some(0)),
            most_unseen_bytes: MOST_UNSEEN_BYTES.into(),
            released: Condvar::new(),
            wake_poll_thread,
        }
    }

    pub(super) fn limit_unseen(&self, bytes: usize) {
        self.most_unseen_bytes.store(bytes.min(MOST_UNSEEN_BYTES), Relaxed);
    }

    /// Notes that the poll thread has come round.
    pub(super) fn release(&self) {
        *self.unseen_bytes.lock() = Some(0);
        self.released.notify_all();
    }

    /// Lets every thread go for good, so that the client can be destroyed without delay.
    pub(super) fn end(&self) {
        *self.unseen_bytes.lock() = None;
        self.released.notify_all();
    }

    /// Waits for up to `patience` until a response of this size may be parsed.
    fn admit(&self, bytes: usize, patience: Duration) {
        let most = self.most_unseen_bytes.load(Relaxed);
        let is_behind = |unseen: &mut Option<usize>| unseen.is_some_and(|unseen| unseen >= most);
        let mut unseen = self.unseen_bytes.lock();
        if is_behind(&mut unseen) {
            (self.wake_poll_thread)();
        }
        self.released.wait_while_for(&mut unseen, is_behind, patience);
        *unseen = unseen.map(|unseen| unseen.saturating_add(bytes));
    }
}

impl Interceptor for Brake {
    fn response_received(&self, api: i16, bytes: usize) {
        if api == FETCH_API {
            self.admit(bytes, LONGEST_WAIT);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_response_waits_for_the_round_that_sees_those_before_it() {
        let (wake, woken) = mpsc::channel();
        let brake = Brake::new(move || wake.send(()).unwrap());
        let unseen = || *brake.unseen_bytes.lock();
        brake.admit(MOST_UNSEEN_BYTES, Duration::MAX);
        assert!(woken.try_recv().is_err());
        brake.admit(1, Duration::ZERO);
        assert_eq!((woken.try_recv(), unseen()), (Ok(()), Some(MOST_UNSEEN_BYTES + 1)));

        std::thread::scope(|scope| {
            scope.spawn(|| brake.admit(MOST_UNSEEN_BYTES, Duration::MAX));
            woken.recv().unwrap();
            brake.release();
        });
        assert_eq!(unseen(), Some(MOST_UNSEEN_BYTES), "it was counted after the round, so it had waited");

        brake.end();
        brake.admit(1, Duration::MAX);
        assert_eq!((woken.try_recv().is_err(), unseen()), (true, None));
    }
}
