//! The producer, on librdkafka.
//!
//! The rdkafka crate's producer does not serve here. It looks the topic up for each record, flushes and commits in
//! steps of 100 ms, cannot be woken, and reads a broker's unknown error code into an enum that lacks it.

mod partitioner;
mod transaction;

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use self::transaction::check;
use crate::client::producer::{
    ErrorClass, Outgoing, Producer, ProducerFactory, RecordSender, SendOutcome, SendResult, SendToken,
    TxnCause, TxnError, TxnOffset,
};
use crate::client::rdkafka::ffi::rd_kafka_vtype_t::*;
use crate::client::rdkafka::ffi::{
    self as c, ErrorCode, ErrorKind, rd_kafka_vu_s__bindgen_ty_1 as Argument,
    rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory, rd_kafka_vu_t as Vu,
};
use crate::client::rdkafka::native::{About, TopicHandle};
use crate::client::rdkafka::{Event, Kind, Native, Queue, QueueName, events, millis, text};
use crate::client::thread::spawn;
use crate::config::{Properties, check_topic_name};
use crate::error::{ConfigError, Error, SendError};
use crate::record::{Headers, TopicName};

const ANY_PARTITION: i32 = -1;

/// How long a new producer waits for its second metadata response, which only makes the first send quicker.
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(250);

/// How often the queue is purged while a failed transaction has records left.
const PURGE_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) struct RdProducerFactory;

impl<T: SendToken> ProducerFactory<T> for RdProducerFactory {
    fn check(&self, properties: &Properties) -> Result<(), ConfigError> {
        // librdkafka checks some settings only when it makes a client. With no address, this one connects to nothing.
        let mut properties = properties.clone();
        properties.set("bootstrap.servers", "");
        // Nothing polls it, so its remark about the missing address never reaches the log.
        ProducerFactory::<T>::create(self, &properties).map(drop)
    }

    fn create(&self, properties: &Properties) -> Result<Arc<dyn Producer<T>>, ConfigError> {
        // SAFETY: the configuration is live, and `send` gives each record a token.
        let client = Native::with(
            Kind::Producer,
            properties,
            events::DELIVERY | events::ERROR,
            Vec::new(),
            |conf| unsafe {
                partitioner::install::<T>(conf, properties.get("partitioner"));
            },
        )?;
        Ok(Arc::new(RdProducer {
            polled: Mutex::default(),
            main: Queue::open(&client, QueueName::Main),
            client,
            is_transactional: properties.get("transactional.id").is_some(),
            properties: properties.clone(),
            first_failure: OnceLock::new(),
            tokens: PhantomData,
        }))
    }
}

struct RdProducer<T> {
    // The first three are dropped in this order.
    /// The batches that `poll` has read, until the sender takes them over.
    polled: Mutex<Vec<Event>>,
    main: Queue,
    client: Native,
    is_transactional: bool,
    properties: Properties,
    /// The first send that failed for a reason of its own, and was not just purged from the queue.
    first_failure: OnceLock<SendError>,
    tokens: PhantomData<T>,
}

impl<T: SendToken> Producer<T> for RdProducer<T> {
    fn connect(&self) -> Result<(), Error> {
        self.client.connect(&self.main, &self.properties)?;
        // librdkafka asks for a producer id when metadata comes while a broker is up, and otherwise after 500 ms.
        // The first response closes the bootstrap connection, so a second one is needed.
        let _ = self.client.metadata(About::KnownTopics, WARM_UP_TIMEOUT);
        Ok(())
    }

    fn sender(self: Arc<Self>) -> Box<dyn RecordSender<T>> {
        let (reported, topics, index) = Default::default();
        Box::new(RdSender { reported, topics, index, last: 0, in_flight: 0, producer: self })
    }

    fn poll(&self, mut timeout: Duration, reports: &mut Vec<(Arc<T>, SendOutcome)>) -> Option<TopicName> {
        // When a send fails a transaction, librdkafka purges its queue only once. A batch that returns to the queue
        // for a retry would stay there until it timed out.
        if self.is_transactional && !self.is_reusable() && !self.flush(Duration::ZERO) {
            self.purge_with(c::RD_KAFKA_PURGE_F_QUEUE);
            timeout = timeout.min(PURGE_INTERVAL);
        }
        let event = self.main.poll(timeout).filter(|event| event.kind() == events::DELIVERY)?;
        let mut name: Option<TopicName> = None;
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
                    let possibly_written = c::rd_kafka_message_status(message)
                        != c::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED as c_int;
                    let error = self.send_error(message.err, topic, token.size(), possibly_written);
                    // The records that a failure has purged may be reported before the one that failed.
                    if message.err.kind() != ErrorKind::PurgeQueue {
                        self.first_failure.get_or_init(|| error.clone());
                    }
                    Err(error)
                };
                reports.push((token, outcome));
            }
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
        self.purge_with(c::RD_KAFKA_PURGE_F_QUEUE | c::RD_KAFKA_PURGE_F_INFLIGHT);
    }

    fn fatal_error(&self) -> Option<String> {
        self.client.fatal_error().map(|(code, reason)| format!("{reason} ({code})"))
    }

    fn init_transactions(&self, timeout: Duration) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_init_transactions(self.client.ptr(), millis(timeout))) }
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
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_commit_transaction(self.client.ptr(), millis(timeout))) }
            .map_err(|error| self.name_failed_send(error))
    }

    fn abort_transaction(&self, timeout: Duration) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_abort_transaction(self.client.ptr(), millis(timeout))) }
    }

    /// A failed send leaves a gap in its partition's sequence numbers. librdkafka finds the gap only at the next send
    /// to that partition, and fails that transaction for it.
    fn is_reusable(&self) -> bool {
        self.first_failure.get().is_none()
    }
}

impl<T: SendToken> RdProducer<T> {
    fn purge_with(&self, flags: c_int) {
        // SAFETY: the client is live.
        unsafe { c::rd_kafka_purge(self.client.ptr(), flags | c::RD_KAFKA_PURGE_F_NON_BLOCKING) };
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
        let topic = topic.clone();
        let reason = match code.kind() {
            ErrorKind::MessageTimedOut => return SendError::TimedOut { topic, possibly_written },
            ErrorKind::UnknownPartition => return SendError::UnknownPartition { topic },
            ErrorKind::UnknownTopic | ErrorKind::UnknownTopicOrPartition => {
                return SendError::UnknownTopic { topic };
            }
            ErrorKind::MessageSizeTooLarge | ErrorKind::MessageBatchTooLarge => {
                let reason = "the record, or the batch that it was in (`batch.size`), is over the topic's `max.message.bytes`";
                return SendError::TooLarge { topic, size, reason: reason.to_owned() };
            }
            ErrorKind::Fatal | ErrorKind::PurgeQueue | ErrorKind::PurgeInflight => {
                let fatal = self.fatal_error().map(|reason| format!("the producer failed: {reason}"));
                let event = if self.is_transactional {
                    "its transaction was aborted"
                } else {
                    "the template was closed"
                };
                fatal.unwrap_or_else(|| format!("{event} before a broker confirmed it"))
            }
            ErrorKind::State if self.is_transactional => "its transaction has failed".to_owned(),
            _ => code.to_string(),
        };
        SendError::Failed { topic, reason, possibly_written }
    }
}

struct RdSender<T> {
    // The events and topics are dropped before the producer.
    /// Batches that have been reported. The next send frees them, because the polling thread would contend with the
    /// sending thread for the allocator's lock.
    reported: Vec<Event>,
    topics: Vec<OpenTopic>,
    index: HashMap<TopicName, usize>,
    /// The topic of the last send, which is most often that of the next.
    last: usize,
    in_flight: u64,
    producer: Arc<RdProducer<T>>,
}

struct OpenTopic {
    name: TopicName,
    handle: TopicHandle,
    in_flight: u64,
}

impl<T: SendToken> RecordSender<T> for RdSender<T> {
    fn send(&mut self, record: &Outgoing<'_>, token: Arc<T>) -> Result<(), SendError> {
        self.reported.clear();
        if self.topics.get(self.last).is_none_or(|topic| topic.name != record.topic) {
            self.last = self.open(record.topic)?;
        }
        let topic = &mut self.topics[self.last];
        let token = Arc::into_raw(token);
        let headers = native_headers(record.headers);
        // Written out, since `map` would copy each of these large unions twice.
        let arguments = [
            Vu { vtype: RD_KAFKA_VTYPE_RKT, u: Argument { rkt: topic.handle.ptr() } },
            Vu {
                vtype: RD_KAFKA_VTYPE_PARTITION,
                u: Argument { i32_: record.partition.unwrap_or(ANY_PARTITION) },
            },
            Vu { vtype: RD_KAFKA_VTYPE_MSGFLAGS, u: Argument { i: c::RD_KAFKA_MSG_F_COPY } },
            Vu { vtype: RD_KAFKA_VTYPE_KEY, u: Argument { mem: memory(record.key) } },
            Vu { vtype: RD_KAFKA_VTYPE_VALUE, u: Argument { mem: memory(record.value) } },
            Vu { vtype: RD_KAFKA_VTYPE_TIMESTAMP, u: Argument { i64_: record.timestamp.unwrap_or(0) } },
            Vu { vtype: RD_KAFKA_VTYPE_OPAQUE, u: Argument { ptr: token.cast_mut().cast() } },
            Vu { vtype: RD_KAFKA_VTYPE_HEADERS, u: Argument { headers } },
        ];
        // SAFETY: the key and the value are copied. The headers and the token are librdkafka's if it takes the
        // record, and still ours if it returns an error.
        unsafe {
            let error =
                c::rd_kafka_produceva(self.producer.client.ptr(), arguments.as_ptr(), arguments.len());
            if !error.is_null() {
                let code = c::rd_kafka_error_code(error);
                c::rd_kafka_error_destroy(error);
                if !headers.is_null() {
                    c::rd_kafka_headers_destroy(headers);
                }
                return Err(self.producer.send_error(code, &topic.name, Arc::from_raw(token).size(), false));
            }
        }
        topic.in_flight += 1;
        self.in_flight += 1;
        Ok(())
    }

    fn note_reported(&mut self, topic: &TopicName, records: u64) {
        self.topics[self.index[topic]].in_flight -= records;
        self.in_flight -= records;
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
        self.topics.push(OpenTopic { name, handle, in_flight: 0 });
        Ok(self.topics.len() - 1)
    }
}

#[inline]
fn memory(bytes: Option<&[u8]>) -> Memory {
    Memory {
        ptr: bytes.map_or(ptr::null(), <[u8]>::as_ptr).cast_mut().cast(),
        size: bytes.map_or(0, <[u8]>::len),
    }
}

/// Null if there are none. The caller owns the result.
#[inline]
fn native_headers(headers: &Headers) -> *mut c::rd_kafka_headers_t {
    if headers.is_empty() {
        return ptr::null_mut();
    }
    // SAFETY: names and values are given with their lengths, and are copied.
    unsafe {
        let native = c::rd_kafka_headers_new(headers.len());
        for (name, value) in headers {
            let value = memory(value);
            c::rd_kafka_header_add(
                native,
                name.as_ptr().cast(),
                name.len().cast_signed(),
                value.ptr,
                value.size.cast_signed(),
            );
        }
        native
    }
}
