//! Creates, grows and deletes topics.

use std::ffi::c_char;
use std::time::Duration;

use super::{AdminClient, AdminError, Options, c_string, items};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind, rd_kafka_admin_op_t as Operation};
use crate::client::rdkafka::text;
use crate::config::NewTopic;

const CLUSTER_DEFAULT: i32 = -1;

const MESSAGE_SIZE: usize = 256;

impl AdminClient {
    /// Creates the topics, and returns how many of them existed already.
    ///
    /// `placement` is empty, or has the brokers of each partition.
    pub(crate) fn create(
        &self,
        topics: &[&NewTopic],
        placement: &[Vec<i32>],
        timeout: Duration,
    ) -> Result<usize, AdminError> {
        let owned = topics.iter().map(|topic| new_topic(topic, placement)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = owned.iter().map(|topic| topic.native).collect();
        // SAFETY: the request copies the topics.
        let send = |options: Options, queue| unsafe {
            let (first, count) = (pointers.as_mut_ptr(), pointers.len());
            c::rd_kafka_CreateTopics(self.client.ptr(), first, count, options, queue);
        };
        let event = self.request(Operation::RD_KAFKA_ADMIN_OP_CREATETOPICS, None, timeout, send)?;
        // SAFETY: the results belong to `event`.
        unsafe {
            let result = c::rd_kafka_event_CreateTopics_result(event.ptr());
            let results = items(|count| c::rd_kafka_CreateTopics_result_topics(result, count));
            check(results, Some(ErrorKind::TopicAlreadyExists))
        }
    }

    /// Gives a topic `total` partitions. `placement` is empty, or has the brokers of each added one.
    #[cfg(feature = "cli")]
    pub(crate) fn grow(
        &self,
        topic: &str,
        total: usize,
        placement: &[Vec<i32>],
        timeout: Duration,
    ) -> Result<(), AdminError> {
        let name = c_string(topic)?;
        // SAFETY: the name and the ids are copied, and the request copies the whole.
        unsafe {
            let mut growth = Owned::new(
                |message| c::rd_kafka_NewPartitions_new(name.as_ptr(), total, message, MESSAGE_SIZE),
                c::rd_kafka_NewPartitions_destroy,
            )?;
            growth.place(placement, c::rd_kafka_NewPartitions_set_replica_assignment)?;
            let send = |options: Options, queue| {
                c::rd_kafka_CreatePartitions(self.client.ptr(), &raw mut growth.native, 1, options, queue);
            };
            let event = self.request(Operation::RD_KAFKA_ADMIN_OP_CREATEPARTITIONS, None, timeout, send)?;
            let result = c::rd_kafka_event_CreatePartitions_result(event.ptr());
            check(items(|count| c::rd_kafka_CreatePartitions_result_topics(result, count)), None).map(drop)
        }
    }

    /// A topic that is gone already is no error.
    #[cfg(feature = "cli")]
    pub(crate) fn delete(&self, topics: &[impl AsRef<str>], timeout: Duration) -> Result<(), AdminError> {
        let names = super::c_strings(topics)?;
        // SAFETY: the names are copied, the request copies the whole, and the results belong to `event`.
        unsafe {
            let send = |options: Options, queue| {
                let mut doomed: Vec<_> =
                    names.iter().map(|name| c::rd_kafka_DeleteTopic_new(name.as_ptr())).collect();
                c::rd_kafka_DeleteTopics(
                    self.client.ptr(),
                    doomed.as_mut_ptr(),
                    doomed.len(),
                    options,
                    queue,
                );
                c::rd_kafka_DeleteTopic_destroy_array(doomed.as_mut_ptr(), doomed.len());
            };
            let event = self.request(Operation::RD_KAFKA_ADMIN_OP_DELETETOPICS, None, timeout, send)?;
            let result = c::rd_kafka_event_DeleteTopics_result(event.ptr());
            let results = items(|count| c::rd_kafka_DeleteTopics_result_topics(result, count));
            check(results, Some(ErrorKind::UnknownTopicOrPartition)).map(drop)
        }
    }
}

/// Fails with the first error that is not the `harmless` one, and counts those that are.
///
/// # Safety
/// The results are live.
unsafe fn check(
    results: &[*const c::rd_kafka_topic_result_t],
    harmless: Option<ErrorKind>,
) -> Result<usize, AdminError> {
    let mut count = 0;
    for &result in results {
        // SAFETY: the caller vouches for it.
        unsafe {
            match c::rd_kafka_topic_result_error(result) {
                ErrorCode::NONE => {}
                code if Some(code.kind()) == harmless => count += 1,
                code => {
                    let admin_error =
                        AdminError::new(code, text(c::rd_kafka_topic_result_error_string(result)).into());
                    let name = text(c::rd_kafka_topic_result_name(result));
                    return Err(if results.len() == 1 { admin_error } else { admin_error.about(name) });
                }
            }
        }
    }
    Ok(count)
}

fn new_topic(topic: &NewTopic, placement: &[Vec<i32>]) -> Result<Owned<c::rd_kafka_NewTopic_t>, AdminError> {
    let name = c_string(&topic.name)?;
    let [partitions, replicas] =
        [topic.partitions, topic.replicas].map(|count| count.unwrap_or(CLUSTER_DEFAULT));
    // SAFETY: the strings and the ids are copied.
    unsafe {
        let owned = Owned::new(
            |message| c::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas, message, MESSAGE_SIZE),
            c::rd_kafka_NewTopic_destroy,
        )?;
        owned.place(placement, c::rd_kafka_NewTopic_set_replica_assignment)?;
        for (setting, value) in &topic.config {
            c::rd_kafka_NewTopic_set_config(
                owned.native,
                c_string(setting)?.as_ptr(),
                c_string(value)?.as_ptr(),
            );
        }
        Ok(owned)
    }
}

/// librdkafka's description of a new topic, or of new partitions.
struct Owned<T> {
    native: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

type SetReplicas<T> = unsafe extern "C" fn(*mut T, i32, *mut i32, usize, *mut c_char, usize) -> ErrorCode;

impl<T> Owned<T> {
    /// # Safety
    /// `make` returns something for `destroy` to free, or else null, having written why in [`MESSAGE_SIZE`] bytes.
    unsafe fn new(
        make: impl FnOnce(*mut c_char) -> *mut T,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Result<Self, AdminError> {
        let mut message = [0; MESSAGE_SIZE];
        let native = make(message.as_mut_ptr());
        if native.is_null() {
            // SAFETY: the buffer stays NUL-terminated.
            return Err(AdminError::fatal(unsafe { text(message.as_ptr()) }));
        }
        Ok(Self { native, destroy })
    }

    fn place(&self, placement: &[Vec<i32>], set: SetReplicas<T>) -> Result<(), AdminError> {
        let mut message = [0; MESSAGE_SIZE];
        for (index, brokers) in (0..).zip(placement) {
            // SAFETY: the ids are only read, and the buffer has the size given and stays NUL-terminated.
            unsafe {
                let ids = brokers.as_ptr().cast_mut();
                let code = set(self.native, index, ids, brokers.len(), message.as_mut_ptr(), MESSAGE_SIZE);
                if code.is_error() {
                    return Err(AdminError::fatal(text(message.as_ptr())));
                }
            }
        }
        Ok(())
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { (self.destroy)(self.native) };
    }
}
