//! Taking records off either end of a log: truncation, DeleteRecords and retention.

use super::error::LogResult;
use super::{Checkpoint, Log, LogHistory, Segment, recovery};

impl Log {
    /// Drops the batch that holds `offset`, and all after it.
    pub fn truncate_to(&mut self, offset: i64, now: i64) -> LogResult<()> {
        if offset <= self.start_offset() {
            return self.restart_at(offset);
        }
        self.attempt(|log| {
            if offset >= log.end_offset() {
                return Ok(());
            }
            let index = log.segment_of(offset);
            let end = log.segments[index].seek(offset)?.offset();
            log.or_close(|log| {
                log.checkpoint.cut_at(end);
                log.checkpoint.sealed_below =
                    log.checkpoint.sealed_below.min(log.segments[index].extent.base_offset);
                log.commit_checkpoint()?;
                log.cut_segments(offset)?;
                log.history = recovery::replay(&log.folder, &log.segments, index)?;
                log.segments[index].rebuild_history(&mut log.history)?;
                log.history.epochs.start_at(log.start_offset());
                log.active_since = log.first_timestamp()?.map(|timestamp| (now, timestamp));
                Ok(())
            })
        })
    }

    /// Deletes segments from the end backwards, so that a crash part-way leaves a log without holes.
    pub(super) fn cut_segments(&mut self, offset: i64) -> LogResult<()> {
        while self.segments.len() > self.segment_of(offset) + 1 {
            Segment::delete_files(&self.folder, self.active().extent.base_offset)?;
            self.segments.pop();
            self.has_new_files = true;
        }
        self.active_mut().truncate(offset)?;
        self.flushed_offset = self.flushed_offset.min(self.end_offset());
        Ok(())
    }

    /// Deletes every record, with the epochs and producer state. The next record gets `offset`.
    pub fn restart_at(&mut self, offset: i64) -> LogResult<()> {
        self.attempt(|log| {
            log.or_close(|log| {
                log.checkpoint.cut_at(log.start_offset());
                log.commit_checkpoint()?;
                for segment in log.segments.iter().rev() {
                    Segment::delete_files(&log.folder, segment.extent.base_offset)?;
                }
                log.disk.sync(&log.folder)?;
                log.checkpoint = Checkpoint::empty_at(offset, log.checkpoint.topic_id);
                log.commit_checkpoint()?;
                log.segments = vec![Segment::open(&log.folder, offset, log.config.index_interval_bytes)?];
                (log.history, log.active_since) = (LogHistory::default(), None);
                (log.flushed_offset, log.has_new_files) = (offset, true);
                Ok(())
            })
        })
    }

    /// Advances the log start offset to `offset`, and deletes the sealed segments that lie wholly below it.
    pub fn delete_before(&mut self, offset: i64) -> LogResult<()> {
        self.attempt(|log| if offset > log.start_offset() { log.move_start(offset) } else { Ok(()) })
    }

    fn move_start(&mut self, offset: i64) -> LogResult<()> {
        let offset = offset.clamp(self.start_offset(), self.end_offset());
        self.checkpoint.start_offset = offset;
        self.history.epochs.start_at(offset);
        self.commit_checkpoint()?;
        let hidden = self.segment_of(offset);
        if hidden > 0 {
            self.schedule.cancel_task();
        }
        // Recovery deletes whatever a failure leaves behind.
        let hidden: Vec<_> = self.segments.drain(..hidden).map(|segment| segment.extent).collect();
        for extent in hidden {
            let (path, base_offset) = (extent.file.path().to_owned(), extent.base_offset);
            // Close the file first. Its blocks are freed by whichever thread releases it last, and that
            // should be the deleting thread.
            drop(extent);
            self.disk.trash.discard(&path, self.log_folder())?;
            Segment::delete_files(&self.folder, base_offset)?;
        }
        Ok(())
    }

    /// Deletes the oldest segments for as long as they are fully replicated, and are below the log start
    /// offset, too old or over the size limit.
    pub(super) fn apply_retention(&mut self, high_watermark: i64, now: i64) -> LogResult<()> {
        let max_bytes = self.config.retention_bytes.filter(|_| self.config.delete);
        let max_age = self.config.retention_ms.filter(|_| self.config.delete);
        let (mut size, mut keep_from) = (self.size_bytes(), None);
        for segment in &self.segments {
            let extent = &segment.extent;
            if extent.size == 0 || extent.end_offset > high_watermark {
                break;
            }
            size -= extent.size;
            let is_hidden = extent.end_offset <= self.start_offset();
            let is_surplus = max_bytes.is_some_and(|max_bytes| size >= max_bytes);
            let is_expired = match max_age {
                Some(max_age) => now.saturating_sub(segment.retention_timestamp()?) > max_age,
                None => false,
            };
            if !(is_hidden || is_surplus || is_expired) {
                break;
            }
            keep_from = Some(extent.end_offset);
        }
        let Some(offset) = keep_from else { return Ok(()) };
        if offset > self.active().extent.base_offset {
            self.roll()?;
        }
        self.move_start(offset)
    }
}
