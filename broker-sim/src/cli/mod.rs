//! The `broker-sim` binary: `start` runs a cluster, and every other command calls its control endpoint.

mod output;
mod remote;
mod show;
mod start;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::control::Call;

/// Where `start` puts the control endpoint, and the other commands look for it.
const DEFAULT_CONTROL_PORT: u16 = 9089;

/// A Kafka cluster in one process, for tests and local development
#[derive(Parser)]
#[command(name = "broker-sim", version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster until SIGINT or SIGTERM
    Start(start::Start),
    #[command(flatten)]
    Call(Call),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command but start")]
struct Remote {
    /// The control endpoint, as `start` printed it [default: http://127.0.0.1:9089]
    #[arg(long, global = true, value_name = "URL")]
    control: Option<String>,
    /// Print the endpoint's JSON in place of a table
    #[arg(long, global = true)]
    json: bool,
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let Cli { command, remote } = Cli::parse();
    let result = match command {
        Command::Start(_) if remote.control.is_some() || remote.json => {
            Err(anyhow::anyhow!("start takes neither --control nor --json; did you mean --control-port?"))
        }
        Command::Start(start) => start.run(),
        Command::Call(call) => remote.run(&call),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::log_line(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
