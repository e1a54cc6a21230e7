//! The thread that reads a reply topic, and hands each reply to the request that waits for it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::client::rdkafka::consumer::{
    Consumer, ConsumerError, ConsumerEvent, Fetched, PartitionQueue, Severity,
};
use crate::client::thread::spawn;
use crate::config::Properties;
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::{CORRELATION_ID, Chunk, ChunkBuilder, RawRecord, TopicPartition};

const RECORDS_AT_ONCE: usize = 1024;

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
    /// Reads each partition from its offset, outside any group.
    pub(super) async fn start(
        properties: Properties,
        starts: Vec<(TopicPartition, i64)>,
    ) -> Result<Arc<Self>, Error> {
        let (started, answer) = oneshot::channel();
        spawn("kafka-replies", move || match Reader::new(properties, &starts) {
            Ok(reader) => {
                let replies = Arc::new(Self {
                    waiting: Mutex::default(),
                    error: Mutex::default(),
                    reader: thread::current(),
                });
                let weak = Arc::downgrade(&replies);
                drop(started.send(Ok(replies)));
                reader.run(&weak);
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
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

struct Reader {
    queues: Vec<PartitionQueue>,
    names: Vec<TopicPartition>,
    consumer: Consumer,
}

impl Reader {
    fn new(properties: Properties, starts: &[(TopicPartition, i64)]) -> Result<Self, Error> {
        let wake = || {
            let this = thread::current();
            move || this.unpark()
        };
        let consumer = Consumer::new(properties, wake())?;
        let names: Vec<_> = starts.iter().map(|(name, _)| name.clone()).collect();
        let queues = names.iter().map(|name| consumer.open_queue(name, wake())).collect();
        let positions: Vec<_> = starts
            .iter()
            .map(|(name, offset)| (name.clone(), Some(Position::without_epoch(*offset))))
            .collect();
        let refusal = |error: ConsumerError| Error::Admin {
            action: "read replies".to_owned(),
            reason: error.message,
            retriable: false,
        };
        consumer.assign(&positions, true).map_err(refusal)?;
        Ok(Self { queues, names, consumer })
    }

    fn run(mut self, replies: &Weak<Replies>) {
        while let Some(replies) = replies.upgrade() {
            self.take_events(&replies);
            let queues = self.queues.iter_mut().filter(|queue| queue.may_have_records());
            for fetched in queues.flat_map(|queue| queue.drain(RECORDS_AT_ONCE, RECORDS_AT_ONCE)) {
                match fetched {
                    Fetched::Records(chunk) => {
                        *replies.error.lock() = None;
                        (0..chunk.len()).for_each(|index| replies.deliver(chunk.get(index)));
                    }
                    Fetched::Error(error) => replies.note(error),
                    Fetched::End(_) => {}
                }
            }
            drop(replies);
            if !self.queues.iter().any(PartitionQueue::may_have_records) {
                let now = Instant::now();
                let until_poll = self.consumer.poll_by(now).map(|at| at.saturating_duration_since(now));
                thread::park_timeout(until_poll.map_or(IDLE_WAIT, |wait| wait.min(IDLE_WAIT)));
            }
        }
    }

    fn take_events(&self, replies: &Replies) {
        while let Some(event) = self.consumer.next_event() {
            match event {
                ConsumerEvent::Error(error) => replies.note(error),
                ConsumerEvent::TopicIdChanged(_) => {
                    let starts: Vec<_> =
                        self.names.iter().map(|name| (name.clone(), Position::without_epoch(0))).collect();
                    self.consumer.seek(&starts);
                }
                _ => {}
            }
        }
    }
}
