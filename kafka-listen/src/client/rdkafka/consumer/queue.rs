//! A partition's own queue, drained in batches and copied into chunks.

use std::cell::RefCell;
use std::rc::Rc;

use super::message::{Message, MessageFields};
use super::prefetch::{Prefetch, QueuedRecords};
use super::watched_queue::WatchedQueue;
use crate::client::consumer::{ConsumerError, Fetched};
use crate::client::rdkafka::ffi::ErrorKind;
use crate::client::rdkafka::internals::zstd::CutsSeen;
use crate::policy::flow::Load;
use crate::record::{Chunk, ChunkBuilder, TopicPartition};

/// One unsettled record keeps its whole chunk in memory, so chunks end at about this size.
const CHUNK_BYTES: usize = 256 * 1024;

/// The records that librdkafka has fetched for one partition.
pub(crate) struct PartitionQueue {
    name: TopicPartition,
    records: Rc<QueuedRecords>,
    prefetch: Rc<RefCell<Prefetch>>,
    cuts_seen: CutsSeen,
}

impl PartitionQueue {
    pub(super) fn new(name: TopicPartition, queue: WatchedQueue, prefetch: Rc<RefCell<Prefetch>>) -> Self {
        let records = prefetch.borrow_mut().add_queue(queue);
        Self { name, records, prefetch, cuts_seen: CutsSeen::default() }
    }

    /// Costs no lock.
    pub(crate) fn may_have_records(&self) -> bool {
        self.records.queue.may_have_messages()
    }

    /// The number of queued records, and an estimate of their size.
    pub(crate) fn load(&self) -> Load {
        self.prefetch.borrow().load(&self.records)
    }

    /// Takes up to `most` records without waiting, in chunks of up to `chunk_records`.
    pub(crate) fn drain(&mut self, most: usize, chunk_records: usize) -> Vec<Fetched> {
        let mut prefetch = self.prefetch.borrow_mut();
        let finished_cuts = prefetch.zstd().finished_cuts();
        let messages = self.records.queue.take(most);
        let fields: Vec<MessageFields> = messages.iter().map(Message::fields).collect();
        let (mut fetched, mut rest) = (Vec::new(), fields.as_slice());
        while let Some(first) = rest.first() {
            let mut count = 1;
            match first.code.kind() {
                ErrorKind::NoError => {
                    let chunk = self.copy_chunk(&rest[..rest.len().min(chunk_records)]);
                    count = chunk.len();
                    prefetch.note_taken(&self.records, Load { records: count, bytes: chunk.memory_bytes() });
                    fetched.push(Fetched::Records(chunk));
                }
                // librdkafka fetches the rest of a response that was cut short again.
                ErrorKind::BadCompression if self.cuts_seen.explains_error(prefetch.zstd()) => {}
                ErrorKind::PartitionEOF => fetched.push(Fetched::End(first.offset)),
                _ => {
                    let reason = String::from_utf8_lossy(first.value.unwrap_or_default());
                    fetched.push(Fetched::Error(ConsumerError::new(first.code, reason)));
                }
            }
            rest = &rest[count..];
        }
        if messages.len() < most {
            self.cuts_seen.catch_up(finished_cuts);
        }
        fetched
    }

    /// Frees the records of a paused partition. librdkafka means to, but its purge stops at the marker that the
    /// pause has put at the front of the queue, and so they stay until someone reads past them.
    pub(crate) fn discard(&mut self) {
        self.prefetch.borrow_mut().note_discarded(&self.records);
        while self.may_have_records() {
            self.drain(1, 1);
        }
    }

    /// Copies as many of `messages` as make one chunk. It measures them first, so that the chunk has little slack.
    fn copy_chunk(&self, messages: &[MessageFields]) -> Chunk {
        let (mut count, mut bytes, mut last_offset) = (0, 0, i64::MIN);
        for message in messages {
            if message.code.is_error() || message.offset <= last_offset || bytes >= CHUNK_BYTES {
                break;
            }
            (count, last_offset) = (count + 1, message.offset);
            bytes += ChunkBuilder::room_for(message.key, message.value, message.headers());
        }
        let mut chunk =
            ChunkBuilder::with_capacity(self.name.topic.clone(), self.name.partition, count, bytes);
        for message in &messages[..count] {
            let MessageFields { offset, timestamp, timestamp_type, leader_epoch, key, value, .. } = *message;
            chunk.push(offset, timestamp, timestamp_type, leader_epoch, key, value, message.headers());
        }
        chunk.finish()
    }
}
