//! Counts the sends that have not ended, and so decides which has room, which is refused and when a flush ends.
//!
//! Every accepted record goes to the producer at once, which keeps the order of the calls. The "queue" and the "line"
//! are two limits on this count: past the first a caller may wait, and past the second its send is refused.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::config::SendLoad;

/// The least number of sends that a caller who waits for room may have in flight. A producer sends faster while its
/// records fit in the processor's cache, so this is the limit as long as delivery reports come quickly.
pub(super) const LEAST_PACE: u64 = 16_000;

pub(super) const REVIEW_INTERVAL: Duration = Duration::from_millis(10);

/// If fewer sends than this end between two reviews, round trips limit the rate, and the cache does not.
const QUICK_FLOW: u64 = 5_000;

/// A pace that has been widened narrows by one for this many sends that end.
const NARROWING: u64 = 8;

/// What one send adds to the count.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SendEntry {
    /// Its number among all sends, from 1.
    number: u64,
    pub(super) bytes: u64,
}

/// The total of a send and all sends before it. The send has room once the unfinished part of that fits in the queue.
#[derive(Debug, Clone, Copy)]
pub(super) struct LinePosition(SendLoad);

struct WaitingFlush {
    /// The number of the last send that it waits for.
    through: u64,
    left: u64,
    /// Dropped to say that it is done.
    _done: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct InFlightSends {
    queue: SendLoad,
    line: SendLoad,
    /// How many records of the queue are in use, between [`LEAST_PACE`] and all of them.
    pace: u64,
    admitted: SendLoad,
    released: SendLoad,
    released_at_review: u64,
    /// By the number of the send.
    waiting_for_room: BTreeMap<u64, (LinePosition, Waker)>,
    flushes: Vec<WaitingFlush>,
}

impl InFlightSends {
    pub(super) fn new(queue: SendLoad, line: SendLoad) -> Self {
        Self { queue, line, pace: LEAST_PACE, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.admitted.records == self.released.records
    }

    /// Whether a send of `bytes` must be refused. A record is never refused while no other is in flight.
    #[inline]
    pub(super) fn is_full_for(&self, bytes: u64) -> bool {
        let records = self.admitted.records - self.released.records + 1;
        let bytes = self.admitted.bytes - self.released.bytes + bytes;
        records > 1 && self.is_over_the_limit(records, bytes)
    }

    /// The same for a handler's send. Earlier records may have filled the queue, and that must not count against it.
    pub(super) fn is_full_for_handler(&self, bytes: u64) -> bool {
        let records = self.admitted.records - self.released.records;
        let ahead = self.admitted.bytes - self.released.bytes;
        let is_within_the_queue = records <= self.queue.records && ahead <= self.queue.bytes;
        !is_within_the_queue
            && self.is_over_the_limit(
                (records + 1).saturating_sub(self.queue.records),
                (ahead + bytes).saturating_sub(self.queue.bytes),
            )
    }

    #[inline]
    fn is_over_the_limit(&self, records: u64, bytes: u64) -> bool {
        records > self.queue.records.saturating_add(self.line.records)
            || bytes > self.queue.bytes.saturating_add(self.line.bytes)
    }

    /// The entry that the next send gets. Nothing is counted until it is admitted.
    #[inline]
    pub(super) fn next_entry(&self, bytes: u64) -> SendEntry {
        SendEntry { number: self.admitted.records + 1, bytes }
    }

    /// Counts a send. Returns its position if it is beyond the queue.
    #[inline]
    pub(super) fn admit(&mut self, entry: SendEntry) -> Option<LinePosition> {
        self.admitted = SendLoad { records: entry.number, bytes: self.admitted.bytes + entry.bytes };
        Some(LinePosition(self.admitted)).filter(|position| !self.has_room(*position))
    }

    /// Says whether the send at `position` has room. If not, `waker` is woken when it has.
    pub(super) fn wait_for(&mut self, position: LinePosition, waker: &Waker) -> bool {
        let has_room = self.has_room(position);
        if !has_room {
            self.waiting_for_room.insert(position.0.records, (position, waker.clone()));
        }
        has_room
    }

    /// Whether a caller is waiting for room while only a part of the queue is in use.
    pub(super) fn is_pacing(&self) -> bool {
        !self.waiting_for_room.is_empty() && self.pace < self.queue.records
    }

    /// Puts more of the queue to use if few sends have ended since the last review: the broker is far away, slow or
    /// down, or they are spread over so many partitions that each request carries only a few.
    pub(super) fn review_pace(&mut self) {
        let ended = self.released.records - self.released_at_review;
        self.released_at_review = self.released.records;
        if ended < QUICK_FLOW && self.is_pacing() {
            self.pace = self.pace.saturating_mul(2);
            self.wake_those_with_room();
        }
    }

    /// Returns a channel that closes once every send so far has been released, unless they all are.
    pub(super) fn flush(&mut self) -> Option<oneshot::Receiver<()>> {
        let left = self.admitted.records - self.released.records;
        (left > 0).then(|| {
            let (done, wait) = oneshot::channel();
            self.flushes.push(WaitingFlush { through: self.admitted.records, left, _done: done });
            wait
        })
    }

    /// Takes sends off the count, in any order.
    pub(super) fn release(&mut self, entries: &[SendEntry]) {
        self.released.records += entries.len() as u64;
        self.released.bytes += entries.iter().map(|entry| entry.bytes).sum::<u64>();
        self.flushes.retain_mut(|flush| {
            flush.left -= entries.iter().filter(|entry| entry.number <= flush.through).count() as u64;
            flush.left > 0
        });
        self.pace = self.pace.saturating_sub(entries.len() as u64 / NARROWING).max(LEAST_PACE);
        self.wake_those_with_room();
    }

    fn wake_those_with_room(&mut self) {
        while self
            .waiting_for_room
            .first_key_value()
            .is_some_and(|(_, (position, _))| self.has_room(*position))
            && let Some((_, (_, waker))) = self.waiting_for_room.pop_first()
        {
            waker.wake();
        }
    }

    #[inline]
    fn has_room(&self, LinePosition(ahead): LinePosition) -> bool {
        ahead.records.saturating_sub(self.released.records) <= self.pace.min(self.queue.records)
            && ahead.bytes.saturating_sub(self.released.bytes) <= self.queue.bytes
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    fn in_flight() -> InFlightSends {
        InFlightSends::new(SendLoad { records: 2, bytes: 100 }, SendLoad { records: 2, bytes: 100 })
    }

    fn admit(in_flight: &mut InFlightSends, bytes: u64) -> (SendEntry, Option<LinePosition>) {
        assert!(!in_flight.is_full_for(bytes));
        let entry = in_flight.next_entry(bytes);
        (entry, in_flight.admit(entry))
    }

    #[test]
    fn sends_beyond_the_queue_get_room_in_order_and_beyond_the_line_none() {
        let mut in_flight = in_flight();
        let [(a, None), (b, None), (_, Some(third)), (_, Some(fourth))] =
            [1; 4].map(|bytes| admit(&mut in_flight, bytes))
        else {
            panic!("two fit in the queue, and two in the line");
        };
        assert!(in_flight.is_full_for(1));

        in_flight.release(&[b]);
        assert!(in_flight.wait_for(third, Waker::noop()) && !in_flight.wait_for(fourth, Waker::noop()));
        assert!(!in_flight.is_full_for(1));
        in_flight.release(&[a]);
        assert!(in_flight.waiting_for_room.is_empty() && in_flight.wait_for(fourth, Waker::noop()));
    }

    #[test]
    fn the_pace_widens_up_to_the_queue_and_narrows_again() {
        let queue = SendLoad { records: 3 * LEAST_PACE, bytes: 100 };
        let mut in_flight = InFlightSends::new(queue, queue);
        let sends: Vec<_> = (0..=queue.records).map(|_| admit(&mut in_flight, 0)).collect();
        let positions: Vec<LinePosition> = sends.iter().filter_map(|(_, position)| *position).collect();
        let waiting = |in_flight: &mut InFlightSends| {
            positions.iter().filter(|position| !in_flight.wait_for(**position, Waker::noop())).count() as u64
        };
        assert_eq!((waiting(&mut in_flight), in_flight.is_pacing()), (2 * LEAST_PACE + 1, true));
        in_flight.review_pace();
        assert_eq!((waiting(&mut in_flight), in_flight.is_pacing()), (LEAST_PACE + 1, true));
        in_flight.review_pace();
        assert_eq!((waiting(&mut in_flight), in_flight.is_pacing()), (1, false));

        in_flight.release(&sends.iter().map(|(entry, _)| *entry).collect::<Vec<_>>());
        assert!(in_flight.pace < 4 * LEAST_PACE);
    }

    #[test]
    fn the_pace_widens_while_sends_trickle_and_not_while_they_flow() {
        for (ended, widens) in [(QUICK_FLOW - 1, true), (QUICK_FLOW, false)] {
            let queue = SendLoad { records: 100_000, bytes: 100 };
            let mut in_flight = InFlightSends::new(queue, queue);
            let (entries, positions): (Vec<_>, Vec<_>) =
                (0..=ended + LEAST_PACE).map(|_| admit(&mut in_flight, 0)).unzip();
            let last = positions.last().unwrap().unwrap();
            in_flight.release(&entries[..ended as usize]);
            assert!(!in_flight.wait_for(last, Waker::noop()));
            in_flight.review_pace();
            assert_eq!(in_flight.wait_for(last, Waker::noop()), widens);
        }
    }

    #[test]
    fn a_record_larger_than_the_whole_line_goes_alone() {
        let mut in_flight = in_flight();
        let (large, position) = admit(&mut in_flight, 1_000);
        assert!(in_flight.is_full_for(1) && !in_flight.wait_for(position.unwrap(), Waker::noop()));
        in_flight.release(&[large]);
        assert!(in_flight.is_empty() && in_flight.wait_for(position.unwrap(), Waker::noop()));
    }

    #[test]
    fn a_flush_waits_for_earlier_sends_and_not_for_later_ones() {
        let mut in_flight = in_flight();
        assert!(in_flight.flush().is_none());
        let (earlier, _) = admit(&mut in_flight, 1);
        let mut flush = in_flight.flush().unwrap();
        let [(later, _), _] = [1; 2].map(|bytes| admit(&mut in_flight, bytes));

        in_flight.release(&[later]);
        assert_eq!(flush.try_recv(), Err(TryRecvError::Empty));
        in_flight.release(&[earlier]);
        assert_eq!(flush.try_recv(), Err(TryRecvError::Closed));
    }
}
