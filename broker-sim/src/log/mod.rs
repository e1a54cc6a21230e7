//! One replica's records on disk, and the folders that hold them.
//!
//! A [`Log`] is a sequence of segments, each starting at the offset where the previous one ends. Only the
//! last, the active segment, is written to. The `.log` files are the source of truth: indexes, epochs,
//! producer state and transactions can all be rebuilt from them. A log has no clock and no thread. Its owner
//! passes in the time, calls [`Log::maintain`] periodically, and runs the [`MaintenanceTask`]s that it
//! returns.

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
use error::LogResult;
pub(crate) use file_records::FileRecords;
pub(crate) use folder::Folder;
use history::LogHistory;
pub(crate) use maintenance::MaintenanceTask;
use maintenance::Schedule;
pub(crate) use producers::{AbortedTxn, ProducerStateEntry, ProducerStates, Verification};
pub(crate) use read::{AbortFilter, TimedOffset};
use segment::Segment;
use store::Disk;
pub(crate) use store::{LogStore, StoreOptions};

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
    history: LogHistory,
    checkpoint: Checkpoint,
    /// The checkpoint as it was last written to its file.
    saved: Checkpoint,
    /// The records below this survive a simulated power loss.
    flushed_offset: i64,
    /// True while the folder has new files whose directory entries may not be synced yet.
    has_new_files: bool,
    /// When the active segment got its first batch, and that batch's timestamp.
    active_since: Option<(i64, i64)>,
    schedule: Schedule,
    /// The last failure that was logged. It is not logged again, since retrying clients can hit it many times
    /// a second.
    reported: String,
    closed: bool,
}

impl Log {
    /// The partition's folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The entry of the broker's `log.dirs` that holds this partition.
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

    /// Closes the log. Every later call that needs its files fails.
    pub fn close(&mut self, how: Shutdown) {
        self.schedule.cancel_task();
        // A failure is logged, and the next recovery repairs the files.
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

    /// The index in `segments` of the segment that holds `offset`, or of the nearest segment.
    fn segment_of(&self, offset: i64) -> usize {
        self.segments.partition_point(|segment| segment.extent.base_offset <= offset).saturating_sub(1)
    }

    /// Runs a file operation, or fails if the log is closed. I/O errors and corruption are logged, but
    /// refused requests are not.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> LogResult<T>) -> LogResult<T> {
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

    /// Runs a change of several steps, and closes the log if it fails. After a partial change, only recovery
    /// can tell what the files hold.
    fn or_close(&mut self, change: impl FnOnce(&mut Self) -> LogResult<()>) -> LogResult<()> {
        self.schedule.cancel_task();
        change(self).inspect_err(|_| self.closed = true)
    }

    fn save_checkpoint(&mut self) -> LogResult<()> {
        if self.checkpoint != self.saved {
            self.checkpoint.save(&self.folder)?;
            self.saved = self.checkpoint;
        }
        Ok(())
    }

    /// Saves and syncs the checkpoint. Call it before a change to the segments that recovery could not
    /// interpret with the old checkpoint.
    fn commit_checkpoint(&mut self) -> LogResult<()> {
        self.save_checkpoint()?;
        self.disk.sync(&self.folder.join(names::CHECKPOINT))
    }
}
