//! The producer for sends outside transactions. It forms the batches itself, and sends them through a pool of clients.
//!
//! When a batch fails for good, or a later batch of a partition overtakes one that is being retried, librdkafka gives
//! all its unconfirmed batches new sequence numbers. One whose reply was lost is then stored twice. So here:
//!
//! - A partition has one batch in flight at a time, which keeps its order whichever client takes the next batch.
//! - A client stops at its first failed batch, and has no timeouts of its own. Those of its other batches that are
//!   surely unwritten go to another client, and the rest fail as possibly written.
//! - A batch that is too large for its topic is sent again in smaller parts.

mod accumulator;
mod batch;
pub(crate) mod client;
mod pool;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::accumulator::{Accumulator, ClientWork, FinishedBatch, LeaderLookup, ReadyBatch};
use self::client::{Delivery, NewBatchClient, OutgoingBatch, SharedClient};
use super::producer::{
    Outgoing, Producer, RecordSender, SendOutcome, SendResult, SendToken, TransactionControl,
};
use super::thread::spawn;
use crate::config::BatchSettings;
use crate::error::{Error, SendError};
use crate::record::TopicName;

/// How long a lookup waits for a broker that may hang, and then for one that may be slow.
const LOOKUP_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(8)];

pub(crate) struct BatchingProducer<T> {
    accumulator: Mutex<Accumulator<T>>,
    new_client: Arc<NewBatchClient>,
    wakeup: Arc<PollWakeup>,
    /// For the threads that connect and look up, which must not keep the producer.
    this: Weak<Self>,
}

/// Ends the wait in `poll`, or else the next one.
#[derive(Default)]
struct PollWakeup(Mutex<bool>, Condvar);

impl Wake for PollWakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        *self.0.lock() = true;
        self.1.notify_one();
    }
}

impl PollWakeup {
    fn wait_until(&self, deadline: Instant) {
        let mut is_woken = self.0.lock();
        self.1.wait_while_until(&mut is_woken, |is_woken| !*is_woken, deadline);
        *is_woken = false;
    }
}

impl<T: SendToken> BatchingProducer<T> {
    /// It has no client until it is connected or gets a record, so this does not block.
    pub(crate) fn new(settings: BatchSettings, new_client: NewBatchClient) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            accumulator: Mutex::new(Accumulator::new(settings, Instant::now())),
            new_client: Arc::new(new_client),
            wakeup: Arc::default(),
            this: this.clone(),
        })
    }

    /// Changes the accumulator from a thread that does not poll.
    fn change(&self, change: impl FnOnce(&mut Accumulator<T>, Instant)) {
        change(&mut self.accumulator.lock(), Instant::now());
        self.wakeup.wake_by_ref();
    }

    fn perform(&self, work: ClientWork<T>) {
        let ClientWork { mut batches, lookup, new_clients: (count, topics), to_purge, to_drop } = work;
        batches.sort_by_key(|ready| Arc::as_ptr(&ready.client).addr());
        batches.chunk_by(|a, b| Arc::ptr_eq(&a.client, &b.client)).for_each(send_batches);
        to_purge.into_iter().for_each(|(client, in_flight)| client.purge(in_flight));
        lookup.into_iter().for_each(|lookup| self.start_lookup(lookup));
        (0..count).for_each(|_| self.start_client(topics.clone()));
        if !to_drop.is_empty() {
            drop(spawn("kafka-close", move || drop(to_drop)));
        }
    }

    fn start_lookup(&self, lookup: LeaderLookup) {
        let (this, lookup) = (self.this.clone(), Arc::new(lookup));
        let asked = Arc::clone(&lookup);
        let started = spawn("kafka-request", move || {
            let mut timeouts = LOOKUP_TIMEOUTS.into_iter().take_while(|_| this.strong_count() > 0);
            let leaders = timeouts.find_map(|timeout| asked.client.look_up(&asked.topics, timeout));
            this.upgrade().inspect(|this| this.change(|it, now| it.looked_up(&asked, leaders, now)));
        });
        if started.is_err() {
            self.change(|it, now| it.looked_up(&lookup, None, now));
        }
    }

    /// Makes a client, and tries to connect it for as long as there are records to send.
    fn start_client(&self, topics: Vec<TopicName>) {
        let (this, new_client, waker) = (self.this.clone(), Arc::clone(&self.new_client), self.waker());
        let started = spawn("kafka-connect", move || {
            let is_wanted = || this.upgrade().is_some_and(|this| this.accumulator.lock().has_records());
            // The client logs why a connection fails, and each send has its own timeout.
            let connect = |client: SharedClient| {
                while client.connect().is_err() {
                    is_wanted().then_some(())?;
                }
                if !topics.is_empty() {
                    client.look_up(&topics, LOOKUP_TIMEOUTS[0]);
                }
                Some(client)
            };
            let made = new_client(waker).map(connect).map_err(|error| error.to_string()).transpose();
            this.upgrade().inspect(|this| this.change(|it, now| it.connected(made, now)));
        });
        if let Err(error) = started {
            self.change(|it, now| it.connected(Some(Err(error.to_string())), now));
        }
    }

    fn take_reports(&self) {
        let clients = self
            .accumulator
            .lock()
            .pool
            .clients
            .iter()
            .map(|it| (it.id, it.client.clone(), it.fatal_error.is_some()))
            .collect::<Vec<_>>();
        let mut reports = Vec::new();
        for (id, client, has_failed) in clients {
            client.poll(&mut reports);
            if let Some(error) = client.fatal_error().filter(|_| !has_failed) {
                if !error.is_for_a_batch {
                    tracing::error!(
                        reason = error.reason,
                        "the producer has failed, and a new one takes its place"
                    );
                }
                self.accumulator.lock().note_fatal_error(id, error, Instant::now());
            }
        }
        if !reports.is_empty() {
            let (mut accumulator, now) = (self.accumulator.lock(), Instant::now());
            reports.into_iter().for_each(|report| accumulator.take_report(report, now));
        }
    }

    fn waker(&self) -> Waker {
        Waker::from(Arc::clone(&self.wakeup))
    }
}

/// All the batches are for one client.
fn send_batches<T>(batches: &[ReadyBatch<T>]) {
    let outgoing =
        batches.iter().map(|ReadyBatch { id, topic, partition, is_first_in_a_while, batch, .. }| {
            let records = Box::new(batch.iter(topic).map(|(record, ..)| record));
            OutgoingBatch {
                id: *id,
                topic,
                partition: *partition,
                is_first_in_a_while: *is_first_in_a_while,
                records,
            }
        });
    batches[0].client.send(outgoing.collect());
}

impl<T: SendToken> Producer<T> for BatchingProducer<T> {
    fn connect(&self) -> Result<(), Error> {
        let client = (self.new_client)(self.waker())?;
        let connected = client.connect();
        // Even one that has not connected is kept, so that the caller decides on which thread it is dropped.
        self.change(|it, _| it.pool.add(client));
        connected
    }

    fn sender(self: Arc<Self>) -> Box<dyn RecordSender<T>> {
        Box::new(self)
    }

    fn poll(&self, timeout: Duration, reports: &mut Vec<(Arc<T>, SendOutcome)>) -> Option<TopicName> {
        let mut accumulator = self.accumulator.lock();
        // Results are handed out before the next batches are sent, so that those can take the records which follow.
        if accumulator.finished.is_empty() {
            let now = Instant::now();
            let work = accumulator.next_work(now);
            let deadline =
                if accumulator.finished.is_empty() { accumulator.due.min(now + timeout) } else { now };
            drop(accumulator);
            self.perform(work);
            self.wakeup.wait_until(deadline);
            self.take_reports();
            accumulator = self.accumulator.lock();
        }
        let FinishedBatch { topic, batch, result } = accumulator.finished.pop_front()?;
        drop(accumulator);
        match result {
            Ok((partition, deliveries)) => {
                reports.extend(batch.into_tokens().zip(deliveries).map(|(token, delivery)| {
                    let Delivery::Written { offset, timestamp } = delivery else {
                        unreachable!("all are written")
                    };
                    (token, Ok(SendResult { topic: topic.clone(), partition, offset, timestamp }))
                }));
            }
            Err(error) => reports.extend(batch.into_tokens().map(|token| (token, Err(error.clone())))),
        }
        Some(topic)
    }

    fn wake(&self) {
        self.wakeup.wake_by_ref();
    }

    fn flush(&self, _: Duration) -> bool {
        self.change(Accumulator::flush);
        true
    }

    fn purge(&self) {
        self.accumulator.lock().purge(Instant::now());
    }

    fn transactions(self: Arc<Self>) -> Option<Arc<dyn TransactionControl>> {
        None
    }
}

impl<T: SendToken> RecordSender<T> for Arc<BatchingProducer<T>> {
    fn send(&mut self, record: &Outgoing<'_>, token: Arc<T>) -> Result<(), SendError> {
        let mut accumulator = self.accumulator.lock();
        let due = accumulator.due;
        // The lock keeps the batch's report back until the batch has been dropped here.
        if let Some(ready) = accumulator.add(record, token, Instant::now())? {
            send_batches(&[ready]);
        } else if accumulator.due < due {
            self.wakeup.wake_by_ref();
        }
        Ok(())
    }

    fn note_reported(&mut self, topic: &TopicName, records: u64) {
        self.accumulator.lock().note_reported(topic, records);
    }

    fn unreported(&self) -> BTreeMap<TopicName, u64> {
        self.accumulator.lock().unreported()
    }
}
