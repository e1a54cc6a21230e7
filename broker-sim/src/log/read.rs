//! Finding batches by offset and records by time.

use bytes::Bytes;
use kafka_protocol::ResponseError::OffsetOutOfRange;

use super::error::{LogError, Result};
use super::file::LazyFile;
use super::{FileRecords, Log, Segment};
use crate::batch::{BadBatch, Batch, Header};

#[derive(Debug)]
pub(crate) struct Fetched {
    /// Whole batches of one segment. The first may start before the offset that was asked for.
    pub bytes: Bytes,
    /// Where the next read should start.
    pub next_offset: i64,
    /// The file and the position that the bytes came from, if there are any.
    source: Option<(LazyFile, u64)>,
}

impl Fetched {
    /// A way to get the bytes again, for a reader that cannot afford to keep them.
    pub fn file_records(&self) -> Option<FileRecords> {
        self.source.clone().map(|(file, position)| FileRecords::new(file, position, &self.bytes))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TimedOffset {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

impl Log {
    /// The batches from `offset` on that lie wholly `below` another offset, and fit in `max_bytes`.
    /// With `at_least_one`, the first need not fit. Each one's checksum is checked.
    pub fn read(&mut self, offset: i64, below: i64, max_bytes: usize, at_least_one: bool) -> Result<Fetched> {
        self.attempt(|log| {
            let (start, end) = (log.start_offset(), log.end_offset());
            if !(start..=end).contains(&offset) {
                let message =
                    format!("Offset {offset} is outside the log, which runs from {start} to {end}.");
                return Err(LogError::refused(OffsetOutOfRange, message));
            }
            let nothing = Fetched { bytes: Bytes::new(), next_offset: offset, source: None };
            if offset >= below.min(end) || (max_bytes == 0 && !at_least_one) {
                return Ok(nothing);
            }
            let place = log.segment_of(offset);
            let segment = &mut log.segments[place];
            let mut cursor = segment.seek(offset)?;
            let first = cursor.header()?.ok_or_else(|| cursor.damage(BadBatch::Incomplete))?;
            if first.last_offset() >= below || (first.size > max_bytes && !at_least_one) {
                return Ok(nothing);
            }
            let limit = |bytes: usize| cursor.position().saturating_add(bytes as u64);
            let until = segment.boundary(below, limit(max_bytes))?.max(limit(first.size));
            let source = Some((segment.extent.file.clone(), cursor.position()));
            let (bytes, next_offset) = cursor.take_until(until, below, &log.history.epochs)?;
            Ok(Fetched { bytes, next_offset, source })
        })
    }

    /// The first record whose timestamp is `timestamp` or later.
    pub fn find_timestamp(&mut self, timestamp: i64) -> Result<Option<TimedOffset>> {
        self.attempt(|log| log.first_since(timestamp, log.start_offset()))
    }

    /// The first record with the latest timestamp. As in Kafka, it may be one that DeleteRecords has hidden.
    pub fn find_max_timestamp(&mut self) -> Result<Option<TimedOffset>> {
        let latest = self.segments.iter().filter_map(Segment::max_timestamp).max();
        self.attempt(|log| latest.map_or(Ok(None), |timestamp| log.first_since(timestamp, 0)))
    }

    fn first_since(&mut self, timestamp: i64, from_offset: i64) -> Result<Option<TimedOffset>> {
        let may_match =
            |_, header: &Header| header.max_timestamp >= timestamp && header.last_offset() >= from_offset;
        for segment in self.segments.iter_mut().filter(|segment| segment.max_timestamp() >= Some(timestamp)) {
            let mut cursor = segment.seek_time(timestamp)?;
            while let Some(header) = cursor.skip_until(may_match)? {
                let found =
                    cursor.batch()?.map_or(Ok(None), |batch| first_in(&batch, timestamp, from_offset));
                if let Some(found) = found.map_err(|bad| cursor.damage(bad))? {
                    return Ok(Some(found));
                }
                cursor.skip(&header);
            }
        }
        Ok(None)
    }
}

fn first_in(batch: &Batch<'_>, timestamp: i64, from_offset: i64) -> Result<Option<TimedOffset>, BadBatch> {
    for record in batch.unpack()?.records() {
        let record = record?;
        if record.timestamp >= timestamp && record.offset >= from_offset {
            let leader_epoch = batch.header.leader_epoch;
            return Ok(Some(TimedOffset {
                offset: record.offset,
                timestamp: record.timestamp,
                leader_epoch,
            }));
        }
    }
    Ok(None)
}
