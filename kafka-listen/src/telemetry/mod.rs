//! Spans, trace context and metrics.
