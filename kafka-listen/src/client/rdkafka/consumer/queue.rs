//! A partition's own queue, drained in batches and copied into chunks.

use super::deferred_free::DeferredFree;
use super::log_position::LogPosition;
use super::message::{Message, MessageFields};
use super::prefetch::Prefetch;
use super::watched_queue::WatchedQueue;
use crate::client::consumer::{ConsumerError, Fetched};
use crate::client::rdkafka::ffi::ErrorKind;
use crate::client::rdkafka::internals::record_size::queued_bytes;
use crate::client::rdkafka::internals::zstd::CutsSeen;
use crate::policy::flow::{Load, Prefetched};
use crate::policy::window::Position;
use crate::record::{Chunk, ChunkBuilder, TopicPartition};

/// One unsettled record keeps its whole chunk in memory, so chunks end at about this size.
const CHUNK_BYTES: usize = 256 * 1024;

/// The records that librdkafka has fetched for one partition.
pub(super) struct PartitionQueue {
    name: TopicPartition,
    queue: WatchedQueue,
    pub(super) state: FetchState,
    pub(super) position: LogPosition,
    /// The size of the records that were taken last.
    record_bytes: Option<usize>,
    backlog: Option<Backlog>,
    cuts_seen: CutsSeen,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FetchState {
    Fetching,
    /// librdkafka's position cannot be trusted until it has been told ours.
    MustSeek,
    Paused,
    MustResume,
    /// librdkafka would read the new topic at the offsets of the deleted one.
    Recreated,
}

/// Measures how long the front of a queue has waited.
struct Backlog {
    /// What is left of the records that were queued when the measuring began.
    records: usize,
    /// The consumer's `chunk_bytes` at that time, plus what this partition has added to it since.
    chunk_bytes: usize,
}

impl PartitionQueue {
    pub(super) fn new(name: TopicPartition, queue: WatchedQueue, start: Option<Position>) -> Self {
        // librdkafka checks a position against the log's leader epochs when it seeks, but not when it starts.
        let needs_check = start.is_some_and(|start| start.offset > 0 && start.epoch >= 0);
        let state = if needs_check { FetchState::MustSeek } else { FetchState::Fetching };
        let (position, cuts_seen) = (LogPosition::new(start), CutsSeen::default());
        Self { name, queue, state, position, record_bytes: None, backlog: None, cuts_seen }
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(self.state, FetchState::Paused | FetchState::MustResume)
    }

    /// Costs no lock.
    pub(super) fn has_records(&self) -> bool {
        self.state == FetchState::Fetching && self.queue.may_have_messages()
    }

    /// A paused partition needs no mark, since a seek follows each resumption.
    pub(super) fn distrust(&mut self) {
        if self.state == FetchState::Fetching {
            (self.state, self.backlog) = (FetchState::MustSeek, None);
        }
    }

    /// librdkafka tells only the number of records in a queue, so their size is an estimate.
    pub(super) fn load(&self, prefetch: &Prefetch) -> Load {
        let records = self.queue.len();
        Load { records, bytes: records * self.record_bytes.unwrap_or(prefetch.record_bytes) }
    }

    pub(super) fn measure_backlog(
        &mut self,
        prefetch: &Prefetch,
        unsettled: usize,
    ) -> Prefetched<TopicPartition> {
        let (queued, chunk_bytes) = (self.load(prefetch), prefetch.chunk_bytes);
        let backlog = self.backlog.get_or_insert(Backlog { records: queued.records, chunk_bytes });
        let overtaken_by = chunk_bytes.wrapping_sub(backlog.chunk_bytes);
        Prefetched { partition: self.name.clone(), bytes: queued_bytes(queued), overtaken_by, unsettled }
    }

    /// Takes up to `most` records without waiting, in chunks of up to `chunk_records`.
    pub(super) fn drain(
        &mut self,
        most: usize,
        chunk_records: usize,
        prefetch: &mut Prefetch,
        deferred_free: &mut DeferredFree,
    ) -> Vec<Fetched> {
        let finished_cuts = prefetch.zstd().finished_cuts();
        let messages = self.queue.take(most);
        let fields: Vec<MessageFields> = messages.iter().map(Message::fields).collect();
        let (mut fetched, mut rest) = (Vec::new(), fields.as_slice());
        let mut taken = Load { records: messages.len(), bytes: 0 };
        while let Some(first) = rest.first() {
            let mut count = 1;
            match first.code.kind() {
                ErrorKind::NoError => {
                    let chunk = self.copy_chunk(&rest[..rest.len().min(chunk_records)]);
                    count = chunk.len();
                    let bytes = chunk.memory_bytes();
                    taken.bytes += bytes;
                    prefetch.note_taken(Load { records: count, bytes });
                    self.record_bytes = Some(prefetch.record_bytes);
                    self.backlog = self.backlog.take().and_then(|backlog| {
                        let records = backlog.records.checked_sub(count).filter(|left| *left > 0)?;
                        Some(Backlog { records, chunk_bytes: backlog.chunk_bytes.wrapping_add(bytes) })
                    });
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
            self.backlog = None;
        }
        deferred_free.add(messages, taken.records, queued_bytes(taken), prefetch.spare_bytes());
        fetched
    }

    /// Frees the records of a paused partition. librdkafka means to, but its purge stops at the marker that the
    /// pause has put at the front of the queue, and so they stay until someone reads past them.
    pub(super) fn discard(&mut self, prefetch: &mut Prefetch, deferred_free: &mut DeferredFree) {
        prefetch.note_gone(self.load(prefetch));
        while self.queue.may_have_messages() {
            self.drain(1, 1, prefetch, deferred_free);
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
