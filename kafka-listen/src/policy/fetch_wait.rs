//! How long a broker may hold a fetch that finds no records.
//!
//! A consumer has one fetch out to each broker, and a partition whose queue is full is left out of it. When that
//! partition has room again, it waits for the idle ones' fetch to end. So a busy consumer needs a short wait, while an
//! idle one would waste its own time and the brokers' on one.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(4);
/// From a second on, librdkafka treats a fetch as blocking its connection.
const LONGEST: Duration = Duration::from_millis(990);

/// The wait is a fraction of the time in which the consumer takes in this many bytes.
const PORTION: usize = 256 * 1024;
const FRACTION: u32 = 4;

pub(crate) struct FetchWait {
    /// Since when this portion has been coming, and the consumer's byte count then.
    since: Instant,
    bytes_then: usize,
    wait: Duration,
}

impl FetchWait {
    /// Starts short, as is right for partitions that have just been assigned and start one by one.
    pub(crate) fn new(bytes_taken: usize, now: Instant) -> Self {
        Self { since: now, bytes_then: bytes_taken, wait: SHORTEST }
    }

    /// The wait for a consumer that has taken `bytes_taken` by now. That count may wrap.
    pub(crate) fn at(&mut self, bytes_taken: usize, now: Instant) -> Duration {
        let so_far = (now.duration_since(self.since) / FRACTION).clamp(SHORTEST, LONGEST);
        if bytes_taken.wrapping_sub(self.bytes_then) >= PORTION {
            *self = Self { wait: so_far, ..Self::new(bytes_taken, now) };
        }
        self.wait.max(so_far)
    }

    /// When the wait will have doubled if nothing comes, unless it is at its longest.
    pub(crate) fn grows_at(&self, now: Instant) -> Option<Instant> {
        let wait = self.wait.max(now.duration_since(self.since) / FRACTION);
        (wait < LONGEST).then(|| self.since + 2 * wait * FRACTION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_in_a_few_steps_while_nothing_comes_and_two_portions_cut_it_short() {
        let mut now = Instant::now();
        let (mut wait, mut waits) = (FetchWait::new(usize::MAX, now), Vec::new());
        while let Some(later) = wait.grows_at(now) {
            now = later;
            waits.push(wait.at(usize::MAX, now).as_millis());
        }
        assert_eq!(waits, [8, 16, 32, 64, 128, 256, 512, 990]);

        assert_eq!(wait.at(PORTION, now), LONGEST);
        assert_eq!(wait.at(2 * PORTION, now + Duration::from_millis(1)), SHORTEST);
    }
}
