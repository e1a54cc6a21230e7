//! Has the periodic chores of all listeners in a process fall due together.
//!
//! Waking an idle core costs several times what such a chore does, and this way they share that.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The first beat after `now`, which is at most `interval` away.
pub(super) fn next_beat(now: Instant, interval: Duration) -> Instant {
    let since_last = now.saturating_duration_since(*ORIGIN).as_nanos() % interval.as_nanos();
    now + interval - Duration::from_nanos(since_last as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_within_one_interval_share_a_beat_and_a_beat_is_followed_by_the_next() {
        let beats = [0, 1, 999, 1_000, 2_500].map(|at| {
            (next_beat(*ORIGIN + Duration::from_millis(at), Duration::from_secs(1)) - *ORIGIN).as_millis()
        });
        assert_eq!(beats, [1_000, 1_000, 1_000, 2_000, 3_000]);
    }
}
