//! librdkafka's producer, in two halves: one takes records, and the other reports what became of them.

mod partitioner;
pub(crate) mod transaction;

use std::collections::HashMap;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::client::rdkafka::ffi::rd_kafka_vtype_t::*;
use crate::client::rdkafka::ffi::{
    self as c, ErrorCode, ErrorKind, rd_kafka_vu_s__bindgen_ty_1 as Argument,
    rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory, rd_kafka_vu_t as Vu,
};

use self::transaction::Transactions;
use crate::client::rdkafka::cache::prefetch_shared;
use crate::client::rdkafka::native::{About, Topic};
use crate::client::rdkafka::{Event, Kind, Native, Queue, events, millis, text};
use crate::config::{Properties, check_topic_name};
use crate::error::{ConfigError, Error, SendError, Unsent};
use crate::record::{Headers, TopicName};

const ANY_PARTITION: i32 = -1;

/// How long a new producer waits for its second answer, which only makes the first send quicker.
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(250);

/// What travels with a record, and comes back with its report.
pub(crate) trait Token: Send + Sync + 'static {
    /// The record's partition, if the user's partitioner has an opinion.
    fn partition(&self, partitions: i32) -> Option<i32>;

    /// The bytes in the record's key, value and headers.
    fn size(&self) -> usize;
}

/// An encoded record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a Headers,
}

impl Outgoing<'_> {
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        length(self.key)
            + length(self.value)
            + self.headers.iter().map(|(name, value)| name.len() + length(value)).sum::<usize>()
    }
}

/// Where a record was written.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Written {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
}

impl Written {
    /// # Safety
    /// `record` is one that librdkafka has handed out.
    #[inline]
    pub(super) unsafe fn of(record: &c::rd_kafka_message_t) -> Self {
        // SAFETY: the caller vouches for it.
        let timestamp = unsafe { c::rd_kafka_message_timestamp(record, ptr::null_mut()) };
        Self { partition: record.partition, offset: record.offset, timestamp }
    }
}

pub(crate) struct Producer<T> {
    // Dropped in this order.
    main: Queue,
    client: Native,
    is_transactional: bool,
    was_refused: AtomicBool,
    tokens: PhantomData<T>,
}

impl<T: Token> Producer<T> {
    /// Does not wait for a connection.
    pub(crate) fn new(properties: &Properties) -> Result<Arc<Self>, ConfigError> {
        // SAFETY: the configuration is live, and `Sender::send` gives each record a token.
        let client =
            Native::with(Kind::Producer, properties, events::DELIVERY | events::ERROR, |conf| unsafe {
                partitioner::install::<T>(conf, properties.get("partitioner"));
            })?;
        Ok(Arc::new(Self {
            main: Queue::main(&client),
            client,
            tokens: PhantomData,
            is_transactional: properties.get("transactional.id").is_some(),
            was_refused: AtomicBool::new(false),
        }))
    }

    /// Waits until the cluster answers. Call it before the first send.
    pub(crate) fn connect(&self, properties: &Properties) -> Result<(), Error> {
        self.client.connect(&self.main, properties)?;
        // librdkafka asks for a producer id when metadata comes while a broker is up, and otherwise after 500 ms.
        // The first answer closes the bootstrap connection, so it takes a second.
        let _ = self.client.metadata(About::KnownTopics, WARM_UP_TIMEOUT);
        Ok(())
    }

    /// Waits for the reports of one batch. Returns early after [`wake`](Self::wake) or any error.
    pub(crate) fn poll(&self, timeout: Duration) -> Option<Reports<'_, T>> {
        let event = self.main.poll(timeout).filter(|event| event.kind() == events::DELIVERY)?;
        Some(Reports { producer: self, event })
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.is_transactional
    }

    /// Whether a record has failed other than by a purge. That leaves a gap in its partition's sequence numbers.
    pub(crate) fn was_refused(&self) -> bool {
        self.was_refused.load(SeqCst)
    }

    pub(crate) fn transactions(&self) -> Transactions<'_> {
        Transactions(&self.client)
    }

    pub(crate) fn wake(&self) {
        self.main.wake();
    }

    /// Sends without lingering until nothing is left, or for `timeout`. Says whether nothing is left.
    pub(crate) fn hurry(&self, timeout: Duration) -> bool {
        // SAFETY: the client is live. With delivery events turned on, this serves no callbacks.
        unsafe { c::rd_kafka_flush(self.client.ptr(), millis(timeout)) == ErrorCode::NONE }
    }

    /// Fails every record that is queued, and those in flight too if asked. The reports follow.
    pub(crate) fn purge(&self, in_flight_too: bool) {
        let in_flight = if in_flight_too { c::RD_KAFKA_PURGE_F_INFLIGHT } else { 0 };
        let flags = c::RD_KAFKA_PURGE_F_QUEUE | in_flight | c::RD_KAFKA_PURGE_F_NON_BLOCKING;
        // SAFETY: the client is live.
        unsafe { c::rd_kafka_purge(self.client.ptr(), flags) };
    }

    /// The error that has finished this producer, if one has.
    pub(crate) fn fatal_error(&self) -> Option<String> {
        self.client.fatal_error().map(|(code, reason)| format!("{reason} ({code})"))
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

/// The half that takes records. It also counts those that have no report yet.
pub(crate) struct Sender<T> {
    // Dropped before the producer.
    /// Records that have had their reports. The next send frees them: on the reporter's thread, that would fight
    /// the sender over the allocator's lock.
    spent: Vec<Event>,
    topics: Vec<OpenTopic>,
    index: HashMap<TopicName, usize>,
    /// The topic of the last send, which is most often that of the next.
    last: usize,
    in_flight: u64,
    producer: Arc<Producer<T>>,
}

struct OpenTopic {
    name: TopicName,
    handle: Topic,
    in_flight: u64,
}

impl<T: Token> Sender<T> {
    pub(crate) fn new(producer: Arc<Producer<T>>) -> Self {
        Self { spent: Vec::new(), topics: Vec::new(), index: HashMap::new(), last: 0, in_flight: 0, producer }
    }

    pub(crate) fn producer(&self) -> &Arc<Producer<T>> {
        &self.producer
    }

    /// Copies the record into librdkafka's queue. On success, and only then, `token` comes back in a report.
    #[inline]
    pub(crate) fn send(&mut self, record: &Outgoing<'_>, token: Arc<T>) -> Result<(), SendError> {
        self.spent.clear();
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

    /// Notes that records have had their reports.
    pub(crate) fn note_reported(&mut self, Reported { topic, count, event }: Reported) {
        self.topics[self.index[&topic]].in_flight -= count;
        self.in_flight -= count;
        self.spent.push(event);
        // No send may follow, and librdkafka's flush and commit wait until all records are freed.
        if self.is_idle() {
            self.spent.clear();
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    pub(crate) fn unreported(&self) -> impl Iterator<Item = Unsent> {
        let busy = self.topics.iter().filter(|topic| topic.in_flight > 0);
        busy.map(|topic| Unsent { topic: topic.name.clone(), records: topic.in_flight })
    }

    fn open(&mut self, name: &str) -> Result<usize, SendError> {
        if let Some(at) = self.index.get(name) {
            return Ok(*at);
        }
        check_topic_name(name).map_err(|reason| SendError::invalid(name, reason))?;
        let handle = Topic::new(&self.producer.client, name)
            .map_err(|code| SendError::invalid(name, code.to_string()))?;
        let name = TopicName::from(name);
        self.index.insert(name.clone(), self.topics.len());
        self.topics.push(OpenTopic { name, handle, in_flight: 0 });
        Ok(self.topics.len() - 1)
    }
}

/// The reports of some records of one topic.
pub(crate) struct Reports<'a, T> {
    event: Event,
    producer: &'a Producer<T>,
}

/// What is left of [`Reports`] once they have been read. It goes back to the producer's [`Sender`].
pub(crate) struct Reported {
    pub(crate) topic: TopicName,
    count: u64,
    event: Event,
}

impl<T: Token> Reports<'_, T> {
    /// Hands over each report, in the order of the sends. Returns `None` if there were none.
    pub(crate) fn for_each(
        self,
        mut each: impl FnMut(&TopicName, Arc<T>, Result<Written, SendError>),
    ) -> Option<Reported> {
        let mut seen: Option<(TopicName, u64)> = None;
        // SAFETY: each message lives as long as the event, and comes out once. Its opaque is the token from `send`.
        unsafe {
            let mut messages =
                std::iter::from_fn(|| c::rd_kafka_event_message_next(self.event.ptr()).as_ref()).peekable();
            while let Some(message) = messages.next() {
                if let Some(next) = messages.peek() {
                    prefetch_shared(next._private.cast::<T>());
                }
                let (topic, count) =
                    seen.get_or_insert_with(|| ((&*text(c::rd_kafka_topic_name(message.rkt))).into(), 0));
                *count += 1;
                let token = Arc::from_raw(message._private.cast_const().cast::<T>());
                let result = if message.err == ErrorCode::NONE {
                    Ok(Written::of(message))
                } else {
                    let was_purged = message.err.kind() == ErrorKind::PurgeQueue;
                    self.producer.was_refused.fetch_or(!was_purged, SeqCst);
                    let status = c::rd_kafka_message_status(message);
                    let possibly_written =
                        status != c::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED as c_int;
                    Err(self.producer.send_error(message.err, topic, token.size(), possibly_written))
                };
                each(topic, token, result);
            }
        }
        seen.map(|(topic, count)| Reported { topic, count, event: self.event })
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
