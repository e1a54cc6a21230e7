//! The user's code on the way out: interceptors and the partitioner.

use std::sync::Arc;

use super::SendResult;
use crate::codec::{BoxError, States};
use crate::error::SendError;
use crate::record::ProducerRecord;
use crate::telemetry::{SendObservation, SendTelemetry};

/// Sees every record that a template sends, once it is encoded. Dead letters and retries pass it by.
///
/// A closure that takes `&mut ProducerRecord` is one:
///
/// ```
/// # use kafka_listen::{KafkaTemplate, ProducerRecord};
/// # let (template, probe) = KafkaTemplate::fake();
/// let template = template.with_interceptor(|record: &mut ProducerRecord| {
///     record.headers.insert("source", "billing");
///     Ok(())
/// });
/// template.send("invoices", "42").wait().unwrap();
/// assert_eq!(probe.sent()[0].headers.get_str("source"), Some("billing"));
/// ```
pub trait SendInterceptor: Send + Sync + 'static {
    /// Runs inside `send`, and may change anything. An error fails the send with [`SendError::Invalid`].
    fn on_send(&self, record: &mut ProducerRecord) -> Result<(), BoxError>;

    /// Runs once for each send, however it ended, where the send's callbacks run and just before them.
    fn on_result(&self, result: Result<&SendResult, &SendError>) {
        let _ = result;
    }
}

impl<F: Fn(&mut ProducerRecord) -> Result<(), BoxError> + Send + Sync + 'static> SendInterceptor for F {
    fn on_send(&self, record: &mut ProducerRecord) -> Result<(), BoxError> {
        self(record)
    }
}

impl SendInterceptor for SendObservation {
    fn on_send(&self, record: &mut ProducerRecord) -> Result<(), BoxError> {
        self.inject(&mut record.headers);
        Ok(())
    }

    fn on_result(&self, result: Result<&SendResult, &SendError>) {
        self.end(result.map(|sent| (sent.partition, sent.offset)));
    }
}

pub(super) type Partitioner = dyn Fn(&ProducerRecord, i32) -> Option<i32> + Send + Sync;

/// What one template adds to the producer that it shares with its relatives.
#[derive(Clone, Default)]
pub(super) struct Hooks {
    pub(super) states: States,
    pub(super) interceptors: Option<Arc<[Arc<dyn SendInterceptor>]>>,
    pub(super) partitioner: Option<Arc<Partitioner>>,
    pub(super) telemetry: Option<SendTelemetry>,
}

/// What a record takes along when its template has hooks.
pub(super) struct Escort {
    pub(super) interceptors: Option<Arc<[Arc<dyn SendInterceptor>]>>,
    /// librdkafka may ask for the partition long after `send` has returned, so the record is kept for it.
    pub(super) partitioner: Option<(Arc<Partitioner>, ProducerRecord)>,
}
