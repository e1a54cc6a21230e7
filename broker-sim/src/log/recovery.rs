//! Making a log, and opening one again after its broker stopped in any way.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use super::cursor::SEEK_WINDOW;
use super::error::{Corruption, LogError, LogResult};
use super::{Checkpoint, Disk, Log, LogConfig, LogHistory, Schedule, Segment, compaction, file, names, tail};

impl Log {
    pub(super) fn create(
        folder: PathBuf,
        topic_id: Uuid,
        config: LogConfig,
        disk: Arc<Disk>,
        now: i64,
    ) -> LogResult<Log> {
        fs::create_dir(&folder).map_err(LogError::at(&folder))?;
        let checkpoint = Checkpoint::empty_at(0, topic_id);
        let made =
            checkpoint.save(&folder).and_then(|()| Segment::open(&folder, 0, config.index_interval_bytes));
        let segment = made.inspect_err(|_| drop(fs::remove_dir_all(&folder)))?;
        Ok(Log::new(folder, checkpoint, vec![segment], config, disk, now))
    }

    /// The checkpoint in a partition's folder, or `None` if a crash came before the log was fully made.
    pub(super) fn find_checkpoint(folder: &Path) -> LogResult<Option<Checkpoint>> {
        let checkpoint = Checkpoint::load(folder)?;
        if checkpoint.is_none() {
            for name in file::names_in(folder)? {
                let path = folder.join(name);
                if fs::metadata(&path).map_err(LogError::at(&path))?.len() > 0 {
                    let path = folder.join(names::CHECKPOINT);
                    return Err(LogError::Damaged { path, position: 0, corruption: Corruption::Checkpoint });
                }
            }
        }
        Ok(checkpoint)
    }

    pub(super) fn recover(
        folder: PathBuf,
        checkpoint: Checkpoint,
        config: LogConfig,
        disk: Arc<Disk>,
        now: i64,
    ) -> LogResult<Log> {
        let mut segments = Vec::new();
        for base_offset in clean_up_files(&folder, checkpoint.start_offset)? {
            let mut segment = Segment::open(&folder, base_offset, config.index_interval_bytes)?;
            segment.extent.has_gaps = base_offset < checkpoint.gaps_below;
            segments.push(segment);
        }
        let mut log = Log::new(folder, checkpoint, segments, config, disk, now);
        log.check_segments()?;
        log.reconcile_checkpoint(now)?;
        Ok(log)
    }

    fn new(
        folder: PathBuf,
        checkpoint: Checkpoint,
        segments: Vec<Segment>,
        config: LogConfig,
        disk: Arc<Disk>,
        now: i64,
    ) -> Log {
        Log {
            folder,
            config,
            disk,
            segments,
            history: LogHistory::default(),
            checkpoint,
            saved: checkpoint,
            flushed_offset: 0,
            has_new_files: true,
            active_since: None,
            schedule: Schedule::new(now),
            reported: String::new(),
            closed: false,
        }
    }

    /// Scans each segment that a crash could have affected, and each segment whose indexes are inconsistent.
    fn check_segments(&mut self) -> LogResult<()> {
        let suspect_from = self.segment_of(self.checkpoint.sealed_below);
        // `self.history` covers the segments before this index.
        let mut replayed_below = None;
        for index in 0..self.segments.len() {
            let next = self.segments.get(index + 1).map(|next| next.extent.base_offset);
            let segment = &mut self.segments[index];
            let is_valid = |next| segment.aborted.is_closed_at(next) && segment.trust_indexes(next);
            if index < suspect_from && next.is_some_and(is_valid) {
                continue;
            }
            if replayed_below.replace(index + 1) != Some(index) {
                self.history = replay(&self.folder, &self.segments, index)?;
            }
            let segment = &mut self.segments[index];
            let scanned = segment.scan(Some(&mut self.history));
            let Some(next) = next else { return scanned.or_else(|error| self.cut_torn_tail(error)) };
            scanned?;
            let extent = &segment.extent;
            if extent.end_offset != next {
                return Err(
                    extent.damage(extent.size, Corruption::Discontinuity { end: extent.end_offset, next })
                );
            }
            segment.seal(self.history.producers.first_open())?;
        }
        Ok(())
    }

    fn cut_torn_tail(&mut self, error: LogError) -> LogResult<()> {
        let valid = &self.active().extent;
        let LogError::Damaged { corruption, .. } = &error else { return Err(error) };
        if !tail::is_torn(valid, corruption, self.checkpoint.synced_below)? {
            return Err(error);
        }
        let (file, position, bytes) =
            (valid.file.path().display(), valid.size, valid.file.len()? - valid.size);
        tracing::warn!(broker = self.disk.broker, %file, position, bytes, "cutting a torn tail: {corruption}");
        valid.file.set_len(valid.size)
    }

    /// Brings the checkpoint into line with the records that were found.
    fn reconcile_checkpoint(&mut self, now: i64) -> LogResult<()> {
        let (first, end) = (self.segments[0].extent.base_offset, self.end_offset());
        let Checkpoint { start_offset, synced_below, .. } = self.checkpoint;
        for missing in [start_offset..first, end.max(start_offset)..synced_below] {
            if !missing.is_empty() {
                let (broker, folder) = (self.disk.broker, self.folder.display());
                tracing::error!(broker, %folder, "the records at offsets {missing:?} are missing from the files");
            }
        }
        if start_offset > end {
            return self.restart_at(start_offset);
        }
        self.checkpoint.cut_at(end);
        self.checkpoint.start_offset = start_offset.max(first);
        self.checkpoint.sealed_below = self.checkpoint.sealed_below.min(self.active().extent.base_offset);
        self.history.epochs.start_at(self.checkpoint.start_offset);
        self.flushed_offset = end;
        self.active_since = self.first_timestamp()?.map(|timestamp| (now, timestamp));
        self.active_mut().write_indexes()?;
        self.save_checkpoint()
    }

    /// The maximum timestamp of the active segment's first batch.
    pub(super) fn first_timestamp(&self) -> LogResult<Option<i64>> {
        Ok(self.active().extent.cursor(SEEK_WINDOW).header()?.map(|header| header.max_timestamp))
    }
}

/// Rebuilds the history of the first `count` segments, from the nearest snapshot and the batches after it.
pub(super) fn replay(folder: &Path, segments: &[Segment], count: usize) -> LogResult<LogHistory> {
    let (mut history, mut from) = (LogHistory::default(), 0);
    for (index, segment) in segments.iter().enumerate().take(count + 1).rev() {
        if let Some(saved) = LogHistory::load(folder, segment.extent.base_offset)? {
            (history, from) = (saved, index);
            break;
        }
    }
    for segment in &segments[from..count] {
        history.replay_segment(&segment.extent, |_| Ok(()))?;
    }
    Ok(history)
}

/// Finishes whatever a crash interrupted, and returns the base offsets of the segments. There is at least one.
fn clean_up_files(folder: &Path, start_offset: i64) -> LogResult<BTreeSet<i64>> {
    let names = file::names_in(folder)?;
    let files = || names.iter().filter_map(|name| names::parse_segment_file(name));
    let mut segments: BTreeSet<_> = files().filter(|file| file.1 == names::LOG).map(|file| file.0).collect();
    for (start, extension) in files() {
        if let Some(end) = extension.strip_prefix(names::SWAP_PREFIX).and_then(|end| end.parse().ok()) {
            compaction::finish_swap(folder, &(start..end), segments.iter().copied())?;
            segments.retain(|offset| !(start..end).contains(offset));
            segments.insert(start);
        }
    }
    if let Some(&first) = segments.range(..=start_offset).next_back() {
        segments = segments.split_off(&first);
    }
    for (base_offset, extension) in files() {
        if !segments.contains(&base_offset) && names::SEGMENT_FILES.contains(&extension) {
            file::remove(&names::segment_file(folder, base_offset, extension))?;
        }
    }
    for name in names.iter().filter(|name| name.starts_with(names::WORK_DIR_PREFIX)) {
        // Ignore a failure: the compaction task of a broker that was just killed may be deleting this folder
        // too.
        let _ = fs::remove_dir_all(folder.join(name));
    }
    if segments.is_empty() {
        segments.insert(start_offset);
    }
    Ok(segments)
}
