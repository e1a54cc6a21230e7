//! The producer that a template and its clones share.
//!
//! ```text
//! send ─► librdkafka ─► reporter thread ─► futures
//!   │                         └─► callback thread ─► callbacks
//!   └─ counted as in flight until it has resolved and its callback has run
//! ```
//!
//! While there is no producer, sends wait in the gate, and the reporter has one made for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::callbacks::{self, Callbacks, Job};
use super::hooks::Watchers;
use super::in_flight::{InFlightSends, Place, Turn};
use super::pending::{Callback, Outcome, Pending};
use super::pool::Pool;
use super::waiting::WaitingSend;
use super::{SendFuture, SendScope, reporter};
use crate::client::rdkafka::producer::{Outgoing, Producer, Sender};
use crate::client::thread::{on_thread, spawn};
use crate::config::ProducerSettings;
use crate::error::{Error, SendError, Unsent};

/// How long one push against `linger.ms` lasts, and so how long it can outlive its flush.
const HURRY_STEP: Duration = Duration::from_millis(20);

pub(super) struct Pipeline {
    pub(super) settings: ProducerSettings,
    /// Callbacks run in its context.
    runtime: Option<Handle>,
    /// Held across the call into librdkafka, so that the order of the sends in flight is the order of the records.
    pub(super) gate: Mutex<Gate>,
    /// Wakes a reporter that has no producer to poll.
    pub(super) changed: Condvar,
    pub(super) callbacks: Callbacks,
    /// The first send that failed in the open transaction, if this producer has those.
    pub(super) first_failure: Mutex<Option<SendError>>,
    /// What was not sent, once a close is over.
    pub(super) closed: watch::Sender<Option<Vec<Unsent>>>,
}

pub(super) struct Gate {
    pub(super) in_flight: InFlightSends,
    /// `None` until a send needs a producer, again after a fatal error, and once the reporter has ended.
    pub(super) sender: Option<Sender<Pending>>,
    /// The sends that were made while there was no sender, in order.
    pub(super) waiting: VecDeque<WaitingSend>,
    pub(super) pending_pool: Pool,
    pub(super) phase: Phase,
    /// Whether the reporter and the callback thread are running.
    pub(super) is_served: bool,
}

impl Gate {
    /// The sends that have no result yet, by topic.
    pub(super) fn unreported(&self) -> impl Iterator<Item = Unsent> {
        let mut waiting = BTreeMap::new();
        self.waiting.iter().for_each(|send| *waiting.entry(send.topic().clone()).or_default() += 1);
        let waiting = waiting.into_iter().map(|(topic, records)| Unsent { topic, records });
        self.sender.iter().flat_map(Sender::unreported).chain(waiting)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Every template is gone. What was sent goes on until it resolves.
    Abandoned,
    /// What has not resolved by then is failed.
    ClosingBy(Instant),
}

/// The templates' hold on the pipeline. Futures and threads hold the pipeline itself, and do not keep it open.
pub(super) struct Owner(pub(super) Arc<Pipeline>);

impl Owner {
    /// Checks the settings. The pipeline has no producer and no thread until its first send.
    pub(super) async fn unconnected(settings: ProducerSettings) -> Result<Self, Error> {
        // librdkafka checks settings only when it makes a client. With no address, this one connects to nothing.
        let mut properties = settings.properties.clone();
        properties.set("bootstrap.servers", "");
        on_thread(move |_| Ok(Producer::<Pending>::new(&properties).map(drop)?)).await?;
        Ok(Self::new(settings, Handle::try_current().ok(), None))
    }

    pub(super) async fn connect(settings: ProducerSettings) -> Result<Self, Error> {
        let runtime = Handle::try_current().ok();
        on_thread(move |_| Self::connect_here(settings, runtime)).await
    }

    /// Blocks. Callbacks run in the context of `runtime`.
    pub(super) fn connect_here(settings: ProducerSettings, runtime: Option<Handle>) -> Result<Self, Error> {
        let producer = Producer::new(&settings.properties)?;
        if let Err(error) = producer.connect(&settings.properties) {
            // Destroying it can wait on a name lookup, which must not delay the error.
            drop(spawn("kafka-close", move || drop(producer)));
            return Err(error);
        }
        let owner = Self::new(settings, runtime, Some(Sender::new(producer)));
        owner.0.start_threads(&mut owner.0.gate.lock())?;
        Ok(owner)
    }

    fn new(settings: ProducerSettings, runtime: Option<Handle>, sender: Option<Sender<Pending>>) -> Self {
        let gate = Gate {
            in_flight: InFlightSends::new(settings.queue, settings.line),
            sender,
            waiting: VecDeque::new(),
            pending_pool: Pool::default(),
            phase: Phase::Open,
            is_served: false,
        };
        let pipeline = Arc::new(Pipeline {
            settings,
            runtime,
            gate: Mutex::new(gate),
            changed: Condvar::new(),
            callbacks: Callbacks::default(),
            first_failure: Mutex::default(),
            closed: watch::Sender::new(None),
        });
        #[cfg(feature = "testing")]
        crate::config::observer::enrol(
            pipeline.settings.properties.get("bootstrap.servers"),
            Arc::clone(&pipeline),
        );
        Self(pipeline)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.move_on(|phase| if phase == Phase::Open { Phase::Abandoned } else { phase });
    }
}

impl Pipeline {
    /// On success the scope hears of the result later. An error is the caller's to pass on.
    #[inline]
    pub(super) fn send(
        self: &Arc<Self>,
        record: &Outgoing<'_>,
        scope: Option<&SendScope>,
        watchers: &Watchers,
    ) -> Result<SendFuture, SendError> {
        let (size, limit) = (record.size(), self.settings.max_record_bytes);
        if size > limit {
            let reason = format!("this client's `message.max.bytes` is {limit}");
            return Err(SendError::TooLarge { topic: record.topic.into(), size, reason });
        }
        let mut gate = self.gate.lock();
        let Gate { in_flight, sender, pending_pool, phase: Phase::Open, .. } = &mut *gate else {
            return Err(SendError::Closed);
        };
        if in_flight.is_full_for(size as u64) {
            return Err(SendError::QueueFull);
        }
        let place = in_flight.next_place(size as u64);
        let pending = pending_pool.wrap(Pending::new(place, scope.cloned(), watchers.clone()));
        match sender {
            Some(sender) => sender.send(record, Arc::clone(&pending))?,
            None => self.wait_for_a_producer(&mut gate, WaitingSend::new(record, Arc::clone(&pending))?)?,
        }
        let turn = gate.in_flight.admit(place);
        drop(gate);
        Ok(SendFuture::sent(pending, Arc::clone(self), turn))
    }

    #[cold]
    fn wait_for_a_producer(self: &Arc<Self>, gate: &mut Gate, send: WaitingSend) -> Result<(), SendError> {
        if !gate.is_served {
            self.start_threads(gate).map_err(|error| send.failure(&error))?;
        }
        if gate.waiting.is_empty() {
            self.changed.notify_one();
        }
        gate.waiting.push_back(send);
        Ok(())
    }

    /// Starts both threads, or neither.
    fn start_threads(self: &Arc<Self>, gate: &mut Gate) -> Result<(), Error> {
        let [for_reports, for_callbacks] = [Arc::clone(self), Arc::clone(self)];
        let (both_started, have_both_started) = mpsc::channel();
        spawn("kafka-callbacks", move || {
            let _entered = for_callbacks.runtime.as_ref().map(Handle::enter);
            have_both_started.recv().into_iter().for_each(|()| callbacks::run(&for_callbacks));
        })?;
        spawn("kafka-reports", move || reporter::run(&for_reports))?;
        gate.is_served = both_started.send(()).is_ok();
        Ok(())
    }

    pub(super) fn producer_while_open(&self) -> Option<Arc<Producer<Pending>>> {
        let gate = self.gate.lock();
        gate.sender.as_ref().filter(|_| gate.phase == Phase::Open).map(|sender| Arc::clone(sender.producer()))
    }

    pub(super) fn wait_for(&self, turn: Turn, waker: &Waker) -> bool {
        let mut gate = self.gate.lock();
        let was_pacing = gate.in_flight.is_pacing();
        let has_come = gate.in_flight.wait_for(turn, waker);
        // The reporter widens the pace if few reports come, so it must not sleep long.
        if !was_pacing && gate.in_flight.is_pacing() {
            gate.sender.iter().for_each(|sender| sender.producer().wake());
        }
        has_come
    }

    /// Queues a callback that was added after its send had resolved. It counts as a send, so a flush waits for it.
    pub(super) fn call_back_late(&self, callback: Callback, outcome: Outcome) -> Option<Turn> {
        let mut gate = self.gate.lock();
        let place = gate.in_flight.next_place(0);
        let turn = gate.in_flight.admit(place);
        drop(gate);
        if let Some(job) = self.callbacks.push(Job { callback, outcome, place }) {
            job.callback.run(job.outcome);
            self.release(&[place]);
        }
        turn
    }

    pub(super) fn release(&self, places: &[Place]) {
        self.gate.lock().in_flight.release(places);
    }

    pub(super) fn flush(&self) -> impl Future<Output = ()> + Send + use<> {
        let done = self.gate.lock().in_flight.flush();
        self.cut_lingering_short();
        async move {
            if let Some(done) = done {
                let _ = done.await;
            }
        }
    }

    pub(super) fn begin_close(&self, deadline: Instant) {
        self.move_on(|phase| match phase {
            Phase::ClosingBy(earlier) => Phase::ClosingBy(earlier.min(deadline)),
            _ => Phase::ClosingBy(deadline),
        });
        self.cut_lingering_short();
    }

    /// Waits for a close that has begun.
    pub(super) async fn unsent(&self) -> Vec<Unsent> {
        let mut closed = self.closed.subscribe();
        closed.wait_for(Option::is_some).await.ok().and_then(|unsent| unsent.clone()).unwrap_or_default()
    }

    fn move_on(&self, next: impl FnOnce(Phase) -> Phase) {
        let mut gate = self.gate.lock();
        gate.phase = next(gate.phase);
        if !gate.is_served {
            // No reporter will see the close through, and no send is left.
            self.closed.send_modify(|closed| _ = closed.get_or_insert_default());
        }
        self.changed.notify_one();
        gate.sender.iter().for_each(|sender| sender.producer().wake());
    }

    /// librdkafka ignores `linger.ms` only while a thread waits in its flush, so one does until the sends so far are over.
    pub(super) fn cut_lingering_short(&self) {
        if self.settings.properties.get("linger.ms") == Some("0") {
            return;
        }
        let mut gate = self.gate.lock();
        let Some((mut done, sender)) = gate.in_flight.flush().zip(gate.sender.as_ref()) else { return };
        let producer = Arc::downgrade(sender.producer());
        drop(gate);
        // Without the thread, the flush still ends when the linger does.
        drop(spawn("kafka-flush", move || {
            while done.try_recv() == Err(tokio::sync::oneshot::error::TryRecvError::Empty)
                && producer.upgrade().is_some_and(|producer| !producer.hurry(HURRY_STEP))
            {}
        }));
    }
}
