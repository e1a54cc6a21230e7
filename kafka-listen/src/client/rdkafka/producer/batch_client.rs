//! One librdkafka producer in the pool of a batching producer.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::record::{is_possibly_written, produce, send_error};
use crate::client::batching::client::{
    BatchClient, BatchReport, Delivery, FatalError, Leaders, MOST_IN_FLIGHT, OutgoingBatch, SharedClient,
};
use crate::client::rdkafka::consumer::watched_queue::WatchedQueue;
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind};
use crate::client::rdkafka::list::{List, c_name};
use crate::client::rdkafka::log::DEBUG_LEVEL;
use crate::client::rdkafka::native::{About, TopicHandle};
use crate::client::rdkafka::{Event, Kind, Native, Queue, QueueName, events, millis};
use crate::client::thread::spawn;
use crate::config::{MOST_BATCH_RECORDS, Properties};
use crate::error::{ConfigError, Error, SendError};
use crate::record::TopicName;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct RdBatchClient {
    // These are dropped in this order.
    topics: Mutex<HashMap<TopicName, Arc<TopicHandle>>>,
    main: WatchedQueue,
    client: Native,
    /// The batches that librdkafka has, by their ids.
    sent: Mutex<HashMap<u64, SentRecords>>,
    /// The reports of the batches of which librdkafka took nothing.
    refused: Mutex<Vec<BatchReport>>,
    waker: Waker,
    properties: Properties,
}

struct SentRecords {
    topic: TopicName,
    count: usize,
    /// A purge can report a batch in parts.
    deliveries: Vec<Delivery>,
}

/// The properties of a producer that sends each batch as it is given, at once and for as long as it takes.
pub(super) fn client_properties(properties: &Properties) -> Properties {
    let mut properties = properties.clone();
    let is_idempotent =
        properties.get("enable.idempotence").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    // This makes a failed batch fatal. Otherwise librdkafka would renumber the other batches.
    properties.set("enable.gapless.guarantee", is_idempotent);
    properties.set("delivery.timeout.ms", 0);
    properties.set("linger.ms", 0);
    properties.set("batch.size", i32::MAX);
    properties.set("batch.num.messages", MOST_BATCH_RECORDS);
    properties.set("max.in.flight.requests.per.connection", MOST_IN_FLIGHT);
    // The batching producer refreshes the partitions. A topic whose metadata has expired in librdkafka would take a
    // batch's records one by one.
    properties.set("topic.metadata.refresh.interval.ms", 300_000);
    properties.set("metadata.max.age.ms", 2_000_000);
    properties
}

impl RdBatchClient {
    pub(super) fn create(properties: &Properties, waker: Waker) -> Result<SharedClient, ConfigError> {
        let client = Native::new(Kind::Producer, properties, events::DELIVERY | events::ERROR)?;
        let main = WatchedQueue::new(Queue::open(&client, QueueName::Main), waker.clone());
        let (topics, sent, refused) = Default::default();
        Ok(Arc::new(Self { topics, main, client, sent, refused, waker, properties: properties.clone() }))
    }

    fn topic(&self, name: &TopicName) -> Result<Arc<TopicHandle>, ErrorCode> {
        let mut topics = self.topics.lock();
        if !topics.contains_key(name) {
            topics.insert(name.clone(), Arc::new(TopicHandle::new(&self.client, name)?));
        }
        Ok(Arc::clone(&topics[name]))
    }

    /// Gives librdkafka up to `most` records of a batch.
    fn produce(&self, batch: OutgoingBatch<'_>, most: usize) {
        let OutgoingBatch { id, topic, partition, records, .. } = batch;
        // The lock keeps `poll` from reading a report before the batch has been noted.
        let (mut sent, mut count) = (self.sent.lock(), 0);
        let produced = self.topic(topic).and_then(|handle| {
            records.take(most).try_for_each(|mut record| {
                record.partition = Some(partition);
                let id = ptr::without_provenance_mut::<c_void>(id as usize);
                produce(&self.client, &handle, &record, id).map(|()| count += 1)
            })
        });
        match produced {
            Err(code) if count == 0 => {
                // These tell of this client's state or of its metadata, so another client may take the records.
                let is_the_clients = self.client.fatal_error().is_some()
                    || matches!(
                        code.kind(),
                        ErrorKind::UnknownTopic
                            | ErrorKind::UnknownPartition
                            | ErrorKind::TopicAuthorizationFailed
                    );
                let deliveries = if is_the_clients { Vec::new() } else { vec![failure(code, topic, false)] };
                self.refused.lock().push(BatchReport { id, deliveries });
                self.waker.wake_by_ref();
            }
            _ => _ = sent.insert(id, SentRecords { topic: topic.clone(), count, deliveries: Vec::new() }),
        }
    }

    /// Sends the leader a request whose answer is not needed. Without one, librdkafka takes up to a second to notice that
    /// a partition which has been resumed needs a connection.
    fn connect_to_leader(&self, topic: &str, partition: i32) {
        let (client, topic, mut start, mut end) = (self.client.clone(), c_name(topic), 0, 0);
        let timeout = millis(CONNECT_TIMEOUT);
        // SAFETY: the thread owns all that the call is given.
        drop(spawn("kafka-connect", move || unsafe {
            c::rd_kafka_query_watermark_offsets(
                client.ptr(),
                topic.as_ptr(),
                partition,
                &raw mut start,
                &raw mut end,
                timeout,
            );
        }));
    }

    fn read_deliveries(&self, event: &Event, reports: &mut Vec<BatchReport>) {
        // SAFETY: each message lives as long as the event, and comes out once.
        let next = || unsafe {
            let message = c::rd_kafka_event_message_next(event.ptr()).as_ref()?;
            Some((
                message._private.addr() as u64,
                message,
                c::rd_kafka_message_timestamp(message, ptr::null_mut()),
            ))
        };
        let (mut sent, mut messages) = (self.sent.lock(), std::iter::from_fn(next).peekable());
        while let Some(&(id, ..)) = messages.peek() {
            let batch = sent.get_mut(&id).expect("each record has the id of its batch");
            batch.deliveries.reserve_exact(batch.count - batch.deliveries.len());
            while let Some((_, message, timestamp)) = messages.next_if(|(of, ..)| *of == id) {
                batch.deliveries.push(if message.err.is_error() {
                    failure(message.err, &batch.topic, is_possibly_written(message))
                } else {
                    Delivery::Written { offset: message.offset, timestamp }
                });
            }
            if batch.deliveries.len() == batch.count {
                reports
                    .extend(sent.remove(&id).map(|batch| BatchReport { id, deliveries: batch.deliveries }));
            }
        }
    }
}

impl BatchClient for RdBatchClient {
    fn connect(&self) -> Result<(), Error> {
        super::connect(&self.client, &self.main.queue, &self.properties)
    }

    fn look_up(&self, topics: &[TopicName], timeout: Duration) -> Option<Leaders> {
        let handles: Vec<_> = topics.iter().filter_map(|name| self.topic(name).ok()).collect();
        let about = if let [only] = &handles[..] { About::Topic(only) } else { About::KnownTopics };
        let metadata = self.client.metadata(about, timeout).ok()?;
        let topics = metadata.topics.into_iter().zip(metadata.leaders).filter_map(|(name, leaders)| {
            let leaders = match leaders {
                Ok(leaders) if !leaders.is_empty() => Ok(leaders),
                Err(code) if is_final(code) => Err(send_error(code, &name, 0, false)),
                _ => return None,
            };
            Some((name, leaders))
        });
        Some(Leaders { brokers: metadata.brokers, topics: topics.collect() })
    }

    /// librdkafka would send a batch's first records before it has the rest, so their partition is paused meanwhile.
    fn send(&self, batches: Vec<OutgoingBatch<'_>>) {
        let (single, larger): (Vec<_>, Vec<_>) = batches.into_iter().partition(|it| it.records.len() == 1);
        single.into_iter().for_each(|batch| self.produce(batch, 1));
        if larger.is_empty() {
            return;
        }
        let idle = larger.iter().filter(|batch| batch.is_first_in_a_while);
        let (idle, mut list): (Vec<_>, _) = (idle.map(|it| (it.topic, it.partition)).collect(), List::new());
        larger.iter().for_each(|batch| _ = list.add(batch.topic, batch.partition));
        // SAFETY: the client and the list are live, and the list is dropped first.
        unsafe { c::rd_kafka_pause_partitions(self.client.ptr(), list.ptr()) };
        for (batch, entry) in larger.into_iter().zip(list.entries()) {
            // A partition that this client has not heard of yet cannot be paused.
            self.produce(batch, if entry.code().is_error() { 1 } else { usize::MAX });
        }
        // SAFETY: as above. Resuming wakes no connection's thread, but a flush wakes those that are connected.
        unsafe {
            c::rd_kafka_resume_partitions(self.client.ptr(), list.ptr());
            c::rd_kafka_flush(self.client.ptr(), 0);
        }
        idle.into_iter().for_each(|(topic, partition)| self.connect_to_leader(topic, partition));
    }

    fn poll(&self, reports: &mut Vec<BatchReport>) {
        reports.append(&mut self.refused.lock());
        while let Some(event) = self.main.queue.poll_unlogged(Duration::ZERO) {
            if event.kind() == events::DELIVERY {
                self.read_deliveries(&event, reports);
            } else if let Some(mut line) = event.log_line() {
                // Stopping at a failed batch is routine, and the batching producer logs any other fatal error.
                if line.facility == "FATAL" {
                    line.level = DEBUG_LEVEL;
                }
                line.emit();
            }
        }
    }

    fn purge(&self, in_flight: bool) {
        super::purge(&self.client, in_flight);
    }

    fn fatal_error(&self) -> Option<FatalError> {
        let (code, reason) = self.client.fatal_error()?;
        let is_for_a_batch = code.kind() == ErrorKind::GaplessGuarantee;
        Some(FatalError { reason: format!("{reason} ({code})"), is_for_a_batch })
    }
}

/// Whether a topic's error in metadata is more than a sign that the cluster is still busy with it.
fn is_final(code: ErrorCode) -> bool {
    matches!(
        code.kind(),
        ErrorKind::UnknownTopicOrPartition | ErrorKind::TopicAuthorizationFailed | ErrorKind::InvalidTopic
    )
}

#[cold]
fn failure(code: ErrorCode, topic: &TopicName, possibly_written: bool) -> Delivery {
    let error = || Box::<SendError>::new(send_error(code, topic, 0, possibly_written));
    match code.kind() {
        ErrorKind::PurgeQueue | ErrorKind::GaplessGuarantee => Delivery::Purged { possibly_written },
        ErrorKind::PurgeInflight => Delivery::Purged { possibly_written: true },
        ErrorKind::InvalidDifferentRecord => Delivery::Unwritten,
        ErrorKind::MessageSizeTooLarge | ErrorKind::MessageBatchTooLarge => Delivery::TooLarge,
        ErrorKind::InvalidRecord | ErrorKind::InvalidTimestamp if !possibly_written => {
            Delivery::Invalid(error())
        }
        ErrorKind::TopicAuthorizationFailed if !possibly_written => Delivery::Forbidden(error()),
        _ => Delivery::Failed(error()),
    }
}
