//! The `kafka-listen` binary.

mod consume;
mod dead_letters;
mod groups;
mod journal;
#[cfg(target_os = "linux")]
mod memory;
mod produce;
mod streams;
mod topics;

use support::shell::Shell;
use support::{Kafka, Process, shell};

fn start() -> (Kafka, Shell) {
    let kafka = Kafka::start();
    let shell = shell!(kafka.bootstrap_servers());
    (kafka, shell)
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Presses Ctrl-C.
fn interrupt(process: &Process) {
    // SAFETY: it touches no memory, and the process is a child that has not been waited for.
    assert_eq!(unsafe { libc::kill(process.id().try_into().unwrap(), libc::SIGINT) }, 0);
}
