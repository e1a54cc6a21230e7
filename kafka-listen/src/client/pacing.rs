//! Backs off a client that cannot reach any broker.
//!
//! Each time all brokers are down, librdkafka forgets them and starts afresh from the bootstrap addresses, with new
//! threads and no memory of its back-off: some 80 connections a second. Turning that off would strand a client whose
//! brokers come back at other addresses, so those threads are made to wait before they start.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::interceptor::Interceptor;

/// Fresh starts are not delayed for this long, so that a client's first connection never is.
const GRACE: Duration = Duration::from_millis(100);

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// This long without a fresh start means that the last one worked, or was slow by itself.
const CALM: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Pacing {
    /// The first and the latest fresh start of this outage.
    outage: Mutex<Option<(Instant, Instant)>>,
    ended: Mutex<bool>,
    has_ended: Condvar,
}

impl Pacing {
    /// Lets every thread go, so that the client can be destroyed without delay.
    pub(super) fn end(&self) {
        *self.ended.lock() = true;
        self.has_ended.notify_all();
    }

    /// Notes a fresh start, and returns how long it has to wait: half of what the outage has lasted.
    fn wait_at(&self, now: Instant) -> Duration {
        let mut outage = self.outage.lock();
        let began =
            outage.filter(|(_, latest)| now.duration_since(*latest) < CALM).map_or(now, |(began, _)| began);
        *outage = Some((began, now));
        LONGEST_WAIT.min(now.duration_since(began).saturating_sub(GRACE) / 2)
    }
}

impl Interceptor for Pacing {
    fn thread_started(&self, name: &str) {
        if name.ends_with("/bootstrap") {
            let wait = self.wait_at(Instant::now());
            if !wait.is_zero() {
                self.has_ended.wait_while_for(&mut self.ended.lock(), |ended| !*ended, wait);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_through_an_outage_and_is_forgotten_after_it() {
        let (pacing, start) = (Pacing::default(), Instant::now());
        let waits = [0, 50, 500, 2_000, 4_000, 6_000, 60_000]
            .map(|at| pacing.wait_at(start + Duration::from_millis(at)).as_millis());
        assert_eq!(waits, [0, 0, 200, 950, 1_000, 1_000, 0]);
    }
}
