//! Carries OpenTelemetry's context in a record's headers, in the W3C's formats.

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::record::{Headers, RawHeaders};

/// By default, OpenTelemetry's SDK keeps no more links than this for a span.
const MOST_LINKS: usize = 128;

/// A record that already has a trace context keeps it, since the record originated elsewhere, as in an outbox.
pub(super) fn inject(span: &Span, headers: &mut Headers) {
    if !span.is_disabled() && !headers.contains("traceparent") {
        let (context, carrier) = (span.context(), &mut Carrier(headers));
        TraceContextPropagator::new().inject_context(&context, carrier);
        BaggagePropagator::new().inject_context(&context, carrier);
    }
}

pub(super) fn set_parent(span: &Span, headers: RawHeaders<'_>) {
    if !headers.is_empty() {
        let carrier = Carrier(headers);
        // Setting the parent fails only if nothing exports the span.
        let _ = span.set_parent(BaggagePropagator::new().extract_with_context(&trace_of(&carrier), &carrier));
    }
}

/// A span has only one parent, so a batch's span links to the span of each record's sender instead.
pub(super) fn add_links<'a>(span: &Span, records: impl Iterator<Item = RawHeaders<'a>>) {
    let senders = records.map(|headers| trace_of(&Carrier(headers)).span().span_context().clone());
    senders.filter(|sender| sender.is_valid()).take(MOST_LINKS).for_each(|sender| span.add_link(sender));
}

fn trace_of(carrier: &dyn Extractor) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), carrier)
}

struct Carrier<H>(H);

impl Injector for Carrier<&mut Headers> {
    fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.insert(name, value);
        }
    }
}

impl Extractor for Carrier<RawHeaders<'_>> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get_str(name)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.clone().filter_map(|(name, _)| str::from_utf8(name).ok()).collect()
    }
}
