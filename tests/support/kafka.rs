//! The cluster that a test runs on.

use std::ops::Deref;

use broker_sim::Cluster;
use kafka_listen::KafkaConfig;
use wire::Client;

use crate::logs;

/// A topic or group name that no other test, and no earlier run, has used.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", fastrand::u32(..))
}

/// A cluster, with the methods of a [`Client`] to write, read and inspect it.
pub struct Kafka {
    client: Client,
    embedded: Option<Cluster>,
}

impl Kafka {
    /// The cluster at `KAFKA_BOOTSTRAP_SERVERS`, which other tests share, or else three embedded brokers.
    pub fn start() -> Self {
        match std::env::var("KAFKA_BOOTSTRAP_SERVERS") {
            Ok(servers) => Self::new(servers, None),
            Err(_) => Self::embedded(Cluster::builder().brokers(3).start().expect("broker-sim starts")),
        }
    }

    /// This broker-sim cluster, whatever the environment says.
    pub fn embedded(cluster: Cluster) -> Self {
        Self::new(cluster.bootstrap_servers(), Some(cluster))
    }

    fn new(servers: String, embedded: Option<Cluster>) -> Self {
        logs::capture();
        Self { client: Client::new(servers), embedded }
    }

    /// broker-sim's faults and inspection. Panics on any other cluster.
    pub fn cluster(&self) -> &Cluster {
        self.embedded.as_ref().expect("a test that needs broker-sim starts with Kafka::embedded")
    }

    /// The default configuration for this cluster.
    pub fn config(&self) -> KafkaConfig {
        KafkaConfig::new(self.bootstrap_servers())
    }

    /// Creates a topic with a [`unique`] name, and returns the name.
    pub fn topic(&self, stem: &str, partitions: i32) -> String {
        self.topic_with(stem, partitions, &[])
    }

    /// [`Kafka::topic`] with settings such as `cleanup.policy`.
    pub fn topic_with(&self, stem: &str, partitions: i32, configs: &[(&str, &str)]) -> String {
        let name = unique(stem);
        self.create_topic(&name, partitions, -1, configs);
        name
    }
}

impl Deref for Kafka {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
