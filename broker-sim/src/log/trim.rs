//! Taking records off either end of a log: truncation, DeleteRecords and retention.

use super::error::Result;
use super::{Checkpoint, History, Log, Segment, recovery};

impl Log {
    /// Drops the batch that holds `offset`, and all after it.
    pub fn truncate_to(&mut self, offset: i64, now: i64) -> Result<()> {
        if offset <= self.start_offset() {
            return self.restart_at(offset);
        }
        self.attempt(|log| {
            if offset >= log.end_offset() {
                return Ok(());
            }
            let place = log.segment_of(offset);
            let end = log.segments[place].seek(offset)?.offset();
            log.or_close(|log| {
                log.checkpoint.cut_at(end);
                log.checkpoint.sealed_below =
                    log.checkpoint.sealed_below.min(log.segments[place].extent.base_offset);
                log.commit_checkpoint()?;
                log.cut_segments(offset)?;
                log.history = recovery::replay(&log.folder, &log.segments, place)?;
                log.segments[place].relearn(&mut log.history)?;
                log.history.epochs.start_at(log.start_offset());
                log.active_since = log.first_timestamp()?.map(|timestamp| (now, timestamp));
                Ok(())
            })
        })
    }

    /// Deletes from the end backwards, so that a crash on the way leaves a whole log.
    pub(super) fn cut_segments(&mut self, offset: i64) -> Result<()> {
        while self.segments.len() > self.segment_of(offset) + 1 {
            Segment::delete_files(&self.folder, self.active().extent.base_offset)?;
            self.segments.pop();
            self.has_new_files = true;
        }
        self.active_mut().truncate(offset)?;
        self.flushed_offset = self.flushed_offset.min(self.end_offset());
        Ok(())
    }

    /// Drops every record, and all that was learnt from them. The next record gets `offset`.
    pub fn restart_at(&mut self, offset: i64) -> Result<()> {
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
                (log.history, log.active_since) = (History::default(), None);
                (log.flushed_offset, log.has_new_files) = (offset, true);
                Ok(())
            })
        })
    }

    /// Hides the records before `offset` for good, and deletes the sealed segments that hold no others.
    pub fn delete_before(&mut self, offset: i64) -> Result<()> {
        self.attempt(|log| if offset > log.start_offset() { log.move_start(offset) } else { Ok(()) })
    }

    fn move_start(&mut self, offset: i64) -> Result<()> {
        let offset = offset.clamp(self.start_offset(), self.end_offset());
        self.checkpoint.start_offset = offset;
        self.history.epochs.start_at(offset);
        self.commit_checkpoint()?;
        let hidden = self.segment_of(offset);
        if hidden > 0 {
            self.schedule.cancel_chore();
        }
        // Recovery deletes whatever a failure leaves behind.
        let hidden: Vec<_> = self.segments.drain(..hidden).map(|segment| segment.extent).collect();
        for extent in hidden {
            let (path, base_offset) = (extent.file.path().to_owned(), extent.base_offset);
            // The blocks are freed by whoever lets go of the file last.
            drop(extent);
            self.disk.trash.throw(&path, self.log_folder())?;
            Segment::delete_files(&self.folder, base_offset)?;
        }
        Ok(())
    }

    /// Deletes the oldest segments while they are hidden, too old or over the size, and wholly replicated.
    pub(super) fn apply_retention(&mut self, high_watermark: i64, now: i64) -> Result<()> {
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
                Some(max_age) => now.saturating_sub(segment.age_mark()?) > max_age,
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
