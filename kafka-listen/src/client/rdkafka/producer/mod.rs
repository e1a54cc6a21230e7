//! Producers, on librdkafka. A transactional one leaves the batches to librdkafka, and any other is a batching producer.
//!
//! The rdkafka crate's producer does not serve here. It looks the topic up for each record, flushes and commits in
//! steps of 100 ms, cannot be woken, and reads a broker's unknown error code into an enum that lacks it.

mod batch_client;
mod batch_limit;
mod partitioner;
mod record;
mod transaction;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use self::batch_client::{RdBatchClient, client_properties};
use self::batch_limit::{BatchLimits, Rounds, TopicLimits};
use self::record::{is_possibly_written, produce, send_error};
use self::transaction::check;
use crate::client::batching::BatchingProducer;
use crate::client::producer::{
    ErrorClass, Outgoing, Producer, ProducerFactory, RecordSender, SendOutcome, SendResult, SendToken,
    TransactionControl, TxnCause, TxnError, TxnOffset,
};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind};
use crate::client::rdkafka::native::{About, TopicHandle};
use crate::client::rdkafka::{Event, Kind, Native, Queue, QueueName, events, millis, text};
use crate::client::thread::spawn;
use crate::config::{Properties, check_topic_name};
use crate::error::{ConfigError, Error, SendError};
use crate::record::TopicName;

/// How long a new producer waits for its second metadata response, which only makes the first send quicker.
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(250);

/// How often the queue is purged while a failed transaction has records left.
const PURGE_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct RdProducerFactory {
    topic_limits: Arc<TopicLimits>,
}

impl<T: SendToken> ProducerFactory<T> for RdProducerFactory {
    fn check(&self, properties: &Properties) -> Result<(), ConfigError> {
        properties.batch_settings()?;
        // librdkafka checks some settings only when it makes a client. With no address, this one connects to nothing.
        let mut properties = client_properties(properties);
        properties.set("bootstrap.servers", "");
        // Nothing polls it, so its remark about the missing address never reaches the log.
        Native::new(Kind::Producer, &properties, events::ERROR).map(drop)
    }

    fn create(&self, properties: &Properties) -> Result<Arc<dyn Producer<T>>, ConfigError> {
        if properties.get("transactional.id").is_none() {
            let (settings, properties) = (properties.batch_settings()?, client_properties(properties));
            let new_client = move |waker| RdBatchClient::create(&properties, waker);
            return Ok(BatchingProducer::new(settings, Box::new(new_client)));
        }
        let rule = properties.partitioner()?;
        let limits = BatchLimits::new(&self.topic_limits, properties.batch_settings()?.full_bytes);
        let mut properties = properties.clone();
        properties.set("batch.size", limits.batch_bytes);
        // SAFETY: the configuration is live, and `send` gives each record a token.
        let client = Native::with(
            Kind::Producer,
            &properties,
            events::DELIVERY | events::ERROR,
            Vec::new(),
            |conf| unsafe {
                partitioner::install::<T>(conf, rule);
            },
        )?;
        Ok(Arc::new(RdProducer {
            polled: Mutex::default(),
            main: Queue::open(&client, QueueName::Main),
            client,
            properties,
            limits,
            first_failure: OnceLock::new(),
            refused: Mutex::default(),
            unknown_failure: OnceLock::new(),
            is_purged: AtomicBool::new(false),
        }))
    }
}

type Reports<T> = Vec<(Arc<T>, SendOutcome)>;

struct RdProducer<T> {
    // The first three are dropped in this order.
    /// The batches that `poll` has read, until the sender takes them over.
    polled: Mutex<Vec<Event>>,
    main: Queue,
    client: Native,
    properties: Properties,
    limits: BatchLimits,
    /// The first send that failed for a reason of its own, and was not just purged from the queue.
    first_failure: OnceLock<SendError>,
    /// The reports of records that have waited for a round, and that librdkafka then did not take.
    refused: Mutex<VecDeque<(TopicName, Reports<T>)>>,
    /// Such a refusal, if it has not failed librdkafka's transaction, which must then be kept from committing.
    unknown_failure: OnceLock<SendError>,
    is_purged: AtomicBool,
}

impl<T: SendToken> Producer<T> for RdProducer<T> {
    fn connect(&self) -> Result<(), Error> {
        connect(&self.client, &self.main, &self.properties)
    }

    fn sender(self: Arc<Self>) -> Box<dyn RecordSender<T>> {
        let (reported, topics, index) = Default::default();
        Box::new(RdSender { reported, topics, index, last: 0, in_flight: 0, producer: self })
    }

    fn poll(&self, mut timeout: Duration, reports: &mut Vec<(Arc<T>, SendOutcome)>) -> Option<TopicName> {
        if let Some((topic, refused)) = self.refused.lock().pop_front() {
            reports.extend(refused);
            return Some(topic);
        }
        // When a send fails a transaction, librdkafka purges its queue only once. A batch that returns to the queue
        // for a retry would stay there until it timed out.
        if self.first_failure.get().is_some() && !self.flush(Duration::ZERO) {
            purge(&self.client, false);
            timeout = timeout.min(PURGE_INTERVAL);
        }
        let event = self.main.poll(timeout).filter(|event| event.kind() == events::DELIVERY)?;
        let mut name: Option<TopicName> = None;
        let mut too_large = Vec::new();
        // SAFETY: each message lives as long as the event, and comes out once. Its opaque is the token from `send`.
        unsafe {
            while let Some(message) = c::rd_kafka_event_message_next(event.ptr()).as_ref() {
                let topic = name.get_or_insert_with(|| (&*text(c::rd_kafka_topic_name(message.rkt))).into());
                let token = Arc::from_raw(message._private.cast_const().cast::<T>());
                let outcome = if message.err == ErrorCode::NONE {
                    let (partition, offset) = (message.partition, message.offset);
                    let timestamp = c::rd_kafka_message_timestamp(message, ptr::null_mut());
                    Ok(SendResult { topic: topic.clone(), partition, offset, timestamp })
                } else {
                    let error =
                        self.send_error(message.err, topic, token.size(), is_possibly_written(message));
                    // The records that a failure has purged may be reported before the one that failed.
                    if message.err.kind() != ErrorKind::PurgeQueue {
                        self.first_failure.get_or_init(|| error.clone());
                    }
                    too_large.extend(matches!(error, SendError::TooLarge { .. }).then(|| token.size()));
                    Err(error)
                };
                reports.push((token, outcome));
            }
        }
        if let (Some(topic), [_, _, ..]) = (&name, &too_large[..]) {
            self.limits.note_too_large(topic, too_large.iter().sum());
        }
        name.inspect(|_| self.polled.lock().push(event))
    }

    fn wake(&self) {
        self.main.wake();
    }

    fn flush(&self, timeout: Duration) -> bool {
        // SAFETY: the client is live. With delivery events turned on, this serves no callbacks.
        unsafe { c::rd_kafka_flush(self.client.ptr(), millis(timeout)) == ErrorCode::NONE }
    }

    fn purge(&self) {
        self.is_purged.store(true, SeqCst);
        purge(&self.client, true);
    }

    fn transactions(self: Arc<Self>) -> Option<Arc<dyn TransactionControl>> {
        Some(self)
    }
}

impl<T: SendToken> TransactionControl for RdProducer<T> {
    fn init_transactions(&self, timeout: Duration) -> Result<(), TxnError> {
        transaction::call(&self.client, c::rd_kafka_init_transactions, timeout)
    }

    fn begin_transaction(&self) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_begin_transaction(self.client.ptr())) }
    }

    /// If the group coordinator that librdkafka has cached leaves the cluster, its call ignores the timeout until some
    /// connection opens or closes. So the call has a thread of its own, which keeps the producer until it returns.
    fn send_offset(self: Arc<Self>, offset: TxnOffset, timeout: Duration) -> Result<(), TxnError> {
        let (reply, answer) = mpsc::channel();
        spawn("kafka-offsets", move || {
            // librdkafka gets longer, so that a call which runs out of time always ends as `Unanswered`.
            let result = transaction::send_offset(&self.client, offset, 2 * timeout);
            drop(reply.send(result.map_err(|error| self.name_failed_send(error))));
        })
        .map_err(|error| TxnError::fatal(TxnCause::Other, error))?;
        answer.recv_timeout(timeout).unwrap_or_else(|_| {
            let reason = format!("the group's coordinator did not answer within {timeout:?}");
            Err(TxnError::fatal(TxnCause::Unanswered, reason))
        })
    }

    fn commit_transaction(&self, timeout: Duration) -> Result<(), TxnError> {
        let error = |class, reason| Err(TxnError { class, cause: TxnCause::Other, reason });
        // Once a commit has begun, librdkafka takes none of the records that wait for a round.
        if !self.flush(timeout) {
            return error(ErrorClass::Retriable, "no broker has confirmed its sends".to_owned());
        } else if let Some(failure) = self.unknown_failure.get() {
            return error(ErrorClass::Abortable, failure.to_string());
        }
        transaction::call(&self.client, c::rd_kafka_commit_transaction, timeout)
            .map_err(|error| self.name_failed_send(error))
    }

    fn abort_transaction(&self, timeout: Duration) -> Result<(), TxnError> {
        transaction::call(&self.client, c::rd_kafka_abort_transaction, timeout)
    }

    /// A failed send leaves a gap in its partition's sequence numbers. librdkafka finds the gap only at the next send
    /// to that partition, and fails that transaction for it.
    fn is_reusable(&self) -> bool {
        self.first_failure.get().is_none()
            && self.unknown_failure.get().is_none()
            && !self.limits.is_outdated()
    }
}

impl<T: SendToken> RdProducer<T> {
    /// Gives a record to librdkafka, or returns its token.
    #[inline]
    fn produce(
        &self,
        topic: &TopicHandle,
        record: &Outgoing<'_>,
        token: Arc<T>,
    ) -> Result<(), (ErrorCode, Arc<T>)> {
        let token = Arc::into_raw(token);
        // SAFETY: after an error, librdkafka has not taken the token.
        produce(&self.client, topic, record, token.cast_mut().cast())
            .map_err(|code| (code, unsafe { Arc::from_raw(token) }))
    }

    /// Gives librdkafka the next of a topic's waiting records. If it refuses one, all the rest fail with it.
    fn start_round(&self, OpenTopic { name, handle, rounds, .. }: &mut OpenTopic<T>) {
        while let Some((record, token)) = rounds.admit_waiting(|| self.limits.round_bytes(name, &self.client))
        {
            let produced = match self.is_purged.load(SeqCst) {
                true => Err((ErrorKind::PurgeQueue.into(), token)),
                false => self.produce(handle, &Outgoing::of(&record), token),
            };
            let Err((code, token)) = produced else { continue };
            let error = self.send_error(code, name, token.size(), false);
            if !matches!(code.kind(), ErrorKind::State | ErrorKind::Fatal) {
                self.unknown_failure.get_or_init(|| error.clone());
            }
            let aborted = self.send_error(ErrorKind::PurgeQueue.into(), name, 0, false);
            let rest = rounds.take_waiting().map(|token| (token, Err(aborted.clone())));
            self.refused
                .lock()
                .push_back((name.clone(), std::iter::once((token, Err(error))).chain(rest).collect()));
        }
        if rounds.waiting() > 0 {
            self.limits.note_wait(name);
        }
    }

    /// librdkafka's own message only counts the sends that failed.
    fn name_failed_send(&self, error: TxnError) -> TxnError {
        match (error.class, error.cause, self.first_failure.get()) {
            (ErrorClass::Abortable, TxnCause::Other, Some(send)) => {
                TxnError { reason: send.to_string(), ..error }
            }
            _ => error,
        }
    }

    #[cold]
    fn send_error(
        &self,
        code: ErrorCode,
        topic: &TopicName,
        size: usize,
        possibly_written: bool,
    ) -> SendError {
        let reason = match (code.kind(), self.client.fatal_error()) {
            (ErrorKind::Fatal | ErrorKind::PurgeQueue | ErrorKind::PurgeInflight, Some((code, reason))) => {
                format!("the producer failed: {reason} ({code})")
            }
            (ErrorKind::PurgeQueue | ErrorKind::PurgeInflight, None) => {
                "its transaction was aborted before a broker confirmed it".to_owned()
            }
            (ErrorKind::State, _) => match self.first_failure.get() {
                Some(cause) => format!("its transaction has failed: {cause}"),
                None => "its transaction has failed".to_owned(),
            },
            _ => return send_error(code, topic, size, possibly_written),
        };
        SendError::Failed { topic: topic.clone(), reason, possibly_written }
    }
}

struct RdSender<T> {
    // The events and topics are dropped before the producer.
    /// Batches that have been reported. The next send frees them, because the polling thread would contend with the
    /// sending thread for the allocator's lock.
    ///
    /// The last record that librdkafka took is freed only when all are reported, so its flush, commit and abort also
    /// wait for the records that it does not have yet.
    reported: Vec<Event>,
    topics: Vec<OpenTopic<T>>,
    index: HashMap<TopicName, usize>,
    /// The topic of the last send, which is most often that of the next.
    last: usize,
    in_flight: u64,
    producer: Arc<RdProducer<T>>,
}

struct OpenTopic<T> {
    name: TopicName,
    handle: TopicHandle,
    /// The records that have not been reported, including those that wait for a round.
    in_flight: u64,
    rounds: Rounds<T>,
}

impl<T: SendToken> RecordSender<T> for RdSender<T> {
    fn send(&mut self, record: &Outgoing<'_>, token: Arc<T>) -> Result<(), SendError> {
        if self.topics.get(self.last).is_none_or(|topic| topic.name != record.topic) {
            self.last = self.open(record.topic)?;
        }
        let (topic, producer) = (&mut self.topics[self.last], &self.producer);
        if topic.in_flight == 0 {
            topic.rounds.reset();
        }
        if topic.rounds.admit(record, || producer.limits.round_bytes(&topic.name, &producer.client)) {
            let error =
                |(code, token): (_, Arc<T>)| producer.send_error(code, &topic.name, token.size(), false);
            producer.produce(&topic.handle, record, token).map_err(error)?;
            self.reported.clear();
        } else {
            topic.rounds.hold(record, token);
        }
        topic.in_flight += 1;
        self.in_flight += 1;
        Ok(())
    }

    fn note_reported(&mut self, topic: &TopicName, records: u64) {
        let topic = &mut self.topics[self.index[topic]];
        topic.in_flight -= records;
        self.in_flight -= records;
        if topic.in_flight == topic.rounds.waiting() {
            topic.rounds.reset();
            self.producer.start_round(topic);
        }
        self.reported.append(&mut self.producer.polled.lock());
        // There may be no next send, and librdkafka's flush and commit wait until all records have been freed.
        if self.in_flight == 0 {
            self.reported.clear();
        }
    }

    fn unreported(&self) -> BTreeMap<TopicName, u64> {
        let busy = self.topics.iter().filter(|topic| topic.in_flight > 0);
        busy.map(|topic| (topic.name.clone(), topic.in_flight)).collect()
    }
}

impl<T> RdSender<T> {
    fn open(&mut self, name: &str) -> Result<usize, SendError> {
        if let Some(at) = self.index.get(name) {
            return Ok(*at);
        }
        check_topic_name(name).map_err(|reason| SendError::invalid(name, reason))?;
        let handle = TopicHandle::new(&self.producer.client, name)
            .map_err(|code| SendError::invalid(name, code.to_string()))?;
        let name = TopicName::from(name);
        self.index.insert(name.clone(), self.topics.len());
        self.topics.push(OpenTopic { name, handle, in_flight: 0, rounds: Rounds::default() });
        Ok(self.topics.len() - 1)
    }
}

fn connect(client: &Native, main: &Queue, properties: &Properties) -> Result<(), Error> {
    // librdkafka asks for a producer id when metadata comes while a broker is up, and otherwise after 500 ms.
    // The first response closes the bootstrap connection, so after one from there a second one is needed.
    if client.connect(main, properties)?.answered_by.is_none() {
        let _ = client.metadata(About::KnownTopics, WARM_UP_TIMEOUT);
    }
    Ok(())
}

/// Fails the records that are not on the wire, and with `in_flight` the others too.
fn purge(client: &Native, in_flight: bool) {
    let flags = c::RD_KAFKA_PURGE_F_QUEUE | if in_flight { c::RD_KAFKA_PURGE_F_INFLIGHT } else { 0 };
    // SAFETY: the client is live.
    unsafe { c::rd_kafka_purge(client.ptr(), flags | c::RD_KAFKA_PURGE_F_NON_BLOCKING) };
}
