//! librdkafka's list of partitions.

use std::ffi::{CString, c_char};
use std::ptr::NonNull;

use super::ConsumerError;
use crate::client::rdkafka::ffi as c;
use crate::client::rdkafka::{array, text};
use crate::policy::window::Position;
use crate::record::TopicPartition;

/// Never kept: once it has been through a call, it may hold references that would stall the client's destruction.
pub(in crate::client::rdkafka) struct List(NonNull<c::rd_kafka_topic_partition_list_t>);

/// One entry of a list.
#[repr(transparent)]
pub(in crate::client::rdkafka) struct Entry(c::rd_kafka_topic_partition_t);

impl List {
    pub(in crate::client::rdkafka) fn new() -> Self {
        // SAFETY: it takes only a size hint.
        Self(
            NonNull::new(unsafe { c::rd_kafka_topic_partition_list_new(0) })
                .expect("librdkafka aborts when out of memory"),
        )
    }

    /// # Safety
    /// `list` is null, or ours to free.
    pub(super) unsafe fn adopt(list: *mut c::rd_kafka_topic_partition_list_t) -> Option<Self> {
        NonNull::new(list).map(Self)
    }

    pub(in crate::client::rdkafka) fn of(names: &[TopicPartition]) -> Self {
        let mut list = Self::new();
        for name in names {
            list.add(&name.topic, name.partition);
        }
        list
    }

    pub(in crate::client::rdkafka) fn add(&mut self, topic: &str, partition: i32) -> &mut Entry {
        let topic = c_name(topic);
        // SAFETY: the name is copied. The entry stays in place while the list is borrowed.
        unsafe { &mut *c::rd_kafka_topic_partition_list_add(self.ptr(), topic.as_ptr(), partition).cast() }
    }

    pub(in crate::client::rdkafka) fn ptr(&self) -> *mut c::rd_kafka_topic_partition_list_t {
        self.0.as_ptr()
    }

    pub(in crate::client::rdkafka) fn entries(&self) -> &[Entry] {
        // SAFETY: the list is ours.
        unsafe { entries(self.ptr()) }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_topic_partition_list_destroy(self.ptr()) }
    }
}

/// # Safety
/// `list` is null, or stays valid and unchanged for `'a`.
pub(in crate::client::rdkafka) unsafe fn entries<'a>(
    list: *const c::rd_kafka_topic_partition_list_t,
) -> &'a [Entry] {
    // SAFETY: the caller vouches for the list, and an `Entry` is laid out as its element.
    unsafe { list.as_ref().map_or(&[], |list| array(list.elems.cast(), list.cnt.try_into().unwrap_or(0))) }
}

pub(super) fn c_name(topic: &str) -> CString {
    CString::new(topic).expect("topic names have been checked, or came from librdkafka")
}

impl Entry {
    /// # Safety
    /// `entry` stays valid and unchanged for `'a`.
    pub(in crate::client::rdkafka) unsafe fn at<'a>(entry: *const c::rd_kafka_topic_partition_t) -> &'a Self {
        // SAFETY: the caller vouches for it, and the layout is the same.
        unsafe { &*entry.cast() }
    }

    pub(in crate::client::rdkafka) fn name(&self) -> TopicPartition {
        // SAFETY: an entry always has a topic.
        TopicPartition { topic: unsafe { text(self.0.topic) }.as_ref().into(), partition: self.0.partition }
    }

    pub(in crate::client::rdkafka) fn code(&self) -> c::ErrorCode {
        self.0.err
    }

    pub(super) fn result(&self) -> Result<(), ConsumerError> {
        ConsumerError::check(self.code())
    }

    /// `None` for a logical offset, such as that of a partition with no commit.
    pub(in crate::client::rdkafka) fn position(&self) -> Option<Position> {
        // SAFETY: the entry is live.
        let epoch = unsafe { c::rd_kafka_topic_partition_get_leader_epoch(&raw const self.0) };
        (self.0.offset >= 0).then_some(Position { offset: self.0.offset, epoch })
    }

    pub(in crate::client::rdkafka) fn set_position(&mut self, position: Position) -> &mut Self {
        self.0.offset = position.offset;
        // SAFETY: the entry is live.
        unsafe { c::rd_kafka_topic_partition_set_leader_epoch(&raw mut self.0, position.epoch) };
        self
    }

    /// Other tools may have stored any bytes.
    pub(super) fn metadata(&self) -> &[u8] {
        // SAFETY: the entry owns that many bytes.
        unsafe { array(self.0.metadata.cast(), self.0.metadata_size) }
    }

    /// For an entry that has none yet.
    pub(in crate::client::rdkafka) fn set_metadata(&mut self, metadata: &str) {
        if metadata.is_empty() {
            return;
        }
        // SAFETY: the list frees the copy, so it comes from librdkafka's allocator, which aborts rather than fail.
        unsafe {
            let copy = c::rd_kafka_mem_malloc(std::ptr::null_mut(), metadata.len());
            copy.cast::<c_char>().copy_from_nonoverlapping(metadata.as_ptr().cast(), metadata.len());
            (self.0.metadata, self.0.metadata_size) = (copy, metadata.len());
        }
    }
}
