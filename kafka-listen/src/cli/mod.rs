//! The `kafka-listen` command: brokers, topics, records, groups and dead letters of any Kafka cluster.
//!
//! Feature `cli` builds it as a binary. [`run`] gives the same commands to a program of your own.

mod brokers;
mod connection;
mod consume;
mod dlt;
mod groups;
mod json;
mod output;
mod produce;
mod properties;
mod reader;
mod scan;
mod selection;
mod stop;
mod table;
mod time;
mod topics;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::connection::Connection;
use self::output::Output;

/// Brokers, topics, records, groups and dead letters of any Kafka cluster
#[derive(Parser)]
#[command(name = "kafka-listen", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    #[command(flatten)]
    connection: Connection,
    /// Print JSON: one document, or for records one line each
    #[arg(long, global = true)]
    json: bool,
    /// Log to standard error from this level up, librdkafka included
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum CliCommand {
    /// List the brokers that are up
    Brokers(brokers::BrokersCommand),
    /// Create, list, describe, grow and delete topics
    Topics(topics::TopicsCommand),
    /// Send each line of standard input as a record
    Produce(produce::Produce),
    /// Print records
    Consume(consume::Consume),
    /// List, describe, reset and delete consumer groups
    Groups(groups::GroupsCommand),
    /// Look at dead letters, and replay them
    #[command(subcommand)]
    Dlt(dlt::Dlt),
}

/// Runs the command that `arguments` name, without the program's own name, and returns its exit status.
///
/// It blocks, so call it outside an async runtime. It uses the standard streams, and installs a `tracing` subscriber
/// if the process has none. `produce`, `consume` and `dlt replay` take over SIGINT and SIGTERM.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let arguments = std::iter::once("kafka-listen".into()).chain(arguments.into_iter().map(Into::into));
    match Cli::try_parse_from::<_, OsString>(arguments).map(Cli::run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        Err(usage) => {
            // Printing fails only if the stream has been closed.
            let _ = usage.print();
            ExitCode::from(if usage.use_stderr() { 2 } else { 0 })
        }
    }
}

impl Cli {
    fn run(self) -> Result<()> {
        // librdkafka's warnings would repeat what the commands report in their own words.
        let quiet =
            Targets::new().with_default(LevelFilter::WARN).with_target("librdkafka", LevelFilter::OFF);
        let shown = self.log_level.map_or(quiet, |level| Targets::new().with_default(level));
        let log = tracing_subscriber::fmt::layer().with_writer(|| output::LogWriter);
        let _ = tracing_subscriber::registry().with(log).with(shown).try_init();

        // Commands block the main thread while they write output, so a worker thread handles signals.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (connection, out) = (&self.connection, Output::new(self.json));
        runtime.block_on(async {
            match self.command {
                CliCommand::Brokers(command) => command.run(connection, out).await,
                CliCommand::Topics(command) => command.run(connection, out).await,
                CliCommand::Produce(command) => command.run(connection, out).await,
                CliCommand::Consume(command) => command.run(connection, out).await,
                CliCommand::Groups(command) => command.run(connection, out).await,
                CliCommand::Dlt(command) => command.run(connection, out).await,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_options_are_consistent() {
        Cli::command().debug_assert();
    }
}
