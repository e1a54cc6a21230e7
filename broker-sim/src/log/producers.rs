//! What each producer last wrote to a partition, and which of their transactions are open.
//!
//! This state detects duplicate batches, refuses sequence gaps and old epochs, and gives the last stable
//! offset. It has no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use kafka_protocol::ResponseError::{
    InvalidProducerEpoch, InvalidTxnState, OutOfOrderSequenceNumber, TransactionCoordinatorFenced,
};
use serde::{Deserialize, Serialize};

use crate::batch::{Header, Marker};
use crate::error::ApiError;

/// A producer has at most this many batches in flight to a partition.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredBatch {
    first_sequence: i32,
    last_sequence: i32,
    pub base_offset: i64,
    pub end_offset: i64,
    pub timestamp: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct StoredMarker {
    offset: i64,
    coordinator_epoch: i32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerStateEntry {
    pub epoch: i16,
    /// The timestamp of the producer's last batch or marker.
    pub timestamp: i64,
    /// The first offset of its open transaction.
    pub open_since: Option<i64>,
    /// The producer's latest batches in this epoch, oldest first.
    batches: VecDeque<StoredBatch>,
    last_marker: Option<StoredMarker>,
}

impl ProducerStateEntry {
    pub fn last_sequence(&self) -> Option<i32> {
        self.batches.back().map(|batch| batch.last_sequence)
    }

    pub fn coordinator_epoch(&self) -> Option<i32> {
        self.last_marker.map(|marker| marker.coordinator_epoch)
    }

    fn check_epoch(&self, id: i64, epoch: i16) -> Result<(), ApiError> {
        if epoch >= self.epoch {
            return Ok(());
        }
        let message = format!("Producer {id} sent epoch {epoch}, but has reached epoch {}.", self.epoch);
        Err(ApiError::new(InvalidProducerEpoch, message))
    }
}

/// A transaction that wrote to the partition, and was aborted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AbortedTxn {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
    /// No transaction that ends after this marker starts below this offset.
    pub stable_offset: i64,
}

/// Taken before a leader asks the coordinator whether a batch belongs to a transaction. A marker that arrives
/// meanwhile makes the answer stale, and the batch would then open a transaction that nobody ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Verification {
    is_open: bool,
    last_marker: Option<StoredMarker>,
}

impl Verification {
    /// False if the transaction is already open in this partition.
    pub fn is_needed(&self) -> bool {
        !self.is_open
    }
}

/// The earliest batch with which an unknown producer has tried to start a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FirstAttempt {
    epoch: i16,
    sequence: i32,
    time: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerStates {
    known: BTreeMap<i64, ProducerStateEntry>,
    /// The first offsets of the open transactions.
    open: BTreeSet<i64>,
    /// The first offset and the marker's offset of each transaction whose marker may not be replicated yet.
    ending: VecDeque<(i64, i64)>,
    /// An unknown producer may start at any sequence. Without these entries, its second batch could overtake
    /// its first while the first one's verification is being retried.
    #[serde(skip)]
    first_attempts: BTreeMap<i64, FirstAttempt>,
}

impl ProducerStates {
    pub fn iter(&self) -> impl Iterator<Item = (i64, &ProducerStateEntry)> {
        self.known.iter().map(|(&id, producer)| (id, producer))
    }

    /// Decides whether a leader may append a batch. For a retry, returns the batch that is already stored.
    pub fn check(&self, header: &Header) -> Result<Option<StoredBatch>, ApiError> {
        let Header { producer_id: id, producer_epoch: epoch, base_sequence: sequence, .. } = *header;
        let out_of_order = |expected: i32| {
            let message = format!("Producer {id} sent sequence {sequence} in epoch {epoch}, not {expected}.");
            Err(ApiError::new(OutOfOrderSequenceNumber, message))
        };
        // A producer whose batches have all expired may go on from any sequence.
        let Some(known) = self.known.get(&id) else {
            let overtaken = self.first_attempts.get(&id).filter(|first| first.sequence < sequence);
            return overtaken.map_or(Ok(None), |first| out_of_order(first.sequence));
        };
        known.check_epoch(id, epoch)?;
        if header.has_sequence() {
            let mut expected = 0;
            for batch in known.batches.iter().filter(|_| epoch == known.epoch) {
                if (batch.first_sequence, batch.last_sequence) == (sequence, header.last_sequence()) {
                    return Ok(Some(*batch));
                }
                expected = batch.last_sequence.wrapping_add(1) & i32::MAX;
            }
            if sequence != expected {
                return out_of_order(expected);
            }
        }
        if known.open_since.is_some() && !header.is_transactional() {
            let message = format!("Producer {id} has an open transaction, and sent a batch outside it.");
            return Err(ApiError::new(InvalidTxnState, message));
        }
        Ok(None)
    }

    /// Decides whether a leader may append a marker.
    pub fn check_marker(&self, marker: &Marker) -> Result<(), ApiError> {
        let Some(known) = self.known.get(&marker.producer_id) else { return Ok(()) };
        known.check_epoch(marker.producer_id, marker.producer_epoch)?;
        if known.coordinator_epoch() > Some(marker.coordinator_epoch) {
            let message = format!("A later coordinator has written for producer {}.", marker.producer_id);
            return Err(ApiError::new(TransactionCoordinatorFenced, message));
        }
        Ok(())
    }

    pub fn start_verification(&mut self, header: &Header, now: i64) -> Verification {
        if !self.known.contains_key(&header.producer_id) {
            let this =
                FirstAttempt { epoch: header.producer_epoch, sequence: header.base_sequence, time: now };
            let first = self.first_attempts.entry(header.producer_id).or_insert(this);
            if this.epoch > first.epoch || (this.epoch == first.epoch && this.sequence < first.sequence) {
                *first = this;
            }
        }
        self.verification(header)
    }

    /// Checks that a verification is still valid. Call it just before the append, after the coordinator has
    /// answered if `started` needed that.
    pub fn check_verification(&self, header: &Header, started: Verification) -> Result<(), ApiError> {
        let current = self.verification(header);
        if current.is_open || (started.is_needed() && started == current) {
            return Ok(());
        }
        if let Some(known) = self.known.get(&header.producer_id) {
            known.check_epoch(header.producer_id, header.producer_epoch)?;
        }
        Err(ApiError::new(InvalidTxnState, "The transaction ended before the batch could be added to it."))
    }

    fn verification(&self, header: &Header) -> Verification {
        let known = self.known.get(&header.producer_id);
        Verification {
            is_open: known.is_some_and(|it| it.open_since.is_some() && it.epoch == header.producer_epoch),
            last_marker: known.and_then(|it| it.last_marker),
        }
    }

    /// Records that a data batch has been appended.
    pub fn note(&mut self, header: &Header) {
        if !header.has_producer() || header.is_control() {
            return;
        }
        let producer = self.touch(header.producer_id, header.producer_epoch, header.max_timestamp);
        if header.has_sequence() {
            if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.pop_front();
            }
            producer.batches.push_back(StoredBatch {
                first_sequence: header.base_sequence,
                last_sequence: header.last_sequence(),
                base_offset: header.base_offset,
                end_offset: header.next_offset(),
                timestamp: header.max_timestamp,
            });
        }
        if header.is_transactional() && producer.open_since.is_none() {
            producer.open_since = Some(header.base_offset);
            self.open.insert(header.base_offset);
        }
    }

    /// Records that a marker has been appended at `offset`. Returns the transaction if the marker aborted
    /// one.
    pub fn note_marker(&mut self, marker: &Marker, offset: i64, timestamp: i64) -> Option<AbortedTxn> {
        let producer = self.touch(marker.producer_id, marker.producer_epoch, timestamp);
        producer.last_marker = Some(StoredMarker { offset, coordinator_epoch: marker.coordinator_epoch });
        let first_offset = producer.open_since.take()?;
        self.open.remove(&first_offset);
        self.ending.push_back((first_offset, offset));
        (!marker.committed).then(|| AbortedTxn {
            producer_id: marker.producer_id,
            first_offset,
            marker_offset: offset,
            stable_offset: self.first_open().unwrap_or(offset + 1),
        })
    }

    fn touch(&mut self, id: i64, epoch: i16, timestamp: i64) -> &mut ProducerStateEntry {
        self.first_attempts.remove(&id);
        let producer = self.known.entry(id).or_default();
        if producer.epoch != epoch {
            producer.batches.clear();
        }
        (producer.epoch, producer.timestamp) = (epoch, timestamp);
        producer
    }

    pub(super) fn first_open(&self) -> Option<i64> {
        self.open.first().copied()
    }

    /// Every record below this offset is replicated, and so is its transaction's marker, if it has one.
    pub fn last_stable_offset(&self, high_watermark: i64) -> i64 {
        let unreplicated = self.ending.iter().rev().take_while(|(_, marker)| *marker >= high_watermark);
        unreplicated.map(|(first, _)| *first).chain(self.first_open()).fold(high_watermark, i64::min)
    }

    /// Forgets the transactions whose markers are below the high watermark.
    pub(super) fn replicated(&mut self, high_watermark: i64) {
        self.ending.drain(..self.ending.partition_point(|(_, marker)| *marker < high_watermark));
    }

    /// The base offsets of the batches that a new replica needs in order to rebuild this state.
    pub(super) fn base_offsets(&self) -> impl Iterator<Item = i64> {
        self.known.values().flat_map(|producer| {
            let batches = producer.batches.iter().map(|batch| batch.base_offset);
            batches.chain(producer.last_marker.map(|marker| marker.offset))
        })
    }

    /// Forgets the producers that have no open transaction, and have written nothing later than `timestamp`.
    pub(super) fn expire(&mut self, timestamp: i64) {
        self.known.retain(|_, producer| producer.open_since.is_some() || producer.timestamp > timestamp);
        self.first_attempts.retain(|_, first| first.time > timestamp);
    }
}
