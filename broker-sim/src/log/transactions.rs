//! What a log knows of transactions, for leaders and for `read_committed` readers.

use super::error::Result;
use super::{Aborted, Log, Producers, Verification};
use crate::batch::Header;

impl Log {
    pub fn producers(&self) -> &Producers {
        &self.history.producers
    }

    pub fn start_verification(&mut self, header: &Header, now: i64) -> Verification {
        self.history.producers.start_verification(header, now)
    }

    /// How far a `read_committed` reader may go.
    pub fn last_stable_offset(&self, high_watermark: i64) -> i64 {
        self.producers().last_stable_offset(high_watermark).max(self.start_offset())
    }

    /// The aborted transactions that overlap the offsets, in the order of their markers.
    pub fn aborted_between(&mut self, from: i64, below: i64) -> Result<Vec<Aborted>> {
        self.attempt(|log| log.find_aborted(from, below))
    }

    pub(super) fn find_aborted(&self, from: i64, below: i64) -> Result<Vec<Aborted>> {
        let mut found = Vec::new();
        for segment in &self.segments[self.segment_of(from)..] {
            if segment.aborted.collect(from, below, &mut found)? {
                break;
            }
        }
        Ok(found)
    }
}

/// Tells which batches belong to aborted transactions.
pub(crate) struct AbortFilter(Vec<Aborted>);

impl AbortFilter {
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|it| (it.producer_id, it.marker_offset));
        AbortFilter(aborted)
    }

    pub fn hides(&self, header: &Header) -> bool {
        let (id, offset) = (header.producer_id, header.base_offset);
        let next =
            self.0.get(self.0.partition_point(|it| (it.producer_id, it.marker_offset) <= (id, offset)));
        header.is_transactional() && next.is_some_and(|it| it.producer_id == id && it.first_offset <= offset)
    }
}
