//! Stores the sends of a job and the offset after it together, or neither.

use std::sync::Arc;
use std::time::Duration;

use super::assigned_partition::AssignedPartition;
use super::{Dispatcher, Task};
use crate::error::{Error, TransactionError};
use crate::handler::Failure;
use crate::health::ProblemKind;
use crate::policy::commit_metadata::CommitMetadata;
use crate::policy::record_slice::RecordSlice;
use crate::policy::schedule::Outcome;
use crate::policy::window::Position;
use crate::policy::work::{Fault, Retry};
use crate::producer::{KafkaTemplate, SendScope, Transaction};
use crate::record::{RawRecord, TopicPartition};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// The subject of the problem that transactions are failing.
const SUBJECT: &str = "transactions";

/// Has every record of the job come again, with no attempt lost.
const NOTHING_DONE: Outcome<Failure> = Outcome { done_below: i64::MIN, fault: None };

/// The transaction that the handler calls of one job send in.
pub(crate) struct JobTransaction {
    transaction: Transaction,
    pub(crate) template: KafkaTemplate,
    sends: SendScope,
}

impl JobTransaction {
    pub(crate) async fn begin(
        dispatcher: &Arc<Dispatcher>,
        assigned: &AssignedPartition,
    ) -> Result<Self, Outcome<Failure>> {
        match assigned.unless_abandoned(dispatcher.context.template.begin()).await.ok_or(NOTHING_DONE)? {
            Ok(transaction) => {
                let (template, sends) = transaction.template().scoped();
                Ok(Self { transaction, template, sends })
            }
            Err(error) => {
                report(dispatcher, assigned, &error).await;
                Err(NOTHING_DONE)
            }
        }
    }

    /// Commits the records that `outcome` calls done. If the call that ended the job may have sent something
    /// (`tainted`), that cannot be taken out, so the transaction is aborted and they come again.
    pub(crate) async fn end(
        self,
        dispatcher: &Arc<Dispatcher>,
        Task { job, assigned, .. }: &Task,
        outcome: Outcome<Failure>,
        tainted: bool,
    ) -> Outcome<Failure> {
        let ending = async {
            let done = || {
                job.slices()
                    .flat_map(RecordSlice::iter)
                    .take_while(|record| record.offset() < outcome.done_below)
            };
            if let Err(error) = self.sends.confirmed().await
                && let Some(first) = done().next()
            {
                // One failed send fails the others too, so only a record that stands alone can be blamed.
                let alone = done().count() == 1 && !tainted;
                let (cause, culprit) = (Arc::new(Failure::send_failed(error)), alone.then(|| first.offset()));
                self.transaction.abort().await;
                return Outcome {
                    fault: Some(Fault { cause, culprit, retry: Retry::WithBackoff }),
                    ..NOTHING_DONE
                };
            }
            let Some(last) = done().last().filter(|_| !tainted) else {
                self.transaction.abort().await;
                return Outcome { fault: outcome.fault, ..NOTHING_DONE };
            };
            if !commit(dispatcher, assigned, self.transaction, last).await {
                return NOTHING_DONE;
            }
            for slice in job.slices() {
                (0..slice.count_below(outcome.done_below)).for_each(|index| assigned.settle(slice, index));
            }
            assigned.note_success();
            outcome
        };
        assigned.unless_abandoned(ending).await.unwrap_or(NOTHING_DONE)
    }
}

/// Commits a transaction with the offset after `last`, and says whether that is known to have worked.
pub(crate) async fn commit(
    dispatcher: &Arc<Dispatcher>,
    assigned: &AssignedPartition,
    transaction: Transaction,
    last: RawRecord<'_>,
) -> bool {
    let partition = TopicPartition::new(last.topic(), last.partition());
    let position = Position::after(last);
    let Some((member, incarnation)) = assigned.membership().await else {
        // The partition is no longer ours, or is about to restart.
        dispatcher.stop_dispatch(&[assigned.id]);
        transaction.abort().await;
        assigned.doubt();
        return false;
    };
    let metadata = CommitMetadata { incarnation, done_map: "" }.encode(position.offset);
    match transaction.commit(Some((member, partition, position, metadata))).await {
        Ok(()) => {
            assigned.note_stored(position);
            dispatcher.context.problems.withdraw(ProblemKind::Commit, SUBJECT);
            true
        }
        Err(error) => {
            // It may have been committed all the same. Only the group's offset can tell.
            dispatcher.stop_dispatch(&[assigned.id]);
            report(dispatcher, assigned, &error).await;
            assigned.doubt();
            false
        }
    }
}

/// Makes a failure known, and backs off. It is the cluster's failure, so it costs no record an attempt.
async fn report(dispatcher: &Arc<Dispatcher>, assigned: &AssignedPartition, error: &Error) {
    let context = &dispatcher.context;
    if matches!(error, Error::Config(_) | Error::Transaction(TransactionError::Refused(_))) {
        dispatcher.fail(ProblemKind::Fatal, error.to_string());
    } else {
        context.problems.raise(ProblemKind::Commit, SUBJECT, error.to_string());
        assigned.unless_abandoned(tokio::time::sleep(PAUSE_AFTER_FAILURE)).await;
    }
}
