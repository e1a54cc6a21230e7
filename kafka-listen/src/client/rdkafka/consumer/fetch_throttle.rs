//! Holds librdkafka's fetching back while the consumer's thread is behind.
//!
//! librdkafka limits each partition's queue, but not their sum. The consumer's thread measures that sum, but only as
//! often as it polls. So a response waits, before it is unpacked, while the sum is too large or is not known.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::client::rdkafka::interceptor::{FETCH_API, Interceptor};

/// Once this much has come since the queues were measured, the next response waits. It is lowered for responses that
/// swell as they are unpacked.
const MOST_UNSEEN_BYTES: usize = 2 << 20;

/// It also waits after this many responses, since one that is small on the wire may unpack to megabytes.
const MOST_UNSEEN_RESPONSES: usize = 4;

/// The consumer's thread may itself be waiting for an answer that this connection thread has to read.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct FetchThrottle {
    state: Mutex<State>,
    changed: Condvar,
    wake_consumer: Box<dyn Fn() + Send + Sync>,
}

struct State {
    unseen_responses: usize,
    unseen_bytes: usize,
    most_unseen_bytes: usize,
    queues_are_full: bool,
    /// Since when the consumer's thread may have needed an answer from a broker. `None` while it needs none.
    needs_brokers_since: Option<Instant>,
    is_closing: bool,
}

impl State {
    fn holds_responses(&self) -> bool {
        let is_behind =
            self.unseen_responses >= MOST_UNSEEN_RESPONSES || self.unseen_bytes >= self.most_unseen_bytes;
        !self.is_closing && (self.queues_are_full || is_behind)
    }
}

impl FetchThrottle {
    pub(super) fn new(wake_consumer: impl Fn() + Send + Sync + 'static) -> Self {
        let state = State {
            unseen_responses: 0,
            unseen_bytes: 0,
            most_unseen_bytes: MOST_UNSEEN_BYTES,
            queues_are_full: false,
            needs_brokers_since: Some(Instant::now()),
            is_closing: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), wake_consumer: Box::new(wake_consumer) }
    }

    /// Whether the throttle has any use for a new measurement of the queues.
    pub(super) fn awaits_measurement(&self) -> bool {
        let state = self.state.lock();
        state.queues_are_full || state.unseen_responses > 0
    }

    /// Notes that the queues have just been measured.
    pub(super) fn note_measurement(&self, queues_are_full: bool, most_unseen_bytes: usize) {
        self.change(|state| {
            (state.unseen_responses, state.unseen_bytes, state.queues_are_full) = (0, 0, queues_are_full);
            state.most_unseen_bytes = most_unseen_bytes.clamp(1, MOST_UNSEEN_BYTES);
        });
    }

    /// Has a response wait for as long as it takes, until [`limit_waits`](Self::limit_waits).
    pub(super) fn allow_endless_waits(&self) {
        self.state.lock().needs_brokers_since = None;
    }

    pub(super) fn limit_waits(&self, now: Instant) {
        self.state.lock().needs_brokers_since.get_or_insert(now);
    }

    /// Lets every thread go for good, so that the client can be destroyed without delay.
    pub(super) fn end(&self) {
        self.change(|state| state.is_closing = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if !state.holds_responses() {
            self.changed.notify_all();
        }
    }

    /// Waits until a response of this size may be unpacked, or the consumer may have needed this thread for `patience`.
    fn admit(&self, bytes: usize, patience: Duration) {
        let (mut state, arrived) = (self.state.lock(), Instant::now());
        while state.holds_responses() {
            (self.wake_consumer)();
            let waited = state.needs_brokers_since.map(|since| since.max(arrived).elapsed());
            let Some(left) = waited.map_or(Some(patience), |waited| patience.checked_sub(waited)) else {
                break;
            };
            self.changed.wait_for(&mut state, left);
        }
        state.unseen_bytes = state.unseen_bytes.saturating_add(bytes);
        state.unseen_responses += 1;
        // Empty responses wake nobody else, and the next record should not have to wait on their account.
        if state.unseen_responses == MOST_UNSEEN_RESPONSES {
            (self.wake_consumer)();
        }
    }
}

impl Interceptor for FetchThrottle {
    fn response_received(&self, api: i16, bytes: usize) {
        if api == FETCH_API {
            self.admit(bytes, LONGEST_WAIT);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver};

    use super::*;

    fn throttle() -> (FetchThrottle, Receiver<()>) {
        let (wake, woken) = mpsc::channel();
        (FetchThrottle::new(move || wake.send(()).unwrap()), woken)
    }

    fn unseen(throttle: &FetchThrottle) -> usize {
        throttle.state.lock().unseen_bytes
    }

    #[test]
    fn a_response_waits_until_those_before_it_are_measured_and_the_queues_have_room() {
        let (throttle, woken) = throttle();
        throttle.admit(MOST_UNSEEN_BYTES, Duration::MAX);
        assert!(woken.try_recv().is_err());

        std::thread::scope(|scope| {
            scope.spawn(|| throttle.admit(7, Duration::MAX));
            woken.recv().unwrap();
            throttle.note_measurement(true, usize::MAX);
            throttle.note_measurement(false, usize::MAX);
        });
        assert_eq!(unseen(&throttle), 7, "it was counted after both measurements, so it had waited");

        throttle.note_measurement(true, usize::MAX);
        throttle.end();
        throttle.admit(1, Duration::MAX);
        assert!(woken.try_recv().is_err());
    }

    #[test]
    fn a_wait_has_a_limit_only_while_the_consumer_may_need_the_broker() {
        let (throttle, woken) = throttle();
        throttle.note_measurement(true, usize::MAX);
        throttle.allow_endless_waits();
        std::thread::scope(|scope| {
            scope.spawn(|| throttle.admit(7, Duration::from_millis(1)));
            assert_eq!((woken.iter().take(3).count(), unseen(&throttle)), (3, 0));
            throttle.limit_waits(Instant::now());
        });
        assert_eq!(unseen(&throttle), 7);
    }
}
