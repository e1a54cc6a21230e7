//! A record to send.

use bytes::Bytes;

use super::headers::Headers;
use super::topic::TopicName;

/// A record to send, with more than a key and a value. Both are encoded when it is sent.
///
/// ```
/// # use kafka_listen::prelude::*;
/// let record = ProducerRecord::new("orders", "two teas").key("table 7").partition(2).header("waiter", "ada");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a record does nothing until it is sent"]
pub struct ProducerRecord<V = Option<Bytes>, K = Option<Bytes>> {
    /// Where it goes.
    pub topic: TopicName,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
    /// Milliseconds since the Unix epoch. `None` means the time of the send.
    pub timestamp: Option<i64>,
    /// The key.
    pub key: K,
    /// The value.
    pub value: V,
    /// The headers.
    pub headers: Headers,
}

impl<V> ProducerRecord<V> {
    /// A record with a null key and no headers.
    pub fn new(topic: impl Into<TopicName>, value: V) -> Self {
        Self {
            topic: topic.into(),
            partition: None,
            timestamp: None,
            key: None,
            value,
            headers: Headers::new(),
        }
    }
}

impl<V, K> ProducerRecord<V, K> {
    /// Sets the key.
    pub fn key<NewKey>(self, key: NewKey) -> ProducerRecord<V, NewKey> {
        let Self { topic, partition, timestamp, value, headers, key: _ } = self;
        ProducerRecord { topic, partition, timestamp, key, value, headers }
    }

    /// Sends it to this partition, whatever its key.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Adds a header.
    pub fn header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self { headers: self.headers.with(name, value), ..self }
    }

    /// Replaces the headers.
    pub fn headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }
}
