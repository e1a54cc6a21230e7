//! A Kafka producer, as a template sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::config::Properties;
use crate::error::{ConfigError, Error, SendError};
use crate::policy::window::Position;
use crate::record::{Headers, ProducerRecord, TopicName, TopicPartition};

/// Makes producers whose records each carry a `T`. Its calls block, and so does dropping a producer. Only
/// creating a producer that is not transactional does not block.
pub(crate) trait ProducerFactory<T>: Send + Sync {
    /// Finds the mistakes that `create` would find, without connecting.
    fn check(&self, properties: &Properties) -> Result<(), ConfigError>;

    fn create(&self, properties: &Properties) -> Result<Arc<dyn Producer<T>>, ConfigError>;
}

/// Each record that its [`RecordSender`] accepts gets exactly one delivery report. One thread must keep polling for
/// those, because the calls that wait for records wait until they have been reported.
pub(crate) trait Producer<T>: Send + Sync {
    /// Waits until the cluster answers. The first send is quicker if it comes after this.
    fn connect(&self) -> Result<(), Error>;

    /// The half that takes records. A producer has only one.
    fn sender(self: Arc<Self>) -> Box<dyn RecordSender<T>>;

    /// Waits for the delivery reports of one batch, adds them to `reports` in the order of the sends, and returns
    /// their topic. It may return `None` early, and does after [`wake`](Self::wake) or a fatal error.
    fn poll(&self, timeout: Duration, reports: &mut Vec<(Arc<T>, SendOutcome)>) -> Option<TopicName>;

    fn wake(&self);

    /// Ends the linger of the records so far. It may wait for up to `timeout`, and returns false if it must be called again.
    fn flush(&self, timeout: Duration) -> bool;

    /// Fails the records that are queued or in flight. Their reports follow.
    fn purge(&self);

    /// `None` unless it has a `transactional.id`.
    fn transactions(self: Arc<Self>) -> Option<Arc<dyn TransactionControl>>;
}

pub(crate) trait TransactionControl: Send + Sync {
    fn init_transactions(&self, timeout: Duration) -> Result<(), TxnError>;

    fn begin_transaction(&self) -> Result<(), TxnError>;

    /// Fails with [`TxnCause::Unanswered`] after `timeout`.
    fn send_offset(self: Arc<Self>, offset: TxnOffset, timeout: Duration) -> Result<(), TxnError>;

    /// Waits for the reports of the transaction's sends. If one has failed, the error is abortable and quotes it.
    fn commit_transaction(&self, timeout: Duration) -> Result<(), TxnError>;

    fn abort_transaction(&self, timeout: Duration) -> Result<(), TxnError>;

    /// Whether another transaction can follow the one that has just been committed or aborted.
    fn is_reusable(&self) -> bool;
}

/// The half of a producer that takes records. Its owner's lock orders the sends, so it needs none of its own.
pub(crate) trait RecordSender<T>: Send {
    /// Copies the record, and never waits. If it succeeds, and only then, `token` comes back in a delivery report.
    fn send(&mut self, record: &Outgoing<'_>, token: Arc<T>) -> Result<(), SendError>;

    /// Call it after each batch of delivery reports, once they have been dealt with.
    fn note_reported(&mut self, topic: &TopicName, records: u64);

    /// How many records have not been reported, for each topic that has any.
    fn unreported(&self) -> BTreeMap<TopicName, u64>;
}

/// What travels with a record, and comes back in its delivery report.
pub(crate) trait SendToken: Send + Sync + 'static {
    /// The partition that the user's partitioner chooses, if any. Any thread may ask, even after `send` has returned.
    /// It never panics, and is never negative.
    fn partition(&self, partitions: i32) -> Option<i32>;

    /// The bytes in the record's key, value and headers.
    fn size(&self) -> usize;
}

/// An encoded record. Its partition is not negative, and its timestamp is at least 1.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a Headers,
}

impl<'a> Outgoing<'a> {
    pub(crate) fn of(record: &'a ProducerRecord) -> Self {
        let ProducerRecord { topic, partition, timestamp, key, value, headers } = record;
        let (key, value) = (key.as_deref(), value.as_deref());
        Self { topic, partition: *partition, timestamp: *timestamp, key, value, headers }
    }

    pub(crate) fn to_record(self) -> ProducerRecord {
        let Self { topic, partition, timestamp, key, value, headers } = self;
        let [key, value] = [key, value].map(|field| field.map(Bytes::copy_from_slice));
        ProducerRecord { topic: topic.into(), partition, timestamp, key, value, headers: headers.clone() }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + length(value)).sum();
        length(self.key) + length(self.value) + headers
    }
}

/// Where a record was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SendResult {
    /// The topic.
    pub topic: TopicName,
    /// The partition.
    pub partition: i32,
    /// The record's offset in it.
    pub offset: i64,
    /// In milliseconds since 1970. It is the broker's if the topic keeps log-append time.
    pub timestamp: i64,
}

pub(crate) type SendOutcome = Result<SendResult, SendError>;

/// Identifies a member of a group, so that the broker can refuse the offsets of one that has been replaced.
#[derive(Debug, Clone, Default)]
pub(crate) struct GroupMetadata {
    pub(crate) group_id: String,
    /// Under the `consumer` protocol, this is the member's epoch.
    pub(crate) generation: i32,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
}

/// An offset and its metadata, which a transaction commits for a member of a group.
pub(crate) type TxnOffset = (GroupMetadata, TopicPartition, Position, String);

#[derive(Debug, Clone)]
pub(crate) struct TxnError {
    pub(crate) class: ErrorClass,
    pub(crate) cause: TxnCause,
    pub(crate) reason: String,
}

impl TxnError {
    pub(crate) fn fatal(cause: TxnCause, reason: impl ToString) -> Self {
        Self { class: ErrorClass::Fatal, cause, reason: reason.to_string() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    /// The same call must be made again, and no other before it.
    Retriable,
    /// The transaction must be aborted.
    Abortable,
    /// The producer must be discarded.
    Fatal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TxnCause {
    /// The cluster would refuse any producer with these settings and credentials.
    Refused,
    /// The broker has aborted the transaction. No other producer has its id, so it timed out.
    Fenced,
    /// The request may still take effect. Producers that share this one's view of the cluster may hang as well.
    Unanswered,
    Other,
}
