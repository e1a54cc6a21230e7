//! Holds librdkafka's fetching back while the consumer's thread is behind.
//!
//! librdkafka limits each partition's queue, but not their sum. The consumer's thread measures that sum, but only as
//! often as it polls. So a response waits, before it is unpacked, while the sum is too large or is not known.
//!
//! It blocks in `on_response_received`, which rdkafka.h forbids, to keep memory bounded. Test: `consumer/tests.rs`.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::interceptor::Interceptor;

/// Once this much has come since the queues were measured, the next response waits. It is lowered for responses that
/// swell as they are unpacked.
const MOST_UNSEEN_BYTES: usize = 2 << 20;

/// It also waits after this many responses, since one that is small on the wire may unpack to megabytes.
const MOST_UNSEEN_RESPONSES: usize = 4;

/// The consumer's thread may itself be waiting for an answer that this connection thread has to read.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct FetchThrottle {
    state: Mutex<ThrottleState>,
    changed: Condvar,
    wake_consumer: Box<dyn Fn() + Send + Sync>,
}

struct ThrottleState {
    unseen_responses: usize,
    unseen_bytes: usize,
    most_unseen_bytes: usize,
    queues_are_full: bool,
    /// Since when the consumer's thread may have needed an answer from a broker. `None` while it needs none.
    needs_brokers_since: Option<Instant>,
    is_closing: bool,
}

impl ThrottleState {
    fn holds_responses(&self) -> bool {
        let is_behind =
            self.unseen_responses >= MOST_UNSEEN_RESPONSES || self.unseen_bytes >= self.most_unseen_bytes;
        !self.is_closing && (self.queues_are_full || is_behind)
    }
}

impl FetchThrottle {
    pub(crate) fn new(wake_consumer: impl Fn() + Send + Sync + 'static) -> Self {
        let state = ThrottleState {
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
    pub(crate) fn awaits_measurement(&self) -> bool {
        let state = self.state.lock();
        state.queues_are_full || state.unseen_responses > 0
    }

    /// Notes that the queues have just been measured.
    pub(crate) fn note_measurement(&self, queues_are_full: bool, most_unseen_bytes: usize) {
        self.change(|state| {
            (state.unseen_responses, state.unseen_bytes, state.queues_are_full) = (0, 0, queues_are_full);
            state.most_unseen_bytes = most_unseen_bytes.clamp(1, MOST_UNSEEN_BYTES);
        });
    }

    /// Makes responses wait for as long as it takes, until [`limit_waits`](Self::limit_waits).
    #[cfg(any(feature = "cli", test))]
    pub(crate) fn allow_endless_waits(&self) {
        self.state.lock().needs_brokers_since = None;
    }

    pub(crate) fn limit_waits(&self, now: Instant) {
        self.state.lock().needs_brokers_since.get_or_insert(now);
    }

    fn change(&self, change: impl FnOnce(&mut ThrottleState)) {
        let mut state = self.state.lock();
        change(&mut state);
        if !state.holds_responses() {
            self.changed.notify_all();
        }
    }

    /// Waits until a response of this size may be unpacked, or until it has held up the consumer's requests for `patience`.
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
        // An empty response does not wake the consumer, and the next response should not wait because of empty ones.
        if state.unseen_responses == MOST_UNSEEN_RESPONSES {
            (self.wake_consumer)();
        }
    }
}

impl Interceptor for FetchThrottle {
    fn fetch_received(&self, bytes: usize, _broker: i32) {
        self.admit(bytes, LONGEST_WAIT);
    }

    fn end(&self) {
        self.change(|state| state.is_closing = true);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::mpsc::{self, Receiver};

    use super::*;

    const DEADLINE: Duration = Duration::from_secs(60);

    fn throttle() -> (Arc<FetchThrottle>, Receiver<()>) {
        let (wake, woken) = mpsc::channel();
        (Arc::new(FetchThrottle::new(move || wake.send(()).unwrap())), woken)
    }

    /// Has a response of `bytes` arrive on another thread. The result hears when the response has been admitted.
    fn arrive(throttle: &Arc<FetchThrottle>, bytes: usize, patience: Duration) -> Receiver<()> {
        let (throttle, (admit, admitted)) = (Arc::clone(throttle), mpsc::channel());
        std::thread::spawn(move || {
            throttle.admit(bytes, patience);
            admit.send(())
        });
        admitted
    }

    fn unseen(throttle: &FetchThrottle) -> usize {
        throttle.state.lock().unseen_bytes
    }

    #[test]
    fn a_response_waits_until_those_before_it_are_measured_and_the_queues_have_room() {
        let (throttle, woken) = throttle();
        arrive(&throttle, MOST_UNSEEN_BYTES, Duration::MAX).recv_timeout(DEADLINE).unwrap();
        assert!(woken.try_recv().is_err());

        let admitted = arrive(&throttle, 7, Duration::MAX);
        woken.recv_timeout(DEADLINE).unwrap();
        throttle.note_measurement(true, usize::MAX);
        throttle.note_measurement(false, usize::MAX);
        admitted.recv_timeout(DEADLINE).unwrap();
        assert_eq!(unseen(&throttle), 7, "it was counted after both measurements, so it had waited");

        throttle.note_measurement(true, usize::MAX);
        throttle.end();
        arrive(&throttle, 1, Duration::MAX).recv_timeout(DEADLINE).unwrap();
        assert!(woken.try_recv().is_err());
    }

    #[test]
    fn a_wait_has_a_limit_only_while_the_consumer_may_need_the_broker() {
        let (throttle, woken) = throttle();
        throttle.note_measurement(true, usize::MAX);
        throttle.allow_endless_waits();
        let admitted = arrive(&throttle, 7, Duration::from_millis(1));
        (0..3).for_each(|_| woken.recv_timeout(DEADLINE).unwrap());
        assert_eq!(unseen(&throttle), 0);
        throttle.limit_waits(Instant::now());
        admitted.recv_timeout(DEADLINE).unwrap();
        assert_eq!(unseen(&throttle), 7);
    }
}
