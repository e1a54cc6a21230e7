//! The two clusters, each with brokers 0, 1 and 2.

use std::collections::BTreeMap;
use std::env;
use std::ops::RangeInclusive;
use std::process::Command;

use broker_sim::Cluster;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use wire::{Client, tools};

/// The versions of each API, by key.
pub type Versions = BTreeMap<i16, RangeInclusive<i16>>;

/// Older versions are advertised, for the sake of old librdkafka, but not served.
const OLDEST_PRODUCE: i16 = 3;

pub struct Side {
    pub client: Client,
    embedded: Option<Cluster>,
}

impl Side {
    pub fn broker_sim() -> Self {
        // As for Apache Kafka in the `run` script, so that assignments do not hang on timing.
        let builder = Cluster::builder().brokers(3).config("group.consumer.assignment.interval.ms", "0");
        let cluster = builder.start().expect("broker-sim starts");
        Self { client: Client::new(cluster.bootstrap_servers()), embedded: Some(cluster) }
    }

    pub fn kafka() -> Self {
        let client = Client::new(kafka_variable("KAFKA_BOOTSTRAP_SERVERS"));
        wire::wait::equal("Apache Kafka's brokers", [0, 1, 2], || client.brokers());
        Self { client, embedded: None }
    }

    pub fn name(&self) -> &'static str {
        if self.embedded.is_some() { "broker-sim" } else { "kafka" }
    }

    pub fn versions(&self) -> Versions {
        let reply =
            self.client.any_broker().call(0, &ApiVersionsRequest::default()).expect("ApiVersions is served");
        let oldest =
            |key, advertised| if key == ApiKey::Produce as i16 { OLDEST_PRODUCE } else { advertised };
        reply
            .api_keys
            .iter()
            .map(|api| (api.api_key, oldest(api.api_key, api.min_version)..=api.max_version))
            .collect()
    }

    pub fn kill(&self, broker: i32) {
        match &self.embedded {
            Some(cluster) => cluster.kill(broker).expect("the broker runs"),
            None => control_kafka("kill", broker),
        }
    }

    pub fn restart(&self, broker: i32) {
        match &self.embedded {
            Some(cluster) => cluster.restart(broker).expect("the broker restarts"),
            None => control_kafka("restart", broker),
        }
    }
}

fn control_kafka(action: &str, broker: i32) {
    let args = [action, &kafka_variable("APACHE_KAFKA_DIR"), &broker.to_string()];
    let status = Command::new(tools::SCRIPT).args(args).status().expect("the script runs");
    assert!(status.success(), "could not {action} broker {broker}");
}

fn kafka_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use broker-sim/tests/differential/run"))
}
