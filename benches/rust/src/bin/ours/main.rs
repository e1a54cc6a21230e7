//! kafka-listen as a user runs it: the public API, on its defaults.

mod latency;
mod listen;
mod requests;
mod send;

use kafka_listen::KafkaConfig;
use trial::{Trial, serve};

fn main() -> anyhow::Result<()> {
    if std::env::args().any(|argument| argument == "--tracing") {
        let everything = tracing_subscriber::filter::LevelFilter::DEBUG;
        tracing_subscriber::fmt().with_max_level(everything).with_writer(std::io::sink).init();
    }
    serve(async |trial| match trial.mode.as_str() {
        "send" => send::with_callbacks(&trial).await,
        "send-await" => send::awaited(&trial).await,
        "transactions" => send::in_transactions(&trial).await,
        "latency" => latency::run(&trial).await,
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
