//! Single, blocking attempts at requests about the cluster, its topics and its groups.

// A listener only describes its group. The binary uses the rest of these two.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) mod cluster;
mod creation;
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) mod groups;
pub(crate) mod offsets;
pub(crate) mod topics;

use std::ffi::CString;
use std::fmt::Display;
use std::ptr;
use std::time::{Duration, Instant};

use super::{Event, Kind, Native, Queue, events, millis};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind, rd_kafka_admin_op_t as Operation};
use crate::config::Properties;
use crate::error::Error;

type Options = *mut c::rd_kafka_AdminOptions_t;

/// Why an attempt failed.
#[derive(Debug, Clone)]
pub(crate) struct AdminError {
    pub(crate) reason: String,
    /// Whether asking again may help.
    pub(crate) is_retriable: bool,
}

impl AdminError {
    pub(crate) fn retriable(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_retriable: true }
    }

    pub(crate) fn fatal(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_retriable: false }
    }

    fn new(code: ErrorCode, reason: String) -> Self {
        use ErrorKind::*;
        let is_fatal = matches!(
            code.kind(),
            InvalidArgument
                | InvalidTopic
                | InvalidPartitions
                | InvalidReplicationFactor
                | InvalidReplicaAssignment
                | InvalidConfig
                | InvalidRequest
                | PolicyViolation
                | UnsupportedFeature
                | UnsupportedVersion
                | TopicAuthorizationFailed
                | ClusterAuthorizationFailed
                | GroupAuthorizationFailed
                | Authentication
                | TopicDeletionDisabled
                | InvalidGroupId
                | GroupIdNotFound
                | NonEmptyGroup
        );
        Self { reason: code.message(reason), is_retriable: !is_fatal }
    }

    /// Says which of several things it is about.
    fn about(self, name: impl Display) -> Self {
        Self { reason: format!("`{name}`: {}", self.reason), ..self }
    }
}

impl From<ErrorCode> for AdminError {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, String::new())
    }
}

/// Its callers check topic names first, and give each topic or partition once.
pub(crate) struct AdminClient {
    // Dropped in this order.
    main: Queue,
    client: Native,
}

impl AdminClient {
    pub(crate) fn new(properties: &Properties) -> Result<Self, Error> {
        let client = Native::new(Kind::Producer, properties, events::ERROR)?;
        Ok(Self { main: Queue::main(&client), client })
    }

    /// Waits until the cluster answers. Call it before anything else.
    pub(crate) fn connect(&self, properties: &Properties) -> Result<(), Error> {
        self.client.connect(&self.main, properties)
    }

    /// The id in the last metadata, or nothing if the brokers are too old to have one.
    pub(crate) fn cluster_id(&self) -> String {
        // SAFETY: the client is live. The id is null, or a string that is ours to free.
        unsafe {
            let native = c::rd_kafka_clusterid(self.client.ptr(), 0);
            let id = super::text(native).into_owned();
            c::rd_kafka_mem_free(self.client.ptr(), native.cast());
            id
        }
    }

    /// The last error on a connection since this was last called. Calling it keeps those from piling up.
    pub(crate) fn take_connection_error(&self) -> Option<String> {
        self.main.errors().last().map(|(_, reason)| reason)
    }

    /// Has `send` make a request of `broker`, or else of the controller or the coordinator, and waits for the answer.
    fn request(
        &self,
        operation: Operation,
        broker: Option<i32>,
        timeout: Duration,
        send: impl FnOnce(Options, *mut c::rd_kafka_queue_t),
    ) -> Result<Event, AdminError> {
        self.requests(operation, broker, timeout, [send], |send, options, queue| send(options, queue))
            .remove(0)
    }

    /// Makes a request for each of `items`, all at once. The answers come in any order.
    fn requests<T>(
        &self,
        operation: Operation,
        broker: Option<i32>,
        timeout: Duration,
        items: impl IntoIterator<Item = T>,
        mut send: impl FnMut(T, Options, *mut c::rd_kafka_queue_t),
    ) -> Vec<Result<Event, AdminError>> {
        let (queue, mut sent) = (Queue::new(&self.client), 0);
        // SAFETY: each request copies the options. The setters write no message into a buffer of size 0.
        unsafe {
            let options = c::rd_kafka_AdminOptions_new(self.client.ptr(), operation);
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis(timeout), ptr::null_mut(), 0);
            if let Some(broker) = broker {
                c::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            }
            for item in items {
                send(item, options, queue.ptr());
                sent += 1;
            }
            c::rd_kafka_AdminOptions_destroy(options);
        }
        // librdkafka answers by the timeout, if only to say that it has passed.
        let deadline = Instant::now() + timeout + Duration::from_secs(1);
        let answer = |_| {
            let event = queue.poll(deadline.saturating_duration_since(Instant::now()));
            let event = event.ok_or(ErrorCode::from(ErrorKind::OperationTimedOut))?;
            event.error().map_or(Ok(event), |(code, reason)| Err(AdminError::new(code, reason)))
        };
        (0..sent).map(answer).collect()
    }
}

/// Reads an array that `getter` returns along with its length.
///
/// # Safety
/// What `getter` returns is null, or points to as many items as it says, which stay valid for `'a`.
unsafe fn items<'a, T>(getter: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = getter(&raw mut count);
    // SAFETY: the caller vouches for it.
    unsafe { super::array(first, count) }
}

fn c_string(text: &str) -> Result<CString, AdminError> {
    CString::new(text).map_err(|_| AdminError::fatal(format!("{text:?} has a NUL character in it")))
}

fn c_strings(texts: &[impl AsRef<str>]) -> Result<Vec<CString>, AdminError> {
    texts.iter().map(|text| c_string(text.as_ref())).collect()
}
