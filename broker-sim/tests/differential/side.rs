//! The two clusters, each with brokers 0, 1 and 2.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::process::Command;
use std::{env, fs};

use broker_sim::Cluster;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use wire::{Client, Connection, text, tools};

/// The versions of each API, by key.
pub type Versions = BTreeMap<i16, RangeInclusive<i16>>;

/// Older versions are advertised, for the sake of old librdkafka, but not served.
const OLDEST_PRODUCE: i16 = 3;

pub struct Side {
    pub client: Client,
    sasl_servers: String,
    embedded: Option<Cluster>,
}

impl Side {
    pub fn broker_sim() -> Self {
        let users = r#"user_alice="alice-secret" user_bob="bob-secret""#;
        // As for Apache Kafka in the `run` script.
        let cluster = Cluster::builder()
            .brokers(3)
            .config("group.consumer.assignment.interval.ms", "0")
            .config("log.cleaner.dedupe.buffer.size", "8388608")
            .config("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector")
            .broker_config(0, "broker.rack", "rack-0")
            .broker_config(1, "broker.rack", "rack-1")
            .broker_config(2, "broker.rack", "rack-2")
            .config("listeners", "PLAINTEXT://:0,SASL_PLAINTEXT://:0")
            .config("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
            .config(
                "listener.name.sasl_plaintext.plain.sasl.jaas.config",
                format!("org.apache.kafka.common.security.plain.PlainLoginModule required {users};"),
            )
            .config("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .config("super.users", "User:ANONYMOUS")
            .start()
            .expect("broker-sim starts");
        let sasl_servers = cluster.bootstrap_servers_of("SASL_PLAINTEXT").expect("listed above");
        Self { client: Client::new(cluster.bootstrap_servers()), sasl_servers, embedded: Some(cluster) }
    }

    pub fn kafka() -> Self {
        let client = Client::new(kafka_variable("KAFKA_BOOTSTRAP_SERVERS"));
        wire::wait::equal("Apache Kafka's brokers", [0, 1, 2], || client.brokers());
        let sasl_servers = fs::read_to_string(kafka_variable("APACHE_KAFKA_DIR") + "/SASL_PLAINTEXT.servers");
        Self { client, sasl_servers: sasl_servers.expect("Apache Kafka runs with --secure"), embedded: None }
    }

    /// The SASL listeners' addresses, in the order of the brokers' ids.
    pub fn sasl_addresses(&self) -> Vec<&str> {
        self.sasl_servers.trim().split(',').collect()
    }

    pub fn sasl_address(&self) -> &str {
        self.sasl_addresses()[0]
    }

    /// A connection to a broker on which a user has logged in with PLAIN.
    pub fn log_in(&self, broker: i32, user: &str) -> Connection {
        let mut connection =
            Connection::open(self.sasl_addresses()[broker as usize]).expect("the broker is up");
        let handshake = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        connection.call(1, &handshake).expect("SaslHandshake is served");
        let password =
            SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{user}-secret").into());
        let reply = connection.call(2, &password).expect("SaslAuthenticate is served");
        assert_eq!(reply.error_code, 0, "{} refused {user}", self.name());
        connection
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
