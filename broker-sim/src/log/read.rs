//! Finding batches by offset, records by time, and the aborted transactions in a range.

use bytes::Bytes;
use kafka_protocol::ResponseError::OffsetOutOfRange;

use super::error::{LogError, LogResult};
use super::file::LazyFile;
use super::{AbortedTxn, FileRecords, Log, ProducerStates, Segment, Verification};
use crate::batch::{BadBatch, Batch, Header};

#[derive(Debug)]
pub(crate) struct ReadResult {
    /// Whole batches of one segment. The first may start before the offset that was asked for.
    pub bytes: Bytes,
    /// Where the next read should start.
    pub next_offset: i64,
    /// The file and the position that the bytes came from, if there are any.
    source: Option<(LazyFile, u64)>,
}

impl ReadResult {
    /// A handle for reading the same bytes from disk again, for a caller that cannot keep them in memory.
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
    /// Reads whole batches from `offset` on, which end below `below` and fit in `max_bytes`. With
    /// `at_least_one`, the first batch is returned even if it does not fit. Each batch's CRC is checked.
    pub fn read(
        &mut self,
        offset: i64,
        below: i64,
        max_bytes: usize,
        at_least_one: bool,
    ) -> LogResult<ReadResult> {
        self.attempt(|log| {
            let (start, end) = (log.start_offset(), log.end_offset());
            if !(start..=end).contains(&offset) {
                let message =
                    format!("Offset {offset} is outside the log, which runs from {start} to {end}.");
                return Err(LogError::refused(OffsetOutOfRange, message));
            }
            let nothing = ReadResult { bytes: Bytes::new(), next_offset: offset, source: None };
            if offset >= below.min(end) || (max_bytes == 0 && !at_least_one) {
                return Ok(nothing);
            }
            let index = log.segment_of(offset);
            let segment = &mut log.segments[index];
            let mut cursor = segment.seek(offset)?;
            let first = cursor.header()?.ok_or_else(|| cursor.damage(BadBatch::Incomplete))?;
            if first.last_offset() >= below || (first.size > max_bytes && !at_least_one) {
                return Ok(nothing);
            }
            let limit = |bytes: usize| cursor.position().saturating_add(bytes as u64);
            let until = segment.boundary(below, limit(max_bytes))?.max(limit(first.size));
            let source = Some((segment.extent.file.clone(), cursor.position()));
            let (bytes, next_offset) = cursor.take_until(until, below, &log.history.epochs)?;
            Ok(ReadResult { bytes, next_offset, source })
        })
    }

    /// The first record whose timestamp is `timestamp` or later.
    pub fn find_timestamp(&mut self, timestamp: i64) -> LogResult<Option<TimedOffset>> {
        self.attempt(|log| log.first_since(timestamp, log.start_offset()))
    }

    /// The first record with the latest timestamp. As in Kafka, it may be one that DeleteRecords has hidden.
    pub fn find_max_timestamp(&mut self) -> LogResult<Option<TimedOffset>> {
        let latest = self.segments.iter().filter_map(Segment::max_timestamp).max();
        self.attempt(|log| latest.map_or(Ok(None), |timestamp| log.first_since(timestamp, 0)))
    }

    fn first_since(&mut self, timestamp: i64, from_offset: i64) -> LogResult<Option<TimedOffset>> {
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

    pub fn producers(&self) -> &ProducerStates {
        &self.history.producers
    }

    pub fn start_verification(&mut self, header: &Header, now: i64) -> Verification {
        self.history.producers.start_verification(header, now)
    }

    /// How far a `read_committed` reader may go.
    pub fn last_stable_offset(&self, high_watermark: i64) -> i64 {
        self.producers().last_stable_offset(high_watermark).max(self.start_offset())
    }

    /// The aborted transactions that overlap the offsets, in the order of their markers.
    pub fn aborted_between(&mut self, from: i64, below: i64) -> LogResult<Vec<AbortedTxn>> {
        self.attempt(|log| log.find_aborted(from, below))
    }

    pub(super) fn find_aborted(&self, from: i64, below: i64) -> LogResult<Vec<AbortedTxn>> {
        let mut found = Vec::new();
        for segment in &self.segments[self.segment_of(from)..] {
            if segment.aborted.collect(from, below, &mut found)? {
                break;
            }
        }
        Ok(found)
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

/// Tells which batches belong to aborted transactions.
pub(crate) struct AbortFilter(Vec<AbortedTxn>);

impl AbortFilter {
    pub fn new(mut aborted: Vec<AbortedTxn>) -> Self {
        aborted.sort_unstable_by_key(|it| (it.producer_id, it.marker_offset));
        AbortFilter(aborted)
    }

    pub fn hides(&self, header: &Header) -> bool {
        let (id, offset) = (header.producer_id, header.base_offset);
        let next =
            self.0.get(self.0.partition_point(|it| (it.producer_id, it.marker_offset) <= (id, offset)));
        header.is_transactional() && next.is_some_and(|it| it.producer_id == id && it.first_offset <= offset)
    }
}
