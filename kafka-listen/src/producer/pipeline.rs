//! The producer that a template and its clones share, and the thread that runs their callbacks.
//!
//! ```text
//! send ─► producer ─► reporter thread ─► futures
//!   │                       └─► callback thread ─► callbacks
//!   └─ counted as in flight until it has resolved and its callback has run
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::future::{PendingSend, Pool, SendCallback, SendFuture};
use super::hooks::SendWatchers;
use super::in_flight::{InFlightSends, LinePosition, SendEntry};
use super::reporter;
use crate::client::producer::{
    Outgoing, Producer, ProducerFactory, RecordSender, SendOutcome, TransactionControl,
};
use crate::client::thread::spawn;
use crate::config::ProducerSettings;
use crate::error::{Error, SendError, Unsent};
use crate::record::TopicName;

/// How long one call of the producer's flush lasts, and so how long it can outlive the template's flush.
const FLUSH_STEP: Duration = Duration::from_millis(20);

/// How many callbacks run between two updates of the count of sends in flight.
const RELEASE_EVERY: usize = 1024;

pub(super) type Factory = Arc<dyn ProducerFactory<PendingSend>>;
pub(super) type SharedProducer = Arc<dyn Producer<PendingSend>>;

pub(super) struct Pipeline {
    pub(super) factory: Factory,
    pub(super) settings: ProducerSettings,
    /// Callbacks run in its context.
    runtime: Option<Handle>,
    /// The lock is held across the producer's `send`, so that sends are counted in the order of their records.
    pub(super) state: Mutex<PipelineState>,
    callbacks: Mutex<CallbackQueue>,
    callbacks_changed: Condvar,
    /// What was not sent, once a close is over.
    pub(super) closed: watch::Sender<Option<Vec<Unsent>>>,
}

#[derive(Default)]
pub(super) struct PipelineState {
    pub(super) in_flight: InFlightSends,
    /// `None` until a send needs a producer, and once the reporter has ended. Both threads run while there is one.
    pub(super) producer: Option<(SharedProducer, Box<dyn RecordSender<PendingSend>>)>,
    pub(super) pool: Pool,
    pub(super) phase: PipelinePhase,
}

/// The phase that ends the pipeline sooner is the lesser, and a pipeline only ever moves to a lesser one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PipelinePhase {
    /// The sends that have not resolved by then are failed.
    ClosingBy(Instant),
    /// Every template is gone. The sends that were made go on until they resolve.
    Abandoned,
    #[default]
    Open,
}

#[derive(Default)]
pub(super) struct CallbackQueue {
    pub(super) jobs: Vec<(SendCallback, SendOutcome, SendEntry)>,
    /// Once this is set, the callback thread runs the jobs that are left and ends.
    pub(super) has_ended: bool,
}

impl PipelineState {
    /// How many sends have no result yet, by topic.
    pub(super) fn unreported(&self) -> BTreeMap<TopicName, u64> {
        self.producer.as_ref().map(|(_, sender)| sender.unreported()).unwrap_or_default()
    }

    fn wake_producer(&self) {
        self.producer.iter().for_each(|(producer, _)| producer.wake());
    }
}

/// The templates' handle, which keeps a pipeline open. Its threads hold the pipeline itself, and do not.
pub(super) struct PipelineOwner(pub(super) Arc<Pipeline>);

impl PipelineOwner {
    /// The pipeline has no producer and no thread until it is connected, or gets its first send.
    pub(super) fn new(factory: Factory, settings: ProducerSettings, runtime: Option<Handle>) -> Self {
        let in_flight = InFlightSends::new(settings.queue, settings.line);
        let state = Mutex::new(PipelineState { in_flight, ..PipelineState::default() });
        let (callbacks, callbacks_changed, closed) = Default::default();
        let pipeline =
            Arc::new(Pipeline { factory, settings, runtime, state, callbacks, callbacks_changed, closed });
        #[cfg(feature = "testing")]
        if let Some(observer) = &pipeline.settings.properties.observer {
            observer.producers.add(Arc::<Pipeline>::downgrade(&pipeline));
        }
        Self(pipeline)
    }
}

impl Drop for PipelineOwner {
    fn drop(&mut self) {
        self.0.advance_to(PipelinePhase::Abandoned);
    }
}

impl Pipeline {
    /// Finds mistakes in the settings. It blocks.
    pub(super) fn check(self: &Arc<Self>) -> Result<(), Error> {
        Ok(self.factory.check(&self.settings.properties)?)
    }

    /// Makes the first producer ahead of any send, and blocks until the cluster has answered.
    pub(super) fn connect(self: &Arc<Self>) -> Result<(), Error> {
        let producer = self.factory.create(&self.settings.properties)?;
        if let Err(error) = producer.connect() {
            // Dropping the producer can wait for a name lookup, which must not delay the error.
            drop(spawn("kafka-close", move || drop(producer)));
            return Err(error);
        }
        self.start(&mut self.state.lock(), producer)
    }

    /// If this succeeds, it takes the `watchers`, which get the send's result later. The caller passes an error on to them.
    #[inline]
    pub(super) fn send(
        self: &Arc<Self>,
        record: &Outgoing<'_>,
        watchers: &mut SendWatchers,
    ) -> Result<SendFuture, SendError> {
        let (size, limit) = (record.size(), self.settings.max_record_bytes);
        if size > limit {
            let reason = format!("this client's `message.max.bytes` is {limit}");
            return Err(SendError::TooLarge { topic: record.topic.into(), size, reason });
        }
        let mut state = self.state.lock();
        if state.phase != PipelinePhase::Open {
            return Err(SendError::Closed);
        } else if state.in_flight.is_full_for(size as u64)
            && (!watchers.is_in_a_scope() || state.in_flight.is_full_for_handler(size as u64))
        {
            return Err(SendError::QueueFull);
        }
        let entry = state.in_flight.next_entry(size as u64);
        if state.producer.is_none() {
            self.start_on_demand(&mut state, record.topic)?;
        }
        let pending = state.pool.take(entry, std::mem::take(watchers), self);
        let (_, sender) = state.producer.as_mut().expect("the pipeline has started");
        sender.send(record, Arc::clone(&pending)).inspect_err(|_| *watchers = pending.watchers.clone())?;
        let position = state.in_flight.admit(entry);
        drop(state);
        Ok(SendFuture::sent(pending, position))
    }

    #[cold]
    fn start_on_demand(self: &Arc<Self>, state: &mut PipelineState, topic: &str) -> Result<(), SendError> {
        let producer = self.factory.create(&self.settings.properties).map_err(Error::from);
        producer.and_then(|producer| self.start(state, producer)).map_err(|error| {
            let reason = format!("no producer can be made: {error}");
            SendError::Failed { topic: topic.into(), reason, possibly_written: false }
        })
    }

    /// Puts a producer to use. It starts both threads, or neither.
    fn start(self: &Arc<Self>, state: &mut PipelineState, producer: SharedProducer) -> Result<(), Error> {
        let [for_reports, for_callbacks] = [Arc::clone(self), Arc::clone(self)];
        let (both_started, have_both_started) = mpsc::channel();
        spawn("kafka-callbacks", move || {
            have_both_started.recv().into_iter().for_each(|()| for_callbacks.run_callbacks());
        })?;
        let polled = Arc::clone(&producer);
        spawn("kafka-reports", move || reporter::run(&for_reports, &polled))?;
        state.producer = Some((Arc::clone(&producer), producer.sender()));
        let _ = both_started.send(());
        Ok(())
    }

    /// Callbacks have a thread of their own, so that one which is slow or waits for a send holds up no future.
    fn run_callbacks(&self) {
        let _entered = self.runtime.as_ref().map(Handle::enter);
        let (mut jobs, mut entries) = (Vec::new(), Vec::new());
        loop {
            let mut queue = self.callbacks.lock();
            self.callbacks_changed.wait_while(&mut queue, |queue| queue.jobs.is_empty() && !queue.has_ended);
            std::mem::swap(&mut queue.jobs, &mut jobs);
            drop(queue);
            if jobs.is_empty() {
                return;
            }
            for (left, (callback, outcome, entry)) in (0..jobs.len()).rev().zip(jobs.drain(..)) {
                callback.run(outcome);
                entries.push(entry);
                if left % RELEASE_EVERY == 0 {
                    self.state.lock().in_flight.release(&entries);
                    entries.clear();
                }
            }
        }
    }

    /// Changes the queue of callbacks under one lock, so that no other job comes between those that it adds.
    pub(super) fn change_callbacks<R>(&self, change: impl FnOnce(&mut CallbackQueue) -> R) -> R {
        let mut queue = self.callbacks.lock();
        let result = change(&mut queue);
        if !queue.jobs.is_empty() || queue.has_ended {
            drop(queue);
            self.callbacks_changed.notify_one();
        }
        result
    }

    /// Queues a callback that was added after its send had resolved. It counts as a send, so a flush waits for it.
    pub(super) fn call_back_late(
        &self,
        callback: SendCallback,
        outcome: SendOutcome,
    ) -> Option<LinePosition> {
        let mut state = self.state.lock();
        let entry = state.in_flight.next_entry(0);
        let position = state.in_flight.admit(entry);
        drop(state);
        let mut job = Some((callback, outcome, entry));
        self.change_callbacks(|queue| queue.jobs.extend(job.take_if(|_| !queue.has_ended)));
        if let Some((callback, outcome, _)) = job {
            callback.run(outcome);
            self.state.lock().in_flight.release(&[entry]);
        }
        position
    }

    pub(super) fn transactions_while_open(&self) -> Option<Arc<dyn TransactionControl>> {
        let state = self.state.lock();
        let (producer, _) = state.producer.as_ref().filter(|_| state.phase == PipelinePhase::Open)?;
        Arc::clone(producer).transactions()
    }

    /// Says whether the send at `position` has room. If not, `waker` is woken when it has.
    pub(super) fn wait_for(&self, position: LinePosition, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        let was_pacing = state.in_flight.is_pacing();
        let has_room = state.in_flight.wait_for(position, waker);
        // The reporter widens the pace if few reports come, so from now on it must not sleep for long.
        if !was_pacing && state.in_flight.is_pacing() {
            state.wake_producer();
        }
        has_room
    }

    /// Has the sends so far go out without lingering. Unless they have all ended, it returns a channel that closes then.
    pub(super) fn flush(&self) -> Option<oneshot::Receiver<()>> {
        let mut state = self.state.lock();
        let (flushed, lingers) =
            (state.in_flight.flush(), self.settings.properties.get("linger.ms") != Some("0"));
        if let Some((producer, _)) = state.producer.as_ref().filter(|_| lingers) {
            let (producer, mut done) = (Arc::downgrade(producer), state.in_flight.flush()?);
            drop(state);
            // If this thread cannot start, the flush still ends once `linger.ms` has passed.
            drop(spawn("kafka-flush", move || {
                while done.try_recv() == Err(oneshot::error::TryRecvError::Empty)
                    && producer.upgrade().is_some_and(|producer| !producer.flush(FLUSH_STEP))
                {
                }
            }));
        }
        flushed
    }

    pub(super) fn begin_close(&self, deadline: Instant) {
        self.advance_to(PipelinePhase::ClosingBy(deadline));
        self.flush();
    }

    /// Waits for a close that has begun, and returns what was not sent.
    pub(super) async fn closed(&self) -> Vec<Unsent> {
        let mut closed = self.closed.subscribe();
        closed.wait_for(Option::is_some).await.ok().and_then(|unsent| unsent.clone()).unwrap_or_default()
    }

    fn advance_to(&self, phase: PipelinePhase) {
        let mut state = self.state.lock();
        state.phase = state.phase.min(phase);
        if state.producer.is_none() {
            // There is no reporter to finish the close, and no send to wait for.
            self.closed.send_modify(|closed| _ = closed.get_or_insert_default());
        }
        state.wake_producer();
    }
}

#[cfg(feature = "testing")]
impl crate::config::observer::ObservedProducer for Pipeline {
    fn unconfirmed(&self) -> Option<BTreeMap<TopicName, u64>> {
        let state = self.state.lock();
        (state.producer.is_some() && !state.in_flight.is_empty()).then(|| state.unreported())
    }

    fn close_now(&self) {
        self.begin_close(Instant::now());
    }
}
