//! Counts the sends that are not over yet, and so decides who has room, who is refused and when a flush ends.
//!
//! Every accepted record goes to librdkafka at once, which is what keeps call order. The "queue" and the "line" are
//! two marks on this count: past the first a caller may wait, and past the second it is turned away.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::config::Load;

/// While reports flow, callers that wait for room are kept to this many sends. librdkafka walks its lists of records
/// several times, and sends faster when they fit in the processor's cache.
pub(super) const LEAST_PACE: u64 = 16_000;

pub(super) const REVIEW_INTERVAL: Duration = Duration::from_millis(10);

/// If fewer sends than this end between two reviews, the limit is the round trip and not the cache.
const QUICK_FLOW: u64 = 5_000;

/// A pace that has been widened narrows by one for this many sends that end.
const NARROWING: u64 = 8;

/// A send's entry.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place {
    /// Its number among all sends, from 1.
    number: u64,
    pub(super) bytes: u64,
}

/// All that had been admitted when a send was, itself included. It has room once all but a queueful of that is over.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn(Load);

struct Flush {
    /// The number of the last send that it waits for.
    through: u64,
    left: u64,
    /// Dropped to say that it is done.
    _done: oneshot::Sender<()>,
}

pub(super) struct InFlightSends {
    queue: Load,
    line: Load,
    /// How many records of the queue are in use, between [`LEAST_PACE`] and all of them.
    pace: u64,
    admitted: Load,
    released: Load,
    released_at_review: u64,
    /// By the number of the send.
    waiting_for_room: BTreeMap<u64, (Turn, Waker)>,
    flushes: Vec<Flush>,
}

impl InFlightSends {
    pub(super) fn new(queue: Load, line: Load) -> Self {
        let (admitted, released, released_at_review) = Default::default();
        let (waiting_for_room, flushes) = Default::default();
        Self {
            queue,
            line,
            pace: LEAST_PACE,
            admitted,
            released,
            released_at_review,
            waiting_for_room,
            flushes,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.admitted.records == self.released.records
    }

    /// Whether a send of `bytes` must be turned away. A record that is alone never is.
    #[inline]
    pub(super) fn is_full_for(&self, bytes: u64) -> bool {
        let records = self.admitted.records - self.released.records + 1;
        let bytes = self.admitted.bytes - self.released.bytes + bytes;
        records > 1
            && (records > self.queue.records.saturating_add(self.line.records)
                || bytes > self.queue.bytes.saturating_add(self.line.bytes))
    }

    /// The place that the next send gets. Nothing is counted until it is admitted.
    #[inline]
    pub(super) fn next_place(&self, bytes: u64) -> Place {
        Place { number: self.admitted.records + 1, bytes }
    }

    /// Counts a send. Returns its turn if it is beyond the queue.
    #[inline]
    pub(super) fn admit(&mut self, place: Place) -> Option<Turn> {
        self.admitted = Load { records: place.number, bytes: self.admitted.bytes + place.bytes };
        Some(Turn(self.admitted)).filter(|turn| !self.has_come(*turn))
    }

    /// Says whether `turn` has come. If not, `waker` is woken when it does.
    pub(super) fn wait_for(&mut self, turn: Turn, waker: &Waker) -> bool {
        let has_come = self.has_come(turn);
        if !has_come {
            self.waiting_for_room.insert(turn.0.records, (turn, waker.clone()));
        }
        has_come
    }

    /// Whether someone waits who might not if all of the queue were in use.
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
            self.flushes.push(Flush { through: self.admitted.records, left, _done: done });
            wait
        })
    }

    pub(super) fn is_flushing(&self) -> bool {
        !self.flushes.is_empty()
    }

    /// Takes sends off the count, in any order.
    pub(super) fn release(&mut self, places: &[Place]) {
        self.released.records += places.len() as u64;
        self.released.bytes += places.iter().map(|place| place.bytes).sum::<u64>();
        self.flushes.retain_mut(|flush| {
            flush.left -= places.iter().filter(|place| place.number <= flush.through).count() as u64;
            flush.left > 0
        });
        self.pace = self.pace.saturating_sub(places.len() as u64 / NARROWING).max(LEAST_PACE);
        self.wake_those_with_room();
    }

    fn wake_those_with_room(&mut self) {
        while self.waiting_for_room.first_key_value().is_some_and(|(_, (turn, _))| self.has_come(*turn))
            && let Some((_, (_, waker))) = self.waiting_for_room.pop_first()
        {
            waker.wake();
        }
    }

    #[inline]
    fn has_come(&self, Turn(ahead): Turn) -> bool {
        ahead.records.saturating_sub(self.released.records) <= self.pace.min(self.queue.records)
            && ahead.bytes.saturating_sub(self.released.bytes) <= self.queue.bytes
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    fn in_flight() -> InFlightSends {
        InFlightSends::new(Load { records: 2, bytes: 100 }, Load { records: 2, bytes: 100 })
    }

    fn admit(in_flight: &mut InFlightSends, bytes: u64) -> (Place, Option<Turn>) {
        assert!(!in_flight.is_full_for(bytes));
        let place = in_flight.next_place(bytes);
        (place, in_flight.admit(place))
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
        let queue = Load { records: 3 * LEAST_PACE, bytes: 100 };
        let mut in_flight = InFlightSends::new(queue, queue);
        let sends: Vec<_> = (0..=queue.records).map(|_| admit(&mut in_flight, 0)).collect();
        let turns: Vec<Turn> = sends.iter().filter_map(|(_, turn)| *turn).collect();
        let waiting = |in_flight: &mut InFlightSends| {
            turns.iter().filter(|turn| !in_flight.wait_for(**turn, Waker::noop())).count() as u64
        };
        assert_eq!((waiting(&mut in_flight), in_flight.is_pacing()), (2 * LEAST_PACE + 1, true));
        in_flight.review_pace();
        assert_eq!((waiting(&mut in_flight), in_flight.is_pacing()), (LEAST_PACE + 1, true));
        in_flight.review_pace();
        assert_eq!((waiting(&mut in_flight), in_flight.is_pacing()), (1, false));

        in_flight.release(&sends.iter().map(|(place, _)| *place).collect::<Vec<_>>());
        assert!(in_flight.pace < 4 * LEAST_PACE);
    }

    #[test]
    fn the_pace_widens_while_sends_trickle_and_not_while_they_flow() {
        for (ended, widens) in [(QUICK_FLOW - 1, true), (QUICK_FLOW, false)] {
            let queue = Load { records: 100_000, bytes: 100 };
            let mut in_flight = InFlightSends::new(queue, queue);
            let (places, turns): (Vec<_>, Vec<_>) =
                (0..=ended + LEAST_PACE).map(|_| admit(&mut in_flight, 0)).unzip();
            let last = turns.last().unwrap().unwrap();
            in_flight.release(&places[..ended as usize]);
            assert!(!in_flight.wait_for(last, Waker::noop()));
            in_flight.review_pace();
            assert_eq!(in_flight.wait_for(last, Waker::noop()), widens);
        }
    }

    #[test]
    fn a_record_larger_than_the_whole_line_goes_alone() {
        let mut in_flight = in_flight();
        let (large, turn) = admit(&mut in_flight, 1_000);
        assert!(in_flight.is_full_for(1) && !in_flight.wait_for(turn.unwrap(), Waker::noop()));
        in_flight.release(&[large]);
        assert!(in_flight.is_empty() && in_flight.wait_for(turn.unwrap(), Waker::noop()));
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
