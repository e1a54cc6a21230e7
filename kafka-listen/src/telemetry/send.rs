//! What is told about a send, from the call to its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use parking_lot::Mutex;
use tracing::Span;
use tracing::field::Empty;

use super::handles::{self, Handles};
use super::{SPAN_LEVEL, SPAN_TARGET, context, is_recorded, mark_failed, names, spans_are_wanted};
use crate::error::SendError;
use crate::record::Headers;

/// No label tells one template from another, so they all share these.
static HANDLES: Handles<SendMetrics> = Handles::new();

/// What the sends to one topic that end in one way are measured with.
struct SendMetrics {
    in_flight: Gauge,
    sent: Counter,
    duration: Histogram,
    labels: Vec<Label>,
}

impl SendMetrics {
    fn of_successes(topic: &str) -> Self {
        let operation = Label::from_static_parts(names::OPERATION, "send");
        Self::look_up(vec![names::SYSTEM, operation, Label::new(names::TOPIC, Arc::<str>::from(topic))])
    }

    fn look_up(labels: Vec<Label>) -> Self {
        Self {
            in_flight: gauge!(names::SENDS_IN_FLIGHT),
            sent: counter!(names::SENT, labels.iter()),
            duration: histogram!(names::SEND_DURATION, labels.iter()),
            labels,
        }
    }

    fn count(&self, took: Duration) {
        self.duration.record(took);
        self.sent.increment(1);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SendTelemetry {
    metered: bool,
}

impl SendTelemetry {
    pub(crate) fn new() -> Self {
        names::describe_sends();
        Self { metered: is_recorded(&gauge!(names::SENDS_IN_FLIGHT)) }
    }

    /// Counts a send as under way, if there is a recorder.
    #[inline]
    pub(crate) fn meter(self, topic: &str) -> Option<SendMeter> {
        self.metered.then(|| {
            let began = Instant::now();
            let metrics = HANDLES.of(topic, began, || SendMetrics::of_successes(topic));
            metrics.in_flight.increment(1);
            SendMeter { metrics, began }
        })
    }
}

/// Measures one send. Of its clones, one is ended.
#[derive(Clone)]
pub(crate) struct SendMeter {
    metrics: Arc<SendMetrics>,
    began: Instant,
}

impl SendMeter {
    pub(crate) fn end(&self, failure: Option<&SendError>) {
        let Self { metrics, began } = self;
        let took = began.elapsed();
        if failure.is_none() && took < handles::LIFETIME {
            metrics.count(took);
        } else {
            SendMetrics::look_up(names::with_error(&metrics.labels, failure.map(error_type))).count(took);
        }
        metrics.in_flight.decrement(1);
    }
}

/// The span is taken out at the end, since a future that is kept would keep it open.
pub(crate) struct SendSpan(Mutex<Span>);

impl SendSpan {
    /// A child of the current span, if spans are wanted.
    #[inline]
    pub(crate) fn begin(topic: &str) -> Option<Self> {
        spans_are_wanted().then(|| Self::open(topic))
    }

    fn open(topic: &str) -> Self {
        let span = tracing::span!(
            target: SPAN_TARGET,
            SPAN_LEVEL,
            "send",
            otel.name = format!("send {topic}"),
            otel.kind = "producer",
            messaging.system = "kafka",
            messaging.operation.name = "send",
            "messaging.operation.type" = "send",
            messaging.destination.name = topic,
            messaging.destination.partition.id = Empty,
            messaging.kafka.offset = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
            otel.status_description = Empty,
        );
        Self(Mutex::new(span))
    }

    /// Lets the record's handlers continue the trace.
    pub(crate) fn inject(&self, headers: &mut Headers) {
        context::inject(&self.0.lock(), headers);
    }

    /// Takes the record's partition and offset, or why it has none.
    pub(crate) fn end(&self, result: Result<(i32, i64), &SendError>) {
        let span = std::mem::replace(&mut *self.0.lock(), Span::none());
        match result {
            _ if span.is_disabled() => {}
            Ok((partition, offset)) => {
                span.record(names::PARTITION, partition.to_string()).record("messaging.kafka.offset", offset);
            }
            Err(error) => mark_failed(&span, error_type(error), error),
        }
    }
}

fn error_type(error: &SendError) -> &'static str {
    match error {
        SendError::QueueFull => "queue_full",
        SendError::Closed => "closed",
        SendError::TransactionEnded => "transaction_ended",
        SendError::Invalid { .. } => "invalid",
        SendError::TooLarge { .. } => "too_large",
        SendError::UnknownTopic { .. } => "unknown_topic",
        SendError::UnknownPartition { .. } => "unknown_partition",
        SendError::TimedOut { .. } => "timed_out",
        SendError::Failed { .. } => "failed",
    }
}
