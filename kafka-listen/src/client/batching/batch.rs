//! Copies of records that wait to be sent or confirmed, in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::client::producer::Outgoing;
use crate::error::SendError;
use crate::record::{Headers, epoch_millis};

/// The most that Kafka's format adds to a record of less than 1 MB that has no headers.
const RECORD_OVERHEAD: usize = 21;

/// The least that Kafka's format adds to a header.
const HEADER_OVERHEAD: usize = 2;

pub(super) struct Batch<T> {
    pub(super) state: BatchState,
    pub(super) search: Option<InvalidSearch>,
    /// From `start` on, the key and the value of each record.
    bytes: Vec<u8>,
    start: usize,
    records: VecDeque<QueuedRecord<T>>,
    size: usize,
}

#[derive(Debug, Clone)]
pub(super) enum BatchState {
    Unsent,
    /// It was purged on its way to `leader`. It is unwritten if a later lookup finds that its partition still has that one.
    InDoubt {
        leader: i32,
        since: Instant,
    },
    /// It waits only so that the sends of its partition resolve in order.
    Failed(SendError),
}

/// Marks a part of a batch that was refused as invalid, and is halved until the record at fault is alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum InvalidSearch {
    Ongoing,
    /// An invalid record has been found. If this part is refused too, that was not the only one, so all are invalid.
    Over,
}

struct QueuedRecord<T> {
    token: Arc<T>,
    made_at: Instant,
    /// This and the next three are negative for none.
    timestamp: i64,
    partition: i32,
    key_length: i32,
    value_length: i32,
    size: u32,
    headers: Headers,
}

/// About what a record takes in a batch that is not compressed.
#[inline]
pub(super) fn size_in_batch(record: &Outgoing<'_>) -> usize {
    let headers = if record.headers.is_empty() { 0 } else { record.headers.len() };
    record.size() + RECORD_OVERHEAD + headers * HEADER_OVERHEAD
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self {
            state: BatchState::Unsent,
            search: None,
            bytes: Vec::new(),
            start: 0,
            records: VecDeque::new(),
            size: 0,
        }
    }
}

impl<T> Batch<T> {
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn first_size(&self) -> usize {
        self.records[0].size as usize
    }

    pub(super) fn first_token(&self) -> &T {
        &self.records[0].token
    }

    pub(super) fn made_at(&self) -> Instant {
        self.records[0].made_at
    }

    /// `size` is the record's [`size_in_batch`].
    #[inline]
    pub(super) fn push(&mut self, record: &Outgoing<'_>, size: usize, token: Arc<T>, made_at: Instant) {
        let mut copy = |field: Option<&[u8]>| {
            self.bytes.extend_from_slice(field.unwrap_or_default());
            field.map_or(-1, |bytes| bytes.len() as i32)
        };
        let (key_length, value_length) = (copy(record.key), copy(record.value));
        // A clone of a received record's headers would keep its whole chunk in memory.
        let headers =
            if record.headers.is_empty() { Headers::new() } else { record.headers.iter().collect() };
        self.records.push_back(QueuedRecord {
            token,
            made_at,
            timestamp: record.timestamp.unwrap_or(-1),
            partition: record.partition.unwrap_or(-1),
            key_length,
            value_length,
            size: size as u32,
            headers,
        });
        self.size += size;
    }

    /// How many of the first records fit in `bytes`. The very first always does.
    pub(super) fn count_within(&self, bytes: usize) -> usize {
        if self.size <= bytes {
            return self.len();
        }
        let mut total = 0;
        let fits = |record: &&QueuedRecord<T>| {
            total += record.size as usize;
            total <= bytes
        };
        self.records.iter().take_while(fits).count().max(1)
    }

    /// How many of the first records meet a condition on when they were made, which must hold for older ones too.
    pub(super) fn count_made(&self, condition: impl Fn(Instant) -> bool) -> usize {
        self.records.partition_point(|record| condition(record.made_at))
    }

    /// Takes the first `count` records out, as a batch that is unsent.
    pub(super) fn take(&mut self, count: usize) -> Self {
        if count == self.len() {
            return Self { state: BatchState::Unsent, ..std::mem::take(self) };
        }
        let records: VecDeque<_> = self.records.drain(..count).collect();
        let length: usize =
            records.iter().map(|it| (it.key_length.max(0) + it.value_length.max(0)) as usize).sum();
        let size = records.iter().map(|record| record.size as usize).sum();
        let bytes = self.bytes[self.start..][..length].to_vec();
        self.start += length;
        self.size -= size;
        Self { state: BatchState::Unsent, search: self.search, bytes, start: 0, records, size }
    }

    /// Each record with its token and the time of its send. That time is also its timestamp, unless it has one.
    pub(super) fn iter<'a>(
        &'a self,
        topic: &'a str,
    ) -> impl ExactSizeIterator<Item = (Outgoing<'a>, &'a Arc<T>, Instant)> {
        let (now, wall_time, mut rest) = (Instant::now(), SystemTime::now(), &self.bytes[self.start..]);
        self.records.iter().map(move |record| {
            let mut next = |length: i32| rest.split_off(..usize::try_from(length).ok()?);
            let (key, value) = (next(record.key_length), next(record.value_length));
            let timestamp = match record.timestamp {
                ..0 => epoch_millis(wall_time - now.duration_since(record.made_at)),
                given => given,
            };
            let (partition, headers) = (Some(record.partition).filter(|it| *it >= 0), &record.headers);
            let outgoing = Outgoing { topic, partition, timestamp: Some(timestamp), key, value, headers };
            (outgoing, &record.token, record.made_at)
        })
    }

    pub(super) fn into_tokens(self) -> impl Iterator<Item = Arc<T>> {
        self.records.into_iter().map(|record| record.token)
    }
}
