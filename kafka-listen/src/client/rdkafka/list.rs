//! librdkafka's list of partitions. The rdkafka crate's entries lack leader epochs, panic on metadata that is not
//! UTF-8, and read error codes into an enum, so [`Entry`] replaces them.

use std::ffi::CString;

use rdkafka::TopicPartitionList;

use super::ffi::{self as c, ErrorCode, array, text};
use crate::policy::window::Position;
use crate::record::TopicPartition;

/// A list refers to no client, except after some of a consumer's calls. `ConsumerHandle` makes those, and frees the list.
pub(super) struct List(TopicPartitionList);

/// One entry of a list.
#[repr(transparent)]
pub(super) struct Entry(c::rd_kafka_topic_partition_t);

impl List {
    pub(super) fn new() -> Self {
        Self(TopicPartitionList::new())
    }

    pub(super) fn of(names: &[TopicPartition]) -> Self {
        let mut list = Self::new();
        for name in names {
            list.0.add_partition(&name.topic, name.partition);
        }
        list
    }

    pub(super) fn at<'a>(positions: impl Iterator<Item = (&'a TopicPartition, Position)>) -> Self {
        let mut list = Self::new();
        positions
            .for_each(|(name, position)| _ = list.add(&name.topic, name.partition).set_position(position));
        list
    }

    pub(super) fn add(&mut self, topic: &str, partition: i32) -> &mut Entry {
        let index = self.0.count();
        self.0.add_partition(topic, partition);
        // SAFETY: the list now has this entry, which stays in place while the list is borrowed.
        unsafe { &mut *(*self.ptr()).elems.add(index).cast() }
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_topic_partition_list_t {
        self.0.ptr()
    }

    pub(super) fn entries(&self) -> &[Entry] {
        // SAFETY: the list is ours.
        unsafe { entries(self.ptr()) }
    }
}

/// # Safety
/// `list` is null, or stays valid and unchanged for `'a`.
pub(super) unsafe fn entries<'a>(list: *const c::rd_kafka_topic_partition_list_t) -> &'a [Entry] {
    // SAFETY: the caller vouches for the list, and an `Entry` is laid out as its element.
    unsafe { list.as_ref().map_or(&[], |list| array(list.elems.cast(), list.cnt.try_into().unwrap_or(0))) }
}

pub(super) fn c_name(topic: &str) -> CString {
    CString::new(topic).expect("topic names have been checked, or came from librdkafka")
}

impl Entry {
    /// # Safety
    /// `entry` stays valid and unchanged for `'a`.
    pub(super) unsafe fn at<'a>(entry: *const c::rd_kafka_topic_partition_t) -> &'a Self {
        // SAFETY: the caller vouches for it, and the layout is the same.
        unsafe { &*entry.cast() }
    }

    pub(super) fn name(&self) -> TopicPartition {
        // SAFETY: an entry always has a topic.
        TopicPartition { topic: unsafe { text(self.0.topic) }.as_ref().into(), partition: self.0.partition }
    }

    pub(super) fn code(&self) -> ErrorCode {
        self.0.err
    }

    /// `None` for a logical offset, such as that of a partition with no commit.
    pub(super) fn position(&self) -> Option<Position> {
        // SAFETY: the entry is live.
        let epoch = unsafe { c::rd_kafka_topic_partition_get_leader_epoch(&raw const self.0) };
        (self.0.offset >= 0).then_some(Position { offset: self.0.offset, epoch })
    }

    pub(super) fn set_position(&mut self, position: Position) -> &mut Self {
        self.0.offset = position.offset;
        // SAFETY: the entry is live.
        unsafe { c::rd_kafka_topic_partition_set_leader_epoch(&raw mut self.0, position.epoch) };
        self
    }

    /// A commit's metadata. Other tools may have stored any bytes.
    pub(super) fn metadata(&self) -> &[u8] {
        // SAFETY: the entry owns that many bytes.
        unsafe { array(self.0.metadata.cast(), self.0.metadata_size) }
    }

    /// For an entry that has no metadata yet.
    pub(super) fn set_metadata(&mut self, metadata: &[u8]) {
        if metadata.is_empty() {
            return;
        }
        // SAFETY: the list frees the copy, so it comes from librdkafka's allocator, which aborts rather than fail.
        unsafe {
            let copy = c::rd_kafka_mem_malloc(std::ptr::null_mut(), metadata.len());
            copy.cast::<u8>().copy_from_nonoverlapping(metadata.as_ptr(), metadata.len());
            (self.0.metadata, self.0.metadata_size) = (copy, metadata.len());
        }
    }
}
