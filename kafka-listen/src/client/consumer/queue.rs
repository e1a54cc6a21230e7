//! A partition's own queue, drained in batches and copied into chunks.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::message::Message;
use super::{Client, Trouble};
use crate::client::ffi::{self as c, ErrorKind};
use crate::client::{Event, Queue};
use crate::record::{Chunk, ChunkBuilder, TopicPartition};

/// One unsettled record keeps its whole chunk in memory, so chunks end at about this size.
const CHUNK_BYTES: usize = 256 * 1024;

/// What comes out of a partition's queue.
pub(crate) enum Fetched {
    /// In ascending order of offset.
    Records(Chunk),
    /// The log has no more records below this offset.
    End(i64),
    Trouble(Trouble),
}

/// A queue that says when it has stopped being empty.
pub(super) struct WatchedQueue {
    queue: Queue,
    /// On the heap, because librdkafka holds its address.
    bell: Rc<Bell>,
    /// Dropped after the queue.
    client: Rc<Client>,
}

struct Bell {
    rung: AtomicBool,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl WatchedQueue {
    /// `wake` is called with the queue locked, so it must only signal.
    ///
    /// # Safety
    /// `queue` is a reference of our own to a queue of `client`, which nothing else watches.
    pub(super) unsafe fn new(
        client: &Rc<Client>,
        queue: *mut c::rd_kafka_queue_t,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        unsafe extern "C" fn ring(_: *mut c::rd_kafka_t, bell: *mut c_void) {
            // SAFETY: `drop` removes this callback, under the queue's lock, before the bell is freed.
            let bell = unsafe { &*bell.cast::<Bell>() };
            bell.rung.store(true, SeqCst);
            (bell.wake)();
        }
        let bell = Rc::new(Bell { rung: AtomicBool::new(true), wake: Box::new(wake) });
        // SAFETY: the caller vouches for the queue.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(queue, Some(ring), Rc::as_ptr(&bell).cast_mut().cast());
            Self { queue: Queue::adopt(queue), bell, client: Rc::clone(client) }
        }
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_queue_t {
        self.queue.ptr()
    }

    pub(super) fn poll(&self) -> Option<Event> {
        self.queue.poll(Duration::ZERO)
    }
}

impl Drop for WatchedQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.ptr(), None, ptr::null_mut()) };
    }
}

/// The records that librdkafka has fetched for one partition.
pub(crate) struct PartitionQueue {
    name: TopicPartition,
    queue: WatchedQueue,
}

impl PartitionQueue {
    pub(super) fn new(name: TopicPartition, queue: WatchedQueue) -> Self {
        // SAFETY: the queue is live. Forwarding it to nowhere keeps its records off the group's queue.
        unsafe { c::rd_kafka_queue_forward(queue.ptr(), ptr::null_mut()) };
        Self { name, queue }
    }

    /// Costs no lock.
    pub(crate) fn may_have_records(&self) -> bool {
        self.queue.bell.rung.load(SeqCst)
    }

    pub(crate) fn len(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_length(self.queue.ptr()) }
    }

    /// Takes up to `most` records without waiting, in chunks of up to `chunk_records`.
    pub(crate) fn drain(&mut self, most: usize, chunk_records: usize) -> Vec<Fetched> {
        // The bell rings only when the queue stops being empty, so it has to stay rung unless we see the bottom.
        self.queue.bell.rung.store(false, SeqCst);
        let mut messages: Vec<Message> = Vec::with_capacity(most);
        // SAFETY: a `Message` is a bare pointer, and librdkafka fills in as many as it says, at most `most`.
        unsafe {
            let count =
                c::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, messages.as_mut_ptr().cast(), most);
            messages.set_len(count.try_into().unwrap_or(0));
        }
        if messages.len() == most {
            self.queue.bell.rung.store(true, SeqCst);
        }

        let mut fetched = Vec::new();
        let mut rest = messages.as_slice();
        while let Some(first) = rest.first() {
            let (count, item) = match first.error() {
                None => {
                    let chunk = self.copy_chunk(&rest[..rest.len().min(chunk_records)]);
                    (chunk.len(), Fetched::Records(chunk))
                }
                Some(code) if code.kind() == ErrorKind::PartitionEOF => (1, Fetched::End(first.offset())),
                Some(code) => {
                    let reason = String::from_utf8_lossy(first.value().unwrap_or_default());
                    (1, Fetched::Trouble(Trouble::new(code, reason)))
                }
            };
            fetched.push(item);
            rest = &rest[count..];
        }
        self.queue.client.spent.add(messages);
        fetched
    }

    /// Frees the records of a paused partition. librdkafka means to, but its purge stops at the marker that the
    /// pause has put at the front of the queue, and so they stay until someone reads past them.
    pub(crate) fn discard(&mut self) {
        while self.may_have_records() {
            self.drain(1, 1);
        }
    }

    /// Copies as many of `messages` as make one chunk. It measures first, so that the chunk has little slack.
    fn copy_chunk(&self, messages: &[Message]) -> Chunk {
        let mut headers = Vec::with_capacity(messages.len());
        let (mut bytes, mut last_offset) = (0, i64::MIN);
        for message in messages {
            let fits = message.offset() > last_offset && bytes < CHUNK_BYTES;
            let Some(its_headers) = message.headers().filter(|_| fits) else { break };
            last_offset = message.offset();
            bytes += ChunkBuilder::room_for(message.key(), message.value(), its_headers.clone());
            headers.push(its_headers);
        }
        let (TopicPartition { topic, partition }, buffers) = (&self.name, &self.queue.client.buffers);
        let mut chunk =
            ChunkBuilder::with_buffer(topic.clone(), *partition, headers.len(), buffers.take(bytes));
        for (message, headers) in messages.iter().zip(headers) {
            let ((timestamp, stamped_by), epoch) = (message.timestamp(), message.leader_epoch());
            chunk.push(
                message.offset(),
                timestamp,
                stamped_by,
                epoch,
                message.key(),
                message.value(),
                headers,
            );
        }
        chunk.finish_with(|buffer| buffers.lend(buffer))
    }
}
