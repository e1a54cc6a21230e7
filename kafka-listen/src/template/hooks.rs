//! The user's code on the way out: interceptors and the partitioner.

use std::sync::{Arc, OnceLock};

use super::SendResult;
use super::pending::{Outcome, contain_panic};
use crate::codec::{BoxError, States};
use crate::error::SendError;
use crate::record::{Headers, ProducerRecord};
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

pub(super) type Partitioner = dyn Fn(&ProducerRecord, i32) -> Option<i32> + Send + Sync;

/// What one template adds to the producer that it shares with its relatives.
#[derive(Clone, Default)]
pub(super) struct Hooks {
    pub(super) states: States,
    pub(super) interceptors: Option<Arc<[Arc<dyn SendInterceptor>]>>,
    pub(super) partitioner: Option<Arc<Partitioner>>,
    pub(super) telemetry: Option<SendTelemetry>,
}

impl Hooks {
    /// Whether a record has to be copied for the user's code to see.
    #[inline]
    pub(super) fn want_record(&self) -> bool {
        self.interceptors.is_some() || self.partitioner.is_some()
    }

    /// What a send that begins now takes along, if anything.
    #[inline]
    pub(super) fn escort(&self, topic: &str) -> Option<Arc<Escort>> {
        let telemetry = self.telemetry.filter(|telemetry| telemetry.is_on());
        (telemetry.is_some() || self.want_record()).then(|| {
            Arc::new(Escort {
                interceptors: self.interceptors.clone(),
                observation: telemetry.map(|telemetry| telemetry.begin(topic)),
                partitioner: OnceLock::new(),
            })
        })
    }
}

/// What a send takes along when its template has hooks, or telemetry is on.
pub(super) struct Escort {
    interceptors: Option<Arc<[Arc<dyn SendInterceptor>]>>,
    observation: Option<SendObservation>,
    /// librdkafka may ask for the partition long after `send` has returned, so the record is kept for it.
    pub(super) partitioner: OnceLock<Box<(Arc<Partitioner>, ProducerRecord)>>,
}

impl Escort {
    pub(super) fn interceptors(&self) -> &[Arc<dyn SendInterceptor>] {
        self.interceptors.as_deref().unwrap_or_default()
    }

    pub(super) fn add_trace_context(&self, headers: &mut Headers) {
        self.observation.iter().for_each(|observation| observation.inject(headers));
    }

    pub(super) fn wants_result(&self) -> bool {
        self.interceptors.is_some() || self.observation.is_some()
    }

    pub(super) fn tell(&self, outcome: &Outcome) {
        for interceptor in self.interceptors() {
            contain_panic(|| interceptor.on_result(outcome.as_ref()));
        }
        if let Some(observation) = &self.observation {
            contain_panic(|| observation.end(outcome.as_ref().map(|sent| (sent.partition, sent.offset))));
        }
    }
}
