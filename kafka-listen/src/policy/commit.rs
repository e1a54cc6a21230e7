//! When a consumer may send its next commit.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(100);

/// Allows one commit in flight, and one per interval. A requested commit, or the first that shows progress, goes at once.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    in_flight: bool,
    last_sent: Option<Instant>,
    last_failed: bool,
    quiet: bool,
}

impl Pacer {
    /// The earliest time for the next commit, or `None` while one is in flight.
    pub(crate) fn next_at(&self, requested: bool, now: Instant) -> Option<Instant> {
        // After a failed commit the interval always applies, so that a failing coordinator is not flooded.
        let hurried = (requested || self.quiet) && !self.last_failed;
        (!self.in_flight).then(|| self.last_sent.filter(|_| !hurried).map_or(now, |sent| sent + INTERVAL))
    }

    pub(crate) fn in_flight_since(&self) -> Option<Instant> {
        self.last_sent.filter(|_| self.in_flight)
    }

    /// A commit that only stores a partition's start offset shows no progress, and does not delay the next commit.
    pub(crate) fn sent(&mut self, now: Instant, shows_progress: bool) {
        self.in_flight = true;
        self.last_sent = Some(now);
        self.quiet = !shows_progress;
    }

    pub(crate) fn answered(&mut self, failed: bool) {
        self.in_flight = false;
        self.last_failed = failed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_are_prompt_but_paced() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        pacer.sent(start, false);
        pacer.answered(false);
        assert_eq!(pacer.next_at(false, start), Some(start));

        pacer.sent(start, true);
        assert_eq!(pacer.next_at(true, start + 2 * INTERVAL), None);

        pacer.answered(false);
        assert_eq!(pacer.next_at(false, start), Some(start + INTERVAL));
        assert_eq!(pacer.next_at(true, start), Some(start));

        pacer.sent(start, true);
        pacer.answered(true);
        assert_eq!(pacer.next_at(true, start), Some(start + INTERVAL));
    }
}
