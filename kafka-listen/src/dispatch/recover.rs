//! Settles a record that has used up its attempts, through a retry topic, a recoverer or `on_failure`.

use std::fmt::Display;
use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::assigned_partition::{AssignedPartition, Sends};
use super::context::Context;
use super::transaction;
use super::{Dispatcher, Task};
use crate::config::OnFailure;
use crate::handler::Failure;
use crate::handler::panic::catch_async;
use crate::health::ProblemKind;
use crate::policy::record_slice::RecordSlice;
use crate::policy::schedule::JobOutcome;
use crate::policy::unconfirmed::CallId;
use crate::policy::work::{Fault, Handled, HandledAs, LaneId, PendingRecovery, RecoveryRoute, Retry};
use crate::producer::SendCounter;
use crate::record::TopicPartition;
use crate::recovery::{Copied, SentCopy};
use crate::telemetry::GivenUp;

/// A send may be retried for minutes before it fails. After this long, health says that it is waiting.
const REPORT_AFTER: Duration = Duration::from_secs(10);

/// The scheduler drops the record if it is settled. Otherwise it schedules the recovery again.
const NOT_DONE: JobOutcome<Failure> = JobOutcome { done_below: i64::MIN, fault: None };

/// Recovers the one record of a job, and returns the job to the scheduler.
pub(crate) async fn run(dispatcher: Arc<Dispatcher>, task: Task) {
    let (context, assigned) = (&dispatcher.context, &task.assigned);
    let (lane, slice) = task.job.runs().next().expect("a job has work");
    let PendingRecovery { route, cause } = task.job.recovery().expect("the dispatcher has checked");
    let call = assigned.follow(&[lane]).unwrap_or_else(|| assigned.with_sends(|sends| sends.calls.open()));
    let recovering = Recovering {
        context: Arc::clone(context),
        assigned: Arc::clone(assigned),
        record: slice.clone(),
        call,
        action: Action::for_record(context, *route),
        attempts: context.attempts_made(slice.get(0), assigned.hops, task.job.tries()),
        cause: Arc::clone(cause),
    };
    let outcome = tokio::select! {
        biased;
        () = assigned.interrupted(slice::from_ref(slice)) => NOT_DONE,
        outcome = recovering.run(&dispatcher, &task, lane) => outcome,
    };
    assigned.with_sends(|sends| sends.release(call));
    dispatcher.schedule(|scheduler, now| scheduler.finish(task.job, outcome, now));
}

/// One try at recovering one record. It takes its place among the partition's unconfirmed calls, as a handler's does.
struct Recovering {
    context: Arc<Context>,
    assigned: Arc<AssignedPartition>,
    record: RecordSlice,
    call: CallId,
    action: Action,
    attempts: u32,
    cause: Arc<Failure>,
}

impl Recovering {
    async fn run(self, dispatcher: &Arc<Dispatcher>, task: &Task, lane: LaneId) -> JobOutcome<Failure> {
        let (Task { job, assigned, .. }, call) = (task, self.call);
        // A late acknowledgment may have settled the record.
        if self.record.is_settled(0) || dispatcher.is_interrupted(task) {
            return NOT_DONE;
        }
        let may_run_ahead = job.tries().failures == 0
            && !matches!(self.action, Action::Stop)
            && assigned.with_sends(|sends| sends.calls.may_run_ahead(call));
        if !may_run_ahead && assigned.confirmed(call).await.is_err() {
            return NOT_DONE;
        }
        let (record, offset) = (self.record.clone(), self.record.first_offset());
        if let Action::Stop = self.action {
            let reason = format!("stopped at offset {offset} of {}: {}", self.partition(), self.cause);
            dispatcher.fail(ProblemKind::Halted, reason);
            return NOT_DONE;
        }

        match self.watch(self.perform(may_run_ahead)).await {
            Ok(Copied::Sent(copy)) => {
                assigned.begin(call.0);
                dispatcher.context.runtime.spawn(self.await_copy(copy));
            }
            Ok(Copied::Confirmed(open)) => {
                if let Some(open) = open
                    && !transaction::commit(dispatcher, assigned, open, record.get(0)).await
                {
                    return NOT_DONE;
                }
                self.report_done();
            }
            Err(failure) => {
                self.report_problem(&failure);
                let fault =
                    Fault { cause: Arc::new(failure), culprit: Some(offset), retry: Retry::WithBackoff };
                return JobOutcome { fault: Some(fault), ..NOT_DONE };
            }
        }
        let kind = HandledAs::Recovery(job.recovery().expect("the dispatcher has checked").clone());
        let handled = Handled { records: [record].into(), was_alone: true, tries: job.tries(), kind };
        let queue = |sends: &mut Sends| sends.calls.queue(call, &[lane], handled, true);
        if assigned.with_sends(queue) { JobOutcome { done_below: i64::MAX, fault: None } } else { NOT_DONE }
    }

    /// For a transactional listener, returns the open transaction in which the record was forwarded.
    async fn perform(&self, may_run_ahead: bool) -> Result<Copied, Failure> {
        let Self { context, assigned, attempts, cause, .. } = self;
        let (record, recovery) = (self.record.get(0), &context.recovery);
        match self.action {
            Action::Retry(hop) => {
                recovery.retry(record, hop, *attempts, cause, may_run_ahead).await.map_err(Failure::new)
            }
            Action::DeadLetter => {
                recovery.dead_letter(record, assigned.hops, cause, may_run_ahead).await.map_err(Failure::new)
            }
            Action::Recover => {
                let recoverer = context.listener.recoverer.as_ref().expect("the action was chosen for it");
                let _turn = context.recoverer_turns.acquire().await;
                let recovering = async { recoverer.recover(record.into(), Failure::clone(cause)).await };
                catch_async(recovering).await?.map(|()| Copied::Confirmed(None)).map_err(Failure::new)
            }
            Action::Skip | Action::Stop => Ok(Copied::Confirmed(None)),
        }
    }

    /// Waits for a copy while its lane goes on. The send ends last, so logs and metrics are ahead of the commit.
    async fn await_copy(self, copy: SentCopy) {
        let confirmed = self.watch(self.context.recovery.confirmed(copy));
        let Some(result) = self.assigned.unless_abandoned(confirmed).await else { return };
        match &result {
            Ok(()) => self.report_done(),
            Err(error) => self.report_problem(error),
        }
        self.assigned.end(self.call.0, result.as_ref().err());
    }

    /// Awaits `work`, and reports a problem if that takes long and the record is the first that its lane waits for.
    async fn watch<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if let Ok(result) = tokio::time::timeout(REPORT_AFTER, &mut work).await {
                return result;
            }
            if !self.assigned.with_sends(|sends| sends.calls.has_earlier(self.call)) {
                self.report_problem(&format_args!("no answer after {REPORT_AFTER:?}, and still waiting"));
            }
        }
    }

    fn report_problem(&self, why: &dyn Display) {
        let (name, offset, (done, _)) =
            (self.partition(), self.record.first_offset(), self.action.describe());
        let message = format!("offset {offset} of {name} cannot be {done}: {why}");
        self.context.problems.raise(ProblemKind::Recovery, &name, message);
    }

    fn report_done(&self) {
        let Self { context, action, attempts, cause, .. } = self;
        let (record, (done, given_up)) = (self.record.get(0), action.describe());
        if let Some(how) = given_up {
            context.telemetry.gave_up(record.topic(), how);
        }
        context
            .problems
            .withdraw_if(|kind, subject| kind == ProblemKind::Recovery && subject == self.partition());
        let (listener, topic, partition, offset) =
            (&context.id, record.topic(), record.partition(), record.offset());
        match action {
            Action::Retry(_) => {
                tracing::info!(listener, %topic, partition, offset, attempts, error = ?cause.to_string(), "a record was {done}")
            }
            _ => {
                tracing::error!(listener, %topic, partition, offset, attempts, error = ?cause.to_string(), "a record was {done}")
            }
        }
    }

    fn partition(&self) -> String {
        let record = self.record.get(0);
        TopicPartition::new(record.topic(), record.partition()).to_string()
    }
}

#[derive(Clone, Copy)]
enum Action {
    Retry(usize),
    Recover,
    DeadLetter,
    Skip,
    Stop,
}

impl Action {
    fn for_record(context: &Context, route: RecoveryRoute) -> Self {
        match route {
            RecoveryRoute::RetryTopic(hop) => Self::Retry(hop),
            RecoveryRoute::GiveUp if context.listener.recoverer.is_some() => Self::Recover,
            RecoveryRoute::GiveUp if context.ends_with(OnFailure::Skip) => Self::Skip,
            RecoveryRoute::GiveUp if context.ends_with(OnFailure::Stop) => Self::Stop,
            RecoveryRoute::GiveUp => Self::DeadLetter,
        }
    }

    /// The action's wording in messages, and its label in the metric of records that were given up on.
    fn describe(self) -> (&'static str, Option<GivenUp>) {
        match self {
            Self::Retry(_) => ("sent to a retry topic", None),
            Self::Recover => ("handed to the recoverer", Some(GivenUp::Recovered)),
            Self::DeadLetter => ("dead-lettered", Some(GivenUp::DeadLettered)),
            Self::Skip => ("skipped", Some(GivenUp::Skipped)),
            Self::Stop => ("stopped at", None),
        }
    }
}
