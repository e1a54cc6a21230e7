//! Runs of fetched records, and the lock-free marks that say which of them are settled.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use smallvec::SmallVec;

use crate::record::{Chunk, RawRecord};

/// A chunk, and one settled bit per record. Any thread may set a bit, and no bit is ever cleared.
struct Marked {
    chunk: Chunk,
    settled: SmallVec<[AtomicU64; 4]>,
}

/// Consecutive records of one chunk. Clones and parts share the chunk and its marks.
#[derive(Clone)]
pub(crate) struct RecordSlice {
    marked: Arc<Marked>,
    range: Range<usize>,
}

/// The records of one handler call, in offset order.
pub(crate) type RecordSlices = SmallVec<[RecordSlice; 1]>;

impl RecordSlice {
    /// All of `chunk`, unsettled.
    pub(crate) fn new(chunk: Chunk) -> Self {
        let range = 0..chunk.len();
        let settled = (0..chunk.len().div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Self { marked: Arc::new(Marked { chunk, settled }), range }
    }

    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The memory that this slice keeps alive: its whole chunk.
    pub(crate) fn pinned_bytes(&self) -> usize {
        self.marked.chunk.memory_bytes() + size_of::<Marked>()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> RawRecord<'_> {
        debug_assert!(index < self.len());
        self.marked.chunk.get(self.range.start + index)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = RawRecord<'_>> + ExactSizeIterator + Clone {
        self.range.clone().map(|index| self.marked.chunk.get(index))
    }

    pub(crate) fn first_offset(&self) -> i64 {
        self.get(0).offset()
    }

    /// How many of the records lie below `offset`.
    pub(crate) fn count_below(&self, offset: i64) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle).offset() < offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// The record at `offset`, if it is here.
    pub(crate) fn find(&self, offset: i64) -> Option<Self> {
        let index = self.count_below(offset);
        (index < self.len() && self.get(index).offset() == offset).then(|| self.one(index))
    }

    pub(crate) fn one(&self, index: usize) -> Self {
        let start = self.range.start + index;
        Self { marked: Arc::clone(&self.marked), range: start..start + 1 }
    }

    /// Becomes `other.one(index)`, without touching the reference count if the chunk is the same.
    #[inline]
    pub(crate) fn point_at(&mut self, other: &Self, index: usize) {
        if !Arc::ptr_eq(&self.marked, &other.marked) {
            self.marked = Arc::clone(&other.marked);
        }
        let start = other.range.start + index;
        self.range = start..start + 1;
    }

    /// Removes and returns the first `count` records.
    pub(crate) fn split_front(&mut self, count: usize) -> Self {
        let start = self.range.start;
        self.drop_front(count);
        Self { marked: Arc::clone(&self.marked), range: start..self.range.start }
    }

    pub(crate) fn drop_front(&mut self, count: usize) {
        self.range.start = self.range.end.min(self.range.start + count);
    }

    /// Drops the settled records at the front.
    pub(crate) fn drop_settled_front(&mut self) {
        let settled = self.unsettled().next().unwrap_or(self.len());
        self.drop_front(settled);
    }

    /// Grows to cover `next`, if that follows directly in the same chunk.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        let adjacent = Arc::ptr_eq(&self.marked, &next.marked) && self.range.end == next.range.start;
        if adjacent {
            self.range.end = next.range.end;
        }
        adjacent
    }

    #[inline]
    pub(crate) fn settle(&self, index: usize) {
        let index = self.range.start + index;
        self.marked.settled[index / 64].fetch_or(1 << (index % 64), SeqCst);
    }

    #[inline]
    pub(crate) fn is_settled(&self, index: usize) -> bool {
        let index = self.range.start + index;
        self.marked.settled[index / 64].load(SeqCst) & (1 << (index % 64)) != 0
    }

    pub(crate) fn unsettled_count(&self) -> usize {
        self.unsettled_words().map(|(_, bits)| bits.count_ones() as usize).sum()
    }

    /// The indexes of the unsettled records, ascending.
    pub(crate) fn unsettled(&self) -> impl Iterator<Item = usize> {
        self.unsettled_words().flat_map(move |(base, mut bits)| {
            std::iter::from_fn(move || {
                let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
                bits &= bits - 1;
                Some(base + bit - self.range.start)
            })
        })
    }

    /// For each word of marks: the chunk index of its lowest bit, and a 1 for each unsettled record of this slice.
    fn unsettled_words(&self) -> impl Iterator<Item = (usize, u64)> {
        let below = |bits: usize| if bits >= 64 { u64::MAX } else { (1 << bits) - 1 };
        (self.range.start / 64..self.range.end.div_ceil(64)).map(move |word| {
            let base = word * 64;
            let ours = below(self.range.end - base) & !below(self.range.start.saturating_sub(base));
            (base, !self.marked.settled[word].load(SeqCst) & ours)
        })
    }
}

/// Appends `slice`, merging it into the last one where they touch.
pub(crate) fn append(slices: &mut RecordSlices, slice: RecordSlice) {
    if !slices.last_mut().is_some_and(|last| last.absorb(&slice)) {
        slices.push(slice);
    }
}

/// The first `count` records of `slices`.
#[inline]
pub(crate) fn first(slices: &[RecordSlice], mut count: usize) -> RecordSlices {
    let mut first = RecordSlices::new();
    for RecordSlice { marked, range } in slices {
        let taken = range.len().min(count);
        if taken > 0 {
            first.push(RecordSlice { marked: Arc::clone(marked), range: range.start..range.start + taken });
        }
        count -= taken;
    }
    first
}

pub(crate) fn settle_all(slices: &[RecordSlice]) {
    slices.iter().for_each(|slice| (0..slice.len()).for_each(|index| slice.settle(index)));
}

/// Every record of `slices`, in order.
pub(crate) fn records(slices: &[RecordSlice]) -> impl Iterator<Item = RawRecord<'_>> + Clone + Send {
    slices.iter().flat_map(RecordSlice::iter)
}
