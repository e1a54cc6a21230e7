//! Apache Kafka's own command-line tools, by the names that `tests/kafka/kafka tool` takes. They need Java.

use std::process::Command;

use crate::Process;

/// The script that runs Apache Kafka and its tools.
pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kafka/kafka");

/// Starts a tool, such as `console-consumer`.
#[track_caller]
pub fn spawn(name: &str, args: &[&str]) -> Process {
    Process::spawn(Command::new(SCRIPT).args(["tool", name]).args(args))
}

/// Runs a tool, which must succeed, and returns its standard output.
#[track_caller]
pub fn run(name: &str, args: &[&str]) -> String {
    spawn(name, args).succeed()
}
