//! A leader's latest batches. They stay in memory until they are committed, so that followers can fetch them
//! without a file read.

use std::collections::VecDeque;

use crate::batch::NewBatch;

/// A batch keeps its whole request in memory, so only a few are kept, and each round of the scheduler drops
/// them all.
const MAX_BATCHES: usize = 16;

#[derive(Default)]
pub(super) struct RecentBatches(VecDeque<NewBatch>);

impl RecentBatches {
    /// `batch` must be the last batch in the log.
    pub fn push(&mut self, batch: NewBatch) {
        if self.0.len() == MAX_BATCHES {
            self.0.pop_front();
        }
        self.0.push_back(batch);
    }

    /// The batch that starts at `offset`, if it is here, and those after it that fit in `max_bytes`.
    pub fn from(&self, offset: i64, max_bytes: usize) -> Vec<NewBatch> {
        let mut bytes = 0;
        let fits = |batch: &&NewBatch| {
            bytes += batch.header.size;
            bytes <= max_bytes || batch.header.base_offset == offset
        };
        self.0
            .iter()
            .skip_while(|batch| batch.header.base_offset != offset)
            .take_while(fits)
            .cloned()
            .collect()
    }

    pub fn forget_below(&mut self, offset: i64) {
        self.0.drain(..self.0.partition_point(|batch| batch.header.next_offset() <= offset));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
