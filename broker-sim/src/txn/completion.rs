//! From a transaction's decision to its completion.

use kafka_protocol::ResponseError;

use super::transaction::{Transaction, TxnPartitions, TxnState};
use super::{TxnCoordinator, TxnStep};
use crate::batch::Marker;
use crate::shard::{NEVER, RequestId};

/// How long a request waits for markers before its client is told to try again.
const LONGEST_WAIT_MS: i64 = 100;
const COMPLETION_RETRY_MS: i64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CompletionStage {
    /// The decision is not replicated yet. A failover could lose it, so no marker may be written.
    Replicating {
        end_offset: i64,
    },
    Due,
    WritingMarkers,
    /// The markers are written, and the CompleteCommit or CompleteAbort record has yet to be appended.
    MarkersWritten,
}

/// A transaction's marker, and the partitions in which it must be replicated.
#[derive(Debug, Clone)]
pub(crate) struct PendingMarkers {
    pub id: String,
    pub marker: Marker,
    pub partitions: Vec<(String, i32)>,
}

/// Whether the result of a marker write means that no retry is needed.
pub(crate) fn is_marker_settled(attempt: Result<(), ResponseError>) -> bool {
    // A partition that has seen a later epoch of the producer already has this marker.
    matches!(attempt, Ok(()) | Err(ResponseError::InvalidProducerEpoch))
}

impl TxnCoordinator {
    /// Takes the markers that are due. Each is returned once, and the caller must retry until it can call
    /// [`TxnCoordinator::markers_written`].
    pub fn take_pending_markers(&mut self, coordinator_epoch: i32) -> Vec<PendingMarkers> {
        let due = self.completions.iter_mut().filter(|(_, stage)| **stage == CompletionStage::Due);
        let completions = due.filter_map(|(id, stage)| {
            *stage = CompletionStage::WritingMarkers;
            let transaction @ Transaction { producer, state, .. } = self.transactions.get(id)?;
            let committed = *state == TxnState::PrepareCommit;
            let marker = Marker {
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                coordinator_epoch,
                committed,
            };
            Some(PendingMarkers { id: id.clone(), marker, partitions: transaction.partition_list() })
        });
        completions.collect()
    }

    pub fn markers_written(&mut self, step: &mut TxnStep<'_>, id: &str) {
        self.completions.entry(id.to_owned()).and_modify(|stage| *stage = CompletionStage::MarkersWritten);
        self.complete_marked(step);
    }

    /// Answers the request once the id's last transaction is complete, which is usually just after its EndTxn
    /// response. This saves the producer a CONCURRENT_TRANSACTIONS error and the back-off before its retry.
    pub fn await_completion(&mut self, step: &mut TxnStep<'_>, id: &str, request_id: RequestId) {
        if self.transactions.get(id).is_some_and(Transaction::is_prepared) {
            self.waiting.push_back((step.now + LONGEST_WAIT_MS, id.to_owned(), request_id));
        } else {
            step.effects.replies.push((request_id, ()));
        }
    }

    pub(super) fn complete_marked(&mut self, step: &mut TxnStep<'_>) {
        let marked = self.completions.iter().filter(|(_, stage)| **stage == CompletionStage::MarkersWritten);
        let marked: Vec<String> = marked.map(|(id, _)| id.clone()).collect();
        // Schedule a retry, in case the log refuses these records.
        self.next_completion_retry = if marked.is_empty() { NEVER } else { step.now + COMPLETION_RETRY_MS };
        for id in marked {
            let Some(ended) = self.transactions.get(&id) else { continue };
            let state = if ended.state == TxnState::PrepareCommit {
                TxnState::CompleteCommit
            } else {
                TxnState::CompleteAbort
            };
            self.store(step, &id, Some(Transaction { state, partitions: TxnPartitions::new(), ..*ended }));
            self.waiting.retain(|(_, awaited, request_id)| {
                step.effects.replies.extend((*awaited == id).then_some((*request_id, ())));
                *awaited != id
            });
        }
    }
}
