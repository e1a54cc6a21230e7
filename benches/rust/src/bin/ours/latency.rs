//! The modes that send at a steady rate. Their outcome's seconds are the 99th percentile of a delay.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use kafka_listen::prelude::*;
use trial::{Outcome, Samples, Stopwatch, Trial};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static DELAYS_NS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// From a send to its handler. Each value starts with the moment at which it was sent.
pub async fn to_handler(trial: &Trial) -> anyhow::Result<Outcome> {
    let stopwatch = Stopwatch::new(trial.records);
    let listener = Listener::builder("bench").topic(&trial.topic).group(&trial.group).handler(on_value);
    let app = KafkaApp::new(crate::config(trial)).state(stopwatch).listener(listener).start().await?;
    let template = app.template();
    send_steadily(trial, 10_000, stopwatch, async |key, value| {
        let stamped = [&now_ns().to_be_bytes(), &value.as_bytes()[size_of::<u64>()..]].concat();
        drop(template.send_keyed(&trial.topic, key, stamped));
    })
    .await;
    app.run_until(stopwatch.finished()).await?;
    Ok(outcome(stopwatch))
}

/// From a send to its acknowledgment.
pub async fn to_acknowledgment(trial: &Trial) -> anyhow::Result<Outcome> {
    let stopwatch = Stopwatch::new(trial.records);
    let template = KafkaTemplate::new(&crate::config(trial)).await?;
    send_steadily(trial, 2_000, stopwatch, async |key, value| {
        let sent_ns = now_ns();
        let sending = template.send_keyed(&trial.topic, key, value);
        sending
            .add_callback(move |_| count(sent_ns, stopwatch), |error| eprintln!("a send failed: {error}"))
            .await;
    })
    .await;
    stopwatch.finished().await;
    Ok(outcome(stopwatch))
}

async fn on_value(value: Bytes, State(stopwatch): State<&'static Stopwatch>) {
    count(u64::from_be_bytes(*value.first_chunk().expect("every value has a stamp")), stopwatch);
}

async fn send_steadily(
    trial: &Trial,
    per_second: u32,
    stopwatch: &Stopwatch,
    send: impl AsyncFn(&str, &str),
) {
    let mut due = Instant::now();
    for (index, (key, value)) in Samples::new(trial).iter().enumerate() {
        send(key, value).await;
        if index == 0 {
            stopwatch.started().await;
            due = Instant::now();
        }
        due += Duration::from_secs(1) / per_second;
        // Tokio's timer is too coarse for this, and the main thread is not one of its workers.
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}

fn now_ns() -> u64 {
    EPOCH.elapsed().as_nanos() as u64
}

fn count(sent_ns: u64, stopwatch: &Stopwatch) {
    let delay_ns = now_ns() - sent_ns;
    DELAYS_NS.lock().unwrap().push(delay_ns);
    stopwatch.count();
}

/// Leaves out the first quarter of the records.
fn outcome(stopwatch: &Stopwatch) -> Outcome {
    let mut all = std::mem::take(&mut *DELAYS_NS.lock().unwrap());
    let mut steady = all.split_off(all.len() / 4);
    steady.sort_unstable();
    Outcome { seconds: steady[steady.len() * 99 / 100] as f64 / 1e9, ..stopwatch.outcome() }
}
