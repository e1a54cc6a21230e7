//! A template for unit tests, which needs no cluster and no runtime.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::client::producer::{SendOutcome, SendResult};
use crate::config::check_topic_name;
use crate::error::SendError;
use crate::record::{ProducerRecord, TopicName};

/// Shows what was sent through a [`KafkaTemplate::fake`](crate::KafkaTemplate::fake), and makes its sends fail.
#[derive(Debug, Clone)]
pub struct SendProbe(Arc<Mutex<ProbeState>>);

#[derive(Debug, Default)]
struct ProbeState {
    sent: Vec<ProducerRecord>,
    next_offsets: HashMap<(TopicName, i32), i64>,
    failures: VecDeque<SendError>,
    closed: bool,
}

impl SendProbe {
    /// The records that were sent, encoded and in order. Those that failed or were aborted are not among them.
    pub fn sent(&self) -> Vec<ProducerRecord> {
        self.0.lock().sent.clone()
    }

    /// The records that were sent to `topic`.
    pub fn sent_to(&self, topic: &str) -> Vec<ProducerRecord> {
        self.0.lock().sent.iter().filter(|record| record.topic == topic).cloned().collect()
    }

    /// The values that were sent to `topic`, read as JSON. A tombstone reads as `null`.
    ///
    /// # Panics
    /// If one is not the JSON of a `T`.
    #[track_caller]
    pub fn json_sent_to<T: DeserializeOwned>(&self, topic: &str) -> Vec<T> {
        let read =
            |record: &ProducerRecord| serde_json::from_slice(record.value.as_deref().unwrap_or(b"null"));
        self.sent_to(topic)
            .iter()
            .map(read)
            .collect::<Result<_, _>>()
            .expect("each value is JSON of the type asked for")
    }

    /// Has the next send fail with `error`. Each call fails one more.
    pub fn fail_next(&self, error: SendError) {
        self.0.lock().failures.push_back(error);
    }

    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn close(&self) {
        self.0.lock().closed = true;
    }

    pub(super) fn keep(&self, records: impl IntoIterator<Item = ProducerRecord>) {
        self.0.lock().sent.extend(records);
    }

    /// Answers as a broker would. The record shows once it is [kept](Self::keep).
    pub(super) fn confirm(&self, record: &ProducerRecord) -> SendOutcome {
        check_topic_name(&record.topic).map_err(|reason| SendError::invalid(&record.topic, reason))?;
        let mut fake = self.0.lock();
        if let Some(error) = if fake.closed { Some(SendError::Closed) } else { fake.failures.pop_front() } {
            return Err(error);
        }
        let (topic, partition) = (record.topic.clone(), record.partition.unwrap_or(0));
        let timestamp = record.timestamp.unwrap_or_else(|| crate::record::epoch_millis(SystemTime::now()));

        let next = fake.next_offsets.entry((topic.clone(), partition)).or_default();
        *next += 1;
        Ok(SendResult { topic, partition, offset: *next - 1, timestamp })
    }
}
