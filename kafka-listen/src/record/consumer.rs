//! A record that was read.

use bytes::Bytes;

use super::chunk::{RawRecord, TimestampType};
use super::headers::Headers;
use super::topic::TopicName;

/// A record with its value decoded as `V`, and all else that Kafka knows about it.
///
/// ```
/// # use kafka_listen::prelude::*;
/// // For a unit test:
/// let record = ConsumerRecord::new("orders", 0, 42, "two teas".to_owned()).with_key("table 7");
/// assert_eq!(record.key(), Some(&b"table 7"[..]));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerRecord<V = Option<Bytes>> {
    topic: TopicName,
    partition: i32,
    offset: i64,
    timestamp: i64,
    timestamp_type: TimestampType,
    key: Option<Bytes>,
    headers: Headers,
    value: V,
}

impl<V> ConsumerRecord<V> {
    /// A record with no key, headers or timestamp.
    pub fn new(topic: impl Into<TopicName>, partition: i32, offset: i64, value: V) -> Self {
        Self {
            topic: topic.into(),
            partition,
            offset,
            timestamp: -1,
            timestamp_type: TimestampType::NotAvailable,
            key: None,
            headers: Headers::new(),
            value,
        }
    }

    /// An owned copy of `raw`, with the decoded `value` in place of its value bytes.
    #[inline]
    pub(crate) fn decoded(raw: RawRecord<'_>, value: V) -> Self {
        Self {
            topic: raw.topic().clone(),
            partition: raw.partition(),
            offset: raw.offset(),
            timestamp: raw.timestamp(),
            timestamp_type: raw.timestamp_type(),
            key: raw.key().map(|key| raw.buffer().slice_ref(key)),
            headers: raw.shared_headers(),
            value,
        }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(Bytes::copy_from_slice(key.as_ref())), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self { headers: self.headers.with(name, value), ..self }
    }

    /// Sets the timestamp, as a producer would, in milliseconds since the Unix epoch.
    #[must_use]
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        Self { timestamp, timestamp_type: TimestampType::CreateTime, ..self }
    }

    /// The topic that it was read from.
    pub fn topic(&self) -> &TopicName {
        &self.topic
    }

    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since the Unix epoch, or -1 if it has no timestamp.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// Who set the timestamp.
    pub fn timestamp_type(&self) -> TimestampType {
        self.timestamp_type
    }

    /// The key, not decoded. `None` if it is null, which is not the same as empty.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The value.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// Takes the value.
    pub fn into_value(self) -> V {
        self.value
    }
}

impl From<RawRecord<'_>> for ConsumerRecord {
    fn from(raw: RawRecord<'_>) -> Self {
        Self::decoded(raw, raw.value().map(|value| raw.buffer().slice_ref(value)))
    }
}
