//! Builds and sends admin requests. librdkafka copies a request's arguments and options when it is sent.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::time::{Duration, Instant};

use super::response::{Borrowed, ResultEvent, admin_error};
use crate::client::admin::{AdminError, AdminResult};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind, millis};
use crate::client::rdkafka::list::List;
use crate::client::rdkafka::native::Native;
use crate::client::rdkafka::queue::{Queue, QueueName};
use crate::config::NewTopic;
use crate::record::TopicName;

type ClientPtr = *mut c::rd_kafka_t;
type OptionsPtr = *const c::rd_kafka_AdminOptions_t;
type QueuePtr = *mut c::rd_kafka_queue_t;
type Destructor<T> = unsafe extern "C" fn(*mut T);

/// The partition count or replication factor that leaves the choice to the cluster.
const CLUSTER_DEFAULT: i32 = -1;

const MESSAGE_SIZE: usize = 256;

/// One request, with a queue of its own for the result.
pub(super) struct Request<'client> {
    client: &'client Native,
    options: AdminArg<c::rd_kafka_AdminOptions_t>,
    queue: Queue,
    deadline: Instant,
}

impl<'client> Request<'client> {
    /// Without a `broker`, librdkafka picks the controller, the coordinator or the leaders, as the request needs.
    pub(super) fn new(client: &'client Native, broker: Option<i32>, timeout: Duration) -> Self {
        // SAFETY: the client is live, and the setters write no message into a buffer of size 0.
        let options = unsafe {
            let options =
                c::rd_kafka_AdminOptions_new(client.ptr(), c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis(timeout), ptr::null_mut(), 0);
            if let Some(broker) = broker {
                c::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            }
            AdminArg(options, c::rd_kafka_AdminOptions_destroy)
        };
        // librdkafka reports a timeout as the result, so this later deadline is only a safeguard.
        let deadline = Instant::now() + timeout + Duration::from_secs(1);
        Self { client, options, queue: Queue::open(client, QueueName::New), deadline }
    }

    /// Sends a request that has no arguments.
    pub(super) fn send(self, call: unsafe extern "C" fn(ClientPtr, OptionsPtr, QueuePtr)) -> Self {
        // SAFETY: the client, the options and the queue are live.
        unsafe { call(self.client.ptr(), self.options.0, self.queue.ptr()) };
        self
    }

    /// Sends a request that takes an array of arguments.
    pub(super) fn send_with<T>(
        self,
        call: unsafe extern "C" fn(ClientPtr, *mut *mut T, usize, OptionsPtr, QueuePtr),
        arguments: impl IntoIterator<Item = AdminResult<AdminArg<T>>>,
    ) -> AdminResult<Self> {
        let arguments = arguments.into_iter().collect::<AdminResult<Vec<_>>>()?;
        let mut array = Vec::from_iter(arguments.iter().map(|argument| argument.0));
        // SAFETY: the client, the options, the queue and the arguments are live.
        unsafe { call(self.client.ptr(), array.as_mut_ptr(), array.len(), self.options.0, self.queue.ptr()) };
        Ok(self)
    }

    pub(super) fn describe_topics(self, topics: &[TopicName]) -> AdminResult<Self> {
        // SAFETY: the collection copies the names, and is freed once the request has copied it.
        with_c_strings(topics, |names, count| unsafe {
            let collection = c::rd_kafka_TopicCollection_of_topic_names(names, count);
            c::rd_kafka_DescribeTopics(self.client.ptr(), collection, self.options.0, self.queue.ptr());
            c::rd_kafka_TopicCollection_destroy(collection);
        })?;
        Ok(self)
    }

    pub(super) fn describe_groups(self, groups: &[String]) -> AdminResult<Self> {
        let client = self.client.ptr();
        // SAFETY: the client, the options, the queue and the names are live.
        with_c_strings(groups, |names, count| unsafe {
            c::rd_kafka_DescribeConsumerGroups(client, names, count, self.options.0, self.queue.ptr());
        })?;
        Ok(self)
    }

    pub(super) fn list_offsets(self, list: &List, level: c::rd_kafka_IsolationLevel_t) -> Self {
        // SAFETY: the client, the options, the queue and the list are live. Freeing a null error does nothing.
        unsafe {
            c::rd_kafka_error_destroy(c::rd_kafka_AdminOptions_set_isolation_level(self.options.0, level));
            c::rd_kafka_ListOffsets(self.client.ptr(), list.ptr(), self.options.0, self.queue.ptr());
        }
        self
    }

    pub(super) fn has_result(&self) -> bool {
        self.queue.len() > 0
    }

    /// Waits for the result of the request that was sent, and lends it to `parse`.
    pub(super) fn read<T>(self, parse: impl FnOnce(ResultEvent<'_>) -> AdminResult<T>) -> AdminResult<T> {
        let event = self.queue.poll(self.deadline.saturating_duration_since(Instant::now()));
        let event = event.ok_or(ErrorCode::from(ErrorKind::OperationTimedOut))?;
        match event.error() {
            Some((code, reason)) => Err(admin_error(code, reason)),
            None => parse(Borrowed::result_of(&event)),
        }
    }
}

/// An object that librdkafka has allocated for a request, such as a `NewTopic`, and the function that frees it.
pub(super) struct AdminArg<T>(*mut T, Destructor<T>);

impl<T> AdminArg<T> {
    /// An argument that holds only the name of a topic or a group.
    pub(super) fn named(
        name: &str,
        new: unsafe extern "C" fn(*const c_char) -> *mut T,
        destroy: Destructor<T>,
    ) -> AdminResult<Self> {
        // SAFETY: the constructor copies the name.
        Ok(Self(unsafe { new(c_string(name)?.as_ptr()) }, destroy))
    }

    /// An argument that holds a group and some of its partitions. Only a request to list offsets may omit them.
    pub(super) fn group_partitions(
        group: &str,
        list: Option<&List>,
        new: unsafe extern "C" fn(*const c_char, *const c::rd_kafka_topic_partition_list_t) -> *mut T,
        destroy: Destructor<T>,
    ) -> AdminResult<Self> {
        let list = list.map_or(ptr::null(), |list| list.ptr().cast_const());
        // SAFETY: the constructor copies the name and the list.
        Ok(Self(unsafe { new(c_string(group)?.as_ptr(), list) }, destroy))
    }

    /// Takes over what a constructor returned. A constructor that returns null has written the reason to `message`.
    fn or_error(new: *mut T, destroy: Destructor<T>, message: &[u8]) -> AdminResult<Self> {
        if new.is_null() { Err(invalid(message)) } else { Ok(Self(new, destroy)) }
    }

    /// Sets the brokers of each partition of a `NewTopic` or a `NewPartitions`.
    fn with_replicas(
        self,
        replicas: &[Vec<i32>],
        set: unsafe extern "C" fn(*mut T, i32, *mut i32, usize, *mut c_char, usize) -> ErrorCode,
    ) -> AdminResult<Self> {
        let mut message = [0; MESSAGE_SIZE];
        for (index, brokers) in (0..).zip(replicas) {
            let (ids, buffer) = (brokers.as_ptr().cast_mut(), message.as_mut_ptr().cast());
            // SAFETY: the setter only reads the ids, and the buffer has the size given.
            if unsafe { set(self.0, index, ids, brokers.len(), buffer, MESSAGE_SIZE) }.is_error() {
                return Err(invalid(&message));
            }
        }
        Ok(self)
    }
}

impl<T> Drop for AdminArg<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { (self.1)(self.0) };
    }
}

pub(super) fn topic_resource(topic: &str) -> AdminResult<AdminArg<c::rd_kafka_ConfigResource_t>> {
    let (kind, name) = (c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(topic)?);
    // SAFETY: the constructor copies the name.
    let new = unsafe { c::rd_kafka_ConfigResource_new(kind, name.as_ptr()) };
    AdminArg::or_error(new, c::rd_kafka_ConfigResource_destroy, b"a topic needs a name\0")
}

pub(super) fn new_topic(
    topic: &NewTopic,
    replicas: &[Vec<i32>],
) -> AdminResult<AdminArg<c::rd_kafka_NewTopic_t>> {
    let (name, mut message) = (c_string(&topic.name)?, [0; MESSAGE_SIZE]);
    let [partitions, factor] =
        [topic.partitions, topic.replicas].map(|count| count.unwrap_or(CLUSTER_DEFAULT));
    // SAFETY: librdkafka copies the strings, and the buffer has the size given.
    unsafe {
        let buffer = message.as_mut_ptr().cast();
        let new = c::rd_kafka_NewTopic_new(name.as_ptr(), partitions, factor, buffer, MESSAGE_SIZE);
        let argument = AdminArg::or_error(new, c::rd_kafka_NewTopic_destroy, &message)?;
        for (setting, value) in &topic.config {
            c::rd_kafka_NewTopic_set_config(new, c_string(setting)?.as_ptr(), c_string(value)?.as_ptr());
        }
        argument.with_replicas(replicas, c::rd_kafka_NewTopic_set_replica_assignment)
    }
}

pub(super) fn new_partitions(
    topic: &str,
    total: usize,
    replicas: &[Vec<i32>],
) -> AdminResult<AdminArg<c::rd_kafka_NewPartitions_t>> {
    let (name, mut message) = (c_string(topic)?, [0; MESSAGE_SIZE]);
    // SAFETY: the constructor copies the name, and the buffer has the size given.
    let new = unsafe {
        c::rd_kafka_NewPartitions_new(name.as_ptr(), total, message.as_mut_ptr().cast(), MESSAGE_SIZE)
    };
    AdminArg::or_error(new, c::rd_kafka_NewPartitions_destroy, &message)?
        .with_replicas(replicas, c::rd_kafka_NewPartitions_set_replica_assignment)
}

/// The error for an argument that librdkafka has refused with this NUL-terminated message.
fn invalid(message: &[u8]) -> AdminError {
    AdminError::fatal(CStr::from_bytes_until_nul(message).unwrap_or_default().to_string_lossy())
}

fn c_string(text: &str) -> AdminResult<CString> {
    CString::new(text).map_err(|_| AdminError::fatal(format!("{text:?} has a NUL character in it")))
}

/// Lends `call` an array of C strings, and its length.
fn with_c_strings(
    texts: &[impl AsRef<str>],
    call: impl FnOnce(*mut *const c_char, usize),
) -> AdminResult<()> {
    let strings = texts.iter().map(|text| c_string(text.as_ref())).collect::<AdminResult<Vec<_>>>()?;
    call(Vec::from_iter(strings.iter().map(|string| string.as_ptr())).as_mut_ptr(), strings.len());
    Ok(())
}
