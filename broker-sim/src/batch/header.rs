//! The 61 bytes at the start of a batch.

use bytes::{Buf, BufMut};

use super::{BadBatch, Codec};

pub(crate) const HEADER_BYTES: usize = 61;
/// The CRC covers a batch from this byte on. It excludes the base offset, length, leader epoch and magic
/// byte.
pub(crate) const CHECKED_FROM: usize = 21;
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// Where the length field ends. The length counts the bytes after this position.
const LENGTH_END: usize = 12;
const FORMAT: i8 = 2;
/// The smallest valid value of the length field in any message format.
const SMALLEST_LENGTH: i32 = 14;

const CODEC_BITS: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
const DELETE_HORIZON: i16 = 1 << 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub base_offset: i64,
    /// The size of the whole batch, in bytes.
    pub size: usize,
    pub leader_epoch: i32,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    /// No records, no producer, no compression.
    pub(super) const EMPTY: Header = Header {
        base_offset: 0,
        size: HEADER_BYTES,
        leader_epoch: -1,
        crc: 0,
        attributes: 0,
        last_offset_delta: -1,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// [`Header::EMPTY`], inside a producer's transaction.
    pub(super) fn transactional(producer_id: i64, producer_epoch: i16) -> Header {
        Header { producer_id, producer_epoch, attributes: TRANSACTIONAL, ..Header::EMPTY }
    }

    pub(super) fn into_control(self) -> Header {
        Header { attributes: self.attributes | CONTROL, ..self }
    }

    pub fn parse(mut bytes: &[u8]) -> Result<Header, BadBatch> {
        let base_offset = bytes.try_get_i64().map_err(|_| BadBatch::Incomplete)?;
        let length = bytes.try_get_i32().map_err(|_| BadBatch::Incomplete)?;
        if length < SMALLEST_LENGTH {
            return Err(BadBatch::Length(length));
        }
        let leader_epoch = bytes.try_get_i32().map_err(|_| BadBatch::Incomplete)?;
        let format = bytes.try_get_i8().map_err(|_| BadBatch::Incomplete)?;
        let size = LENGTH_END + length as usize;
        if format != FORMAT {
            return Err(BadBatch::Format(format));
        }
        if size < HEADER_BYTES {
            return Err(BadBatch::Length(length));
        }
        if bytes.len() < size_of::<u32>() + HEADER_BYTES - CHECKED_FROM {
            return Err(BadBatch::Incomplete);
        }
        Ok(Header {
            base_offset,
            size,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        })
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset);
        out.put_i32((self.size - LENGTH_END) as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(FORMAT);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// Compaction preserves the last offset, even when it removes the record at that offset.
    pub fn last_offset(&self) -> i64 {
        self.base_offset.saturating_add(self.last_offset_delta.into())
    }

    pub fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    pub fn has_producer(&self) -> bool {
        self.producer_id >= 0
    }

    /// False for a batch that a coordinator writes on a producer's behalf.
    pub fn has_sequence(&self) -> bool {
        self.base_sequence >= 0
    }

    /// Sequences wrap from `i32::MAX` to 0.
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    pub fn codec(&self) -> Result<Codec, BadBatch> {
        let id = self.attributes & CODEC_BITS;
        Codec::ALL.get(id as usize).copied().ok_or(BadBatch::UnknownCodec(id))
    }

    pub(super) fn set_codec(&mut self, codec: Codec) {
        self.attributes = self.attributes & !CODEC_BITS | codec as i16;
    }

    /// The timestamp that the broker gave to all of the batch's records, if the timestamp type is
    /// `LogAppendTime`.
    pub fn log_append_time(&self) -> Option<i64> {
        (self.attributes & LOG_APPEND_TIME != 0).then_some(self.max_timestamp)
    }

    pub(super) fn set_log_append_time(&mut self, time: Option<i64>) {
        self.attributes &= !LOG_APPEND_TIME;
        if let Some(time) = time {
            self.attributes |= LOG_APPEND_TIME;
            self.max_timestamp = time;
        }
    }

    /// The time from which compaction may remove the batch's tombstones, once compaction has set one.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub(super) fn set_delete_horizon(&mut self, horizon: Option<i64>) {
        self.attributes &= !DELETE_HORIZON;
        if let Some(horizon) = horizon {
            self.attributes |= DELETE_HORIZON;
            self.base_timestamp = horizon;
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }
}
