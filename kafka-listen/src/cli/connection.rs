//! The options that say where the cluster is and how to log in, and the first contact with it.

use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::properties::Property;
use crate::admin::Admin;
use crate::client::thread::on_thread;
use crate::config::{KafkaConfig, value_in_file};
use crate::error::Error;

/// How long each request may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// If the cluster has not answered after this long, its addresses are checked for closed ports.
const USUAL_CONNECT_TIME: Duration = Duration::from_millis(300);

/// The library manages its own commits and has no such setting, but `consume` honours it.
const AUTO_COMMIT: &str = "enable.auto.commit";

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Connection {
    /// The cluster [default: from kafka.toml or KAFKA_BOOTSTRAP_SERVERS]
    #[arg(long, short, global = true, value_name = "HOST:PORT,...", visible_alias = "broker-list")]
    #[arg(alias = "bootstrap-servers")]
    bootstrap_server: Option<String>,
    /// Client settings, in a .properties or .toml file
    #[arg(long, global = true, value_name = "FILE", visible_aliases = ["consumer.config", "producer.config"])]
    command_config: Vec<PathBuf>,
    /// One client setting
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    #[arg(visible_aliases = ["consumer-property", "producer-property"])]
    command_property: Vec<Property>,
    #[arg(long = "zookeeper", global = true, hide = true, value_name = "HOST:PORT", value_parser = no_zookeeper)]
    _zookeeper: Option<String>,
}

fn no_zookeeper(_: &str) -> Result<String, &'static str> {
    Err("Kafka is no longer reached through ZooKeeper; use --bootstrap-server with a broker's address, \
         such as --bootstrap-server localhost:9092")
}

impl Connection {
    /// Each source overrules those before it: `kafka.toml`, variables, files, properties, the address.
    pub(super) fn config(&self) -> Result<KafkaConfig> {
        let mut config =
            self.command_config.iter().try_fold(KafkaConfig::for_console()?, KafkaConfig::with_file)?;
        for Property { key, value } in self.command_property.iter().filter(|it| it.key != AUTO_COMMIT) {
            config = config.set(key, value);
        }
        if let Some(servers) = &self.bootstrap_server {
            config = config.set("bootstrap.servers", servers);
        } else {
            ensure!(
                config.get("bootstrap.servers").is_some(),
                "no cluster is named; give --bootstrap-server HOST:PORT, or set KAFKA_BOOTSTRAP_SERVERS"
            );
        }
        config.validate()?;
        Ok(config)
    }

    /// False if the files or the properties turn commits off.
    pub(super) fn may_commit(&self) -> Result<bool> {
        let mut given = Vec::new();
        for path in &self.command_config {
            given.extend(
                value_in_file(path, AUTO_COMMIT)?.map(|value| Property { key: AUTO_COMMIT.into(), value }),
            );
        }
        let last = given.iter().chain(&self.command_property).rfind(|it| it.key == AUTO_COMMIT);
        last.map_or(Ok(true), Property::flag)
    }

    pub(super) async fn admin(&self) -> Result<Admin> {
        connect(&self.config()?).await
    }
}

/// Connects, but fails at once if nothing listens at any address, where a service would wait for the cluster to start.
pub(super) async fn connect(config: &KafkaConfig) -> Result<Admin> {
    let servers = config.get("bootstrap.servers").unwrap_or_default().to_owned();
    let anyone_listens = async {
        tokio::time::sleep(USUAL_CONNECT_TIME).await;
        on_thread(move |_| match servers.split(',').map(why_closed).collect::<Option<Vec<_>>>() {
            Some(mut reasons) => {
                reasons.dedup();
                Err(Error::Unreachable { reason: reasons.join("; "), servers })
            }
            None => Ok(()),
        })
        .await
    };
    tokio::select! {
        admin = Admin::connect(config) => Ok(admin?.with_timeout(REQUEST_TIMEOUT)),
        Err(error) = anyone_listens => Err(error.into()),
    }
}

/// Why nothing can answer at a bootstrap address, if that is certain.
fn why_closed(server: &str) -> Option<String> {
    let address = server.split_once("://").map_or(server, |(_, address)| address);
    let has_port = address.contains(':') && !address.ends_with(']');
    let address = if has_port { address.to_owned() } else { format!("{address}:9092") };
    let mut targets = match address.to_socket_addrs() {
        Ok(targets) => targets,
        Err(error) => return Some(format!("cannot look up {address}: {error}")),
    };
    let is_closed = |target| {
        let kind = TcpStream::connect(target).err().map(|error| error.kind());
        matches!(
            kind,
            Some(ErrorKind::ConnectionRefused | ErrorKind::AddrNotAvailable | ErrorKind::NetworkUnreachable)
        )
    };
    targets.all(is_closed).then(|| "connection refused".to_owned())
}
