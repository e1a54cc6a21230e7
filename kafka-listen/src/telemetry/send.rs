//! What is told about a send, from the call to its result.

use std::sync::Arc;
use std::time::Instant;

use metrics::{Label, counter, gauge, histogram};
use parking_lot::Mutex;
use tracing::Span;
use tracing::field::Empty;

use super::{SPAN_LEVEL, SPAN_TARGET, context, is_recorded, mark_failed, names, spans_are_wanted};
use crate::error::SendError;
use crate::record::Headers;

#[derive(Clone, Copy)]
pub(crate) struct SendTelemetry {
    metered: bool,
}

impl SendTelemetry {
    pub(crate) fn new() -> Self {
        names::describe_sends();
        Self { metered: is_recorded(&gauge!(names::SENDS_IN_FLIGHT)) }
    }

    #[inline]
    pub(crate) fn is_on(self) -> bool {
        self.metered || spans_are_wanted()
    }

    /// Its span is a child of the current one.
    pub(crate) fn begin(self, topic: &str) -> SendObservation {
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
        let metered = self.metered.then(|| {
            gauge!(names::SENDS_IN_FLIGHT).increment(1);
            (topic.into(), Instant::now())
        });
        SendObservation { span: Mutex::new(span), metered }
    }
}

pub(crate) struct SendObservation {
    /// Taken out at the end, since a future that is kept would keep it open.
    span: Mutex<Span>,
    /// The topic, and when the send began.
    metered: Option<(Arc<str>, Instant)>,
}

impl SendObservation {
    /// Lets the record's handlers continue the trace.
    pub(crate) fn inject(&self, headers: &mut Headers) {
        context::inject(&self.span.lock(), headers);
    }

    /// Takes the record's partition and offset, or why it has none.
    pub(crate) fn end(&self, result: Result<(i32, i64), &SendError>) {
        let span = std::mem::replace(&mut *self.span.lock(), Span::none());
        match result {
            _ if span.is_disabled() => {}
            Ok((partition, offset)) => {
                span.record(names::PARTITION, partition.to_string()).record("messaging.kafka.offset", offset);
            }
            Err(error) => mark_failed(&span, error_type(error), error),
        }
        let Some((topic, began)) = &self.metered else { return };
        let mut labels = vec![names::SYSTEM, Label::from_static_parts(names::OPERATION, "send")];
        labels.push(Label::new(names::TOPIC, Arc::clone(topic)));
        labels
            .extend(result.err().map(|error| Label::from_static_parts(names::ERROR_TYPE, error_type(error))));
        histogram!(names::SEND_DURATION, labels.iter()).record(began.elapsed());
        counter!(names::SENT, labels).increment(1);
        gauge!(names::SENDS_IN_FLIGHT).decrement(1);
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
