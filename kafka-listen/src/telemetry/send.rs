//! The metrics and the span of a send, from the call to its result.

use std::sync::Arc;

use metrics::{Label, counter, gauge, histogram};
use parking_lot::Mutex;
use tracing::Span;
use tracing::field::Empty;

use super::handles::{HandleCache, Meter, TopicMetrics, is_recorded};
use super::spans::{SPAN_LEVEL, SPAN_TARGET, mark_failed, spans_are_wanted};
use super::{context, names};
use crate::error::SendError;
use crate::record::Headers;

/// No label tells one template from another, so all templates share these handles.
static HANDLES: HandleCache<TopicMetrics<()>> = HandleCache::new();

fn topic_metrics(topic: &str) -> TopicMetrics<()> {
    let operation = Label::from_static_parts(names::OPERATION, "send");
    let labels = vec![names::SYSTEM, operation, Label::new(names::TOPIC, Arc::<str>::from(topic))];
    let at_end = |labels: &[Label]| {
        (histogram!(names::SEND_DURATION, labels.iter()), counter!(names::SENT, labels.iter()))
    };
    TopicMetrics::new(gauge!(names::SENDS_IN_FLIGHT), (), at_end, labels)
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
        self.metered.then(|| SendMeter(Meter::start(&HANDLES, topic, || topic_metrics(topic))))
    }
}

/// Measures one send. Exactly one of its clones must be ended.
#[derive(Clone)]
pub(crate) struct SendMeter(Meter<()>);

impl SendMeter {
    pub(crate) fn end(&self, failure: Option<&SendError>) {
        self.0.end(failure.map(error_type));
    }
}

/// Ending the send takes the span out, because a caller that keeps the send's future would otherwise keep it open.
pub(crate) struct SendSpan(Mutex<Span>);

impl SendSpan {
    /// Opens a child of the current span, if a subscriber wants it.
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

    /// Closes the span with the record's partition and offset, or with the error.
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
