//! Exactly-once: one Kafka transaction stores the sends of a job and the offset after it, or neither.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::assigned_partition::AssignedPartition;
use super::{Dispatcher, Task};
use crate::error::{Error, TransactionError};
use crate::handler::Failure;
use crate::health::ProblemKind;
use crate::policy::commit_metadata::CommitMetadata;
use crate::policy::record_slice::RecordSlice;
use crate::policy::schedule::JobOutcome;
use crate::policy::window::Position;
use crate::policy::work::{Fault, Retry};
use crate::producer::{KafkaTemplate, ScopedSends, Transaction, enclosing};
use crate::record::{RawRecord, TopicPartition};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// How long a transaction accepts further records. Its output cannot be read until it commits.
const TIME_SLICE: Duration = Duration::from_millis(100);

/// How much a transaction sends before it accepts no further records. Calls do not wait for their sends, so without
/// this, small batches on a long link could keep every transaction from ending within its timeout.
const MOST_BYTES: usize = 2 << 20;

/// The key under which health reports failing transactions.
const SUBJECT: &str = "transactions";

/// Every record of the job comes again, and none loses an attempt.
const NOTHING_DONE: JobOutcome<Failure> = JobOutcome { done_below: i64::MIN, fault: None };

/// The transaction that the handler calls of one job send in.
pub(crate) struct JobTransaction {
    /// No further call starts after this time.
    pub(crate) until: Instant,
    template: KafkaTemplate,
    pub(crate) sends: Arc<ScopedSends>,
    /// The offset of the last call that took the template, or -1.
    last_sender: AtomicI64,
}

impl JobTransaction {
    pub(crate) fn is_full(&self) -> bool {
        self.template.bytes_in_transaction() >= MOST_BYTES
    }

    /// The template for the call whose first record is at `offset`.
    pub(crate) fn template_for(&self, offset: i64) -> KafkaTemplate {
        self.last_sender.fetch_max(offset, SeqCst);
        self.template.clone()
    }
}

/// Runs the handler calls of a job: in a transaction if the listener is transactional, and otherwise with none.
pub(crate) async fn around<Calls: Future<Output = JobOutcome<Failure>>>(
    dispatcher: &Arc<Dispatcher>,
    task: &Task,
    calls: impl FnOnce(Option<Arc<JobTransaction>>) -> Calls,
) -> JobOutcome<Failure> {
    let (context, assigned) = (&dispatcher.context, &task.assigned);
    if !context.settings.transactional {
        return calls(None).await;
    }
    let transaction = match assigned.unless_abandoned(context.app.template.begin()).await {
        Some(Ok(transaction)) => transaction,
        Some(Err(error)) => {
            report(dispatcher, assigned, &error).await;
            return NOTHING_DONE;
        }
        None => return NOTHING_DONE,
    };
    let ((template, sends), until) = (transaction.template().scoped(), Instant::now() + TIME_SLICE);
    let shared = Arc::new(JobTransaction { until, template, sends, last_sender: AtomicI64::new(-1) });
    let outcome = enclosing(calls(Some(Arc::clone(&shared)))).await;
    assigned
        .unless_abandoned(end(dispatcher, task, transaction, &shared, outcome))
        .await
        .unwrap_or(NOTHING_DONE)
}

/// Commits the records that `outcome` reports as done, or aborts so that they come again.
async fn end(
    dispatcher: &Arc<Dispatcher>,
    Task { job, assigned, .. }: &Task,
    transaction: Transaction,
    shared: &JobTransaction,
    outcome: JobOutcome<Failure>,
) -> JobOutcome<Failure> {
    // A call that is not done may have sent something, and only an abort takes that out of the transaction.
    let must_abort = shared.last_sender.load(SeqCst) >= outcome.done_below;
    let done =
        || job.slices().flat_map(RecordSlice::iter).take_while(|record| record.offset() < outcome.done_below);
    // The offset can go out while the records are in flight, but a failure of either then fails the other too. So that
    // is done only after a success, and a job whose sends fail in that way comes again to find out who is to blame.
    let overlaps = assigned.is_committing_well.swap(false, SeqCst) && !must_abort;
    if !overlaps
        && let Err(error) = shared.sends.confirmed().await
        && let Some(first) = done().next()
    {
        // One failed send fails the others too, so a record is blamed only if no other could have sent.
        let alone = done().count() == 1 && !must_abort;
        let (cause, culprit) = (Arc::new(Failure::send_failed(error)), alone.then(|| first.offset()));
        transaction.abort().await;
        return JobOutcome {
            fault: Some(Fault { cause, culprit, retry: Retry::WithBackoff }),
            ..NOTHING_DONE
        };
    }
    let Some(last) = done().last().filter(|_| !must_abort) else {
        transaction.abort().await;
        return JobOutcome { fault: outcome.fault, ..NOTHING_DONE };
    };
    let Some(with_offset) = add_offset(dispatcher, assigned, transaction, last).await else {
        return NOTHING_DONE;
    };
    if overlaps && shared.sends.confirmed().await.is_err() {
        if let Ok(transaction) = with_offset {
            transaction.abort().await;
        }
        return NOTHING_DONE;
    }
    if !finish(dispatcher, assigned, with_offset, last).await {
        return NOTHING_DONE;
    }
    assigned.is_committing_well.store(true, SeqCst);
    for slice in job.slices() {
        (0..slice.count_below(outcome.done_below)).for_each(|index| assigned.settle(slice, index));
    }
    assigned.note_success();
    outcome
}

/// Commits a transaction with the offset after `last`, and says whether that is known to have worked.
pub(crate) async fn commit(
    dispatcher: &Arc<Dispatcher>,
    assigned: &AssignedPartition,
    transaction: Transaction,
    last: RawRecord<'_>,
) -> bool {
    match add_offset(dispatcher, assigned, transaction, last).await {
        Some(with_offset) => finish(dispatcher, assigned, with_offset, last).await,
        None => false,
    }
}

/// Adds the offset after `last`. Returns `None`, after an abort, if the member may not commit it.
async fn add_offset(
    dispatcher: &Arc<Dispatcher>,
    assigned: &AssignedPartition,
    transaction: Transaction,
    last: RawRecord<'_>,
) -> Option<Result<Transaction, Error>> {
    let partition = TopicPartition::new(last.topic(), last.partition());
    let position = Position::after(last);
    let Some((member, incarnation)) = assigned.membership().await else {
        // The partition is no longer ours, or is about to restart.
        dispatcher.stop_dispatch(&[assigned.id]);
        transaction.abort().await;
        assigned.doubt();
        return None;
    };
    let metadata = CommitMetadata { incarnation, done_map: "" }.encode(position.offset);
    Some(transaction.with_offset((member, partition, position, metadata)).await)
}

/// Commits a transaction that has the offset after `last`, or reports why it could not take that offset.
async fn finish(
    dispatcher: &Arc<Dispatcher>,
    assigned: &AssignedPartition,
    with_offset: Result<Transaction, Error>,
    last: RawRecord<'_>,
) -> bool {
    match async { with_offset?.commit().await }.await {
        Ok(()) => {
            assigned.note_stored(Position::after(last));
            dispatcher.context.problems.withdraw(ProblemKind::Commit, SUBJECT);
            true
        }
        Err(error) => {
            // The transaction may have been committed despite the error. Only the group's committed offset can tell.
            dispatcher.stop_dispatch(&[assigned.id]);
            report(dispatcher, assigned, &error).await;
            assigned.doubt();
            false
        }
    }
}

/// Reports a failed transaction, and backs off. The cluster is at fault, so no record loses an attempt.
async fn report(dispatcher: &Arc<Dispatcher>, assigned: &AssignedPartition, error: &Error) {
    let context = &dispatcher.context;
    if matches!(error, Error::Config(_) | Error::Transaction(TransactionError::Refused(_))) {
        dispatcher.fail(ProblemKind::Fatal, error.to_string());
    } else {
        context.problems.raise(ProblemKind::Commit, SUBJECT, error.to_string());
        assigned.unless_abandoned(tokio::time::sleep(PAUSE_AFTER_FAILURE)).await;
    }
}
