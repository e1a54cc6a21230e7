//! A cluster with a listener for each kind of security, and with the authorizer on.

use std::path::{Path, PathBuf};
use std::{env, fs};

use broker_sim::Cluster;
use support::Kafka;

/// May do anything, whether by PLAIN, SCRAM, a token's subject or its certificate.
pub const USER: &str = "service";
pub const PASSWORD: &str = "service-secret";

/// Can log in with PLAIN or a token, and has no rights.
pub const OUTSIDER: &str = "bob";
pub const OUTSIDERS_PASSWORD: &str = "bob-secret";

const LISTENERS: [&str; 4] = ["SSL", "MUTUAL_TLS", "SASL_PLAINTEXT", "SASL_SSL"];

pub struct Secured {
    /// Its plain-text listener, where the anonymous user may do anything.
    pub kafka: Kafka,
    /// The authority behind the brokers' certificates and [`USER`]'s.
    pub ca_file: PathBuf,
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    /// The key and the certificate in one PEM file, as Java takes them.
    pub keystore_file: PathBuf,
    servers: [String; 4],
}

impl Secured {
    pub fn start() -> Self {
        match env::var_os("APACHE_KAFKA_DIR") {
            Some(folder) => Self::apache_kafka(Path::new(&folder)),
            None => Self::broker_sim(),
        }
    }

    /// The addresses of `SSL`, `MUTUAL_TLS`, `SASL_PLAINTEXT` or `SASL_SSL`.
    pub fn servers(&self, listener: &str) -> &str {
        self.servers[LISTENERS.iter().position(|name| *name == listener).expect("one of the listeners")]
            .trim()
    }

    fn apache_kafka(folder: &Path) -> Self {
        let servers = |listener| fs::read_to_string(folder.join(format!("{listener}.servers")));
        Self {
            kafka: Kafka::start(),
            ca_file: folder.join("tls/ca.pem"),
            certificate_file: folder.join("tls/service.pem"),
            key_file: folder.join("tls/service.key"),
            keystore_file: folder.join("tls/service-keystore.pem"),
            servers: LISTENERS.map(|listener| servers(listener).expect("Apache Kafka runs with --secure")),
        }
    }

    fn broker_sim() -> Self {
        let cluster = Cluster::builder()
            .brokers(3)
            .config("listeners", "PLAINTEXT://:0,SSL://:0,MUTUAL_TLS://:0,SASL_PLAINTEXT://:0,SASL_SSL://:0")
            .config(
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,SSL:SSL,MUTUAL_TLS:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
            )
            .config("listener.name.mutual_tls.ssl.client.auth", "required")
            .config("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .config("super.users", "User:ANONYMOUS;User:service;User:CN=service")
            .user(USER, PASSWORD)
            .user(OUTSIDER, OUTSIDERS_PASSWORD)
            .start()
            .unwrap();
        let identity = cluster.client_certificate(USER).unwrap();
        Self {
            ca_file: cluster.ca_file().unwrap(),
            certificate_file: identity.certificate_file,
            key_file: identity.key_file,
            keystore_file: identity.keystore_file,
            servers: LISTENERS.map(|listener| cluster.bootstrap_servers_of(listener).unwrap()),
            kafka: Kafka::embedded(cluster),
        }
    }
}
