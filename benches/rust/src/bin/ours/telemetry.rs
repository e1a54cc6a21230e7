//! What a service installs to be observed. Nothing is exported.

use std::time::Duration;

use anyhow::bail;
use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

/// The exporter's own interval. Without upkeep, its histograms keep every sample.
const UPKEEP: Duration = Duration::from_secs(5);

pub fn turn_on(kind: &str) -> anyhow::Result<()> {
    match kind {
        "metrics" => {
            let prometheus = PrometheusBuilder::new().install_recorder()?;
            std::thread::spawn(move || {
                loop {
                    std::thread::sleep(UPKEEP);
                    prometheus.run_upkeep();
                }
            });
        }
        "spans" => {
            let layer = tracing_opentelemetry::layer()
                .with_tracer(SdkTracerProvider::builder().build().tracer("bench"));
            tracing_subscriber::registry().with(LevelFilter::INFO).with(layer).init();
        }
        other => bail!("no telemetry is named {other}"),
    }
    Ok(())
}
