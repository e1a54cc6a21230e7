//! A codec of your own: Protobuf behind a schema id, with a decoder that waits for a schema registry.
//!
//! `cargo run --example protobuf`

mod codec;
mod registry;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use broker_sim::Cluster;
use codec::Proto;
use kafka_listen::prelude::*;
use registry::Registry;
use tokio::sync::mpsc;

const READINGS: &str = "readings";

#[derive(Clone, PartialEq, prost::Message)]
struct Reading {
    #[prost(string, tag = "1")]
    sensor: String,
    #[prost(sint32, tag = "2")]
    celsius: i32,
}

impl prost::Name for Reading {
    const PACKAGE: &str = "weather";
    const NAME: &str = "Reading";
}

#[kafka_listener(topic = READINGS, group = "weather", backoff = "50ms")]
async fn on_reading(
    Proto(reading): Proto<Reading>,
    Attempt(attempt): Attempt,
    State(handled): State<mpsc::UnboundedSender<Reading>>,
) -> Result<()> {
    println!("{} °C on the {}, at attempt {attempt}", reading.celsius, reading.sensor);
    Ok(handled.send(reading)?)
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).without_time().with_target(false).init();
    let cluster = Cluster::builder().topic(READINGS, 1, 1).start()?;
    let (handled, mut readings) = mpsc::unbounded_channel::<Reading>();
    let app = KafkaApp::new(KafkaConfig::new(cluster.bootstrap_servers()))
        .state(Registry::with_schemas(["weather.Forecast", "weather.Reading"]))
        .state(handled)
        .listeners(listeners![on_reading])
        .start()
        .await?;

    // The first reading waits out the registry's outage. The record between them never will decode, and is dead-lettered.
    let [roof, porch] =
        [("roof", -4), ("porch", 3)].map(|(sensor, celsius)| Reading { sensor: sensor.into(), celsius });
    let template = app.template();
    template.send(READINGS, Proto(roof.clone())).await?;
    template.send(READINGS, "not Protobuf").await?;
    template.send(READINGS, Proto(porch.clone())).await?;

    for sent in [roof, porch] {
        let received = tokio::time::timeout(Duration::from_secs(60), readings.recv()).await;
        ensure!(received.context("a reading did not arrive")? == Some(sent), "a reading changed on its way");
    }
    Ok(app.shutdown().await?)
}
