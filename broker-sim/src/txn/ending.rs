//! From a transaction's decision to its completion.

use kafka_protocol::ResponseError;

use super::transaction::{Partitions, State, Transaction};
use super::{Step, TxnCoordinator};
use crate::batch::Marker;
use crate::shard::{NEVER, Ticket};

/// How long a request waits for markers before its client is told to try again.
const LONGEST_WAIT_MS: i64 = 100;
const COMPLETION_RETRY_MS: i64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Until the decision is replicated, a failover could take it back, so no marker may be written.
    Replicating {
        end_offset: i64,
    },
    Due,
    Marking,
    /// The markers are written, and the record that says so has yet to be appended.
    Marked,
}

/// A marker that must be replicated in each of some partitions.
#[derive(Debug, Clone)]
pub(crate) struct Ending {
    pub id: String,
    pub marker: Marker,
    pub partitions: Vec<(String, i32)>,
}

/// Whether an attempt to write a marker was the last that is needed.
pub(crate) fn is_marker_settled(attempt: Result<(), ResponseError>) -> bool {
    // A partition that has seen a later epoch of the producer has had this marker.
    matches!(attempt, Ok(()) | Err(ResponseError::InvalidProducerEpoch))
}

impl TxnCoordinator {
    /// Each is handed out once, and its owner tries until it can call [`TxnCoordinator::markers_written`].
    pub fn take_endings(&mut self, coordinator_epoch: i32) -> Vec<Ending> {
        let due = self.endings.iter_mut().filter(|(_, stage)| **stage == Stage::Due);
        let endings = due.filter_map(|(id, stage)| {
            *stage = Stage::Marking;
            let transaction @ Transaction { producer, state, .. } = self.transactions.get(id)?;
            let committed = *state == State::PrepareCommit;
            let marker = Marker {
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                coordinator_epoch,
                committed,
            };
            Some(Ending { id: id.clone(), marker, partitions: transaction.partition_list() })
        });
        endings.collect()
    }

    pub fn markers_written(&mut self, step: &mut Step<'_>, id: &str) {
        self.endings.entry(id.to_owned()).and_modify(|stage| *stage = Stage::Marked);
        self.complete_marked(step);
    }

    /// Answers the ticket once the id's last transaction is complete, which is usually a moment after its
    /// producer has been told that it ended. That spares the producer a refusal and its pause before a retry.
    pub fn await_completion(&mut self, step: &mut Step<'_>, id: &str, ticket: Ticket) {
        if self.transactions.get(id).is_some_and(Transaction::is_ending) {
            self.waiting.push_back((step.now + LONGEST_WAIT_MS, id.to_owned(), ticket));
        } else {
            step.effects.replies.push((ticket, ()));
        }
    }

    pub(super) fn complete_marked(&mut self, step: &mut Step<'_>) {
        let marked = self.endings.iter().filter(|(_, stage)| **stage == Stage::Marked);
        let marked: Vec<String> = marked.map(|(id, _)| id.clone()).collect();
        // The log may refuse these records.
        self.next_completion_retry = if marked.is_empty() { NEVER } else { step.now + COMPLETION_RETRY_MS };
        for id in marked {
            let Some(ended) = self.transactions.get(&id) else { continue };
            let state = if ended.state == State::PrepareCommit {
                State::CompleteCommit
            } else {
                State::CompleteAbort
            };
            self.store(step, &id, Some(Transaction { state, partitions: Partitions::new(), ..*ended }));
            self.waiting.retain(|(_, awaited, ticket)| {
                step.effects.replies.extend((*awaited == id).then_some((*ticket, ())));
                *awaited != id
            });
        }
    }
}
