//! kafka-listen as a user runs it: the public API, on its defaults.

mod latency;
mod listen;
mod requests;
mod send;
#[cfg(feature = "extras")]
mod telemetry;

use kafka_listen::KafkaConfig;
use trial::{Trial, serve};

fn main() -> anyhow::Result<()> {
    #[cfg(feature = "extras")]
    std::env::args().skip(1).try_for_each(|kind| telemetry::turn_on(&kind))?;
    serve(async |trial| match trial.mode.as_str() {
        "send" => send::with_callbacks(&trial).await,
        "send-await" => send::awaited(&trial).await,
        "transactions" => send::in_transactions(&trial).await,
        "latency" => latency::to_handler(&trial).await,
        "steady" => latency::to_acknowledgment(&trial).await,
        "request-reply" => requests::run(&trial).await,
        _ => listen::run(&trial).await,
    })
}

fn config(trial: &Trial) -> KafkaConfig {
    trial
        .properties
        .iter()
        .fold(KafkaConfig::new(&trial.servers), |config, (name, value)| config.set(name, value))
}
