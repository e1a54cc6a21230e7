//! Spans, trace context and metrics, with the names of OpenTelemetry's messaging conventions.
//!
//! There is no switch. What no subscriber and no recorder would take is never put together.

mod handles;
mod listener;
mod names;
mod send;

#[cfg(feature = "opentelemetry")]
mod context;

/// Without OpenTelemetry a span has no id that another process would know.
#[cfg(not(feature = "opentelemetry"))]
mod context {
    use crate::record::{Headers, RawHeaders};

    pub(super) fn inject(_: &tracing::Span, _: &mut Headers) {}
    pub(super) fn set_parent(_: &tracing::Span, _: RawHeaders<'_>) {}
    pub(super) fn add_links<'a>(_: &tracing::Span, _: impl Iterator<Item = RawHeaders<'a>>) {}
}

use std::cell::Cell;

use tracing::Level;

pub(crate) use self::listener::{GivenUp, ListenerTelemetry};
pub(crate) use self::send::{SendMeter, SendSpan, SendTelemetry};

const SPAN_TARGET: &str = "kafka_listen::spans";

/// A span costs more than all else that the framework does for a record, so a service that only logs is spared it.
const SPAN_LEVEL: Level = if cfg!(feature = "opentelemetry") { Level::INFO } else { Level::DEBUG };

#[inline]
fn spans_are_wanted() -> bool {
    tracing::span_enabled!(target: SPAN_TARGET, SPAN_LEVEL)
}

/// Whether a recorder takes this gauge. `metrics` cannot be asked that, but it converts a value only for a recorder.
fn is_recorded(gauge: &metrics::Gauge) -> bool {
    struct Nothing<'a>(&'a Cell<bool>);

    impl metrics::IntoF64 for Nothing<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            0.0
        }
    }

    let converted = Cell::new(false);
    gauge.increment(Nothing(&converted));
    converted.get()
}

fn mark_failed(span: &tracing::Span, error_type: &'static str, error: &dyn std::fmt::Display) {
    if !span.is_disabled() {
        span.record("error.type", error_type).record("otel.status_code", "error");
        // As a string, which a log line quotes: an error may hold a record's bytes.
        span.record("otel.status_description", error.to_string());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn without_a_recorder_nothing_is_measured() {
        assert!(!super::is_recorded(&metrics::Gauge::noop()));
    }
}
