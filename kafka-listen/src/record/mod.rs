//! Records and their parts, as plain data.

mod chunk;
mod consumer;
mod headers;
mod producer;
mod topic;

pub use self::chunk::RawRecord;
pub(crate) use self::chunk::{Chunk, ChunkBuilder};
pub use self::consumer::ConsumerRecord;
pub use self::headers::{Headers, RawHeaders};
pub use self::producer::ProducerRecord;
pub use self::topic::{TopicName, TopicPartition};

/// The headers of request and reply, by Spring's names. A reply repeats the id, whatever its bytes.
pub(crate) const CORRELATION_ID: &str = "kafka_correlationId";
/// In UTF-8.
pub(crate) const REPLY_TOPIC: &str = "kafka_replyTopic";
/// Optional. A big-endian `i32`.
pub(crate) const REPLY_PARTITION: &str = "kafka_replyPartition";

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
