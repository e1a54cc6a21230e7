//! broker-sim inside the process, as a test has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{bail, ensure};
use broker_sim::Cluster;
use kafka_listen::prelude::*;
use kafka_protocol::messages::MetadataRequest;
use trial::{Outcome, Trial, serve, time_cycles};
use wire::Connection;

const BROKERS: usize = 3;

fn main() -> anyhow::Result<()> {
    serve(async |trial| match trial.mode.as_str() {
        "broker-start" => start_clusters(&trial),
        "test-cycle" => time_cycles(&trial, async || outside_the_runtime(run_test)).await,
        other => bail!("no mode is named {other}"),
    })
}

/// The kit makes a runtime of its own.
fn outside_the_runtime(work: fn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    std::thread::spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What `#[kafka_listen::test(brokers = 3)]` expands to. It returns once everything has stopped.
fn run_test() -> anyhow::Result<()> {
    TestKafka::builder().brokers(BROKERS).topic("cycle").run(async |kafka| {
        let handled = Arc::new(AtomicBool::new(false));
        let app = KafkaApp::new(kafka.config())
            .state(handled.clone())
            .listeners(listeners![on_value])
            .start()
            .await?;
        app.template().send_keyed("cycle", "key", "value").await?;
        kafka.settled().await?;
        ensure!(handled.load(Relaxed), "the record was not handled");
        Ok(app.shutdown().await?)
    })
}

#[kafka_listener(topic = "cycle", group = "cycle")]
async fn on_value(value: String, State(handled): State<Arc<AtomicBool>>) {
    handled.store(value == "value", Relaxed);
}

/// Times each cluster from the call until all of its brokers have answered Metadata.
fn start_clusters(trial: &Trial) -> anyhow::Result<Outcome> {
    let mut outcome = Outcome::default();
    for _ in 0..trial.records {
        let start = Instant::now();
        let cluster = Cluster::builder().brokers(BROKERS).start()?;
        for address in cluster.bootstrap_servers().split(',') {
            let reply = Connection::open(address)?.call(4, &MetadataRequest::default())?;
            ensure!(reply.brokers.len() == BROKERS, "{address} knows of {} brokers", reply.brokers.len());
        }
        outcome.seconds += start.elapsed().as_secs_f64();
        outcome.records += 1;
    }
    Ok(outcome)
}
