//! Keeps the batches of a transaction within their topic's `max.message.bytes`.
//!
//! librdkafka has one batch size for all topics, and a batch that is too large fails its transaction. But no batch can
//! hold more than librdkafka has been given. So a topic whose limit is below the batch size gets its records in rounds:
//! as many as fit the limit, and the next ones when those have all been reported.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::client::producer::Outgoing;
use crate::client::rdkafka::{Native, admin};
use crate::client::thread::spawn;
use crate::record::{ProducerRecord, TopicName, epoch_millis};

/// A batch of this size fits the limit that Kafka gives a topic by default.
const LARGE_BATCH_BYTES: usize = 1_000_000;

/// The most that Kafka's format adds to a batch, to each of its records, and to each of their headers.
const BATCH_OVERHEAD: usize = 61;
const RECORD_OVERHEAD: usize = 36;
const HEADER_OVERHEAD: usize = 10;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// When a topic's limit is looked up again, after an answer and after none.
const REFRESH_AFTER: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// What the transactional producers of one template know of their topics' limits.
#[derive(Default)]
pub(super) struct TopicLimits {
    topics: Mutex<HashMap<TopicName, TopicLimit>>,
    /// Records have had to wait for a topic whose limit may not be read. A producer with small batches needs no rounds
    /// for such a topic, and so can have a batch in flight for each of its partitions.
    prefers_small_batches: AtomicBool,
}

struct TopicLimit {
    /// 0 until the first answer, so that records go one at a time.
    bytes: usize,
    /// The limit if it cannot be read.
    assumed: usize,
    is_hidden: bool,
    look_up_at: Instant,
}

/// The limits, as one producer applies them.
pub(super) struct BatchLimits {
    shared: Arc<TopicLimits>,
    /// The user's `batch.size`, which is taken to fit any topic whose limit cannot be read.
    assumed: usize,
    /// The `batch.size` that librdkafka gets.
    pub(super) batch_bytes: usize,
}

impl BatchLimits {
    pub(super) fn new(shared: &Arc<TopicLimits>, assumed: usize) -> Self {
        let least = if shared.prefers_small_batches.load(Relaxed) { 1 } else { LARGE_BATCH_BYTES };
        Self { shared: Arc::clone(shared), assumed, batch_bytes: assumed.max(least) }
    }

    /// Whether a new producer would have smaller batches, and be the quicker for it.
    pub(super) fn is_outdated(&self) -> bool {
        Self::new(&self.shared, self.assumed).batch_bytes < self.batch_bytes
    }

    /// How much one round of the topic may hold. It never waits, but may have `client` look the limit up.
    pub(super) fn round_bytes(&self, topic: &TopicName, client: &Native) -> usize {
        let (mut topics, now) = (self.shared.topics.lock(), Instant::now());
        let unknown = || TopicLimit { bytes: 0, assumed: self.assumed, is_hidden: false, look_up_at: now };
        let limit = topics.entry(topic.clone()).or_insert_with(unknown);
        if now >= limit.look_up_at {
            limit.look_up_at = now + RETRY_AFTER;
            let (shared, topic, client) = (Arc::clone(&self.shared), topic.clone(), client.clone());
            drop(spawn("kafka-request", move || shared.look_up(&topic, &client)));
        }
        if limit.bytes >= self.batch_bytes { usize::MAX } else { limit.bytes }
    }

    /// Notes that records of the topic have waited for a round.
    pub(super) fn note_wait(&self, topic: &TopicName) {
        if self.shared.topics.lock().get(topic).is_some_and(|limit| limit.is_hidden) {
            self.shared.prefers_small_batches.store(true, Relaxed);
        }
    }

    /// Notes that a broker has refused a batch of several records. The limit has changed, or is below the assumed one.
    pub(super) fn note_too_large(&self, topic: &TopicName, batch_bytes: usize) {
        if let Some(limit) = self.shared.topics.lock().get_mut(topic) {
            limit.assumed = limit.assumed.min(batch_bytes / 2);
            (limit.bytes, limit.look_up_at) = (0, Instant::now());
        }
    }
}

impl TopicLimits {
    fn look_up(&self, topic: &TopicName, client: &Native) {
        let found = admin::batch_limit(client, topic, LOOKUP_TIMEOUT);
        let mut topics = self.topics.lock();
        let limit = topics.get_mut(topic).expect("no topic is ever removed");
        match found {
            Err(error) if error.is_retriable => {
                limit.bytes = if limit.bytes == 0 { limit.assumed } else { limit.bytes };
                return;
            }
            Err(error) if !limit.is_hidden => {
                tracing::info!(
                    %topic,
                    reason = error.reason,
                    "cannot read `max.message.bytes`, so batches in transactions keep to {} bytes; DescribeConfigs on \
                     the topic, or a larger `batch.size`, makes large transactions quicker",
                    limit.assumed
                );
                (limit.bytes, limit.is_hidden) = (limit.assumed, true);
            }
            found => (limit.is_hidden, limit.bytes) = (found.is_err(), found.unwrap_or(limit.assumed)),
        }
        limit.look_up_at = Instant::now() + REFRESH_AFTER;
    }
}

/// One topic's records in one producer: the size of those that librdkafka has, and those that wait for the next round.
pub(super) struct Rounds<T> {
    bytes: usize,
    /// Asked for at a round's second record, so that records which go one at a time never need it.
    limit: Option<usize>,
    waiting: VecDeque<(ProducerRecord, Arc<T>)>,
}

impl<T> Default for Rounds<T> {
    fn default() -> Self {
        Self { bytes: 0, limit: None, waiting: VecDeque::new() }
    }
}

impl<T> Rounds<T> {
    pub(super) fn waiting(&self) -> u64 {
        self.waiting.len() as u64
    }

    /// Empties the round. librdkafka must have no record of the topic left.
    pub(super) fn reset(&mut self) {
        (self.bytes, self.limit) = (0, None);
    }

    /// Adds a new record to the round, unless it has to wait.
    #[inline]
    pub(super) fn admit(&mut self, record: &Outgoing<'_>, limit: impl FnOnce() -> usize) -> bool {
        self.waiting.is_empty() && self.add(wire_bytes(record), limit)
    }

    /// Keeps a record that was not admitted. Its timestamp is still that of the send.
    pub(super) fn hold(&mut self, record: &Outgoing<'_>, token: Arc<T>) {
        let mut record = record.to_record();
        record.timestamp.get_or_insert_with(|| epoch_millis(SystemTime::now()));
        self.waiting.push_back((record, token));
    }

    /// Adds the oldest waiting record to the round, if it fits.
    pub(super) fn admit_waiting(
        &mut self,
        limit: impl FnOnce() -> usize,
    ) -> Option<(ProducerRecord, Arc<T>)> {
        let bytes = wire_bytes(&Outgoing::of(&self.waiting.front()?.0));
        self.add(bytes, limit).then(|| self.waiting.pop_front())?
    }

    pub(super) fn take_waiting(&mut self) -> impl Iterator<Item = Arc<T>> + use<T> {
        std::mem::take(&mut self.waiting).into_iter().map(|(_, token)| token)
    }

    /// A round's first record always fits, so that the broker judges a large record by itself.
    #[inline]
    fn add(&mut self, bytes: usize, limit: impl FnOnce() -> usize) -> bool {
        let total = self.bytes.saturating_add(bytes);
        let fits =
            self.bytes == 0 || total.saturating_add(BATCH_OVERHEAD) <= *self.limit.get_or_insert_with(limit);
        if fits {
            self.bytes = total;
        }
        fits
    }
}

#[inline]
fn wire_bytes(record: &Outgoing<'_>) -> usize {
    record.size() + RECORD_OVERHEAD + record.headers.len() * HEADER_OVERHEAD
}
