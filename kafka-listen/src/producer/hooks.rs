//! What follows a send besides its caller: interceptors, the partitioner, a span, metrics and a handler's scope.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use super::scope::SendScope;
use crate::client::producer::{SendOutcome, SendResult};
use crate::codec::BoxError;
use crate::error::SendError;
use crate::record::{Headers, ProducerRecord};
use crate::telemetry::{SendMeter, SendSpan, SendTelemetry};

/// Sees every record that a template sends, once it is encoded. Dead letters and retries bypass it.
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

type Partitioner = dyn Fn(&ProducerRecord, i32) -> Option<i32> + Send + Sync;

/// The user's code that one template runs for each record.
#[derive(Clone, Default)]
pub(super) struct UserHooks {
    pub(super) interceptors: Vec<Arc<dyn SendInterceptor>>,
    pub(super) partitioner: Option<Arc<Partitioner>>,
}

/// What follows one send.
#[derive(Clone, Default)]
pub(super) struct SendWatchers {
    /// It is outside `hooks`, so that measuring a send takes no allocation and no job on the callback thread.
    meter: Option<SendMeter>,
    pub(super) hooks: Option<Arc<SendHooks>>,
    scope: Option<SendScope>,
}

impl SendWatchers {
    #[inline]
    pub(super) fn begin(
        topic: &str,
        user: Option<&Arc<UserHooks>>,
        telemetry: Option<SendTelemetry>,
        scope: Option<SendScope>,
    ) -> Self {
        let span = telemetry.and_then(|_| SendSpan::begin(topic));
        let hooks = (span.is_some() || user.is_some())
            .then(|| Arc::new(SendHooks { user: user.cloned(), span, record: OnceLock::new() }));
        Self { meter: telemetry.and_then(|telemetry| telemetry.meter(topic)), hooks, scope }
    }

    pub(super) fn is_in_a_scope(&self) -> bool {
        self.scope.is_some()
    }

    #[inline]
    pub(super) fn end(&self, outcome: &SendOutcome) {
        self.meter.iter().for_each(|meter| contain_panic(|| meter.end(outcome.as_ref().err())));
        self.scope.iter().for_each(|scope| scope.end(outcome.as_ref().err()));
    }
}

/// What a send takes along if it has a span, or its template has interceptors or a partitioner.
pub(super) struct SendHooks {
    user: Option<Arc<UserHooks>>,
    span: Option<SendSpan>,
    /// Kept for the partitioner, which the producer may call long after `send` has returned.
    record: OnceLock<Box<ProducerRecord>>,
}

impl SendHooks {
    pub(super) fn intercept(&self, mut record: ProducerRecord) -> Result<ProducerRecord, SendError> {
        for interceptor in self.interceptors() {
            interceptor.on_send(&mut record).map_err(|error| SendError::invalid(&record.topic, error))?;
        }
        self.add_trace_context(&mut record.headers);
        if record.partition.is_none() && self.partitioner().is_some() {
            self.record.get_or_init(|| Box::new(record.clone()));
        }
        Ok(record)
    }

    pub(super) fn add_trace_context(&self, headers: &mut Headers) {
        self.span.iter().for_each(|span| span.inject(headers));
    }

    pub(super) fn partition(&self, partitions: i32) -> Option<i32> {
        self.partitioner()?(self.record.get()?, partitions)
    }

    pub(super) fn wants_result(&self) -> bool {
        !self.interceptors().is_empty() || self.span.is_some()
    }

    pub(super) fn on_result(&self, outcome: &SendOutcome) {
        for interceptor in self.interceptors() {
            contain_panic(|| interceptor.on_result(outcome.as_ref()));
        }
        if let Some(span) = &self.span {
            contain_panic(|| span.end(outcome.as_ref().map(|sent| (sent.partition, sent.offset))));
        }
    }

    fn interceptors(&self) -> &[Arc<dyn SendInterceptor>] {
        self.user.as_ref().map_or(&[], |user| &user.interceptors)
    }

    fn partitioner(&self) -> Option<&Partitioner> {
        self.user.as_ref()?.partitioner.as_deref()
    }
}

#[inline]
pub(super) fn contain_panic(callback: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(callback)).is_err() {
        tracing::error!("a send callback panicked");
    }
}
