//! The records of one partition that have been fetched and not settled, and the commit that they allow.

use std::collections::VecDeque;

use super::done_map::{self, DoneMap};
use super::flow::Load;
use super::record_slice::RecordSlice;
use crate::record::RawRecord;

/// An offset, with the leader epoch by which Kafka can tell whether the log was truncated below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: i64,
    pub(crate) epoch: i32,
}

impl Position {
    pub(crate) fn without_epoch(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }

    fn of(record: RawRecord<'_>) -> Self {
        Self { offset: record.offset(), epoch: record.leader_epoch() }
    }

    pub(crate) fn after(record: RawRecord<'_>) -> Self {
        Self { offset: record.offset() + 1, epoch: record.leader_epoch() }
    }
}

/// What may be committed for a partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// The first unsettled record, or the next to come.
    pub(crate) position: Position,
    /// The text of a [`DoneMap`], or nothing.
    pub(crate) done_map: String,
    /// The position and the done map cover every record below this offset that was settled at the checkpoint.
    pub(crate) described_end: i64,
}

/// Records wait here *staged* until [`release`](Self::release) hands them out, and leave once settled.
pub(crate) struct Window {
    released: VecDeque<Released>,
    staged: VecDeque<RecordSlice>,
    /// The position of the next record to fetch.
    next: Position,
    /// The position after the highest settled record, as of the last sweep.
    settled_end: Position,
    /// The done map that the partition's previous owner committed, until the released records pass its end.
    inherited: Option<DoneMap>,
    load: Load,
    /// Present if records can settle out of order. Releasing then stops before the done map outgrows the metadata.
    map: Option<MapSize>,
}

struct Released {
    slice: RecordSlice,
    /// This count and `map` are as of the last sweep.
    unsettled: usize,
    map: MapSize,
}

/// The encoded size of the done map for a sequence of unsettled offsets.
#[derive(Debug, Clone, Copy, Default)]
struct MapSize {
    bytes: usize,
    first: Option<i64>,
    last: Option<i64>,
}

impl MapSize {
    #[inline]
    fn with(self, offset: i64) -> Self {
        let bytes = self.bytes + done_map::step_cost(self.last, offset);
        Self { bytes, first: self.first.or(Some(offset)), last: Some(offset) }
    }

    fn followed_by(self, later: Self) -> Self {
        let Some(first) = later.first else { return self };
        let joined = self.with(first);
        Self {
            bytes: joined.bytes + later.bytes - done_map::step_cost(None, first),
            last: later.last,
            ..joined
        }
    }

    fn of(slice: &RecordSlice) -> Self {
        slice.unsettled().fold(Self::default(), |size, index| size.with(slice.get(index).offset()))
    }
}

impl Window {
    pub(crate) fn new(start: Position, inherited: Option<DoneMap>, settles_out_of_order: bool) -> Self {
        Self {
            released: VecDeque::new(),
            staged: VecDeque::new(),
            next: start,
            settled_end: start,
            inherited,
            load: Load::default(),
            map: settles_out_of_order.then(MapSize::default),
        }
    }

    /// The position of the next record to fetch.
    pub(crate) fn next(&self) -> Position {
        self.next
    }

    /// What the window holds, as of the last sweep.
    pub(crate) fn load(&self) -> Load {
        self.load
    }

    pub(crate) fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Whether these records show that the log was truncated below the end of what an earlier owner had finished.
    pub(crate) fn contradicts_inherited(&self, slice: &RecordSlice) -> bool {
        self.inherited.as_ref().is_some_and(|map| {
            slice.iter().any(|record| record.offset() < map.end && record.leader_epoch() > map.epoch)
        })
    }

    /// Takes in fetched records, none of them below [`next`](Self::next).
    pub(crate) fn stage(&mut self, slice: RecordSlice) {
        debug_assert!(slice.first_offset() >= self.next.offset);
        self.next = Position::after(slice.get(slice.len() - 1));
        self.load += Load { records: slice.len(), bytes: slice.pinned_bytes() };
        self.staged.push_back(slice);
    }

    /// Notes that no record is left below `offset`, as after transaction markers or compaction.
    pub(crate) fn reach_end(&mut self, offset: i64) {
        self.next.offset = self.next.offset.max(offset);
    }

    /// Returns the next staged records that are `due`, for as long as their done map would fit in `metadata_limit`
    /// bytes whatever order they settle in. Records that the previous owner finished are returned already settled.
    pub(crate) fn release(
        &mut self,
        metadata_limit: usize,
        mut due: impl FnMut(RawRecord<'_>) -> bool,
    ) -> Option<RecordSlice> {
        let front = self.staged.front_mut()?;
        let mut count = 0;
        for record in front.iter() {
            if self
                .inherited
                .as_ref()
                .is_some_and(|map| record.offset() >= map.end || record.leader_epoch() > map.epoch)
            {
                self.inherited = None;
            }
            if self.inherited.as_ref().is_some_and(|map| map.is_done(record.offset())) {
                front.settle(count);
            } else if !due(record) {
                break;
            } else if let Some(map) = &mut self.map {
                let grown = map.with(record.offset());
                if map.last.is_some() && grown.bytes > done_map::body_limit(metadata_limit) {
                    break;
                }
                *map = grown;
            }
            count += 1;
        }
        if count == 0 {
            return None;
        }
        let slice = front.split_front(count);
        if front.is_empty() {
            self.staged.pop_front();
        }
        // `usize::MAX` never equals the real count, so the next sweep recomputes this slice.
        match self.released.back_mut().and_then(|last| last.slice.absorb(&slice).then_some(last)) {
            Some(last) => last.unsettled = usize::MAX,
            None => self.released.push_back(Released {
                slice: slice.clone(),
                unsettled: usize::MAX,
                map: MapSize::default(),
            }),
        }
        Some(slice)
    }

    /// Recomputes the load and the map size, and frees the chunks whose records are all settled.
    pub(crate) fn sweep(&mut self) {
        let mut load = Load::default();
        let mut map = MapSize::default();
        self.released.retain_mut(|part| {
            let unsettled = part.slice.unsettled_count();
            if unsettled != part.unsettled {
                part.unsettled = unsettled;
                if unsettled < part.slice.len()
                    && let Some(last) = (0..part.slice.len()).rfind(|index| part.slice.is_settled(*index))
                    && part.slice.get(last).offset() >= self.settled_end.offset
                {
                    self.settled_end = Position::after(part.slice.get(last));
                }
                if self.map.is_some() {
                    part.map = MapSize::of(&part.slice);
                }
            }
            if unsettled > 0 {
                load += Load { records: unsettled, bytes: part.slice.pinned_bytes() };
                map = map.followed_by(part.map);
            }
            unsettled > 0
        });
        for slice in &self.staged {
            load += Load { records: slice.len(), bytes: slice.pinned_bytes() };
        }
        self.load = load;
        self.map = self.map.map(|_| map);
    }

    /// The oldest record that has been released and not settled.
    pub(crate) fn oldest(&self) -> Option<RawRecord<'_>> {
        self.unsettled().next()
    }

    /// The first record that is not known to be done, fetched or not.
    pub(crate) fn first_open(&self) -> Position {
        self.oldest().map_or_else(|| self.frontier(), Position::of)
    }

    /// The record at `offset`, if it is in the window.
    pub(crate) fn find(&self, offset: i64) -> Option<RecordSlice> {
        self.released.iter().find_map(|part| part.slice.find(offset))
    }

    /// Sweeps, and says what may be committed now.
    pub(crate) fn checkpoint(&mut self, metadata_limit: usize) -> Checkpoint {
        self.sweep();
        let frontier = self.frontier();
        let inherited = self.inherited.as_ref().filter(|map| map.end > frontier.offset);
        let (end, epoch) =
            inherited.map_or((self.settled_end.offset, self.settled_end.epoch), |map| (map.end, map.epoch));

        // One pass gives both the position and the map, because workers may settle records between two passes.
        let mut records = self.unsettled().peekable();
        let position = records.peek().map_or(frontier, |record| Position::of(*record));
        let mut unsettled: Vec<i64> =
            records.map(|record| record.offset()).take_while(|o| *o < end).collect();
        unsettled.extend(inherited.iter().flat_map(|map| &map.unsettled).filter(|o| **o >= frontier.offset));

        let (done_map, described_end) =
            DoneMap { end, epoch, unsettled }.encode(position.offset, metadata_limit);
        Checkpoint { position, done_map, described_end }
    }

    /// The first record that has not been released.
    fn frontier(&self) -> Position {
        self.staged.front().map_or(self.next, |slice| Position::of(slice.get(0)))
    }

    fn unsettled(&self) -> impl Iterator<Item = RawRecord<'_>> {
        self.released.iter().flat_map(|part| part.slice.unsettled().map(|index| part.slice.get(index)))
    }
}
