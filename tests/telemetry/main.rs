//! Spans, trace context and metrics. A binary of its own, because a subscriber and a recorder are global.

mod metrics;
mod traces;

use std::sync::LazyLock;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use support::listening::Rig;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

static SPANS: Mutex<Vec<SpanData>> = Mutex::new(Vec::new());

static PROMETHEUS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let tracer = SdkTracerProvider::builder().with_simple_exporter(Keeper).build().tracer("tests");
    tracing_subscriber::registry()
        .with(LevelFilter::INFO)
        .with(tracing_opentelemetry::layer().with_tracer(tracer))
        .init();
    PrometheusBuilder::new().install_recorder().unwrap()
});

#[derive(Debug)]
struct Keeper;

impl SpanExporter for Keeper {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        SPANS.lock().extend(batch);
        Ok(())
    }
}

fn observed_rig(partitions: i32) -> Rig {
    LazyLock::force(&PROMETHEUS);
    Rig::new(partitions)
}
