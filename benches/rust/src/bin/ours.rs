//! kafka-listen as a user runs it: the public API, on its defaults.

use std::hint::black_box;

use anyhow::bail;
use kafka_listen::prelude::*;
use trial::{Invoice, Outcome, Samples, Stopwatch, Trial, serve, slow_work};

type Watch = State<&'static Stopwatch>;

async fn on_value(value: Bytes, State(stopwatch): Watch) {
    black_box(value);
    stopwatch.count();
}

async fn on_invoice(Json(invoice): Json<Invoice>, State(stopwatch): Watch) {
    black_box(invoice);
    stopwatch.count();
}

async fn on_value_manually(value: Bytes, State(stopwatch): Watch, ack: Acknowledgment) {
    black_box(value);
    ack.acknowledge();
    stopwatch.count();
}

async fn on_value_slowly(value: Bytes, State(stopwatch): Watch) {
    black_box(value);
    slow_work().await;
    stopwatch.count();
}

fn main() -> anyhow::Result<()> {
    serve(async |trial| {
        let builder = Listener::builder("bench").topic(&trial.topic).group(&trial.group);
        let listener = match trial.mode.as_str() {
            "listen" => builder.handler(on_value),
            "listen-json" => builder.handler(on_invoice),
            "listen-manual" => builder.handler(on_value_manually),
            "listen-slow" => {
                builder.ordering(Ordering::Key).concurrency(trial.concurrency).handler(on_value_slowly)
            }
            "send" => return send(&trial).await,
            other => bail!("no mode is named {other}"),
        };
        let stopwatch = Stopwatch::new(trial.records);
        let app = KafkaApp::new(KafkaConfig::new(&trial.servers))
            .state(stopwatch)
            .listener(listener)
            .start()
            .await?;
        app.run_until(stopwatch.finished()).await?;
        Ok(stopwatch.outcome())
    })
}

async fn send(trial: &Trial) -> anyhow::Result<Outcome> {
    let template = KafkaTemplate::new(&KafkaConfig::new(&trial.servers)).await?;
    let stopwatch = Stopwatch::new(trial.records);
    for (index, (key, value)) in Samples::default().take(trial.records).enumerate() {
        template
            .send_keyed(&trial.topic, key, value)
            .add_callback(move |_| _ = stopwatch.count(), |error| eprintln!("a send failed: {error}"))
            .await;
        if index == 0 {
            stopwatch.started().await;
        }
    }
    stopwatch.finished().await;
    Ok(stopwatch.outcome())
}
