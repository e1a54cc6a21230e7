//! librdkafka's queues, and the events that come out of them.

use std::ffi::c_int;
use std::ptr;
use std::time::{Duration, Instant};

use super::ffi::{self as c, ErrorCode, ErrorKind, events, millis, text};
use super::internals::rejection::is_rejection;
use super::list::{Entry, c_name, entries};
use super::log::LogLine;
use super::native::{About, ClientObject, Metadata, Native};
use crate::config::Properties;
use crate::error::Error;
use crate::record::TopicPartition;

/// How long the cluster has to answer at start. It leaves a busy machine time to report within 10 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// How long the first request for metadata waits. Each later one waits twice as long.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Queue(ClientObject<c::rd_kafka_queue_t>);

/// Which of a client's queues to open.
pub(super) enum QueueName<'a> {
    /// The queue for errors, log lines and delivery reports. Its owner has to poll it, or they pile up.
    Main,
    /// An empty queue, for the answer to one request.
    New,
    /// The queue of a consumer's group. The main queue is forwarded to it.
    Group,
    /// A partition's own queue, which is then no longer forwarded to that of the group.
    Partition(&'a TopicPartition),
}

impl Queue {
    pub(super) fn open(client: &Native, name: QueueName) -> Self {
        // SAFETY: the client is live. Each call returns null, or a reference to a queue that is ours to give up.
        let queue = unsafe {
            let queue = match name {
                QueueName::Main => c::rd_kafka_queue_get_main(client.ptr()),
                QueueName::New => c::rd_kafka_queue_new(client.ptr()),
                QueueName::Group => {
                    c::rd_kafka_poll_set_consumer(client.ptr());
                    c::rd_kafka_queue_get_consumer(client.ptr())
                }
                QueueName::Partition(TopicPartition { topic, partition }) => {
                    let queue =
                        c::rd_kafka_queue_get_partition(client.ptr(), c_name(topic).as_ptr(), *partition);
                    if !queue.is_null() {
                        c::rd_kafka_queue_forward(queue, ptr::null_mut());
                    }
                    queue
                }
            };
            ClientObject::adopt(client, queue, c::rd_kafka_queue_destroy)
        };
        Self(queue.expect("only a consumer is asked for the queue of its group or of a partition"))
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_queue_t {
        self.0.object.as_ptr()
    }

    pub(super) fn client(&self) -> &Native {
        &self.0.client
    }

    /// Waits for the next event. If that is a log line, it has been passed to `tracing`.
    pub(super) fn poll(&self, timeout: Duration) -> Option<Event> {
        self.poll_unlogged(timeout).inspect(|event| event.log_line().iter().for_each(LogLine::emit))
    }

    pub(super) fn poll_unlogged(&self, timeout: Duration) -> Option<Event> {
        // SAFETY: the queue is live, and the event is null or ours to free.
        unsafe {
            let event = c::rd_kafka_queue_poll(self.ptr(), millis(timeout));
            let object = ClientObject::adopt(&self.0.client, event, c::rd_kafka_event_destroy)?;
            Some(Event { object, kind: c::rd_kafka_event_type(event) })
        }
    }

    pub(super) fn len(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_length(self.ptr()) }
    }

    /// Ends the wait in `poll`, or else the next one.
    pub(super) fn wake(&self) {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_yield(self.ptr()) };
    }

    /// Empties the queue, and returns the errors in it that say more than that all brokers are down.
    pub(super) fn errors(&self) -> impl Iterator<Item = (ErrorCode, String)> {
        let errors =
            std::iter::from_fn(|| self.poll(Duration::ZERO)).filter(|event| event.kind() == events::ERROR);
        errors.filter_map(|event| event.error()).filter(|(code, _)| code.kind() != ErrorKind::AllBrokersDown)
    }
}

impl Native {
    /// Waits until the cluster answers a new client, which must have asked for [`events::ERROR`].
    pub(super) fn connect(&self, main: &Queue, properties: &Properties) -> Result<Metadata, Error> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let servers = || properties.get("bootstrap.servers").unwrap_or_default().to_owned();
        let mut reason = format!("no answer within {CONNECT_TIMEOUT:?}");
        let mut timeout = FIRST_PROBE_TIMEOUT;
        while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
            if let Ok(answer) = self.metadata(About::KnownTopics, timeout.min(time_left)) {
                return Ok(answer);
            }
            for (code, error) in main.errors() {
                if is_rejection(code, &error) {
                    return Err(Error::Security { servers: servers(), reason: error });
                }
                reason = error;
            }
            timeout = CONNECT_TIMEOUT.min(2 * timeout);
            std::thread::sleep(RETRY_PAUSE);
        }
        Err(Error::Unreachable { servers: servers(), reason })
    }
}

pub(super) struct Event {
    object: ClientObject<c::rd_kafka_event_t>,
    kind: c_int,
}

impl Event {
    pub(super) fn ptr(&self) -> *mut c::rd_kafka_event_t {
        self.object.object.as_ptr()
    }

    pub(super) fn kind(&self) -> c_int {
        self.kind
    }

    pub(super) fn error(&self) -> Option<(ErrorCode, String)> {
        // SAFETY: the event is live, and its string is copied.
        unsafe {
            let code = c::rd_kafka_event_error(self.ptr());
            code.is_error().then(|| (code, code.message(text(c::rd_kafka_event_error_string(self.ptr())))))
        }
    }

    /// The partitions of a rebalance or of a commit.
    pub(super) fn partitions(&self) -> &[Entry] {
        // SAFETY: the list is null, or lives as long as the event.
        unsafe { entries(c::rd_kafka_event_topic_partition_list(self.ptr())) }
    }

    pub(super) fn log_line(&self) -> Option<LogLine<'_>> {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the strings live as long as the event.
        (self.kind == events::LOG).then(|| unsafe {
            c::rd_kafka_event_log(self.ptr(), &raw mut facility, &raw mut line, &raw mut level);
            LogLine { level, facility: text(facility), text: text(line) }
        })
    }
}
