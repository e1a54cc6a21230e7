//! The queues of one partition. Work in one lane runs in order, one call at a time; lanes run side by side.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Instant;

use smallvec::SmallVec;

use super::work::{LaneId, Work};

/// Capacity for this many lanes is kept when the map is shrunk.
const KEPT_LANES: usize = 16;

/// The work of one job, in offset order.
pub(super) type Parts<F> = SmallVec<[Work<F>; 1]>;

/// Lanes by the offset at their head, lowest first, so that the committed offset advances soonest.
type ByOffset = BinaryHeap<Head>;

/// A lane and the offset at its head. One number, unlike a tuple, is compared without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head(i128);

impl Head {
    fn new(offset: i64, lane: LaneId) -> Self {
        Self((-i128::from(offset) << LaneId::BITS) | i128::from(lane))
    }

    fn lane(self) -> LaneId {
        self.0 as LaneId
    }
}

pub(super) type LaneMap<V> = HashMap<LaneId, V, BuildHasherDefault<LaneHasher>>;

/// A lane's id is already an offset or a keyed hash, so one multiplication is enough to hash it.
#[derive(Default)]
pub(super) struct LaneHasher(u64);

impl Hasher for LaneHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a lane's id is hashed as one number");
    }

    fn write_u64(&mut self, id: LaneId) {
        self.0 = id.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(26);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(super) struct Lanes<F> {
    /// A lane exists only while it has queued work or a running job.
    lanes: LaneMap<Lane<F>>,
    ready: ByOffset,
    sleeping: BinaryHeap<Reverse<(Instant, LaneId)>>,
    /// Retries that rejoin their lane only when their delay has passed, so that they do not block it.
    aside: BTreeMap<(Instant, i64), Work<F>>,
    /// Records in all lanes.
    queued: usize,
}

struct Lane<F> {
    queue: VecDeque<Work<F>>,
    state: LaneState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LaneState {
    /// The lane's first record is waiting for a delay, or `wake` has not examined the lane yet.
    Asleep,
    /// Listed in `ready`.
    Ready,
    /// A job has some of its work.
    Busy,
}

impl<F> Lanes<F> {
    pub(super) fn new() -> Self {
        let (ready, sleeping) = (BinaryHeap::new(), BinaryHeap::new());
        Self { lanes: HashMap::default(), ready, sleeping, aside: BTreeMap::new(), queued: 0 }
    }

    pub(super) fn queued(&self) -> usize {
        self.queued
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The oldest work that could run now.
    pub(super) fn first_ready(&self) -> Option<&Work<F>> {
        self.ready.peek().and_then(|head| self.lanes[&head.lane()].queue.front())
    }

    /// Puts `work` in its lane, in offset order.
    pub(super) fn insert(&mut self, work: Work<F>, now: Instant) {
        let id = work.lane;
        if self.place(work) == 0 {
            self.wake(id, now);
        }
    }

    /// Puts work back ahead of what its lanes have, in offset order. Even a lane that was ready waits for its delay.
    pub(super) fn put_back(&mut self, works: Vec<Work<F>>, now: Instant) {
        let ids: Vec<LaneId> = works.iter().map(|work| work.lane).collect();
        works.into_iter().rev().for_each(|work| _ = self.place(work));
        for id in &ids {
            if let Some(lane) = self.lanes.get_mut(id).filter(|lane| lane.state == LaneState::Ready) {
                lane.state = LaneState::Asleep;
            }
        }
        self.ready.retain(|head| self.lanes[&head.lane()].state == LaneState::Ready);
        ids.chunk_by(LaneId::eq).for_each(|same| self.wake(same[0], now));
    }

    /// Returns the work's index in its lane's queue.
    #[inline]
    fn place(&mut self, work: Work<F>) -> usize {
        self.queued += work.slice.len();
        let new_lane = || Lane { queue: VecDeque::with_capacity(1), state: LaneState::Asleep };
        let lane = self.lanes.entry(work.lane).or_insert_with(new_lane);
        let offset = work.slice.first_offset();
        let place = match lane.queue.back() {
            Some(last) if last.slice.first_offset() > offset => {
                lane.queue.partition_point(|other| other.slice.first_offset() < offset)
            }
            _ => lane.queue.len(),
        };
        lane.queue.insert(place, work);
        place
    }

    /// Like [`insert`](Self::insert), but later records of the lane do not wait for the work's delay.
    pub(super) fn insert_when_due(&mut self, work: Work<F>, now: Instant) {
        match work.not_before {
            Some(due) if due > now => drop(self.aside.insert((due, work.slice.first_offset()), work)),
            _ => self.insert(work, now),
        }
    }

    /// Takes all of the oldest [`Work`] that can run. Its lane is busy until [`free`](Self::free).
    pub(super) fn take_run(&mut self) -> Parts<F> {
        let lane = self.ready.pop().map(Head::lane);
        lane.map(|lane| self.take_head(lane, usize::MAX)).into_iter().collect()
    }

    /// Takes up to `max` records for one call, oldest first, from as many lanes as it needs.
    pub(super) fn take_batch(&mut self, max: usize, now: Instant) -> Parts<F> {
        let mut parts = Parts::new();
        let (mut count, mut limit) = (0, max);
        // Lanes that this batch already holds, and may take more from.
        let mut held = ByOffset::new();
        while count < limit {
            let from_held = held.peek() > self.ready.peek();
            let source = if from_held { &mut held } else { &mut self.ready };
            let Some(id) = source.peek().map(|head| head.lane()) else { break };
            let head = &self.lanes[&id].queue[0];
            let head_limit = if head.recovery.is_some() { 1 } else { head.batch_limit };
            if count > 0 && (head_limit <= count || head.not_before.is_some_and(|due| due > now)) {
                if from_held {
                    held.pop();
                    continue;
                }
                break;
            }
            source.pop();
            limit = limit.min(head_limit);
            let part = self.take_head(id, limit - count);
            count += part.slice.len();
            parts.push(part);
            if let Some(next) = self.lanes[&id].queue.front() {
                held.push(Head::new(next.slice.first_offset(), id));
            }
        }
        parts.sort_unstable_by_key(|part| part.slice.first_offset());
        parts
    }

    fn take_head(&mut self, id: LaneId, at_most: usize) -> Work<F> {
        let lane = self.lanes.get_mut(&id).expect("a lane that is listed exists");
        lane.state = LaneState::Busy;
        let work = if lane.queue[0].slice.len() > at_most {
            lane.queue[0].split_front(at_most)
        } else {
            lane.queue.pop_front().expect("a lane that is listed has work")
        };
        self.queued -= work.slice.len();
        work
    }

    /// Makes a busy lane available for its next job.
    pub(super) fn free(&mut self, id: LaneId, now: Instant) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|lane| lane.state == LaneState::Busy) {
            lane.state = LaneState::Asleep;
            self.wake(id, now);
        }
    }

    /// Drops the settled records at the head of a sleeping lane. Then the lane becomes ready, sleeps on, or is removed.
    pub(super) fn wake(&mut self, id: LaneId, now: Instant) {
        let Entry::Occupied(mut entry) = self.lanes.entry(id) else { return };
        let lane = entry.get_mut();
        if lane.state != LaneState::Asleep {
            return;
        }
        while let Some(head) = lane.queue.front_mut() {
            self.queued -= head.slice.len();
            head.slice.drop_settled_front();
            self.queued += head.slice.len();
            match head.not_before {
                _ if head.slice.is_empty() => {
                    lane.queue.pop_front();
                    continue;
                }
                Some(due) if due > now => self.sleeping.push(Reverse((due, id))),
                _ => {
                    lane.state = LaneState::Ready;
                    self.ready.push(Head::new(head.slice.first_offset(), id));
                }
            }
            return;
        }
        entry.remove();
    }

    /// Frees capacity after a burst. Otherwise each partition could keep enough for the listener's whole window.
    pub(super) fn trim(&mut self) {
        if self.lanes.capacity() > 4 * self.lanes.len() + KEPT_LANES {
            self.lanes.shrink_to(2 * self.lanes.len());
            self.ready.shrink_to(2 * self.lanes.len());
            self.sleeping.shrink_to_fit();
        }
    }

    /// Wakes the lanes and retries whose delay has passed.
    pub(super) fn tick(&mut self, now: Instant) {
        while let Some(entry) = self.aside.first_entry().filter(|entry| entry.key().0 <= now) {
            let work = entry.remove();
            self.insert(work, now);
        }
        while let Some(&Reverse((_, id))) = self.sleeping.peek().filter(|Reverse((due, _))| *due <= now) {
            self.sleeping.pop();
            self.wake(id, now);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        let sleeping = self.sleeping.peek().map(|Reverse((due, _))| *due);
        sleeping.into_iter().chain(self.aside.first_key_value().map(|((due, _), _)| *due)).min()
    }
}
