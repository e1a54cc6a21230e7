//! What the spans of handler calls and of sends have in common.

use tracing::{Level, Span};

pub(super) const SPAN_TARGET: &str = "kafka_listen::spans";

/// A span costs more than all the framework's other work on a record, so by default a service that only logs gets none.
pub(super) const SPAN_LEVEL: Level = if cfg!(feature = "opentelemetry") { Level::INFO } else { Level::DEBUG };

#[inline]
pub(super) fn spans_are_wanted() -> bool {
    tracing::span_enabled!(target: SPAN_TARGET, SPAN_LEVEL)
}

pub(super) fn mark_failed(span: &Span, error_type: &'static str, error: &dyn std::fmt::Display) {
    if !span.is_disabled() {
        span.record("error.type", error_type).record("otel.status_code", "error");
        // The error may contain a record's bytes. A log line quotes and escapes a string field.
        span.record("otel.status_description", error.to_string());
    }
}
