//! What follows a record's failure: another attempt, a retry topic, or giving up.

use std::time::{Duration, Instant};

use super::work::{RecoveryRoute, Retry};

/// When this many records in a row use up their attempts, the cause is taken to be an outage and not bad records.
const OUTAGE_STREAK: u32 = 10;

/// Longer delays are cut to this, which keeps deadlines from overflowing.
const LONGEST_DELAY: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Debug, Clone)]
pub(crate) struct RetryRules {
    pub(crate) attempts: u32,
    pub(crate) backoff: Duration,
    pub(crate) max_backoff: Duration,
    /// Caps the delay that a handler asks for.
    pub(crate) longest_nack: Duration,
    pub(crate) retry_topics: usize,
    /// Never give up.
    pub(crate) forever: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
    TryAgainAt(Instant),
    Then(RecoveryRoute),
}

/// The retry rules of one listener, and its memory of recent failures.
pub(super) struct Retries {
    rules: RetryRules,
    jitter: fastrand::Rng,
    /// How many records have used up their attempts since the last successful call.
    streak: u32,
    last_give_up: Option<Instant>,
}

impl Retries {
    pub(super) fn new(rules: RetryRules, seed: u64) -> Self {
        Self { rules, jitter: fastrand::Rng::with_seed(seed), streak: 0, last_give_up: None }
    }

    pub(super) fn note_success(&mut self) {
        self.streak = 0;
    }

    pub(super) fn in_outage(&self) -> bool {
        self.streak >= OUTAGE_STREAK
    }

    /// Decides about a record that has failed `failures` times since it passed through `hops` retry topics.
    pub(super) fn decide(&mut self, retry: Retry, failures: u32, hops: usize, now: Instant) -> Decision {
        // A retry topic's delay is the back-off, so each one gives a single attempt.
        let attempts = if hops == 0 { self.rules.attempts } else { 1 };
        match retry {
            Retry::Never if !self.rules.forever => return Decision::Then(RecoveryRoute::GiveUp),
            Retry::Never => {}
            _ if failures < attempts => {}
            _ if hops < self.rules.retry_topics => return Decision::Then(RecoveryRoute::RetryTopic(hops)),
            _ if !self.rules.forever && self.may_give_up(now) => {
                self.streak = self.streak.saturating_add(1);
                self.last_give_up = Some(now);
                return Decision::Then(RecoveryRoute::GiveUp);
            }
            _ => {}
        }
        Decision::TryAgainAt(match retry {
            Retry::After(delay) => self.after_nack(delay, now),
            _ => self.backoff(failures, now),
        })
    }

    /// When to try again after the `failures`-th failure: the delay doubles, and is stretched by up to a quarter.
    pub(super) fn backoff(&mut self, failures: u32, now: Instant) -> Instant {
        let doubled = self.rules.backoff.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        let stretched = doubled.min(LONGEST_DELAY).mul_f64(1.0 + self.jitter.f64() / 4.0);
        after(now, stretched.min(self.rules.max_backoff))
    }

    pub(super) fn after_nack(&self, delay: Duration, now: Instant) -> Instant {
        after(now, delay.min(self.rules.longest_nack))
    }

    fn may_give_up(&self, now: Instant) -> bool {
        !self.in_outage() || self.last_give_up.is_none_or(|last| now >= after(last, self.rules.max_backoff))
    }
}

/// `now + delay`, capped so that no configured delay can overflow it.
pub(crate) fn after(now: Instant, delay: Duration) -> Instant {
    now + delay.min(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const GIVE_UP: Decision = Decision::Then(RecoveryRoute::GiveUp);

    fn retries(retry_topics: usize, forever: bool) -> Retries {
        Retries::new(
            RetryRules {
                attempts: 3,
                backoff: SECOND,
                max_backoff: 30 * SECOND,
                longest_nack: Duration::MAX,
                retry_topics,
                forever,
            },
            1,
        )
    }

    #[test]
    fn the_backoff_doubles_up_to_its_cap() {
        let (mut retries, now) = (retries(0, true), Instant::now());
        for (failures, least) in [(1, 1), (2, 2), (3, 4), (5, 16)] {
            let delay = retries.backoff(failures, now) - now;
            assert!((least * SECOND..=least * SECOND * 5 / 4).contains(&delay), "{failures}: {delay:?}");
        }
        assert_eq!(retries.backoff(u32::MAX, now), now + 30 * SECOND);
    }

    #[test]
    fn a_record_goes_through_its_attempts_then_each_retry_topic() {
        let (mut retries, now) = (retries(2, false), Instant::now());
        assert_eq!(retries.decide(Retry::After(SECOND), 2, 0, now), Decision::TryAgainAt(now + SECOND));
        assert_eq!(
            retries.decide(Retry::WithBackoff, 3, 0, now),
            Decision::Then(RecoveryRoute::RetryTopic(0))
        );
        assert_eq!(
            retries.decide(Retry::WithBackoff, 1, 1, now),
            Decision::Then(RecoveryRoute::RetryTopic(1))
        );
        assert_eq!(retries.decide(Retry::WithBackoff, 1, 2, now), GIVE_UP);
        assert_eq!(retries.decide(Retry::Never, 1, 0, now), GIVE_UP);
    }

    #[test]
    fn retry_forever_never_gives_up() {
        let (mut retries, now) = (retries(0, true), Instant::now());
        for retry in [Retry::Never, Retry::WithBackoff, Retry::After(Duration::MAX)] {
            assert!(matches!(retries.decide(retry, 99, 0, now), Decision::TryAgainAt(_)));
        }
    }

    #[test]
    fn an_outage_costs_one_record_each_max_backoff_until_a_success() {
        let (mut retries, now) = (retries(0, false), Instant::now());
        for _ in 0..OUTAGE_STREAK {
            assert!(!retries.in_outage());
            assert_eq!(retries.decide(Retry::WithBackoff, 3, 0, now), GIVE_UP);
        }
        assert!(retries.in_outage());
        assert_ne!(retries.decide(Retry::WithBackoff, 3, 0, now + 29 * SECOND), GIVE_UP);
        assert_eq!(retries.decide(Retry::Never, 1, 0, now), GIVE_UP, "a bad record is still a bad record");
        assert_eq!(retries.decide(Retry::WithBackoff, 4, 0, now + 30 * SECOND), GIVE_UP);
        assert_ne!(retries.decide(Retry::WithBackoff, 3, 0, now + 31 * SECOND), GIVE_UP);

        retries.note_success();
        assert!(!retries.in_outage());
        assert_eq!(retries.decide(Retry::WithBackoff, 3, 0, now + 31 * SECOND), GIVE_UP);
    }
}
