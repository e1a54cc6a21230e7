//! Keeps only the last record of each key in the sealed segments.
//!
//! The work is done in a folder of its own. Each new segment then takes the place of one or more old ones, and
//! covers the same offsets, because it keeps their last batch even when that is left with no records.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;
use tempfile::TempDir;

use super::cursor::{Extent, SCAN_WINDOW, SEEK_WINDOW};
use super::error::{LogError, Result};
use super::maintenance::Permit;
use super::{Log, LogConfig, Segment, file, names};
use crate::batch::{BadBatch, Batch, BatchBuilder, NewBatch, Record};

/// One pass takes in this many keys, in about 26 MB. The next pass goes on from there.
const MAX_KEYS: usize = if cfg!(test) { 50 } else { 900_000 };

/// A pass over the segments from the start of a log.
pub(super) struct Compaction {
    folder: PathBuf,
    sources: Vec<Extent>,
    /// Where the records start that no pass has seen.
    dirty_from: i64,
    /// The base offsets of the batches that producer state rests on.
    producer_batches: HashSet<i64>,
    config: LogConfig,
    durable: bool,
    now: i64,
}

pub(super) struct Compacted {
    workshop: TempDir,
    /// The offsets that each new segment covers.
    segments: Vec<Range<i64>>,
    compacted_below: i64,
    tombstones_due: Option<i64>,
}

impl Log {
    pub(super) fn plan_compaction(&self, high_watermark: i64, now: i64) -> Result<Option<Compaction>> {
        let dirty_from = self.checkpoint.compacted_below.max(self.start_offset());
        let (mut sources, mut dirty_bytes, mut is_overdue) = (Vec::new(), 0, false);
        for segment in &self.segments[..self.segments.len() - 1] {
            let extent = &segment.extent;
            if extent.end_offset > high_watermark.min(self.checkpoint.sealed_below) {
                break;
            }
            if extent.end_offset > dirty_from {
                let min_lag = self.config.min_compaction_lag_ms;
                if min_lag > 0 && now.saturating_sub(segment.age_mark()?) < min_lag {
                    break;
                }
                let is_late = |since: i64| now.saturating_sub(since) > self.config.max_compaction_lag_ms;
                is_overdue |=
                    extent.cursor(SEEK_WINDOW).header()?.is_some_and(|first| is_late(first.max_timestamp));
                dirty_bytes += extent.size;
            }
            sources.push(extent.clone());
        }
        let bytes: u64 = sources.iter().map(|extent| extent.size).sum();
        let is_dirty =
            dirty_bytes > 0 && dirty_bytes as f64 >= bytes as f64 * self.config.min_cleanable_dirty_ratio;
        let has_due_tombstones = self.checkpoint.tombstones_due.is_some_and(|due| due <= now);
        let is_worth_it = !sources.is_empty() && (is_dirty || is_overdue || has_due_tombstones);
        Ok((is_worth_it && self.disk.check_space().is_ok()).then(|| Compaction {
            folder: self.folder.clone(),
            sources,
            dirty_from,
            producer_batches: self.history.producers.base_offsets().collect(),
            config: self.config,
            durable: self.disk.durable,
            now,
        }))
    }

    /// Oldest first, so that a crash on the way never leaves a value without the tombstone that hides it.
    pub(super) fn swap_in(&mut self, compacted: Compacted) -> Result<()> {
        let end = compacted.segments.last().map_or(0, |offsets| offsets.end);
        self.checkpoint.gaps_below = self.checkpoint.gaps_below.max(end);
        self.commit_checkpoint()?;
        let place_of = |offset| self.segments.partition_point(|segment| segment.extent.base_offset < offset);
        let mut segments = Vec::new();
        for offsets in &compacted.segments {
            let made = |extension| names::segment_file(compacted.workshop.path(), offsets.start, extension);
            let old = &self.segments[place_of(offsets.start)..place_of(offsets.end)];
            file::rename(&made(names::LOG), &swap_file(&self.folder, offsets))?;
            self.disk.sync(&self.folder)?;
            finish_swap(&self.folder, offsets, old.iter().map(|segment| segment.extent.base_offset))?;
            for extension in [names::OFFSET_INDEX, names::TIME_INDEX] {
                file::rename(&made(extension), &names::segment_file(&self.folder, offsets.start, extension))?;
            }
            let mut segment = Segment::open(&self.folder, offsets.start, self.config.index_interval_bytes)?;
            segment.extent.has_gaps = true;
            if !segment.trust_indexes(offsets.end) {
                segment.scan(|_| None)?;
                segment.seal()?;
            }
            segments.push(segment);
        }
        let replaced = place_of(end);
        self.segments.splice(..replaced, segments);
        self.checkpoint.compacted_below = self.checkpoint.compacted_below.max(compacted.compacted_below);
        self.checkpoint.tombstones_due = compacted.tombstones_due;
        self.save_checkpoint()
    }
}

fn swap_file(folder: &Path, offsets: &Range<i64>) -> PathBuf {
    names::segment_file(folder, offsets.start, &format!("{}{}", names::SWAP_PREFIX, offsets.end))
}

/// Puts a swap file in the place of the segments that it covers. Recovery does this again after a crash.
pub(super) fn finish_swap(
    folder: &Path,
    offsets: &Range<i64>,
    segments: impl Iterator<Item = i64>,
) -> Result<()> {
    for base_offset in segments.filter(|offset| (offsets.start + 1..offsets.end).contains(offset)) {
        Segment::delete_files(folder, base_offset)?;
    }
    for extension in [names::OFFSET_INDEX, names::TIME_INDEX] {
        file::remove(&names::segment_file(folder, offsets.start, extension))?;
    }
    file::rename(&swap_file(folder, offsets), &names::segment_file(folder, offsets.start, names::LOG))
}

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
        self.below = batch.header.next_offset();
        Ok(true)
    }

    /// As in Kafka, a record from before the topic needed keys is dropped if it has none.
    fn is_current(&self, record: &Record<'_>) -> bool {
        let is_last = |key| self.offsets.get(&self.digest(key)).is_none_or(|&last| last <= record.offset);
        record.offset >= self.below || record.key.is_some_and(is_last)
    }
}

impl Compaction {
    pub fn run(self, permit: &Permit) -> Result<Compacted> {
        let mut last_offsets = LastOffsets { below: self.dirty_from, ..LastOffsets::default() };
        for source in self.sources.iter().filter(|source| source.end_offset > self.dirty_from) {
            let is_dirty = |batch: &Batch<'_>| batch.header.last_offset() >= self.dirty_from;
            let take_in =
                |batch: &Batch<'_>| Ok(if is_dirty(batch) { last_offsets.take_in(batch) } else { Ok(true) });
            if !each_batch(source, permit, take_in)? {
                break;
            }
        }
        let workshop = TempDir::with_prefix_in(names::WORKSHOP_PREFIX, &self.folder)
            .map_err(LogError::at(&self.folder))?;
        let mut compacted = Compacted {
            workshop,
            segments: Vec::new(),
            compacted_below: last_offsets.below,
            tombstones_due: None,
        };
        let mut sources =
            &self.sources[..self.sources.partition_point(|source| source.base_offset < last_offsets.below)];
        while let Some(first) = sources.first() {
            let mut bytes = 0;
            let fits = |source: &&Extent| {
                bytes += source.size;
                bytes <= self.config.segment_bytes && source.end_offset <= first.offset_limit()
            };
            let (group, rest) = sources.split_at(sources.iter().take_while(fits).count().max(1));
            self.merge(group, &last_offsets, permit, &mut compacted)?;
            sources = rest;
        }
        Ok(compacted)
    }

    /// Writes what is left of some segments as one.
    fn merge(
        &self,
        group: &[Extent],
        last_offsets: &LastOffsets,
        permit: &Permit,
        into: &mut Compacted,
    ) -> Result<()> {
        let offsets = group[0].base_offset..group[group.len() - 1].end_offset;
        let mut segment =
            Segment::open(into.workshop.path(), offsets.start, self.config.index_interval_bytes)?;
        for source in group {
            each_batch(source, permit, |batch| {
                let thinned = match self.thin(batch, last_offsets) {
                    Ok(thinned) => thinned,
                    Err(bad) => return Ok(Err(bad)),
                };
                let header = thinned.as_ref().map_or(batch.header, |thinned| thinned.header);
                let marks_a_place = header.next_offset() == offsets.end
                    || self.producer_batches.contains(&header.base_offset);
                if header.record_count > 0 || marks_a_place {
                    match &thinned {
                        Some(thinned) => segment.write([&header.encode(), &thinned.body])?,
                        None => segment.write([batch.bytes])?,
                    }
                    segment.note(&header);
                    into.tombstones_due =
                        into.tombstones_due.into_iter().chain(header.delete_horizon()).min();
                }
                Ok(Ok(true))
            })?;
        }
        segment.seal()?;
        if self.durable {
            segment.paths().iter().try_for_each(|path| file::sync(path))?;
        }
        into.segments.push(offsets);
        Ok(())
    }

    /// The batch without its outdated records, or `None` if it stays as it is. The first pass that sees a
    /// tombstone gives its batch a horizon, so that consumers have time to see it too.
    fn thin(&self, batch: &Batch<'_>, last_offsets: &LastOffsets) -> Result<Option<NewBatch>, BadBatch> {
        let header = &batch.header;
        if header.base_offset >= last_offsets.below {
            return Ok(None);
        }
        let unpacked = batch.unpack()?;
        let keeps_tombstones = header.delete_horizon().is_none_or(|horizon| self.now < horizon);
        let (mut kept, mut has_tombstones) = (Vec::new(), false);
        for record in unpacked.records() {
            let record = record?;
            let keep = last_offsets.is_current(&record) && (record.value.is_some() || keeps_tombstones);
            has_tombstones |= keep && record.value.is_none();
            kept.push(keep);
        }
        let first_horizon = self.now.saturating_add(self.config.delete_retention_ms);
        let horizon = (has_tombstones && header.last_offset() < last_offsets.below)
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
