//! Keeps only the last record of each key in the sealed segments.
//!
//! The new segments are written in a temporary folder. Each then replaces one or more old segments. It covers
//! the same offsets, because their last batch is kept even if it has no records left.
//!
//! A pass stays below the last stable offset, and always starts at the start of the log. It drops every aborted
//! record that it meets, so a compacted segment has no aborted transactions to list.

mod pass;

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::cursor::{Extent, SEEK_WINDOW};
use super::error::LogResult;
use super::{AbortFilter, Log, LogConfig, Segment, file, names};

/// A pass over the segments from the start of a log.
pub(super) struct Compaction {
    folder: PathBuf,
    sources: Vec<Extent>,
    /// The first offset that has not been compacted yet.
    dirty_from: i64,
    /// The base offsets of the batches from which producer state is rebuilt.
    producer_batches: HashSet<i64>,
    aborted: AbortFilter,
    config: LogConfig,
    durable: bool,
    now: i64,
}

pub(super) struct Compacted {
    work_dir: TempDir,
    /// The offsets that each new segment covers.
    segments: Vec<Range<i64>>,
    compacted_below: i64,
    tombstones_due: Option<i64>,
}

impl Log {
    pub(super) fn plan_compaction(&self, high_watermark: i64, now: i64) -> LogResult<Option<Compaction>> {
        let dirty_from = self.checkpoint.compacted_below.max(self.start_offset());
        let (mut sources, mut dirty_bytes, mut is_overdue) = (Vec::new(), 0, false);
        let limit = self.last_stable_offset(high_watermark).min(self.checkpoint.sealed_below);
        for segment in &self.segments[..self.segments.len() - 1] {
            let extent = &segment.extent;
            if extent.end_offset > limit {
                break;
            }
            if extent.end_offset > dirty_from {
                let min_lag = self.config.min_compaction_lag_ms;
                if min_lag > 0 && now.saturating_sub(segment.retention_timestamp()?) < min_lag {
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
        if !is_worth_it || self.disk.check_space().is_err() {
            return Ok(None);
        }
        Ok(Some(Compaction {
            aborted: AbortFilter::new(self.find_aborted(sources[0].base_offset, limit)?),
            folder: self.folder.clone(),
            sources,
            dirty_from,
            producer_batches: self.history.producers.base_offsets().collect(),
            config: self.config,
            durable: self.disk.durable,
            now,
        }))
    }

    /// Replaces the old segments, oldest first, so that a crash part-way never leaves a value whose tombstone
    /// is gone.
    pub(super) fn swap_in(&mut self, compacted: Compacted) -> LogResult<()> {
        let end = compacted.segments.last().map_or(0, |offsets| offsets.end);
        self.checkpoint.gaps_below = self.checkpoint.gaps_below.max(end);
        self.commit_checkpoint()?;
        let index_of = |offset| self.segments.partition_point(|segment| segment.extent.base_offset < offset);
        let mut segments = Vec::new();
        for offsets in &compacted.segments {
            let made = |extension| names::segment_file(compacted.work_dir.path(), offsets.start, extension);
            let old = &self.segments[index_of(offsets.start)..index_of(offsets.end)];
            file::rename(&made(names::LOG), &swap_file(&self.folder, offsets))?;
            self.disk.sync(&self.folder)?;
            finish_swap(&self.folder, offsets, old.iter().map(|segment| segment.extent.base_offset))?;
            for extension in names::INDEXES {
                file::rename(&made(extension), &names::segment_file(&self.folder, offsets.start, extension))?;
            }
            let mut segment = Segment::open(&self.folder, offsets.start, self.config.index_interval_bytes)?;
            segment.extent.has_gaps = true;
            if !segment.trust_indexes(offsets.end) {
                segment.scan(None)?;
                segment.seal_indexes()?;
            }
            segments.push(segment);
        }
        let replaced = index_of(end);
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
) -> LogResult<()> {
    for base_offset in segments.filter(|offset| (offsets.start + 1..offsets.end).contains(offset)) {
        Segment::delete_files(folder, base_offset)?;
    }
    // Delete the history file too, since it may show a transaction as open whose marker has now been removed.
    for extension in names::INDEXES.into_iter().chain([names::HISTORY]) {
        file::remove(&names::segment_file(folder, offsets.start, extension))?;
    }
    file::rename(&swap_file(folder, offsets), &names::segment_file(folder, offsets.start, names::LOG))
}
