//! What the timed Rust programs share: the exchange with `benches/run`, the stopwatch and the records.

mod samples;
mod stopwatch;

use std::collections::BTreeMap;
use std::io::stdin;

use serde::{Deserialize, Serialize};

pub use samples::{HEADERS, Invoice, Samples, slow_work};
pub use stopwatch::{Stopwatch, time_cycles};

/// One timed run, as `benches/run` asks for it.
#[derive(Debug, Deserialize)]
pub struct Trial {
    pub mode: String,
    pub servers: String,
    pub topic: String,
    pub partitions: i32,
    pub replicas: i32,
    pub group: String,
    pub records: u64,
    pub concurrency: usize,
    /// The bytes of each value.
    pub size: usize,
    pub keys: usize,
    /// Whether each record carries [`HEADERS`].
    pub headers: bool,
    /// What the shape demands of the client, such as `compression.type`; for `create`, of the topic.
    pub properties: BTreeMap<String, String>,
}

/// How many records a trial saw, and the time that it measured: as a rule, from the first to the last.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub records: u64,
    pub seconds: f64,
}

/// Answers each line of standard input, a [`Trial`], with a line that holds its [`Outcome`].
pub fn serve(run: impl AsyncFn(Trial) -> anyhow::Result<Outcome>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    for line in stdin().lines() {
        let outcome = runtime.block_on(run(serde_json::from_str(&line?)?))?;
        println!("{}", serde_json::to_string(&outcome)?);
    }
    Ok(())
}
