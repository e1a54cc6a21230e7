//! The C calls of a consumer.

use std::ptr::{self, NonNull};
use std::time::Duration;

use super::watched_queue::WatchedQueue;
use crate::client::consumer::ConsumerError;
use crate::client::producer::GroupMetadata;
use crate::client::rdkafka::ffi::{self as c, millis, text};
use crate::client::rdkafka::list::{Entry, List, c_name};
use crate::client::rdkafka::native::Native;
use crate::record::TopicPartition;

/// For calls that wait only on librdkafka's own threads, or whose answer we can do without.
pub(super) const SHORT_WAIT: Duration = Duration::from_secs(2);

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ConsumerHandle {
    pub(super) client: Native,
    /// Rebalances, commit results and errors come here. Records never do, since each partition has its own queue.
    pub(super) events: WatchedQueue,
}

/// The calls that take a list of partitions.
pub(super) enum ListCall {
    Subscribe,
    /// Answers an assignment, or assigns partitions `by_hand`.
    Assign {
        by_hand: bool,
    },
    Unassign,
    Pause,
    Resume,
    Seek,
    Commit,
    Committed,
}

impl ConsumerHandle {
    pub(super) fn call(&self, call: ListCall, list: List) -> Result<(), ConsumerError> {
        self.call_and_read(call, list, |_| ())
    }

    /// Makes a call, and then shows each entry of the list to `read`, even if the call has failed.
    ///
    /// A call may leave references to the client's partitions in the list, which would stall the client's destruction.
    /// So this takes the list and frees it.
    pub(super) fn call_and_read(
        &self,
        call: ListCall,
        list: List,
        read: impl FnMut(&Entry),
    ) -> Result<(), ConsumerError> {
        let (client, queue) = (self.client.ptr(), self.events.queue.ptr());
        let (entries, check) = (list.ptr(), ConsumerError::check);
        // SAFETY: the client, its queue and the list are live. librdkafka copies the list or writes results into it.
        // The protocol's name is static or null.
        let result = unsafe {
            let is_eager = || text(c::rd_kafka_rebalance_protocol(client)) != "COOPERATIVE";
            match call {
                ListCall::Subscribe if list.entries().is_empty() => check(c::rd_kafka_unsubscribe(client)),
                ListCall::Subscribe => check(c::rd_kafka_subscribe(client, entries)),
                ListCall::Assign { by_hand: false } if is_eager() => {
                    check(c::rd_kafka_assign(client, entries))
                }
                ListCall::Assign { .. } => take_error(c::rd_kafka_incremental_assign(client, entries)),
                ListCall::Unassign if is_eager() => check(c::rd_kafka_assign(client, ptr::null())),
                ListCall::Unassign => take_error(c::rd_kafka_incremental_unassign(client, entries)),
                ListCall::Pause => check(c::rd_kafka_pause_partitions(client, entries)),
                ListCall::Resume => check(c::rd_kafka_resume_partitions(client, entries)),
                ListCall::Seek => {
                    take_error(c::rd_kafka_seek_partitions(client, entries, millis(SHORT_WAIT)))
                }
                ListCall::Commit => {
                    check(c::rd_kafka_commit_queue(client, entries, queue, None, ptr::null_mut()))
                }
                ListCall::Committed => check(c::rd_kafka_committed(client, entries, millis(LOOKUP_TIMEOUT))),
            }
        };
        list.entries().iter().for_each(read);
        result
    }

    /// Whether the group has given this member's partitions away without a revocation.
    pub(super) fn assignment_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { c::rd_kafka_assignment_lost(self.client.ptr()) != 0 }
    }

    /// The id is empty until the coordinator has given one.
    pub(super) fn group_metadata(&self) -> Option<GroupMetadata> {
        // SAFETY: the client is live, and the result is null or ours.
        unsafe {
            let metadata = NonNull::new(c::rd_kafka_consumer_group_metadata(self.client.ptr()))?;
            Some(GroupMetadata::adopt(metadata.as_ptr()))
        }
    }

    /// The start and the end of a partition's log, as of its last fetch.
    pub(super) fn watermarks(&self, name: &TopicPartition) -> (Option<i64>, Option<i64>) {
        let (client, topic, mut start, mut end) = (self.client.ptr(), c_name(&name.topic), -1, -1);
        // SAFETY: the client is live, and the name is only read.
        unsafe {
            c::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), name.partition, &mut start, &mut end)
        };
        ((start >= 0).then_some(start), (end >= 0).then_some(end))
    }

    pub(super) fn holds_nothing(&self) -> bool {
        let mut list = ptr::null_mut();
        // SAFETY: the client is live. If the call succeeds, the list is ours to free.
        unsafe {
            if c::rd_kafka_assignment(self.client.ptr(), &raw mut list).is_error() {
                return false;
            }
            let count = (*list).cnt;
            c::rd_kafka_topic_partition_list_destroy(list);
            count == 0
        }
    }

    /// It fails if a fatal error has ended the membership.
    pub(super) fn begin_close(&self) -> Result<(), ConsumerError> {
        // SAFETY: the client and the queue are live.
        unsafe { take_error(c::rd_kafka_consumer_close_queue(self.client.ptr(), self.events.queue.ptr())) }
    }

    pub(super) fn is_closed(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { c::rd_kafka_consumer_closed(self.client.ptr()) != 0 }
    }
}

/// # Safety
/// `error` is null, or ours to free.
unsafe fn take_error(error: *mut c::rd_kafka_error_t) -> Result<(), ConsumerError> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller vouches for it, and its text is copied before it is freed.
    unsafe {
        let copy = ConsumerError::new(c::rd_kafka_error_code(error), text(c::rd_kafka_error_string(error)));
        c::rd_kafka_error_destroy(error);
        Err(copy)
    }
}
