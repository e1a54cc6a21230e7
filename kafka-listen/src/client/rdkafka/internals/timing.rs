//! Sets a consumer's fetch wait and retry back-off, so that a commit cannot be retried for ever in silence.
//!
//! When a commit finds its coordinator gone, librdkafka looks the coordinator up again, and retries after a back-off. If
//! the back-off ends first, the retry is in the connection's queue when the address arrives. librdkafka then fails that
//! queue, and concludes that the coordinator has gone again. That repeats with no heartbeat, join or error. The lookup
//! is usually the slower, because it waits behind an idle fetch. So while a commit is overdue the fetch wait is short,
//! and if that is not enough the back-off is long. Tests: `consumer/tests.rs`, and
//! `a_commit_gets_through_though_the_broker_is_far_away` in `tests/faults`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::live_setting::LiveSetting;
use crate::client::rdkafka::native::Native;

const SHORT_FETCHES_AFTER: Duration = Duration::from_millis(250);
const SHORT_FETCH_WAIT_MS: usize = 10;
const LONG_BACKOFF_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Timing {
    fetch_wait: LiveSetting,
    user_set_fetch_wait: bool,
    backoff: LiveSetting,
    longest_backoff_ms: usize,
    /// When each unanswered commit was sent, the oldest first.
    pub(crate) commits: VecDeque<Instant>,
}

impl Timing {
    pub(crate) fn new(client: &Native, user_set_fetch_wait: bool) -> Self {
        Self {
            fetch_wait: LiveSetting::of(client, c"fetch.wait.max.ms"),
            user_set_fetch_wait,
            backoff: LiveSetting::of(client, c"retry.backoff.ms"),
            longest_backoff_ms: LiveSetting::of(client, c"retry.backoff.max.ms").at_start,
            commits: VecDeque::new(),
        }
    }

    /// When [`apply`](Self::apply) will next have something to change, if no commit is answered first.
    pub(crate) fn changes_at(&self, now: Instant) -> Option<Instant> {
        let sent = *self.commits.front()?;
        [sent + SHORT_FETCHES_AFTER, sent + LONG_BACKOFF_AFTER].into_iter().find(|at| *at > now)
    }

    /// Sets both properties. `fetch_wait` holds unless the user has set a wait or a commit is overdue.
    pub(crate) fn apply(&mut self, fetch_wait: Duration, now: Instant) {
        let has_waited = |time| self.commits.front().is_some_and(|sent| now >= *sent + time);
        let fetch_wait_ms = fetch_wait.as_micros().div_ceil(1000) as usize;
        let usual = if self.user_set_fetch_wait { self.fetch_wait.at_start } else { fetch_wait_ms };
        self.fetch_wait.set(if has_waited(SHORT_FETCHES_AFTER) {
            usual.min(SHORT_FETCH_WAIT_MS)
        } else {
            usual
        });
        self.backoff.set(if has_waited(LONG_BACKOFF_AFTER) {
            self.longest_backoff_ms
        } else {
            self.backoff.at_start
        });
    }
}
