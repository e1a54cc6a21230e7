//! Record batches with every header field in the test's hands, so that it can also write wrong ones.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};

use crate::{Codec, Record};

/// The base offset and the size, which does not count either.
const PREFIX_BYTES: usize = 12;
const CRC: std::ops::Range<usize> = 17..21;
const CODEC_BITS: i16 = 0b111;

/// A record batch of format 2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The offset that the records' offsets are stored relative to.
    pub base_offset: i64,
    /// The epoch of the leader that appended it.
    pub leader_epoch: i32,
    /// The format.
    pub magic: i8,
    /// Flags such as [`Batch::CONTROL`], without the codec's bits.
    pub flags: i16,
    /// How the records are compressed.
    pub codec: Codec,
    /// The last offset less the base offset.
    pub last_offset_delta: i32,
    /// The time that the records' timestamps are stored relative to.
    pub base_timestamp: i64,
    /// The latest timestamp.
    pub max_timestamp: i64,
    /// The idempotent producer, or -1.
    pub producer_id: i64,
    /// Its epoch, or -1.
    pub producer_epoch: i16,
    /// The first record's sequence number, or -1.
    pub base_sequence: i32,
    /// How many records the header claims.
    pub count: i32,
    /// The records as stored, without regard to [`Batch::LOG_APPEND_TIME`].
    pub records: Vec<Record>,
}

impl Batch {
    /// The flag that says that `max_timestamp` is the broker's, and stands for every record's.
    pub const LOG_APPEND_TIME: i16 = 1 << 3;
    /// The flag of a batch inside a transaction.
    pub const TRANSACTIONAL: i16 = 1 << 4;
    /// The flag of a transaction marker.
    pub const CONTROL: i16 = 1 << 5;

    /// A valid, uncompressed batch, as a producer without idempotence sends it.
    pub fn new(records: impl IntoIterator<Item = impl Into<Record>>) -> Self {
        let records: Vec<Record> =
            records.into_iter().zip(0..).map(|(record, offset)| Record { offset, ..record.into() }).collect();
        let count = records.len() as i32;
        Self {
            base_offset: 0,
            leader_epoch: -1,
            magic: 2,
            flags: 0,
            codec: Codec::None,
            last_offset_delta: count - 1,
            base_timestamp: records.first().map_or(-1, |record| record.timestamp),
            max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap_or(-1),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count,
            records,
        }
    }

    /// Makes it the batch of an idempotent producer.
    pub fn with_producer(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    /// Sets the codec.
    pub fn with_codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    /// The fields as they stand, with a true size and checksum.
    pub fn encode(&self) -> Bytes {
        let mut records = Vec::new();
        for record in &self.records {
            record.encode(self.base_offset, self.base_timestamp, &mut records);
        }
        let mut out = Vec::new();
        out.put_i64(self.base_offset);
        out.put_i32(0);
        out.put_i32(self.leader_epoch);
        out.put_i8(self.magic);
        out.put_u32(0);
        out.put_i16(self.flags | self.codec as i16);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.count);
        out.extend(self.codec.compress(records).expect("compressing in memory succeeds"));
        Self::seal(out)
    }

    /// Writes a true size and checksum into a batch's bytes, as after tampering with them.
    pub fn seal(mut bytes: Vec<u8>) -> Bytes {
        let size = (bytes.len() - PREFIX_BYTES) as u32;
        bytes[8..PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
        let crc = crc_fast::crc32_iscsi(&bytes[CRC.end..]);
        bytes[CRC].copy_from_slice(&crc.to_be_bytes());
        bytes.into()
    }

    /// Reads the batches of a fetch reply or a segment, checking each checksum. The protocol lets the last
    /// one be cut short; it is then left out.
    pub fn decode_all(mut bytes: &[u8]) -> Result<Vec<Self>> {
        let mut batches = Vec::new();
        while let Some(mut size) = bytes.get(8..PREFIX_BYTES) {
            let Some(batch) = bytes.split_off(..PREFIX_BYTES + size.get_u32() as usize) else { break };
            batches.push(Self::decode(batch)?);
        }
        Ok(batches)
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let base_offset = bytes.try_get_i64()?;
        let _size = bytes.try_get_i32()?;
        let (leader_epoch, magic, crc) = (bytes.try_get_i32()?, bytes.try_get_i8()?, bytes.try_get_u32()?);
        ensure!(crc == crc_fast::crc32_iscsi(bytes), "the batch at {base_offset} fails its checksum");
        let attributes = bytes.try_get_i16()?;
        let mut batch = Self {
            base_offset,
            leader_epoch,
            magic,
            flags: attributes & !CODEC_BITS,
            codec: *Codec::ALL.get((attributes & CODEC_BITS) as usize).context("an unknown codec")?,
            last_offset_delta: bytes.try_get_i32()?,
            base_timestamp: bytes.try_get_i64()?,
            max_timestamp: bytes.try_get_i64()?,
            producer_id: bytes.try_get_i64()?,
            producer_epoch: bytes.try_get_i16()?,
            base_sequence: bytes.try_get_i32()?,
            count: bytes.try_get_i32()?,
            records: Vec::new(),
        };
        if batch.count > 0 {
            let mut records = Bytes::from(batch.codec.decompress(bytes)?);
            for _ in 0..batch.count {
                batch.records.push(Record::decode(base_offset, batch.base_timestamp, &mut records)?);
            }
        }
        Ok(batch)
    }
}
