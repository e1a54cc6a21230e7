//! The user's code on the way out: interceptors and the partitioner.

use std::sync::{Arc, OnceLock};

use super::SendResult;
use super::pending::{Outcome, contain_panic};
use crate::codec::{BoxError, States};
use crate::error::SendError;
use crate::record::{Headers, ProducerRecord};
use crate::telemetry::{SendMeter, SendSpan, SendTelemetry};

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

    /// Begins a send.
    #[inline]
    pub(super) fn watchers(&self, topic: &str) -> Watchers {
        let span = self.telemetry.and_then(|_| SendSpan::begin(topic));
        let send_hooks = (span.is_some() || self.want_record()).then(|| {
            Arc::new(SendHooks {
                interceptors: self.interceptors.clone(),
                span,
                partitioner: OnceLock::new(),
            })
        });
        Watchers { meter: self.telemetry.and_then(|telemetry| telemetry.meter(topic)), send_hooks }
    }
}

/// Who follows a send, besides its caller.
#[derive(Clone, Default)]
pub(super) struct Watchers {
    /// Outside `SendHooks`, so that measuring a send takes no allocation and no turn on the callback thread.
    meter: Option<SendMeter>,
    pub(super) send_hooks: Option<Arc<SendHooks>>,
}

impl Watchers {
    #[inline]
    pub(super) fn measure(&self, outcome: &Outcome) {
        self.meter.iter().for_each(|meter| contain_panic(|| meter.end(outcome.as_ref().err())));
    }
}

/// What a send takes along when its template has hooks, or spans are wanted.
pub(super) struct SendHooks {
    interceptors: Option<Arc<[Arc<dyn SendInterceptor>]>>,
    span: Option<SendSpan>,
    /// librdkafka may ask for the partition long after `send` has returned, so the record is kept for it.
    pub(super) partitioner: OnceLock<Box<(Arc<Partitioner>, ProducerRecord)>>,
}

impl SendHooks {
    pub(super) fn interceptors(&self) -> &[Arc<dyn SendInterceptor>] {
        self.interceptors.as_deref().unwrap_or_default()
    }

    pub(super) fn add_trace_context(&self, headers: &mut Headers) {
        self.span.iter().for_each(|span| span.inject(headers));
    }

    pub(super) fn wants_result(&self) -> bool {
        self.interceptors.is_some() || self.span.is_some()
    }

    pub(super) fn tell(&self, outcome: &Outcome) {
        for interceptor in self.interceptors() {
            contain_panic(|| interceptor.on_result(outcome.as_ref()));
        }
        if let Some(span) = &self.span {
            contain_panic(|| span.end(outcome.as_ref().map(|sent| (sent.partition, sent.offset))));
        }
    }
}
