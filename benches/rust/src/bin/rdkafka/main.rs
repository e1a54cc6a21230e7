//! What a careful user writes by hand on rdkafka, with the guarantees of kafka-listen.

mod cycle;
mod listen;
mod send;

use std::time::Duration;

use anyhow::bail;
use rdkafka::util::AsyncRuntime;
use trial::serve;

fn main() -> anyhow::Result<()> {
    serve(async |trial| match trial.mode.as_str() {
        "listen" => listen::ignoring(&trial).await,
        "listen-json" => listen::decoding(&trial).await,
        "time-span" => listen::time_span(&trial).await,
        "send-threaded" => send::threaded(&trial).await,
        "send-await" => send::awaited(&trial).await,
        "test-cycle" => cycle::run(&trial).await,
        other => bail!("no mode is named {other}"),
    })
}

/// Stands in for rdkafka's `tokio` feature, which would otherwise be on for the whole workspace.
struct Tokio;

impl AsyncRuntime for Tokio {
    type Delay = tokio::time::Sleep;

    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T) {
        tokio::spawn(task);
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        tokio::time::sleep(duration)
    }
}
