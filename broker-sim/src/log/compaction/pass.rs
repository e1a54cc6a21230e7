//! The slow part of compaction: reading the old segments twice, and writing the new ones.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use kafka_protocol::ResponseError;
use tempfile::TempDir;

use super::{Compacted, Compaction};
use crate::batch::{BadBatch, Batch, BatchBuilder, Header, NewBatch, Record};
use crate::log::cursor::{Extent, SCAN_WINDOW};
use crate::log::error::{LogError, Result};
use crate::log::maintenance::Permit;
use crate::log::{Segment, file, names};

/// One pass takes in this many keys, in about 26 MB. The next pass goes on from there.
const MAX_KEYS: usize = if cfg!(test) { 50 } else { 900_000 };

/// The last offset of each key, up to some offset. A key is known by a random 128-bit hash, so that its size
/// costs no memory.
#[derive(Default)]
struct LastOffsets {
    offsets: HashMap<[u64; 2], i64>,
    hashers: [RandomState; 2],
    below: i64,
}

impl LastOffsets {
    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// Returns false once it is full.
    fn take_in(&mut self, batch: &Batch<'_>) -> Result<bool, BadBatch> {
        for record in batch.unpack()?.records() {
            let record = record?;
            if let Some(key) = record.key.filter(|_| record.offset >= self.below) {
                if self.offsets.len() >= MAX_KEYS {
                    self.below = record.offset;
                    return Ok(false);
                }
                self.offsets.insert(self.digest(key), record.offset);
            }
        }
        self.pass_over(&batch.header);
        Ok(true)
    }

    fn pass_over(&mut self, header: &Header) {
        self.below = self.below.max(header.next_offset());
    }

    /// As in Kafka, a record from before the topic needed keys is dropped if it has none.
    fn is_current(&self, record: &Record<'_>) -> bool {
        let is_last = |key| self.offsets.get(&self.digest(key)).is_none_or(|&last| last <= record.offset);
        record.offset >= self.below || record.key.is_some_and(is_last)
    }
}

/// The second reading, which writes.
struct Rewrite<'a> {
    plan: &'a Compaction,
    last_offsets: LastOffsets,
    /// The producers whose current transaction has a batch in the new segments. Its marker must stay too, or
    /// a new replica would take the transaction for open.
    unmarked: HashSet<i64>,
    compacted: Compacted,
}

impl Compaction {
    pub(in crate::log) fn run(self, permit: &Permit) -> Result<Compacted> {
        let last_offsets = self.read_keys(permit)?;
        let below = last_offsets.below;
        let workshop = TempDir::with_prefix_in(names::WORKSHOP_PREFIX, &self.folder)
            .map_err(LogError::at(&self.folder))?;
        let compacted =
            Compacted { workshop, segments: Vec::new(), compacted_below: below, tombstones_due: None };
        let mut rewrite = Rewrite { plan: &self, last_offsets, unmarked: HashSet::new(), compacted };
        let mut sources = &self.sources[..self.sources.partition_point(|source| source.base_offset < below)];
        while !sources.is_empty() {
            sources = &sources[rewrite.merge(sources, permit)?..];
        }
        Ok(rewrite.compacted)
    }

    fn read_keys(&self, permit: &Permit) -> Result<LastOffsets> {
        let mut last_offsets = LastOffsets { below: self.dirty_from, ..LastOffsets::default() };
        for source in self.sources.iter().filter(|source| source.end_offset > self.dirty_from) {
            let take_in = |batch: &Batch<'_>| {
                let header = &batch.header;
                if header.last_offset() < self.dirty_from || header.is_control() || self.aborted.hides(header)
                {
                    last_offsets.pass_over(header);
                    return Ok(Ok(true));
                }
                Ok(last_offsets.take_in(batch))
            };
            if !each_batch(source, permit, take_in)? {
                break;
            }
        }
        Ok(last_offsets)
    }
}

impl Rewrite<'_> {
    /// Writes what is left of the first few sources as one segment, and returns how many it took. Each new segment
    /// costs waits for the disk, so it takes one more for as long as the whole of that would still fit.
    fn merge(&mut self, sources: &[Extent], permit: &Permit) -> Result<usize> {
        let (config, first) = (&self.plan.config, &sources[0]);
        let mut segment =
            Segment::open(self.compacted.workshop.path(), first.base_offset, config.index_interval_bytes)?;
        let (mut taken, mut emptied_end) = (1, self.copy(first, &mut segment, permit)?);
        for source in &sources[1..] {
            if segment.extent.size + source.size > config.segment_bytes
                || source.end_offset > first.offset_limit()
            {
                break;
            }
            (taken, emptied_end) = (taken + 1, self.copy(source, &mut segment, permit)?);
        }
        if let Some(NewBatch { header, body }) = emptied_end {
            self.keep(&header, &body, &mut segment)?;
        }
        // Transactions may be open here, but those that abort later have no records left in this segment.
        segment.seal(None)?;
        if self.plan.durable {
            // Recovery makes the indexes again if they did not reach the disk.
            file::sync(segment.extent.file.path())?;
        }
        self.compacted.segments.push(first.base_offset..sources[taken - 1].end_offset);
        Ok(taken)
    }

    /// Appends what is left of `source`. Returns its last batch if that was left out, since a segment must end in one.
    fn copy(&mut self, source: &Extent, segment: &mut Segment, permit: &Permit) -> Result<Option<NewBatch>> {
        let mut emptied_end = None;
        each_batch(source, permit, |batch| {
            let thinned = match self.thin(batch) {
                Ok(thinned) => thinned,
                Err(bad) => return Ok(Err(bad)),
            };
            let (header, body) =
                thinned.as_ref().map_or((batch.header, batch.body()), |it| (it.header, &it.body));
            if header.record_count > 0 || self.plan.producer_batches.contains(&header.base_offset) {
                self.keep(&header, body, segment)?;
            } else if header.next_offset() == source.end_offset {
                emptied_end = Some(NewBatch { header, body: body.to_vec().into() });
            }
            Ok(Ok(true))
        })?;
        Ok(emptied_end)
    }

    fn keep(&mut self, header: &Header, body: &[u8], segment: &mut Segment) -> Result<()> {
        segment.append(header, body)?;
        let due = &mut self.compacted.tombstones_due;
        *due = due.iter().copied().chain(header.delete_horizon()).min();
        if header.is_control() {
            self.unmarked.remove(&header.producer_id);
        } else if header.is_transactional() {
            self.unmarked.insert(header.producer_id);
        }
        Ok(())
    }

    /// The batch without its outdated records, or `None` if it stays as it is. The first pass that sees a
    /// tombstone, or a marker with nothing left to mark, gives its batch a horizon, so that consumers have time
    /// to see it too.
    fn thin(&self, batch: &Batch<'_>) -> Result<Option<NewBatch>, BadBatch> {
        let (header, plan, below) = (&batch.header, self.plan, self.last_offsets.below);
        if plan.aborted.hides(header) && !header.is_control() {
            return Ok(Some(BatchBuilder::replacing(header, None).finish(header.codec()?)));
        }
        if header.base_offset >= below {
            return Ok(None);
        }
        let is_spent_marker = !self.unmarked.contains(&header.producer_id)
            && !plan.producer_batches.contains(&header.base_offset);
        let is_past_horizon = header.delete_horizon().is_some_and(|horizon| horizon <= plan.now);
        let unpacked = batch.unpack()?;
        let (mut kept, mut needs_horizon) = (Vec::new(), false);
        for record in unpacked.records() {
            let record = record?;
            let (is_current, expires) = match header.is_control() {
                true => (true, is_spent_marker),
                false => (self.last_offsets.is_current(&record), record.value.is_none()),
            };
            let keep = is_current && !(expires && is_past_horizon);
            needs_horizon |= keep && expires;
            kept.push(keep);
        }
        let first_horizon = plan.now.saturating_add(plan.config.delete_retention_ms);
        let horizon = (needs_horizon && header.last_offset() < below)
            .then_some(header.delete_horizon().unwrap_or(first_horizon));
        if !kept.contains(&false) && horizon == header.delete_horizon() {
            return Ok(None);
        }
        let mut builder = BatchBuilder::replacing(header, horizon);
        for (record, _) in unpacked.records().zip(kept).filter(|(_, keep)| *keep) {
            builder.keep(&record?);
        }
        Ok(Some(builder.finish(header.codec()?)))
    }
}

/// Visits batches for as long as `visit` returns true. Its inner error is damage in the batch that it was given.
fn each_batch(
    source: &Extent,
    permit: &Permit,
    mut visit: impl FnMut(&Batch<'_>) -> Result<Result<bool, BadBatch>>,
) -> Result<bool> {
    let mut cursor = source.cursor(SCAN_WINDOW);
    while let Some(batch) = cursor.batch()? {
        if !permit.is_valid() {
            return Err(LogError::refused(
                ResponseError::KafkaStorageError,
                "The log changed under compaction.",
            ));
        }
        let header = batch.header;
        if !visit(&batch)?.map_err(|bad| cursor.damage(bad))? {
            return Ok(false);
        }
        cursor.skip(&header);
    }
    Ok(true)
}
