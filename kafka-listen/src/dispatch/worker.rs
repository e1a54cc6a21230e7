//! A worker: a long-lived task, or a thread for a plain `fn`, that makes one handler call at a time.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::caller;
use super::delivery::Delivery;
use super::panic::catch;
use super::transaction::JobTransaction;
use super::{Dispatcher, Task};
use crate::handler::{Call, CallSource, Failure, Slot};
use crate::health::ProblemKind;
use crate::policy::record_slice::{self, RecordSlice, RecordSlices};
use crate::policy::schedule::{Job, Outcome};
use crate::policy::work::{Fault, Retry};
use crate::producer::{KafkaTemplate, enclosing};

/// How long a worker stays with one partition, and keeps its runtime thread, before others get a turn.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// How long a transaction takes more records, and so keeps its output from being read.
const TRANSACTION_SLICE: Duration = Duration::from_millis(100);

/// Calls between looks at the clock, while they return without waiting.
const CALLS_PER_CLOCK_CHECK: usize = 16;

/// The most records of several lanes that a worker takes at once. It works up to that while its jobs are quick.
const LONGEST_REACH: usize = 128;
const QUICK_JOB: Duration = Duration::from_micros(100);

const ALL_DONE: Outcome<Failure> = Outcome { done_below: i64::MAX, fault: None };

pub(crate) fn spawn(dispatcher: &Arc<Dispatcher>) {
    let context = &dispatcher.context;
    let blocking = context.handler.needs().blocking;
    let worker = Worker {
        dispatcher: Arc::clone(dispatcher),
        slot: context.handler.slot(),
        blocking,
        waited: false,
        tainted: false,
    };
    let work = caller::within(dispatcher, worker.run());
    if !blocking {
        context.runtime.spawn(work);
        return;
    }
    let runtime = context.runtime.clone();
    let spawned = std::thread::Builder::new().name("kafka-handler".to_owned()).spawn(move || {
        // Not the runtime's own `block_on`, inside which the handler could not block on a future itself.
        let _entered = runtime.enter();
        pollster::block_on(work);
    });
    if let Err(error) = spawned {
        dispatcher
            .fail(ProblemKind::Fatal, format!("cannot start a handler thread: {error}; lower `concurrency`"));
    }
}

struct Worker {
    dispatcher: Arc<Dispatcher>,
    slot: Box<dyn Slot + Send>,
    blocking: bool,
    /// A call of the current job had to wait.
    waited: bool,
    /// The call that ended the current job early had a template.
    tainted: bool,
}

impl Worker {
    async fn run(mut self) {
        let (mut finished, mut reach) = (None, 1);
        let mut running_since = Instant::now();
        while let Some(task) = self.dispatcher.next_job(finished.take(), reach).await {
            if std::mem::take(&mut self.waited) || self.blocking {
                running_since = task.taken_at;
            } else if task.taken_at - running_since > TIME_SLICE {
                tokio::task::yield_now().await;
                running_since = Instant::now();
            }
            let outcome = if self.dispatcher.context.settings.transactional {
                self.run_in_transaction(&task).await
            } else {
                self.run_job(&task, None, running_since.max(task.taken_at) + TIME_SLICE).await
            };
            if let (Some(fault), Some(first)) = (&outcome.fault, task.job.slices().next()) {
                self.dispatcher.context.log_fault(first, task.assigned.hops, task.job.tries(), fault);
            }
            // A thread that blocks could not give back the records that it holds up.
            let was_quick = !self.waited && !self.blocking && task.taken_at.elapsed() < QUICK_JOB;
            reach = if was_quick { LONGEST_REACH.min(2 * reach) } else { 1 };
            finished = Some((task.job, outcome));
        }
    }

    async fn run_in_transaction(&mut self, task: &Task) -> Outcome<Failure> {
        let transaction = match JobTransaction::begin(&self.dispatcher, &task.assigned).await {
            Ok(transaction) => transaction,
            Err(outcome) => return outcome,
        };
        self.tainted = false;
        let (template, until) = (transaction.template.clone(), Instant::now() + TRANSACTION_SLICE);
        let outcome = enclosing(self.run_job(task, Some(template), until)).await;
        transaction.end(&self.dispatcher, task, outcome, self.tainted).await
    }

    async fn run_job(
        &mut self,
        task: &Task,
        transaction: Option<KafkaTemplate>,
        until: Instant,
    ) -> Outcome<Failure> {
        if self.dispatcher.context.handler.needs().batch {
            self.run_batch(task, transaction).await
        } else {
            self.run_each(task, transaction, until).await
        }
    }

    /// The hot path: one call for each record of a run, with no lock and no allocation between them.
    async fn run_each(
        &mut self,
        task: &Task,
        transaction: Option<KafkaTemplate>,
        until: Instant,
    ) -> Outcome<Failure> {
        let Task { job, assigned, .. } = task;
        let first = job.slices().next().expect("a job has work");
        let mut delivery = Delivery::new(
            &self.dispatcher.context,
            assigned,
            [first.one(0)].into(),
            job.tries(),
            transaction,
        );
        let records = job.slices().flat_map(|run| (0..run.len()).map(move |index| (run, index)));
        let observed = self.dispatcher.context.telemetry.is_on();
        for (count, (run, index)) in records.enumerate() {
            let may_be_slow = self.waited || self.blocking || count % CALLS_PER_CLOCK_CHECK == 0;
            let time_is_up = count > 0 && may_be_slow && Instant::now() > until;
            if time_is_up || job.is_narrowed() || self.dispatcher.is_interrupted(task) {
                return Outcome { done_below: run.get(index).offset(), fault: None };
            }
            match self.is_for_the_handler(task, run, index) {
                Ok(true) => {}
                Ok(false) => continue,
                Err(fault) => return Outcome { done_below: run.get(index).offset(), fault: Some(fault) },
            }
            delivery.move_to(run, index);
            let outcome = if observed {
                self.observed_call(&delivery, Some(job)).await
            } else {
                self.call(&delivery, Some(job)).await
            };
            if let Some(outcome) = outcome {
                self.tainted = delivery.may_have_sent();
                return outcome;
            }
        }
        ALL_DONE
    }

    async fn run_batch(&mut self, task: &Task, transaction: Option<KafkaTemplate>) -> Outcome<Failure> {
        let Task { job, assigned, .. } = task;
        let mut slices = RecordSlices::new();
        for slice in job.slices() {
            for index in 0..slice.len() {
                match self.is_for_the_handler(task, slice, index) {
                    Ok(true) => record_slice::append(&mut slices, slice.one(index)),
                    Ok(false) => {}
                    Err(fault) => return Outcome { done_below: i64::MIN, fault: Some(fault) },
                }
            }
        }
        if slices.is_empty() || self.dispatcher.is_interrupted(task) {
            return Outcome { done_below: i64::MIN, fault: None };
        }
        let delivery = Delivery::new(&self.dispatcher.context, assigned, slices, job.tries(), transaction);
        let outcome = self.observed_call(&delivery, None).await;
        self.tainted = outcome.is_some() && delivery.may_have_sent();
        outcome.unwrap_or(ALL_DONE)
    }

    /// Whether a record is still to be handled. One that the listener does not want is settled here.
    #[inline]
    fn is_for_the_handler(
        &self,
        task: &Task,
        slice: &RecordSlice,
        index: usize,
    ) -> Result<bool, Fault<Failure>> {
        let (context, assigned) = (&self.dispatcher.context, &task.assigned);
        if slice.is_settled(index) {
            return Ok(false);
        }
        let record = || slice.get(index);
        let wanted = match &context.filter {
            // It passed the filter on its first topic.
            _ if assigned.hops > 0 => context.recovery.is_our_retry(record()),
            _ if context.recovery.is_replay_for_another(record()) => false,
            Some(filter) => catch(|| filter(record())).map_err(|panic| Fault {
                cause: Arc::new(panic),
                culprit: Some(record().offset()),
                retry: Retry::WithBackoff,
            })?,
            None => true,
        };
        if !wanted {
            assigned.settle(slice, index);
        }
        Ok(wanted)
    }

    /// [`Self::call`] in a span, and measured. It stands apart so that without telemetry a call pays for neither.
    async fn observed_call(
        &mut self,
        delivery: &Arc<Delivery>,
        run: Option<&Job<Failure>>,
    ) -> Option<Outcome<Failure>> {
        let (telemetry, ack_state) = (&self.dispatcher.context.telemetry, &delivery.ack_state);
        let observation = telemetry.begin_call(
            record_slice::records(&ack_state.slices),
            ack_state.len(),
            delivery.attempt(),
        );
        let outcome = self.call(delivery, run).instrument(observation.span.clone()).await?;
        match &outcome.fault {
            Some(Fault { cause, .. }) => observation.fail(cause.type_name(), cause),
            None => observation.fail("kafka_listen::Cancelled", &"the call was cancelled"),
        }
        Some(outcome)
    }

    /// Makes one handler call. Returns an outcome if the job cannot go on to its next record.
    ///
    /// If the call is one of a `run` and has to wait, other workers get the rest of that.
    #[inline]
    async fn call(
        &mut self,
        delivery: &Arc<Delivery>,
        run: Option<&Job<Failure>>,
    ) -> Option<Outcome<Failure>> {
        let ack_state = &*delivery.ack_state;
        let timeout = self.dispatcher.context.settings.timeout.map(|timeout| (timeout, Instant::now()));
        self.slot.start(Call::new(delivery.clone()));
        let first_poll = poll_fn(|cx| Poll::Ready(poll_handler(&mut *self.slot, cx))).await;
        if matches!(first_poll, Poll::Ready(Ok(()))) && ack_state.succeed_at_once() {
            return None;
        }

        self.waited = true;
        if let Some(job) =
            run.filter(|job| job.can_narrow() && !self.dispatcher.context.settings.transactional)
        {
            self.dispatcher
                .schedule(|scheduler, now| scheduler.narrow(job, ack_state.slices[0].first_offset(), now));
        }
        let slot = &mut *self.slot;
        let to_the_end = async {
            let result = match first_poll {
                Poll::Ready(result) => return ack_state.conclude(result).await,
                Poll::Pending => run_to_completion(slot, timeout).await,
            };
            if result.is_ok() && ack_state.succeed_at_once() {
                None
            } else {
                ack_state.conclude(result).await
            }
        };
        tokio::select! {
            biased;
            outcome = to_the_end => return outcome,
            () = ack_state.assigned.interrupted(&ack_state.slices) => {}
        }
        ack_state.cancel();
        cancel(&mut *self.slot);
        Some(Outcome { done_below: ack_state.slices[0].first_offset(), fault: None })
    }
}

async fn run_to_completion(
    slot: &mut (dyn Slot + Send),
    timeout: Option<(Duration, Instant)>,
) -> Result<(), Failure> {
    let handler = poll_fn(|cx| poll_handler(slot, cx));
    let Some((timeout, started)) = timeout else { return handler.await };
    let result = tokio::time::timeout(timeout.saturating_sub(started.elapsed()), handler).await;
    result.unwrap_or_else(|_| {
        cancel(slot);
        Err(Failure::timed_out(timeout))
    })
}

#[inline]
fn poll_handler(slot: &mut (dyn Slot + Send), cx: &mut task::Context<'_>) -> Poll<Result<(), Failure>> {
    catch(|| slot.poll(cx)).unwrap_or_else(|panic| {
        cancel(slot);
        Poll::Ready(Err(panic))
    })
}

/// Drops the handler's future. That runs the user's destructors, and the call has already failed if they panic.
fn cancel(slot: &mut (dyn Slot + Send)) {
    let _ = catch(|| slot.cancel());
}
