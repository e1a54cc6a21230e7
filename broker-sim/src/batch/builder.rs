//! Writes batches: new ones for coordinators, and changed ones for compaction and recompression.

use super::{Codec, Header, NO_TIMESTAMP, NewBatch, RawRecord, varint};

pub(crate) struct BatchBuilder {
    header: Header,
    plain: Vec<u8>,
    /// The record being encoded. It is buffered here because its length must be written before it.
    scratch: Vec<u8>,
}

impl BatchBuilder {
    /// An empty batch with no producer.
    pub fn new() -> Self {
        Self::replacing(&Header::EMPTY, None)
    }

    /// An empty batch that a coordinator adds to a producer's transaction. It has no sequence.
    pub fn transactional(producer_id: i64, producer_epoch: i16) -> Self {
        Self::replacing(&Header::transactional(producer_id, producer_epoch), None)
    }

    /// An empty batch with the offsets, epoch and producer of `original`.
    pub fn replacing(original: &Header, delete_horizon: Option<i64>) -> Self {
        let mut header = Header { base_timestamp: NO_TIMESTAMP, record_count: 0, ..*original };
        header.set_delete_horizon(delete_horizon);
        BatchBuilder { header, plain: Vec::new(), scratch: Vec::new() }
    }

    /// Adds a record with no headers, at the next offset.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let offset = self.header.next_offset();
        self.header.last_offset_delta += 1;
        self.keep(&RawRecord { offset, timestamp, key, value, encoded_headers: &[0] });
    }

    /// Adds a record of the batch that is being replaced.
    pub fn keep(&mut self, record: &RawRecord<'_>) {
        let (header, out) = (&mut self.header, &mut self.scratch);
        if header.record_count == 0 {
            header.base_timestamp = header.delete_horizon().unwrap_or(record.timestamp);
            header.max_timestamp = record.timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(record.timestamp);
        header.record_count += 1;
        out.clear();
        out.push(0);
        varint::put(out, record.timestamp.wrapping_sub(header.base_timestamp));
        varint::put(out, record.offset - header.base_offset);
        varint::put_bytes(out, record.key);
        varint::put_bytes(out, record.value);
        out.extend_from_slice(record.encoded_headers);
        varint::put_bytes(&mut self.plain, Some(out));
    }

    pub fn finish(mut self, codec: Codec) -> NewBatch {
        let codec = if self.plain.is_empty() { Codec::None } else { codec };
        self.header.set_codec(codec);
        NewBatch::sealed(self.header, codec.compress(self.plain).into())
    }
}
