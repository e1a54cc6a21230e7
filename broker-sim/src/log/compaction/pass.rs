//! The slow part of compaction: reading the old segments twice, and writing the new ones.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use kafka_protocol::ResponseError;
use tempfile::TempDir;

use super::{Compacted, Compaction};
use crate::batch::{BadBatch, Batch, BatchBuilder, Header, NewBatch, RawRecord};
use crate::log::cursor::{Extent, SCAN_WINDOW};
use crate::log::error::{LogError, LogResult};
use crate::log::maintenance::TaskToken;
use crate::log::{Segment, file, names};

/// The most keys in one pass, which take about 26 MB. The next pass continues where this one stopped.
const MAX_KEYS: usize = if cfg!(test) { 50 } else { 900_000 };

/// The last offset of each key below `below`. A key is stored as a randomly seeded 128-bit hash, so that
/// memory does not depend on key size.
#[derive(Default)]
struct OffsetMap {
    offsets: HashMap<[u64; 2], i64>,
    hashers: [RandomState; 2],
    below: i64,
}

impl OffsetMap {
    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// Adds the batch's keys. Returns false once the map is full.
    fn add_batch(&mut self, batch: &Batch<'_>) -> Result<bool, BadBatch> {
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
        self.skip_batch(&batch.header);
        Ok(true)
    }

    fn skip_batch(&mut self, header: &Header) {
        self.below = self.below.max(header.next_offset());
    }

    /// Whether compaction keeps a record. As in Kafka, a record with no key, from before the topic was
    /// compacted, is dropped.
    fn is_current(&self, record: &RawRecord<'_>) -> bool {
        let is_last = |key| self.offsets.get(&self.digest(key)).is_none_or(|&last| last <= record.offset);
        record.offset >= self.below || record.key.is_some_and(is_last)
    }
}

/// The second read of the old segments, which writes the new ones.
struct Rewrite<'a> {
    plan: &'a Compaction,
    last_offsets: OffsetMap,
    /// The producers whose current transaction has a batch in the new segments. Such a transaction's marker
    /// must be kept, or a new replica would consider the transaction open.
    unmarked: HashSet<i64>,
    compacted: Compacted,
}

impl Compaction {
    pub(in crate::log) fn run(self, token: &TaskToken) -> LogResult<Compacted> {
        let last_offsets = self.read_keys(token)?;
        let below = last_offsets.below;
        let work_dir = TempDir::with_prefix_in(names::WORK_DIR_PREFIX, &self.folder)
            .map_err(LogError::at(&self.folder))?;
        let compacted =
            Compacted { work_dir, segments: Vec::new(), compacted_below: below, tombstones_due: None };
        let mut rewrite = Rewrite { plan: &self, last_offsets, unmarked: HashSet::new(), compacted };
        let mut sources = &self.sources[..self.sources.partition_point(|source| source.base_offset < below)];
        while !sources.is_empty() {
            sources = &sources[rewrite.merge(sources, token)?..];
        }
        Ok(rewrite.compacted)
    }

    fn read_keys(&self, token: &TaskToken) -> LogResult<OffsetMap> {
        let mut last_offsets = OffsetMap { below: self.dirty_from, ..OffsetMap::default() };
        for source in self.sources.iter().filter(|source| source.end_offset > self.dirty_from) {
            let add_batch = |batch: &Batch<'_>| {
                let header = &batch.header;
                if header.last_offset() < self.dirty_from || header.is_control() || self.aborted.hides(header)
                {
                    last_offsets.skip_batch(header);
                    return Ok(Ok(true));
                }
                Ok(last_offsets.add_batch(batch))
            };
            if !each_batch(source, token, add_batch)? {
                break;
            }
        }
        Ok(last_offsets)
    }
}

impl Rewrite<'_> {
    /// Compacts the first few sources into one new segment, and returns how many it used. Each new segment
    /// costs disk syncs, so sources are added for as long as the next one would fit at its uncompacted size.
    fn merge(&mut self, sources: &[Extent], token: &TaskToken) -> LogResult<usize> {
        let (config, first) = (&self.plan.config, &sources[0]);
        let mut segment =
            Segment::open(self.compacted.work_dir.path(), first.base_offset, config.index_interval_bytes)?;
        let (mut taken, mut emptied_end) = (1, self.copy(first, &mut segment, token)?);
        for source in &sources[1..] {
            if segment.extent.size + source.size > config.segment_bytes
                || source.end_offset > first.offset_limit()
            {
                break;
            }
            (taken, emptied_end) = (taken + 1, self.copy(source, &mut segment, token)?);
        }
        if let Some(NewBatch { header, body }) = emptied_end {
            self.keep(&header, &body, &mut segment)?;
        }
        // Transactions may be open at this offset, but those that abort later have no records left in this
        // segment.
        segment.seal(None)?;
        if self.plan.durable {
            // Recovery makes the indexes again if they did not reach the disk.
            file::sync(segment.extent.file.path())?;
        }
        self.compacted.segments.push(first.base_offset..sources[taken - 1].end_offset);
        Ok(taken)
    }

    /// Appends what compaction keeps of `source`. If the source's last batch was emptied and omitted, it is
    /// returned, because the new segment must end with that batch.
    fn copy(
        &mut self,
        source: &Extent,
        segment: &mut Segment,
        token: &TaskToken,
    ) -> LogResult<Option<NewBatch>> {
        let mut emptied_end = None;
        each_batch(source, token, |batch| {
            let filtered = match self.filter_batch(batch) {
                Ok(filtered) => filtered,
                Err(bad) => return Ok(Err(bad)),
            };
            let (header, body) =
                filtered.as_ref().map_or((batch.header, batch.body()), |it| (it.header, &it.body));
            if header.record_count > 0 || self.plan.producer_batches.contains(&header.base_offset) {
                self.keep(&header, body, segment)?;
            } else if header.next_offset() == source.end_offset {
                emptied_end = Some(NewBatch { header, body: body.to_vec().into() });
            }
            Ok(Ok(true))
        })?;
        Ok(emptied_end)
    }

    fn keep(&mut self, header: &Header, body: &[u8], segment: &mut Segment) -> LogResult<()> {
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

    /// Returns the batch without its obsolete records, or `None` if it is unchanged. The first pass that sees
    /// a tombstone, or a marker whose records are all gone, sets the batch's delete horizon, so that
    /// consumers have time to read it.
    fn filter_batch(&self, batch: &Batch<'_>) -> Result<Option<NewBatch>, BadBatch> {
        let (header, plan, below) = (&batch.header, self.plan, self.last_offsets.below);
        if plan.aborted.hides(header) && !header.is_control() {
            return Ok(Some(BatchBuilder::replacing(header, None).finish(header.codec()?)));
        }
        if header.base_offset >= below {
            return Ok(None);
        }
        let is_orphan_marker = !self.unmarked.contains(&header.producer_id)
            && !plan.producer_batches.contains(&header.base_offset);
        let is_past_horizon = header.delete_horizon().is_some_and(|horizon| horizon <= plan.now);
        let unpacked = batch.unpack()?;
        let (mut kept, mut needs_horizon) = (Vec::new(), false);
        for record in unpacked.records() {
            let record = record?;
            let (is_current, expires) = match header.is_control() {
                true => (true, is_orphan_marker),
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

/// Visits batches for as long as `visit` returns true. The inner error of `visit` means that its batch is
/// corrupt.
fn each_batch(
    source: &Extent,
    token: &TaskToken,
    mut visit: impl FnMut(&Batch<'_>) -> LogResult<Result<bool, BadBatch>>,
) -> LogResult<bool> {
    let mut cursor = source.cursor(SCAN_WINDOW);
    while let Some(batch) = cursor.batch()? {
        if !token.is_valid() {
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
