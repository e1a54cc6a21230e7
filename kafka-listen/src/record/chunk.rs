//! Fetched records, copied once into one buffer, and a view of one of them.

use std::fmt;

use bytes::Bytes;

use super::headers::{Headers, NULL, RawHeaders, length_of, room_for_header, write_header};
use super::topic::TopicName;

/// Who set a record's timestamp.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum TimestampType {
    /// Nobody: the timestamp is -1.
    #[default]
    NotAvailable,
    /// The producer.
    CreateTime,
    /// The broker, when it stored the record.
    LogAppendTime,
}

/// A run of one partition's records.
pub(crate) struct Chunk {
    topic: TopicName,
    partition: i32,
    entries: Vec<RecordEntry>,
    /// Each record's key, value and headers, end to end.
    data: Bytes,
    data_capacity: usize,
}

struct RecordEntry {
    offset: i64,
    timestamp: i64,
    /// Where the key starts in the chunk's data.
    start: usize,
    key_length: u32,
    value_length: u32,
    headers_length: u32,
    leader_epoch: i32,
    timestamp_type: TimestampType,
}

impl Chunk {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> RawRecord<'_> {
        RawRecord { chunk: self, entry: &self.entries[index] }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = RawRecord<'_>> {
        self.entries.iter().map(|entry| RawRecord { chunk: self, entry })
    }

    /// Drops the records that are outside `offsets`.
    #[cfg(feature = "cli")]
    pub(crate) fn retain(&mut self, offsets: &std::ops::Range<i64>) {
        self.entries.retain(|entry| offsets.contains(&entry.offset));
    }

    /// The heap memory that the chunk holds.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.data_capacity + self.entries.capacity() * size_of::<RecordEntry>()
    }
}

pub(crate) struct ChunkBuilder {
    topic: TopicName,
    partition: i32,
    entries: Vec<RecordEntry>,
    data: Vec<u8>,
}

impl ChunkBuilder {
    /// `bytes` is the capacity for keys, values and headers. Both capacities grow if they must.
    pub(crate) fn with_capacity(topic: TopicName, partition: i32, records: usize, bytes: usize) -> Self {
        Self { topic, partition, entries: Vec::with_capacity(records), data: Vec::with_capacity(bytes) }
    }

    /// The bytes that [`push`](Self::push) takes for these parts.
    #[inline]
    pub(crate) fn room_for<'h>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = (&'h [u8], Option<&'h [u8]>)>,
    ) -> usize {
        let headers: usize = headers.into_iter().map(|(name, value)| room_for_header(name, value)).sum();
        key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + headers
    }

    #[inline]
    #[expect(clippy::too_many_arguments, reason = "these are the fields of a Kafka record")]
    pub(crate) fn push<'h>(
        &mut self,
        offset: i64,
        timestamp: i64,
        timestamp_type: TimestampType,
        leader_epoch: i32,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = (&'h [u8], Option<&'h [u8]>)>,
    ) {
        let start = self.data.len();
        self.data.extend_from_slice(key.unwrap_or_default());
        self.data.extend_from_slice(value.unwrap_or_default());
        let headers_start = self.data.len();
        for (name, value) in headers {
            write_header(&mut self.data, name, value);
        }
        self.entries.push(RecordEntry {
            offset,
            timestamp,
            start,
            key_length: length_of(key),
            value_length: length_of(value),
            headers_length: length_of(Some(&self.data[headers_start..])),
            leader_epoch,
            timestamp_type,
        });
    }

    pub(crate) fn finish(self) -> Chunk {
        let Self { topic, partition, entries, data } = self;
        Chunk { topic, partition, entries, data_capacity: data.capacity(), data: data.into() }
    }
}

/// A record as it was fetched, borrowed and not decoded. Filters and interceptors see this.
#[derive(Clone, Copy)]
pub struct RawRecord<'a> {
    chunk: &'a Chunk,
    entry: &'a RecordEntry,
}

/// The number of bytes that a field of this length takes in the buffer.
#[inline]
fn room(length: u32) -> usize {
    if length == NULL { 0 } else { length as usize }
}

impl<'a> RawRecord<'a> {
    /// The topic that it was read from.
    #[inline]
    pub fn topic(self) -> &'a TopicName {
        &self.chunk.topic
    }

    /// Its partition.
    #[inline]
    pub fn partition(self) -> i32 {
        self.chunk.partition
    }

    /// Its offset.
    #[inline]
    pub fn offset(self) -> i64 {
        self.entry.offset
    }

    /// The epoch of the leader that stored it, or -1 if that is not known.
    #[inline]
    pub fn leader_epoch(self) -> i32 {
        self.entry.leader_epoch
    }

    /// Milliseconds since the Unix epoch, or -1 if it has no timestamp.
    #[inline]
    pub fn timestamp(self) -> i64 {
        self.entry.timestamp
    }

    /// Who set the timestamp.
    #[inline]
    pub fn timestamp_type(self) -> TimestampType {
        self.entry.timestamp_type
    }

    /// The key. `None` if it is null, which is not the same as empty.
    #[inline]
    pub fn key(self) -> Option<&'a [u8]> {
        self.field(0, self.entry.key_length)
    }

    /// The value. `None` for a tombstone.
    #[inline]
    pub fn value(self) -> Option<&'a [u8]> {
        self.field(room(self.entry.key_length), self.entry.value_length)
    }

    /// The headers.
    #[inline]
    pub fn headers(self) -> RawHeaders<'a> {
        let skip = room(self.entry.key_length) + room(self.entry.value_length);
        RawHeaders { encoded: self.field(skip, self.entry.headers_length).unwrap_or_default() }
    }

    /// The headers, owned but not copied.
    #[inline]
    pub(crate) fn shared_headers(self) -> Headers {
        Headers { encoded: self.buffer().slice_ref(self.headers().encoded) }
    }

    /// The buffer that the key, value and headers lie in.
    #[inline]
    pub(crate) fn buffer(self) -> &'a Bytes {
        &self.chunk.data
    }

    #[inline]
    fn field(self, skip: usize, length: u32) -> Option<&'a [u8]> {
        (length != NULL).then(|| &self.chunk.data[self.entry.start + skip..][..length as usize])
    }
}

impl fmt::Debug for RawRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRecord")
            .field("topic", self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::record::ConsumerRecord;

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(any::<u8>(), 0..4)
    }

    proptest! {
        #[test]
        fn records_come_back_as_they_went_in(
            records in vec((option::of(bytes()), option::of(bytes()), vec((bytes(), option::of(bytes())), 0..3)), 0..6)
        ) {
            let headers_of = |index: usize| records[index].2.iter().map(|(name, value)| (&name[..], value.as_deref()));
            let mut builder = ChunkBuilder::with_capacity("topic".into(), 7, 0, 0);
            for (index, (key, value, _)) in records.iter().enumerate() {
                let (key, value) = (key.as_deref(), value.as_deref());
                let expected = builder.data.len() + ChunkBuilder::room_for(key, value, headers_of(index));
                builder.push(index as i64, 99, TimestampType::CreateTime, 3, key, value, headers_of(index));
                prop_assert_eq!(builder.data.len(), expected);
            }
            let chunk = builder.finish();
            prop_assert_eq!(chunk.len(), records.len());
            for (index, (key, value, _)) in records.iter().enumerate() {
                let raw = chunk.get(index);
                prop_assert_eq!((raw.offset(), raw.timestamp(), raw.leader_epoch()), (index as i64, 99, 3));
                prop_assert_eq!((raw.key(), raw.value()), (key.as_deref(), value.as_deref()));
                prop_assert!(raw.headers().eq(headers_of(index)));

                let owned = ConsumerRecord::from(raw);
                prop_assert_eq!((owned.key(), owned.value().as_deref()), (raw.key(), raw.value()));
                prop_assert_eq!(owned.headers(), &headers_of(index).collect::<Headers>());
            }
        }
    }
}
