//! broker-sim inside the process, as a test has it.

use std::time::Instant;

use anyhow::{bail, ensure};
use broker_sim::Cluster;
use kafka_protocol::messages::MetadataRequest;
use trial::{Outcome, Trial, serve};
use wire::Connection;

const BROKERS: usize = 3;

fn main() -> anyhow::Result<()> {
    serve(async |trial| match trial.mode.as_str() {
        "broker-start" => start_clusters(&trial),
        other => bail!("no mode is named {other}"),
    })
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
