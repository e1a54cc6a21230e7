//! Spans, trace context and metrics, with the names of OpenTelemetry's messaging conventions.
//!
//! Telemetry has no switch: a span or a metric is built only if a subscriber or a recorder would take it.

mod handles;
mod listener;
mod names;
mod send;
mod spans;

#[cfg(feature = "opentelemetry")]
mod context;

/// Without OpenTelemetry a span has no id that means anything to another process, so there is no context to carry.
#[cfg(not(feature = "opentelemetry"))]
mod context {
    use crate::record::{Headers, RawHeaders};

    pub(super) fn inject(_: &tracing::Span, _: &mut Headers) {}
    pub(super) fn set_parent(_: &tracing::Span, _: RawHeaders<'_>) {}
    pub(super) fn add_links<'a>(_: &tracing::Span, _: impl Iterator<Item = RawHeaders<'a>>) {}
}

pub(crate) use self::listener::{GivenUp, ListenerTelemetry};
pub(crate) use self::send::{SendMeter, SendSpan, SendTelemetry};
