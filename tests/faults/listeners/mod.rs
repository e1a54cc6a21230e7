//! Listeners while the cluster fails.

mod brokers;
mod coordinator;
mod corruption;
mod logs_that_change;
mod refusals;
mod sends;
mod slow_links;
mod stalls;
mod transactional;

use std::time::Duration;

use broker_sim::Cluster;
use kafka_listen::prelude::*;
use kafka_listen::{Error, ProblemKind};
use support::listening::*;
use support::{Kafka, wait};

/// A rig with one partition, on a cluster of its own.
fn rig_on(brokers: usize, settings: &[(&str, &str)]) -> Rig {
    let builder = settings
        .iter()
        .fold(Cluster::builder().brokers(brokers), |builder, (name, value)| builder.config(*name, *value));
    Rig::on(Kafka::embedded(builder.start().unwrap()), 1)
}

/// Waits for the app to end by itself, and returns why it did.
async fn fatal_end(app: RunningApp) -> String {
    let handle = app.handle();
    let error = wait::within("the app to end", app.run_until_signal()).await.unwrap_err();
    assert!(matches!(error, Error::ListenerFailed { .. }), "{error}");
    assert!(!handle.health().live);
    error.to_string()
}
