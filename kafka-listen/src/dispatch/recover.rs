//! Settles a record that has used up its attempts, through a retry topic, a recoverer or `on_failure`.

use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::transaction;
use super::{Dispatcher, Task};
use crate::config::OnFailure;
use crate::handler::panic::catch_async;
use crate::handler::{Failure, Recoverer};
use crate::health::ProblemKind;
use crate::policy::record_slice::RecordSlice;
use crate::policy::schedule::JobOutcome;
use crate::policy::work::{Fault, PendingRecovery, RecoveryRoute, Retry};
use crate::producer::Transaction;
use crate::record::{RawRecord, TopicPartition};
use crate::telemetry::GivenUp;

/// A send may be retried for minutes before it fails. After this long, health says that it is waiting.
const REPORT_AFTER: Duration = Duration::from_secs(10);

/// Recovers the one record of a job, and returns the job to the scheduler.
pub(crate) async fn run(dispatcher: Arc<Dispatcher>, task: Task) {
    let slice = task.job.slices().next().expect("a job has work");
    let recovery = task.job.recovery().expect("the dispatcher has checked");
    let fault = tokio::select! {
        biased;
        () = task.assigned.interrupted(slice::from_ref(slice)) => None,
        fault = settle(&dispatcher, &task, slice, recovery) => fault,
    };
    // The scheduler drops the record if it is settled. Otherwise it schedules the recovery again.
    let outcome = JobOutcome { done_below: i64::MIN, fault };
    dispatcher.schedule(|scheduler, now| scheduler.finish(task.job, outcome, now));
}

async fn settle(
    dispatcher: &Arc<Dispatcher>,
    Task { job, assigned, .. }: &Task,
    slice: &RecordSlice,
    PendingRecovery { route, cause }: &PendingRecovery<Failure>,
) -> Option<Fault<Failure>> {
    let (context, record) = (&*dispatcher.context, slice.get(0));
    let name = TopicPartition::new(record.topic(), record.partition()).to_string();
    let offset = record.offset();
    if slice.is_settled(0) {
        return None; // A late acknowledgment has already settled the record.
    }
    if *route == RecoveryRoute::GiveUp && context.ends_with(OnFailure::Stop) {
        dispatcher.fail(ProblemKind::Halted, format!("stopped at offset {offset} of {name}: {cause}"));
        return None;
    }

    let attempts = context.attempts_made(record, assigned.hops, job.tries());
    let action = Action::for_record(context, *route);
    let (done, given_up) = action.describe();
    let mut acting = pin!(action.perform(context, record, assigned.hops, attempts, cause));
    let report_problem = |why: &dyn std::fmt::Display| {
        let message = format!("offset {offset} of {name} cannot be {done}: {why}");
        context.problems.raise(ProblemKind::Recovery, &name, message);
    };
    let result = match tokio::time::timeout(REPORT_AFTER, &mut acting).await {
        Ok(result) => result,
        Err(_) => {
            report_problem(&format_args!("no answer after {REPORT_AFTER:?}, and still waiting"));
            acting.await
        }
    };
    let open = match result {
        Ok(open) => open,
        Err(failure) => {
            report_problem(&failure);
            return Some(Fault {
                cause: Arc::new(failure),
                culprit: Some(offset),
                retry: Retry::WithBackoff,
            });
        }
    };
    if let Some(open) = open
        && !transaction::commit(dispatcher, assigned, open, record).await
    {
        return None;
    }
    if let Some(how) = given_up {
        context.telemetry.gave_up(record.topic(), how);
    }
    assigned.settle(slice, 0);
    context.problems.withdraw(ProblemKind::Recovery, &name);
    let (listener, error) = (&context.id, cause.to_string());
    let (topic, partition) = (record.topic(), record.partition());
    match action {
        Action::Retry(_) => {
            tracing::info!(listener, %topic, partition, offset, attempts, ?error, "a record was {done}")
        }
        _ => tracing::error!(listener, %topic, partition, offset, attempts, ?error, "a record was {done}"),
    }
    None
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Retry(usize),
    Recover(&'a dyn Recoverer),
    DeadLetter,
    Skip,
}

impl<'a> Action<'a> {
    fn for_record(context: &'a Context, route: RecoveryRoute) -> Self {
        match (route, &context.listener.recoverer) {
            (RecoveryRoute::RetryTopic(hop), _) => Self::Retry(hop),
            (RecoveryRoute::GiveUp, Some(recoverer)) => Self::Recover(&**recoverer),
            (RecoveryRoute::GiveUp, None) if context.ends_with(OnFailure::Skip) => Self::Skip,
            (RecoveryRoute::GiveUp, None) => Self::DeadLetter,
        }
    }

    /// The action's wording in messages, and its label in the metric of records that were given up on.
    fn describe(self) -> (&'static str, Option<GivenUp>) {
        match self {
            Self::Retry(_) => ("sent to a retry topic", None),
            Self::Recover(_) => ("handed to the recoverer", Some(GivenUp::Recovered)),
            Self::DeadLetter => ("dead-lettered", Some(GivenUp::DeadLettered)),
            Self::Skip => ("skipped", Some(GivenUp::Skipped)),
        }
    }

    /// For a transactional listener, returns the open transaction in which the record was forwarded.
    async fn perform(
        self,
        context: &Context,
        record: RawRecord<'_>,
        hops: usize,
        attempts: u32,
        cause: &Failure,
    ) -> Result<Option<Transaction>, Failure> {
        match self {
            Self::Retry(hop) => {
                context.recovery.retry(record, hop, attempts, cause).await.map_err(Failure::new)
            }
            Self::DeadLetter => context.recovery.dead_letter(record, hops, cause).await.map_err(Failure::new),
            Self::Recover(recoverer) => {
                let _turn = context.recoverer_turns.acquire().await;
                let recovering = async { recoverer.recover(record.into(), cause.clone()).await };
                catch_async(recovering).await?.map(|()| None).map_err(Failure::new)
            }
            Self::Skip => Ok(None),
        }
    }
}
