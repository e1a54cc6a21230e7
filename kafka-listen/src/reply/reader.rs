//! The thread that reads a reply topic, and hands each reply to the request that waits for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::client;
use crate::client::admin::PartitionOffsets;
use crate::client::consumer::{Consumer, ConsumerError, ConsumerEvent, Demand, Fetched, Severity};
use crate::client::thread::{spawn, unparker};
use crate::config::Properties;
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::{CORRELATION_ID, Chunk, ChunkBuilder, RawRecord};

/// Records and events wake the thread sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);

pub(super) type CorrelationId = [u8; 16];

/// The reader runs for as long as this exists.
pub(super) struct Replies {
    waiting: Mutex<HashMap<CorrelationId, oneshot::Sender<Chunk>>>,
    /// An error that will not heal by itself, until a record shows that it has.
    error: Mutex<Option<String>>,
    reader: Thread,
}

/// A request's claim to its reply. Dropping it withdraws the claim.
pub(super) struct Claim<'a> {
    replies: &'a Replies,
    id: CorrelationId,
    /// A chunk of one record.
    pub(super) reply: oneshot::Receiver<Chunk>,
}

impl Replies {
    /// Reads each partition from its offset, outside any group. The consumer connects while `offsets` is awaited.
    pub(super) async fn start(
        properties: Properties,
        offsets: impl Future<Output = Result<PartitionOffsets, Error>>,
    ) -> Result<Arc<Self>, Error> {
        let ((found, looked_up), (started, answer)) =
            (oneshot::channel::<PartitionOffsets>(), oneshot::channel());
        spawn("kafka-replies", move || {
            let connect = || client::new_consumer(properties.clone(), false, unparker(thread::current()));
            let mut consumer = match connect() {
                Ok(consumer) => consumer,
                Err(error) => return drop(started.send(Err(error))),
            };
            let Ok(offsets) = looked_up.blocking_recv() else { return };
            let starts = |start_at: fn(i64) -> Option<Position>| {
                Vec::from_iter(offsets.iter().map(|(name, offset)| (name.clone(), start_at(*offset))))
            };
            consumer.assign(&starts(|offset| Some(Position::without_epoch(offset))));
            let replies = Arc::new(Self {
                waiting: Mutex::default(),
                error: Mutex::default(),
                reader: thread::current(),
            });
            let weak = Arc::downgrade(&replies);
            drop(started.send(Ok(replies)));
            while let Some(replies) = weak.upgrade() {
                let Some(wait) = replies.poll(&mut consumer) else {
                    match connect() {
                        Ok(fresh) => consumer = fresh,
                        Err(error) => return *replies.error.lock() = Some(error.to_string()),
                    }
                    // The reply topic is new, so all of it is read.
                    consumer.assign(&starts(|_| None));
                    continue;
                };
                drop(replies);
                thread::park_timeout(wait);
            }
        })?;
        drop(found.send(offsets.await?));
        answer.await.expect("the thread answers unless it panics")
    }

    pub(super) fn claim(&self, id: CorrelationId) -> Claim<'_> {
        let (deliver, reply) = oneshot::channel();
        self.waiting.lock().insert(id, deliver);
        Claim { replies: self, id, reply }
    }

    pub(super) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// Delivers what has come, and returns how long to wait for more. `None` if the reply topic has been recreated.
    fn poll(&self, consumer: &mut impl Consumer) -> Option<Duration> {
        while let Some(event) = consumer.next_event() {
            match event {
                ConsumerEvent::Error(error) => self.note(error),
                ConsumerEvent::TopicRecreated(_) => return None,
                _ => {}
            }
        }
        let ready = consumer.ready_partitions();
        for fetched in ready.iter().flat_map(|ready| consumer.fetch(&ready.name, Demand::UNLIMITED)) {
            match fetched {
                Fetched::Records(chunk) => {
                    *self.error.lock() = None;
                    chunk.iter().for_each(|record| self.deliver(record));
                }
                Fetched::Error(error) => self.note(error),
                _ => {}
            }
        }
        let now = Instant::now();
        let wait = consumer.prepare_to_wait(now).map_or(IDLE_WAIT, |at| at.saturating_duration_since(now));
        Some(if ready.is_empty() { wait.min(IDLE_WAIT) } else { Duration::ZERO })
    }

    /// Replies to other instances, to requests that have timed out, and second replies are all ignored.
    fn deliver(&self, record: RawRecord<'_>) {
        let id = record.headers().get(CORRELATION_ID).and_then(|id| CorrelationId::try_from(id).ok());
        if let Some(request) = id.and_then(|id| self.waiting.lock().remove(&id)) {
            // A copy, so that a reply that is kept does not keep its neighbours.
            let mut copy = ChunkBuilder::with_capacity(record.topic().clone(), record.partition(), 1, 0);
            copy.push(
                record.offset(),
                record.timestamp(),
                record.timestamp_type(),
                record.leader_epoch(),
                record.key(),
                record.value(),
                record.headers(),
            );
            drop(request.send(copy.finish()));
        }
    }

    fn note(&self, error: ConsumerError) {
        if matches!(error.severity, Severity::Evicted | Severity::Fatal | Severity::MissingTopic) {
            tracing::warn!(%error, "cannot read replies");
            *self.error.lock() = Some(error.message);
        }
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.reader.unpark();
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.replies.waiting.lock().remove(&self.id);
    }
}
