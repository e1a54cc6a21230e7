//! How long a broker may hold a fetch that finds no records.
//!
//! A consumer has one fetch out to each broker, and a partition whose queue is full is left out of it. When that
//! partition has room again, it waits for the idle ones' fetch to end. So a busy consumer needs a short wait, while an
//! idle one would waste its own time and the brokers' on one.

use std::time::{Duration, Instant};

use super::flow::Load;

const SHORTEST: Duration = Duration::from_millis(4);
/// From a second on, librdkafka treats a fetch as blocking its connection.
const LONGEST: Duration = Duration::from_millis(990);

const LARGEST_PORTION_BYTES: usize = 256 * 1024;

/// The wait is this fraction of the time in which the consumer takes in a portion.
const FRACTION: u32 = 4;

pub(crate) struct FetchWait {
    /// It is complete at either number. It is no more than fills a queue, so a partition that was left out of a fetch
    /// brings at least a portion for each wait, and the wait shrinks. With more, the wait would feed on itself.
    portion: Load,
    /// What has come of this portion, and since when.
    taken: Load,
    since: Instant,
    wait: Duration,
}

impl FetchWait {
    pub(crate) fn new(full_queue: Load, now: Instant) -> Self {
        let portion = Load { bytes: full_queue.bytes.min(LARGEST_PORTION_BYTES), ..full_queue };
        Self { portion, taken: Load::default(), since: now, wait: SHORTEST }
    }

    /// Makes the wait short, as is right for partitions that have just been assigned and start one by one.
    pub(crate) fn restart(&mut self, now: Instant) {
        *self = Self::new(self.portion, now);
    }

    pub(crate) fn note_taken(&mut self, taken: Load) {
        self.taken += taken;
    }

    pub(crate) fn at(&mut self, now: Instant) -> Duration {
        let so_far = (now.duration_since(self.since) / FRACTION).clamp(SHORTEST, LONGEST);
        if self.taken.records >= self.portion.records || self.taken.bytes >= self.portion.bytes {
            *self = Self { wait: so_far, ..Self::new(self.portion, now) };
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
    fn the_wait_grows_in_a_few_steps_while_nothing_comes_and_shrinks_with_each_full_queue() {
        let (mut now, full_queue) = (Instant::now(), Load { records: 10, bytes: 1 << 20 });
        let (mut wait, mut waits) = (FetchWait::new(full_queue, now), Vec::new());
        while let Some(later) = wait.grows_at(now) {
            now = later;
            waits.push(wait.at(now).as_millis());
        }
        assert_eq!(waits, [8, 16, 32, 64, 128, 256, 512, 990]);

        let (few_bytes, few_records) = (Load { records: 10, bytes: 1 }, Load { records: 1, bytes: 1 << 18 });
        let waits = [few_bytes, few_records, few_bytes, few_records, few_bytes].map(|taken| {
            wait.note_taken(taken);
            let next = wait.at(now);
            now += next;
            next.as_millis()
        });
        assert_eq!(waits, [990, 247, 61, 15, 4]);
    }
}
