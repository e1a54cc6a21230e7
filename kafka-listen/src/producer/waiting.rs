//! Sends that wait for a producer, and the thread that makes one for them.
//!
//! They cannot go straight to a new producer. Making one blocks, and one that already has a record when it first
//! connects asks for its producer id only after 500 ms.

use std::fmt::Display;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use super::pending::Pending;
use super::submit::owned;
use crate::client::epoch_millis;
use crate::client::rdkafka::producer::{Outgoing, Producer, Sender};
use crate::client::thread::spawn;
use crate::config::{Properties, check_topic_name};
use crate::error::{Error, SendError};
use crate::record::{ProducerRecord, TopicName};

pub(super) struct WaitingSend {
    record: ProducerRecord,
    pub(super) pending: Arc<Pending>,
    made_at: Instant,
}

impl WaitingSend {
    #[cold]
    pub(super) fn new(record: &Outgoing<'_>, pending: Arc<Pending>) -> Result<Self, SendError> {
        check_topic_name(record.topic).map_err(|reason| SendError::invalid(record.topic, reason))?;
        let mut record = owned(record);
        record.timestamp.get_or_insert_with(|| epoch_millis(SystemTime::now()));
        Ok(Self { record, pending, made_at: Instant::now() })
    }

    pub(super) fn topic(&self) -> &TopicName {
        &self.record.topic
    }

    pub(super) fn age(&self) -> Duration {
        self.made_at.elapsed()
    }

    pub(super) fn give_to(&self, sender: &mut Sender<Pending>) -> Result<(), SendError> {
        let ProducerRecord { topic, partition, timestamp, key, value, headers } = &self.record;
        let (key, value) = (key.as_deref(), value.as_deref());
        let record = Outgoing { topic, partition: *partition, timestamp: *timestamp, key, value, headers };
        sender.send(&record, Arc::clone(&self.pending))
    }

    pub(super) fn failure(&self, reason: &dyn Display) -> SendError {
        SendError::Failed { topic: self.topic().clone(), reason: reason.to_string(), possibly_written: false }
    }

    pub(super) fn time_out(self) -> (Self, SendError) {
        let error = SendError::TimedOut { topic: self.topic().clone(), possibly_written: false };
        (self, error)
    }
}

type Made = Result<Arc<Producer<Pending>>, Error>;

/// A producer that is being made. Its thread tries to connect until this is dropped.
pub(super) struct Connecting {
    made: mpsc::Receiver<Made>,
    _is_wanted: Arc<()>,
}

impl Connecting {
    pub(super) fn start(properties: &Properties) -> Self {
        let ((reply, made), is_wanted) = (mpsc::channel(), Arc::new(()));
        let (properties, wanted, threads_reply) =
            (properties.clone(), Arc::downgrade(&is_wanted), reply.clone());
        let connect = move || -> Made {
            let producer = Producer::new(&properties)?;
            // librdkafka logs why a connection fails, and each send has its own timeout.
            while producer.connect(&properties).is_err() && wanted.strong_count() > 0 {}
            Ok(producer)
        };
        if let Err(error) = spawn("kafka-connect", move || drop(threads_reply.send(connect()))) {
            drop(reply.send(Err(error)));
        }
        Self { made, _is_wanted: is_wanted }
    }

    /// `None` if the producer has not connected within `timeout`.
    pub(super) fn wait(&self, timeout: Duration) -> Option<Made> {
        self.made.recv_timeout(timeout).ok()
    }
}
