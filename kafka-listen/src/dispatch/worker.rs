//! A worker: a long-lived task, or a thread for a plain `fn`, that makes one handler call at a time.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tracing::Instrument;

use super::ack_state::AckState;
use super::context::Context;
use super::transaction::{self, JobTransaction};
use super::{Dispatcher, Task, caller};
use crate::ack::Acknowledgment;
use crate::codec::States;
use crate::config::Ordering;
use crate::handler::panic::catch;
use crate::handler::{Call, CallParts, CallSource, Failure, Slot};
use crate::health::ProblemKind;
use crate::policy::record_slice::{self, RecordSlice, RecordSlices};
use crate::policy::schedule::{Job, JobOutcome};
use crate::policy::work::{Fault, LaneId, LaneIds, Retry};
use crate::producer::KafkaTemplate;
use crate::record::RawRecord;

/// How long a worker stays with one partition, and keeps its runtime thread, before others get a turn.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// While calls return without waiting, the worker reads the clock once per this many.
const CALLS_PER_CLOCK_CHECK: usize = 16;

/// The most records of several lanes that a worker takes at once. The number doubles after each quick job.
const LONGEST_REACH: usize = 128;
const QUICK_JOB: Duration = Duration::from_micros(100);

const ALL_DONE: JobOutcome<Failure> = JobOutcome { done_below: i64::MAX, fault: None };

pub(crate) fn spawn(dispatcher: &Arc<Dispatcher>) {
    let context = &dispatcher.context;
    let work = caller::within(dispatcher, run(Arc::clone(dispatcher)));
    if !context.handler.needs().blocking {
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

/// Takes jobs from the dispatcher until the listener stops.
async fn run(dispatcher: Arc<Dispatcher>) {
    let context = &dispatcher.context;
    let (batch, blocking) = (context.handler.needs().batch, context.handler.needs().blocking);
    let mut worker =
        Worker { dispatcher: &dispatcher, slot: context.handler.slot(), blocking, waited: false };
    let (mut finished, mut reach) = (None, 1);
    let mut running_since = Instant::now();
    while let Some(task) = dispatcher.next_job(finished.take(), reach).await {
        if std::mem::take(&mut worker.waited) || blocking {
            running_since = task.taken_at;
        } else if task.taken_at - running_since > TIME_SLICE {
            tokio::task::yield_now().await;
            running_since = Instant::now();
        }
        let until = running_since.max(task.taken_at) + TIME_SLICE;
        let outcome = if batch {
            transaction::around(&dispatcher, &task, |transaction| worker.run_batch(&task, transaction)).await
        } else {
            transaction::around(&dispatcher, &task, |transaction| worker.run_each(&task, transaction, until))
                .await
        };
        if let (Some(fault), Some(first)) = (&outcome.fault, task.job.slices().next()) {
            context.log_fault(first, task.assigned.hops, task.job.tries(), fault);
        }
        // A blocked thread cannot return the rest of its job to the scheduler, so it takes one lane at a time.
        let was_quick = !worker.waited && !blocking && task.taken_at.elapsed() < QUICK_JOB;
        reach = if was_quick { LONGEST_REACH.min(2 * reach) } else { 1 };
        finished = Some((task.job, outcome));
    }
}

struct Worker<'a> {
    dispatcher: &'a Arc<Dispatcher>,
    slot: Box<dyn Slot>,
    blocking: bool,
    /// Whether a handler call of the current job has returned `Pending`.
    waited: bool,
}

impl Worker<'_> {
    /// The hot path: one call for each record of a job, with no lock and no allocation between them.
    async fn run_each(
        &mut self,
        task: &Task,
        transaction: Option<Arc<JobTransaction>>,
        until: Instant,
    ) -> JobOutcome<Failure> {
        let (context, job) = (&self.dispatcher.context, &task.job);
        let until = transaction.as_ref().map_or(until, |transaction| transaction.until);
        let (lane, first) = job.runs().next().expect("a job has work");
        let ack_state = AckState::new(task, [first.one(0)].into(), [lane].into(), transaction.is_none());
        let mut live = LiveCall::new(context, ack_state, transaction);
        let records = job.runs().flat_map(|(lane, run)| (0..run.len()).map(move |index| (lane, run, index)));
        let observed = context.telemetry.is_on();
        for (count, (lane, run, index)) in records.enumerate() {
            live.move_to(task, lane, run, index);
            let may_be_slow = self.waited || self.blocking || count % CALLS_PER_CLOCK_CHECK == 0;
            let time_is_up = count > 0 && may_be_slow && Instant::now() > until;
            let is_full = live.transaction.as_ref().is_some_and(|transaction| transaction.is_full());
            if time_is_up || is_full || job.is_narrowed() || self.dispatcher.is_interrupted(task) {
                return JobOutcome { done_below: run.get(index).offset(), fault: None };
            }
            if run.is_settled(index) {
                continue;
            }
            match self.is_wanted(task, run.get(index)) {
                Ok(true) => {}
                Ok(false) if live.ack_state.ignore() => continue,
                Ok(false) => return JobOutcome { done_below: run.get(index).offset(), fault: None },
                Err(fault) => return JobOutcome { done_below: run.get(index).offset(), fault: Some(fault) },
            }
            let outcome = if observed {
                self.observed_call(&live, Some(job)).await
            } else {
                self.call(&live, Some(job)).await
            };
            if let Some(outcome) = outcome {
                return outcome;
            }
            if let Some(room) = live.transaction.as_ref().and_then(|it| it.sends.take_room()) {
                task.assigned.unless_abandoned(room).await;
            }
        }
        ALL_DONE
    }

    async fn run_batch(
        &mut self,
        task: &Task,
        transaction: Option<Arc<JobTransaction>>,
    ) -> JobOutcome<Failure> {
        let mut slices = RecordSlices::new();
        for slice in task.job.slices() {
            for index in slice.unsettled() {
                match self.is_wanted(task, slice.get(index)) {
                    Ok(true) => record_slice::append(&mut slices, slice.one(index)),
                    Ok(false) => task.assigned.settle(slice, index),
                    Err(fault) => return JobOutcome { done_below: i64::MIN, fault: Some(fault) },
                }
            }
        }
        let lanes: LaneIds = task.job.runs().map(|(lane, _)| lane).collect();
        let mut ack_state = AckState::new(task, slices, lanes, transaction.is_none());
        ack_state.follow();
        if ack_state.slices.is_empty() || self.dispatcher.is_interrupted(task) {
            return JobOutcome { done_below: i64::MIN, fault: None };
        }
        let live = LiveCall::new(&self.dispatcher.context, ack_state, transaction);
        self.observed_call(&live, None).await.unwrap_or(ALL_DONE)
    }

    /// Whether a record is for the handler.
    #[inline]
    fn is_wanted(&self, task: &Task, record: RawRecord<'_>) -> Result<bool, Fault<Failure>> {
        let context = &self.dispatcher.context;
        match &context.listener.filter {
            // A record on a retry topic has already passed the filter on its source topic.
            _ if task.assigned.hops > 0 => Ok(context.recovery.is_our_retry(record)),
            _ if context.recovery.is_replay_for_another(record) => Ok(false),
            Some(filter) => catch(|| filter(record)).map_err(|panic| Fault {
                cause: Arc::new(panic),
                culprit: Some(record.offset()),
                retry: Retry::WithBackoff,
            }),
            None => Ok(true),
        }
    }

    /// [`Self::call`] with a span and metrics. It is separate so that a call without telemetry pays for neither.
    async fn observed_call(
        &mut self,
        live: &Arc<LiveCall>,
        job: Option<&Job<Failure>>,
    ) -> Option<JobOutcome<Failure>> {
        let (telemetry, ack_state) = (&self.dispatcher.context.telemetry, &live.ack_state);
        let observation =
            telemetry.begin_call(record_slice::records(&ack_state.slices), ack_state.len(), live.attempt());
        let outcome = self.call(live, job).instrument(observation.span.clone()).await?;
        match &outcome.fault {
            Some(Fault { cause, .. }) => observation.fail(cause.type_name(), cause),
            None => observation.fail("kafka_listen::Cancelled", &"the call was cancelled"),
        }
        Some(outcome)
    }

    /// Makes one handler call. Returns an outcome if the job cannot go on to its next record.
    ///
    /// If the call has to wait, other workers get the other lanes of `job`.
    #[inline]
    async fn call(
        &mut self,
        live: &Arc<LiveCall>,
        job: Option<&Job<Failure>>,
    ) -> Option<JobOutcome<Failure>> {
        let (settings, ack_state) = (&self.dispatcher.context.settings, &*live.ack_state);
        let timeout = settings.timeout.map(|timeout| (timeout, Instant::now()));
        self.slot.start(Call::of(live.clone()));
        let first_poll = poll_fn(|cx| Poll::Ready(self.slot.poll(cx))).await;
        if matches!(first_poll, Poll::Ready(Ok(())))
            && ack_state.work.get().is_none()
            && ack_state.succeed_at_once()
        {
            return None;
        }

        self.waited = true;
        let first_offset = ack_state.slices[0].first_offset();
        if let Some(job) = job.filter(|job| job.can_narrow() && settings.ordering != Ordering::Partition) {
            self.dispatcher.schedule(|scheduler, now| scheduler.narrow(job, first_offset, now));
        }
        let to_the_end = async {
            let result = complete(&mut *self.slot, Call::of(live.clone()), first_poll, timeout).await;
            ack_state.end(result).await
        };
        tokio::select! {
            biased;
            outcome = to_the_end => return outcome,
            () = ack_state.assigned.interrupted(&ack_state.slices) => {}
        }
        ack_state.cancel();
        self.slot.cancel();
        Some(JobOutcome { done_below: first_offset, fault: None })
    }
}

/// Runs the rest of a handler and the work after it, within the timeout.
async fn complete(
    slot: &mut dyn Slot,
    call: Call,
    first_poll: Poll<Result<(), Failure>>,
    timeout: Option<(Duration, Instant)>,
) -> Result<(), Failure> {
    let completing = call.complete(async {
        let Poll::Ready(result) = first_poll else { return poll_fn(|cx| slot.poll(cx)).await };
        result
    });
    let Some((timeout, started)) = timeout else { return completing.await };
    let result = tokio::time::timeout(timeout.saturating_sub(started.elapsed()), completing).await;
    result.unwrap_or_else(|_| {
        slot.cancel();
        Err(Failure::timed_out(timeout))
    })
}

/// The data of a worker's current [`Call`]. The worker reuses it for the next record, unless a handler has kept it.
struct LiveCall {
    context: Arc<Context>,
    /// In an `Arc` of its own, so that an acknowledgment that is kept does not keep the app's state alive.
    ack_state: Arc<AckState>,
    transaction: Option<Arc<JobTransaction>>,
    extensions: Mutex<States>,
}

impl LiveCall {
    fn new(
        context: &Arc<Context>,
        ack_state: AckState,
        transaction: Option<Arc<JobTransaction>>,
    ) -> Arc<Self> {
        let (context, ack_state) = (Arc::clone(context), Arc::new(ack_state));
        Arc::new(Self { context, ack_state, transaction, extensions: Mutex::default() })
    }

    /// Becomes the call for another record of the job, in place if nobody else has a reference to it.
    #[inline]
    fn move_to(self: &mut Arc<Self>, task: &Task, lane: LaneId, run: &RecordSlice, index: usize) {
        if let Some(live) = Arc::get_mut(self)
            && let Some(ack_state) = Arc::get_mut(&mut live.ack_state)
        {
            ack_state.slices[0].point_at(run, index);
            ack_state.lanes[0] = lane;
            ack_state.reset();
            ack_state.follow();
            *live.extensions.get_mut() = States::default();
        } else {
            let mut ack_state =
                AckState::new(task, [run.one(index)].into(), [lane].into(), self.transaction.is_none());
            ack_state.follow();
            *self = Self::new(&self.context, ack_state, self.transaction.clone());
        }
    }
}

#[async_trait]
impl CallSource for LiveCall {
    #[inline]
    fn parts(&self) -> CallParts<'_> {
        CallParts {
            slices: &self.ack_state.slices,
            group: &self.context.settings.group,
            states: &self.context.app.states,
            send_to: self.context.settings.send_to.as_ref(),
            extensions: &self.extensions,
            after_handler: &self.ack_state.work,
        }
    }

    fn attempt(&self) -> u32 {
        let AckState { slices, assigned, tries, .. } = &*self.ack_state;
        self.context.attempts_made(slices[0].get(0), assigned.hops, *tries).saturating_add(1)
    }

    fn template(&self) -> KafkaTemplate {
        if let Some(transaction) = &self.transaction {
            return transaction.template_for(self.ack_state.slices[0].first_offset());
        }
        self.context.app.template.in_scope(self.ack_state.scope())
    }

    fn acknowledgment(&self) -> Acknowledgment {
        Arc::clone(&self.ack_state).issue()
    }

    async fn confirmed(&self) -> Result<(), Failure> {
        if let Some(transaction) = &self.transaction {
            transaction.sends.confirmed().await.map_err(Failure::send_failed)?;
        }
        self.ack_state.confirmed().await
    }
}
