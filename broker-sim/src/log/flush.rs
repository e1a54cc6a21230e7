//! Getting what was written onto the disk.

use std::path::PathBuf;

use super::error::LogResult;
use super::{Log, file, names};

/// The files to sync, and the offsets that are durable once that is done.
pub(super) struct Flush {
    paths: Vec<PathBuf>,
    sealed_below: i64,
    synced_below: i64,
    segment_count: usize,
}

impl Flush {
    pub fn is_slow(&self) -> bool {
        !self.paths.is_empty()
    }

    pub fn run(&self) -> LogResult<()> {
        self.paths.iter().try_for_each(|path| file::sync(path))
    }
}

impl Log {
    pub(super) fn flush(&mut self) -> LogResult<()> {
        let flush = self.plan_flush(true)?;
        flush.run()?;
        self.flushed(&flush);
        Ok(())
    }

    pub(super) fn flush_if_enough(&mut self) -> LogResult<()> {
        if self.end_offset() - self.flushed_offset >= self.config.flush_messages {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Plans a flush of the sealed segments, and of the active segment too if `with_active` is set.
    pub(super) fn plan_flush(&mut self, with_active: bool) -> LogResult<Flush> {
        self.active_mut().write_indexes()?;
        let active = &self.active().extent;
        let synced_below = if with_active { active.end_offset } else { active.base_offset };
        let mut paths = Vec::new();
        if self.disk.durable {
            let last = self.segments.len() - 1;
            for (index, segment) in
                self.segments.iter().enumerate().skip(self.segment_of(self.checkpoint.sealed_below))
            {
                if index < last {
                    paths.extend(segment.paths_to_sync());
                } else if synced_below > self.checkpoint.synced_below {
                    paths.push(active.file.path().to_owned());
                }
            }
            if self.has_new_files && !paths.is_empty() {
                paths.extend([
                    self.folder.join(names::CHECKPOINT),
                    self.folder.clone(),
                    self.log_folder().to_owned(),
                ]);
            }
        }
        Ok(Flush {
            paths,
            sealed_below: active.base_offset,
            synced_below,
            segment_count: self.segments.len(),
        })
    }

    pub(super) fn flushed(&mut self, flush: &Flush) {
        self.checkpoint.sealed_below = self.checkpoint.sealed_below.max(flush.sealed_below);
        self.checkpoint.synced_below = self.checkpoint.synced_below.max(flush.synced_below);
        self.flushed_offset = self.flushed_offset.max(flush.synced_below);
        if flush.is_slow() && flush.segment_count == self.segments.len() {
            self.has_new_files = false;
        }
    }
}
