//! The control record that ends a transaction in a partition.

use bytes::Buf;

use super::{BatchBuilder, Codec, Header, NewBatch, RawRecord, RecordIter};

/// A marker's key is a version and one of these types. Its value is a version and the coordinator epoch.
const ABORT: i16 = 0;
const COMMIT: i16 = 1;
const VERSION: [u8; 2] = [0, 0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub committed: bool,
}

impl Marker {
    /// `None` if the record is not a marker.
    pub fn read(header: &Header, record: &RawRecord<'_>) -> Option<Marker> {
        let mut key = record.key.filter(|_| header.is_control())?.get(VERSION.len()..)?;
        let kind = key.try_get_i16().ok().filter(|kind| [ABORT, COMMIT].contains(kind))?;
        Some(Marker {
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            coordinator_epoch: record.value?.get(VERSION.len()..)?.try_get_i32().ok()?,
            committed: kind == COMMIT,
        })
    }

    /// The marker in a batch, given the bytes after its header. Control batches are never compressed.
    pub fn in_batch(header: &Header, body: &[u8]) -> Option<Marker> {
        let record = header.is_control().then(|| RecordIter::new(header, body).next())??.ok()?;
        Marker::read(header, &record)
    }
}

impl NewBatch {
    pub fn marker(marker: Marker, now: i64) -> NewBatch {
        let key = [VERSION, if marker.committed { COMMIT } else { ABORT }.to_be_bytes()].concat();
        let value = [&VERSION[..], &marker.coordinator_epoch.to_be_bytes()].concat();
        let header = Header::transactional(marker.producer_id, marker.producer_epoch).into_control();
        let mut builder = BatchBuilder::replacing(&header, None);
        builder.push(now, Some(&key), Some(&value));
        builder.finish(Codec::None)
    }
}
