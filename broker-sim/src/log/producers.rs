//! What each idempotent producer last wrote, so that a retry is stored once and a gap is refused.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber};
use serde::{Deserialize, Serialize};

use crate::batch::Header;
use crate::error::Refusal;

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

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// Oldest first.
    batches: VecDeque<StoredBatch>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers(BTreeMap<i64, Producer>);

impl Producers {
    /// Decides whether a leader may append a batch. For a retry, returns the batch that is already stored.
    pub fn check(&self, header: &Header) -> Result<Option<StoredBatch>, Refusal> {
        // A producer whose batches have all expired may go on from any sequence.
        let Some(known) = self.0.get(&header.producer_id) else { return Ok(None) };
        let Header { producer_id: id, producer_epoch: epoch, base_sequence: sequence, .. } = *header;
        if epoch < known.epoch {
            let message = format!("Producer {id} sent epoch {epoch}, but has reached epoch {}.", known.epoch);
            return Err(Refusal::new(InvalidProducerEpoch, message));
        }
        let mut expected = 0;
        if epoch == known.epoch {
            for batch in &known.batches {
                if (batch.first_sequence, batch.last_sequence) == (sequence, header.last_sequence()) {
                    return Ok(Some(*batch));
                }
                expected = batch.last_sequence.wrapping_add(1) & i32::MAX;
            }
        }
        if sequence != expected {
            let message = format!("Producer {id} sent sequence {sequence} in epoch {epoch}, not {expected}.");
            return Err(Refusal::new(OutOfOrderSequenceNumber, message));
        }
        Ok(None)
    }

    /// A batch has been appended.
    pub fn note(&mut self, header: &Header) {
        if !header.has_producer() {
            return;
        }
        let producer = self.0.entry(header.producer_id).or_default();
        if producer.epoch != header.producer_epoch {
            *producer = Producer { epoch: header.producer_epoch, batches: VecDeque::new() };
        }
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

    /// The batches from which a new replica would learn the same.
    pub(super) fn base_offsets(&self) -> impl Iterator<Item = i64> {
        self.0.values().flat_map(|producer| &producer.batches).map(|batch| batch.base_offset)
    }

    /// Forgets the producers whose last batch is no later than `timestamp`.
    pub(super) fn expire(&mut self, timestamp: i64) {
        self.0.retain(|_, producer| producer.batches.back().is_some_and(|last| last.timestamp > timestamp));
    }
}
