//! Records and their parts, as plain data.

mod chunk;
mod consumer;
mod headers;
mod producer;
mod topic;

use std::time::SystemTime;

pub(crate) use self::chunk::{Chunk, ChunkBuilder};
pub use self::chunk::{RawRecord, TimestampType};
pub use self::consumer::ConsumerRecord;
pub use self::headers::{Headers, RawHeaders};
pub use self::producer::ProducerRecord;
pub use self::topic::{TopicName, TopicPartition};

/// A time as Kafka has it. One before 1970 becomes 0.
pub(crate) fn epoch_millis(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

// The headers of request and reply have Spring Kafka's names.
/// A reply repeats the request's id, whatever its bytes.
pub(crate) const CORRELATION_ID: &str = "kafka_correlationId";
/// The value is UTF-8.
pub(crate) const REPLY_TOPIC: &str = "kafka_replyTopic";
/// The header is optional, and its value is a big-endian `i32`.
pub(crate) const REPLY_PARTITION: &str = "kafka_replyPartition";
