//! Sets a consumer's fetch wait and retry back-off, so that a commit cannot be retried for ever in silence.
//!
//! When a commit finds its coordinator gone, librdkafka looks the coordinator up again, and retries after a back-off. If
//! the back-off ends first, the retry is in the connection's queue when the address arrives. librdkafka then fails that
//! queue, and concludes that the coordinator has gone again. That repeats with no heartbeat, join or error. The lookup
//! is the slower on a long link, or behind an idle fetch. So while a commit is overdue the fetch wait is short, and the
//! back-off is twice as long as the last lookup took. Tests: `consumer/tests.rs`, and `listeners/coordinator.rs` in
//! `tests/faults`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::interceptor::Interceptor;
use super::live_setting::LiveSetting;
use crate::client::rdkafka::native::Native;
use crate::config::Properties;

const OVERDUE_AFTER: Duration = Duration::from_millis(250);
const SHORT_FETCH_WAIT_MS: usize = 10;

/// Beyond this lookup time, a client could not even start.
const LONGEST_BACKOFF_MS: u32 = 10_000;

/// librdkafka cuts each back-off down to `retry.backoff.max.ms`, so that must leave room for a slow lookup.
pub(crate) fn allow_long_backoffs(properties: &mut Properties) {
    const NAME: &str = "retry.backoff.max.ms";
    // A value that is no number is left for librdkafka to refuse.
    if let Ok(millis) = properties.get(NAME).map_or(Ok(0), str::parse::<u32>) {
        properties.set(NAME, millis.max(LONGEST_BACKOFF_MS));
    }
}

/// How long the last request for the coordinator's address took.
#[derive(Default)]
pub(crate) struct LookupTime(Mutex<Duration>);

impl Interceptor for LookupTime {
    fn coordinator_received(&self, round_trip: Duration) {
        *self.0.lock() = round_trip;
    }
}

pub(crate) struct Timing {
    fetch_wait: LiveSetting,
    user_set_fetch_wait: bool,
    backoff: LiveSetting,
    pub(crate) lookup_time: Arc<LookupTime>,
    /// When each unanswered commit was sent, the oldest first.
    pub(crate) commits: VecDeque<Instant>,
}

impl Timing {
    /// `lookup_time` is an interceptor of `client`.
    pub(crate) fn new(client: &Native, user_set_fetch_wait: bool, lookup_time: Arc<LookupTime>) -> Self {
        Self {
            fetch_wait: LiveSetting::of(client, c"fetch.wait.max.ms"),
            user_set_fetch_wait,
            backoff: LiveSetting::of(client, c"retry.backoff.ms"),
            lookup_time,
            commits: VecDeque::new(),
        }
    }

    /// When [`apply`](Self::apply) may next have something to change, if no commit is answered first.
    pub(crate) fn changes_at(&self, now: Instant) -> Option<Instant> {
        let overdue_at = *self.commits.front()? + OVERDUE_AFTER;
        Some(if now < overdue_at { overdue_at } else { now + OVERDUE_AFTER })
    }

    /// Sets both properties. `fetch_wait` holds unless the user has set a wait or a commit is overdue.
    pub(crate) fn apply(&mut self, fetch_wait: Duration, now: Instant) {
        let millis = |time: Duration| time.as_micros().div_ceil(1000) as usize;
        let mut wait = if self.user_set_fetch_wait { self.fetch_wait.at_start } else { millis(fetch_wait) };
        let mut backoff = self.backoff.at_start;
        if self.commits.front().is_some_and(|sent| now >= *sent + OVERDUE_AFTER) {
            wait = wait.min(SHORT_FETCH_WAIT_MS);
            backoff = backoff.max(millis(2 * *self.lookup_time.0.lock()).min(LONGEST_BACKOFF_MS as usize));
        }
        self.fetch_wait.set(wait);
        self.backoff.set(backoff);
    }
}
