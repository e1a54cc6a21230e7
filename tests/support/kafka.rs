//! The cluster that a test runs on.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Deref;
use std::time::Duration;

use broker_sim::{Cluster, ClusterBuilder};
use kafka_listen::KafkaConfig;
use wire::{Client, Link};

use crate::logs;

/// A topic or group name that no other test, and no earlier run, has used.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", fastrand::u32(..))
}

/// A cluster, with the methods of a [`Client`] to write, read and inspect it.
pub struct Kafka {
    client: Client,
    servers: String,
    embedded: Option<Cluster>,
    _links: Vec<Link>,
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

    /// Starts `brokers` broker-sim brokers, each behind a [`Link`]. Clients of [`Kafka::config`] and
    /// [`Kafka::bootstrap_servers`] pay the round trip. The methods of [`Client`] do not.
    pub fn behind_links(cluster: ClusterBuilder, brokers: usize, round_trip: Duration) -> Self {
        let mut cluster = cluster
            .brokers(brokers)
            .config("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,DIRECT:PLAINTEXT");
        let mut links = Vec::new();
        for id in (0..).take(brokers) {
            let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
            let advertised = listener.local_addr().expect("a listener has an address");
            // While the link holds a port, nothing else takes that port on another loopback address.
            let bound = SocketAddr::from((Ipv4Addr::new(127, 0, 0, 2), advertised.port()));
            cluster = cluster
                .broker_config(id, "listeners", format!("PLAINTEXT://{bound},DIRECT://127.0.0.1:0"))
                .broker_config(id, "advertised.listeners", format!("PLAINTEXT://{advertised}"));
            links.push(Link::start(listener, bound, round_trip));
        }
        let cluster = cluster.start().expect("broker-sim starts");
        let direct = cluster.bootstrap_servers_of("DIRECT").expect("every broker has that listener");
        Self { client: Client::new(direct), _links: links, ..Self::embedded(cluster) }
    }

    fn new(servers: String, embedded: Option<Cluster>) -> Self {
        logs::capture();
        Self { client: Client::new(servers.clone()), servers, embedded, _links: Vec::new() }
    }

    /// The value of `bootstrap.servers` for the clients under test.
    pub fn bootstrap_servers(&self) -> &str {
        &self.servers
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
