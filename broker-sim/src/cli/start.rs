//! `broker-sim start`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::{DEFAULT_CONTROL_PORT, output};
use crate::control::Control;
use crate::{Cluster, ClusterBuilder, Error};

#[derive(Args)]
pub(super) struct Start {
    /// How many brokers [default: one for each file, or as many as the data folder has had, or 1]
    #[arg(long, value_name = "N")]
    brokers: Option<usize>,
    /// The first broker's port, which the others follow; 0 picks free ports
    #[arg(long, value_name = "P", default_value_t = 9092)]
    port: u16,
    /// The control endpoint's port; 0 picks a free one [default: 9089 if it is free and --port is not 0]
    #[arg(long, value_name = "P")]
    control_port: Option<u16>,
    /// Where the data is kept
    #[arg(long, value_name = "DIR", default_value = "broker-sim-data")]
    data_dir: PathBuf,
    /// Keep the data in a temporary folder, and delete it at the end
    #[arg(long, conflicts_with = "data_dir")]
    ephemeral: bool,
    /// A setting of every broker, by Kafka's name; it overrules the files
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    config: Vec<(String, String)>,
    /// How much goes to standard error: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// One server.properties for each broker
    #[arg(value_name = "server.properties")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    security: Security,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// Make clients speak TLS; needs the cargo feature tls
    #[arg(long)]
    tls: bool,
    /// The same, and demand a certificate of each
    #[arg(long)]
    mutual_tls: bool,
    /// Make clients log in with PLAIN, SCRAM or OAUTHBEARER
    #[arg(long)]
    sasl: bool,
    /// The same, with this user for PLAIN and SCRAM
    #[arg(long, value_name = "NAME=PASSWORD", value_parser = setting)]
    user: Vec<(String, String)>,
    /// Deny clients all that no ACL allows
    #[arg(long)]
    enforce_acls: bool,
}

impl Security {
    fn apply(&self, mut builder: ClusterBuilder) -> Result<ClusterBuilder> {
        if self.sasl {
            builder = builder.sasl();
        }
        if self.enforce_acls {
            builder = builder.enforce_acls();
        }
        builder = self.user.iter().fold(builder, |builder, (name, password)| builder.user(name, password));
        match (self.tls, self.mutual_tls) {
            (false, false) => Ok(builder),
            #[cfg(feature = "tls")]
            (_, true) => Ok(builder.mutual_tls()),
            #[cfg(feature = "tls")]
            (true, false) => Ok(builder.tls()),
            #[cfg(not(feature = "tls"))]
            _ => anyhow::bail!("this broker-sim was built without TLS; install it with --features tls"),
        }
    }
}

impl Start {
    pub(super) fn run(self) -> Result<()> {
        tracing_subscriber::fmt()
            .with_max_level(self.log_level)
            .with_target(false)
            .with_writer(|| output::LogWriter)
            .init();
        raise_open_file_limit();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        // From here on signals are queued, so that even one that arrives during recovery leads to a clean
        // stop.
        let mut signals =
            runtime.block_on(async { StopSignals::listen() }).context("cannot listen for signals")?;

        let cluster = Arc::new(self.start_cluster()?);
        let control = self.start_control(&cluster)?;
        tracing::info!("the dashboard is at {}", control.url());
        // The `control=` line comes last, so that a script can stop reading when it sees that line.
        #[cfg(feature = "tls")]
        if self.security.tls || self.security.mutual_tls {
            output::print([format!("ssl.ca.location={}", cluster.ca_file()?.display())])?;
        }
        output::print([
            format!("bootstrap.servers={}", cluster.bootstrap_servers()),
            format!("control={}", control.url()),
        ])?;

        runtime.block_on(signals.next());
        tracing::info!("stopping");
        std::thread::spawn(move || {
            runtime.block_on(signals.next());
            output::log_line(
                "error: stopped at once by a second signal; the next start will recover the logs",
            );
            std::process::exit(1);
        });
        drop(control);
        drop(cluster);
        Ok(())
    }

    fn start_cluster(&self) -> Result<Cluster> {
        let mut builder = self.security.apply(Cluster::builder().port(self.port))?;
        if let Some(count) = self.brokers {
            builder = builder.brokers(count);
        }
        if !self.ephemeral {
            // Use an absolute path, so that the paths that the cluster reports are valid in any working
            // directory.
            builder = builder.data_dir(std::path::absolute(&self.data_dir).context("--data-dir")?);
        }
        builder = self.files.iter().fold(builder, |builder, file| builder.properties_file(file));
        Ok(self.config.iter().fold(builder, |builder, (name, value)| builder.config(name, value)).start()?)
    }

    fn start_control(&self, cluster: &Arc<Cluster>) -> Result<Control, Error> {
        let at = |port| Control::start(cluster.clone(), port);
        match self.control_port {
            Some(port) => at(port),
            None if self.port == 0 => at(0),
            None => at(DEFAULT_CONTROL_PORT).or_else(|error| {
                tracing::warn!("{error}; commands for this cluster need --control");
                at(0)
            }),
        }
    }
}

/// With the usual limit of 1,024, a busy topic with many partitions would have to reopen its files for each
/// write.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it has no =")?;
    Ok((name.to_owned(), value.to_owned()))
}

struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(StopSignals {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
