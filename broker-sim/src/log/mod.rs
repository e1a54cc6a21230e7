//! One replica's records on disk, and the folders that hold them.
//!
//! A [`Log`] is a run of segments, each starting at the offset where the one before ends. Only the last, the
//! active one, is written to. The `.log` files are the truth: indexes, epochs, producers and transactions can all be
//! made again from them. A log has no clock and no thread. Its owner passes in the time, calls
//! [`Log::maintain`] now and then, and runs the slow [`Chore`]s that this returns.

mod aborted;
mod append;
mod checked_json;
mod checkpoint;
mod compaction;
mod config;
mod cursor;
mod epochs;
mod error;
mod file;
mod file_records;
mod flush;
mod folder;
mod from_settings;
mod history;
mod index;
mod maintenance;
mod names;
mod producers;
mod read;
mod recovery;
mod segment;
mod store;
mod tail;
#[cfg(test)]
mod tests;
mod transactions;
mod trash;
mod trim;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka_protocol::ResponseError;

pub(crate) use append::Appended;
use checkpoint::Checkpoint;
pub(crate) use config::LogConfig;
pub(crate) use epochs::Epochs;
pub(crate) use error::LogError;
use error::Result;
pub(crate) use file_records::FileRecords;
pub(crate) use folder::Folder;
use history::History;
pub(crate) use maintenance::Chore;
use maintenance::Schedule;
pub(crate) use producers::{Aborted, Producer, Producers, Verification};
pub(crate) use read::TimedOffset;
use segment::Segment;
use store::Disk;
pub(crate) use store::{LogStore, StoreOptions};
pub(crate) use transactions::AbortFilter;

/// How a log's broker goes down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shutdown {
    /// Everything is flushed.
    Clean { high_watermark: i64 },
    /// Nothing more is written, and what was written stays.
    Killed,
    /// What was not flushed vanishes.
    PowerLoss,
}

pub(crate) struct Log {
    folder: PathBuf,
    config: LogConfig,
    disk: Arc<Disk>,
    /// Never empty.
    segments: Vec<Segment>,
    history: History,
    checkpoint: Checkpoint,
    /// What the checkpoint's file says.
    saved: Checkpoint,
    /// The records below this survive a simulated power loss.
    flushed_offset: i64,
    /// True while the folder has files whose names may not have reached the disk.
    has_new_files: bool,
    /// When the active segment got its first batch, and that batch's timestamp.
    active_since: Option<(i64, i64)>,
    schedule: Schedule,
    /// The last failure that was logged. Clients that retry meet the same one many times a second.
    reported: String,
    closed: bool,
}

impl Log {
    /// The partition's folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The one of the broker's `log.dirs` that the partition is in.
    pub fn log_folder(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    pub fn config(&self) -> &LogConfig {
        &self.config
    }

    pub fn set_config(&mut self, config: LogConfig) {
        self.config = config;
        self.active_mut().index_interval = config.index_interval_bytes;
    }

    pub fn start_offset(&self) -> i64 {
        self.checkpoint.start_offset
    }

    pub fn end_offset(&self) -> i64 {
        self.active().extent.end_offset
    }

    /// The records below this would survive a power loss.
    pub fn flushed_offset(&self) -> i64 {
        self.flushed_offset
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.extent.size).sum()
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn saved_high_watermark(&self) -> i64 {
        self.saved.high_watermark
    }

    /// The leader epoch of the last record, even if that has been deleted.
    pub fn last_epoch(&self) -> Option<i32> {
        self.history.epochs.last()
    }

    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.history.epochs.at(offset)
    }

    /// See [`Epochs::end_of`].
    pub fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        self.history.epochs.end_of(epoch, self.end_offset())
    }

    /// Lets go of the files. Every later call that needs them fails.
    pub fn close(&mut self, how: Shutdown) {
        self.schedule.cancel_chore();
        // A failure is logged, and recovery deals with what it leaves.
        let _ = self.attempt(|log| match how {
            Shutdown::Clean { high_watermark } => {
                log.checkpoint.high_watermark = high_watermark;
                log.flush()?;
                log.save_checkpoint()
            }
            Shutdown::Killed => Ok(()),
            Shutdown::PowerLoss if log.flushed_offset >= log.end_offset() => Ok(()),
            Shutdown::PowerLoss => log.cut_segments(log.flushed_offset),
        });
        self.closed = true;
    }

    fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    fn active_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// The place in `segments` of the one that holds `offset`, or of the nearest.
    fn segment_of(&self, offset: i64) -> usize {
        self.segments.partition_point(|segment| segment.extent.base_offset <= offset).saturating_sub(1)
    }

    /// Does something with the files, unless the log is closed, and logs any failure that is not the caller's.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.closed {
            return Err(LogError::refused(ResponseError::KafkaStorageError, "The replica's log is closed."));
        }
        action(self).inspect_err(|error| {
            if !matches!(error, LogError::Refused(_)) && self.reported != error.to_string() {
                self.reported = error.to_string();
                tracing::error!(broker = self.disk.broker, "{error}");
            }
        })
    }

    /// For a change in several steps. If it fails part-way, only recovery can tell what the files now hold.
    fn or_close(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.schedule.cancel_chore();
        change(self).inspect_err(|_| self.closed = true)
    }

    fn save_checkpoint(&mut self) -> Result<()> {
        if self.checkpoint != self.saved {
            self.checkpoint.save(&self.folder)?;
            self.saved = self.checkpoint;
        }
        Ok(())
    }

    /// Saves the checkpoint ahead of a change to the segments that recovery could not understand without it.
    fn commit_checkpoint(&mut self) -> Result<()> {
        self.save_checkpoint()?;
        self.disk.sync(&self.folder.join(names::CHECKPOINT))
    }
}
