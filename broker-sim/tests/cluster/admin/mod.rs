//! Administration, configuration files, the control endpoint and the binary.

#[cfg(feature = "cli")]
mod binary;
mod configs;
#[cfg(feature = "cli")]
mod control;
mod docs;
mod partitions;
mod properties_files;
mod topics;

use broker_sim::Cluster;
use wire::Client;

fn start(brokers: usize) -> (Cluster, Client) {
    let cluster = Cluster::builder().brokers(brokers).start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    (cluster, client)
}
