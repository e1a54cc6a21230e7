//! Administration, configuration files, the control endpoint and the binary.

mod acls;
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
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use wire::{Client, text};

fn start(brokers: usize) -> (Cluster, Client) {
    let cluster = Cluster::builder().brokers(brokers).start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    (cluster, client)
}

/// Leaves the partition count and the replication factor to the cluster's settings.
fn create_with_defaults(client: &Client, name: &str) {
    let topic =
        CreatableTopic::default().with_name(text(name)).with_num_partitions(-1).with_replication_factor(-1);
    let reply =
        client.any_broker().call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).unwrap();
    assert_eq!(reply.topics[0].error_code, 0);
}
