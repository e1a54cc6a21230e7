//! Adding batches, as leader and as follower, and starting new segments.

use kafka_protocol::ResponseError::{
    CorruptMessage, FencedLeaderEpoch, OffsetOutOfRange, RecordListTooLarge,
};

use super::error::{LogError, LogResult};
use super::{Log, Segment};
use crate::batch::{self, Header, Marker, NewBatch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Appended {
    pub base_offset: i64,
    /// One past the batch's last offset. For a duplicate batch, this may be below the log end offset.
    pub end_offset: i64,
    pub log_append_time: Option<i64>,
}

impl Log {
    /// Gives a batch its offsets and stores it, unless it repeats one that is already stored.
    pub fn append(&mut self, batch: NewBatch, leader_epoch: i32, now: i64) -> LogResult<Appended> {
        self.attempt(|log| {
            let header = Header { base_offset: log.end_offset(), leader_epoch, ..batch.header };
            if header.size as u64 > log.config.segment_bytes {
                let message =
                    format!("The batch has {} bytes, which is more than segment.bytes.", header.size);
                return Err(LogError::refused(RecordListTooLarge, message));
            }
            if let Some(marker) = Marker::in_batch(&header, &batch.body) {
                log.history.producers.check_marker(&marker).map_err(LogError::Refused)?;
            } else if let Some(stored) = log.history.producers.check(&header).map_err(LogError::Refused)? {
                let log_append_time = Some(stored.timestamp);
                return Ok(Appended {
                    base_offset: stored.base_offset,
                    end_offset: stored.end_offset,
                    log_append_time,
                });
            }
            log.store(&header, &batch.body, now)?;
            log.flush_if_enough()?;
            let log_append_time = header.log_append_time();
            Ok(Appended {
                base_offset: header.base_offset,
                end_offset: header.next_offset(),
                log_append_time,
            })
        })
    }

    /// Stores batches as they came from the leader's [`Log::read`], which has checked them.
    pub fn append_copied(&mut self, bytes: &[u8], now: i64) -> LogResult<()> {
        self.attempt(|log| {
            for batch in batch::batches(bytes) {
                let batch = batch.map_err(|bad| LogError::refused(CorruptMessage, bad.to_string()))?;
                log.store_copy(&batch.header, batch.body(), now)?;
            }
            log.flush_if_enough()
        })
    }

    /// Stores a batch that the leader still has in memory. Its header has the leader's offset and epoch.
    pub fn append_copied_batch(&mut self, batch: &NewBatch, now: i64) -> LogResult<()> {
        self.attempt(|log| {
            log.store_copy(&batch.header, &batch.body, now)?;
            log.flush_if_enough()
        })
    }

    fn store_copy(&mut self, header: &Header, body: &[u8], now: i64) -> LogResult<()> {
        let (start, end) = (self.start_offset(), self.end_offset());
        if header.base_offset >= end {
            return self.store(header, body, now);
        }
        // DeleteRecords can put the leader's log start offset, and so that of an empty follower, in the
        // middle of a batch.
        if start == end && header.last_offset() >= end {
            self.restart_at(header.base_offset)?;
            self.store(header, body, now)?;
            return self.delete_before(start);
        }
        let message =
            format!("The batch starts at offset {}, and the log ends at {end}.", header.base_offset);
        Err(LogError::refused(OffsetOutOfRange, message))
    }

    fn store(&mut self, header: &Header, body: &[u8], now: i64) -> LogResult<()> {
        self.disk.check_space()?;
        if self.last_epoch() > Some(header.leader_epoch) {
            return Err(LogError::refused(FencedLeaderEpoch, "The log has records of a later leader epoch."));
        }
        if self.active().extent.size > 0 && self.must_roll(header, now) {
            self.roll()?;
        }
        if header.base_offset > self.end_offset() && !self.active().extent.has_gaps {
            self.checkpoint.gaps_below = self.checkpoint.gaps_below.max(header.base_offset);
            self.commit_checkpoint()?;
            self.active_mut().extent.has_gaps = true;
        }
        self.active_mut().append(header, body)?;
        let aborted = self.history.note(header, body);
        self.active_mut().aborted.push(aborted);
        self.active_since.get_or_insert((now, header.max_timestamp));
        Ok(())
    }

    /// Kafka measures a segment's age by its records' timestamps. Here the cluster's clock counts too, since
    /// producers know nothing of the time that a test skips.
    fn must_roll(&self, header: &Header, now: i64) -> bool {
        let is_long = |from: i64, to: i64| from >= 0 && to.saturating_sub(from) > self.config.roll_ms();
        let is_old = |(time, timestamp)| is_long(time, now) || is_long(timestamp, header.max_timestamp);
        !self.active().has_room(header, &self.config) || self.active_since.is_some_and(is_old)
    }

    /// Seals the active segment, which must not be empty, and starts another.
    pub(super) fn roll(&mut self) -> LogResult<()> {
        let offset = self.end_offset();
        let first_open = self.history.producers.first_open();
        self.active_mut().seal(first_open)?;
        self.history.save(&self.folder, offset)?;
        self.segments.push(Segment::open(&self.folder, offset, self.config.index_interval_bytes)?);
        (self.active_since, self.has_new_files) = (None, true);
        // The real flush runs later, as a maintenance task. Count the segment as flushed now, so that what a
        // simulated power loss drops does not depend on that task's timing.
        self.flushed_offset = offset;
        Ok(())
    }
}
