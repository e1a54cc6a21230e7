//! A partition's own queue, drained in batches and copied into chunks.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::message::Message;
use super::zstd::CutsSeen;
use super::{Client, ConsumerError};
use crate::client::consumer::Fetched;
use crate::client::rdkafka::ffi::{self as c, ErrorKind};
use crate::client::rdkafka::{Event, Queue};
use crate::policy::flow::Load;
use crate::record::{Chunk, ChunkBuilder, TopicPartition};

/// One unsettled record keeps its whole chunk in memory, so chunks end at about this size.
const CHUNK_BYTES: usize = 256 * 1024;

/// A queue that says when it has stopped being empty.
pub(super) struct WatchedQueue {
    queue: Queue,
    /// On the heap, because librdkafka holds its address.
    wakeup: Rc<Wakeup>,
    /// Dropped after the queue.
    client: Rc<Client>,
}

struct Wakeup {
    is_set: AtomicBool,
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
        unsafe extern "C" fn set(_: *mut c::rd_kafka_t, wakeup: *mut c_void) {
            // SAFETY: `drop` removes this callback, under the queue's lock, before the wakeup is freed.
            let wakeup = unsafe { &*wakeup.cast::<Wakeup>() };
            wakeup.is_set.store(true, SeqCst);
            (wakeup.wake)();
        }
        let wakeup = Rc::new(Wakeup { is_set: AtomicBool::new(true), wake: Box::new(wake) });
        // SAFETY: the caller vouches for the queue.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(queue, Some(set), Rc::as_ptr(&wakeup).cast_mut().cast());
            Self { queue: Queue::adopt(queue), wakeup, client: Rc::clone(client) }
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
    records: Rc<QueuedRecords>,
    cuts_seen: CutsSeen,
}

/// The part of a partition's queue that the consumer measures against its budget.
pub(super) struct QueuedRecords {
    queue: WatchedQueue,
    /// The size of the records that were taken last.
    record_bytes: Cell<Option<usize>>,
}

impl QueuedRecords {
    /// librdkafka tells only the number of records, so their size is an estimate.
    pub(super) fn load(&self, usual_record_bytes: usize) -> Load {
        if !self.queue.wakeup.is_set.load(SeqCst) {
            return Load::default();
        }
        // SAFETY: the queue is live.
        let records = unsafe { c::rd_kafka_queue_length(self.queue.ptr()) };
        Load { records, bytes: records * self.record_bytes.get().unwrap_or(usual_record_bytes) }
    }
}

impl PartitionQueue {
    pub(super) fn new(name: TopicPartition, queue: WatchedQueue) -> Self {
        // SAFETY: the queue is live. Forwarding it to nowhere keeps its records off the group's queue.
        unsafe { c::rd_kafka_queue_forward(queue.ptr(), ptr::null_mut()) };
        let records = Rc::new(QueuedRecords { queue, record_bytes: Cell::new(None) });
        records.queue.client.prefetch.borrow_mut().add_queue(Rc::downgrade(&records));
        Self { name, records, cuts_seen: CutsSeen::default() }
    }

    /// Costs no lock.
    pub(crate) fn may_have_records(&self) -> bool {
        self.records.queue.wakeup.is_set.load(SeqCst)
    }

    /// The number of queued records, and an estimate of their size.
    pub(crate) fn load(&self) -> Load {
        self.records.load(self.records.queue.client.prefetch.borrow().usual_record_bytes())
    }

    /// Takes up to `most` records without waiting, in chunks of up to `chunk_records`.
    pub(crate) fn drain(&mut self, most: usize, chunk_records: usize) -> Vec<Fetched> {
        let QueuedRecords { queue, record_bytes } = &*self.records;
        let zstd = &queue.client.fetched_bytes.zstd;
        let finished_cuts = zstd.finished_cuts();
        // librdkafka sets the wakeup only when the queue stops being empty, so it stays set while records are left.
        queue.wakeup.is_set.store(false, SeqCst);
        let mut messages: Vec<Message> = Vec::with_capacity(most);
        // SAFETY: a `Message` is a bare pointer, and librdkafka fills in as many as it says, at most `most`.
        unsafe {
            let count = c::rd_kafka_consume_batch_queue(queue.ptr(), 0, messages.as_mut_ptr().cast(), most);
            messages.set_len(count.try_into().unwrap_or(0));
        }
        if messages.len() == most {
            queue.wakeup.is_set.store(true, SeqCst);
        }

        let mut fetched = Vec::new();
        let mut rest = messages.as_slice();
        while let Some(first) = rest.first() {
            let (count, item) = match first.error() {
                None => {
                    let chunk = self.copy_chunk(&rest[..rest.len().min(chunk_records)]);
                    let taken = Load { records: chunk.len(), bytes: chunk.memory_bytes() };
                    record_bytes.set(Some(taken.bytes.div_ceil(taken.records)));
                    queue.client.prefetch.borrow_mut().note_taken(taken);
                    (chunk.len(), Some(Fetched::Records(chunk)))
                }
                // The rest of a response that was cut short comes again.
                Some(code)
                    if code.kind() == ErrorKind::BadCompression && self.cuts_seen.explains_error(zstd) =>
                {
                    (1, None)
                }
                Some(code) if code.kind() == ErrorKind::PartitionEOF => {
                    (1, Some(Fetched::End(first.offset())))
                }
                Some(code) => {
                    let reason = String::from_utf8_lossy(first.value().unwrap_or_default());
                    (1, Some(Fetched::Error(ConsumerError::new(code, reason))))
                }
            };
            fetched.extend(item);
            rest = &rest[count..];
        }
        if messages.len() < most {
            self.cuts_seen.catch_up(finished_cuts);
        }
        queue.client.deferred_free.add(messages);
        fetched
    }

    /// Frees the records of a paused partition. librdkafka means to, but its purge stops at the marker that the
    /// pause has put at the front of the queue, and so they stay until someone reads past them.
    pub(crate) fn discard(&mut self) {
        let dropped = self.load();
        self.records.queue.client.prefetch.borrow_mut().note_dropped(dropped);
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
        let (TopicPartition { topic, partition }, buffers) = (&self.name, &self.records.queue.client.buffers);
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
