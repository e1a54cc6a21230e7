//! The time from a send to its handler, at a steady rate. Each value starts with the moment at which it was sent.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use kafka_listen::prelude::*;
use trial::{Outcome, Samples, Stopwatch, Trial};

/// 10,000 records a second.
const INTERVAL: Duration = Duration::from_micros(100);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static DELAYS_NS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

fn now_ns() -> u64 {
    EPOCH.elapsed().as_nanos() as u64
}

async fn on_value(value: Bytes, State(stopwatch): State<&'static Stopwatch>) {
    let sent_ns = u64::from_be_bytes(*value.first_chunk().expect("every value has a stamp"));
    let delay_ns = now_ns() - sent_ns;
    DELAYS_NS.lock().unwrap().push(delay_ns);
    stopwatch.count();
}

/// Its outcome's seconds are the 99th percentile, without the first quarter of the records.
pub async fn run(trial: &Trial) -> anyhow::Result<Outcome> {
    let stopwatch = Stopwatch::new(trial.records);
    let listener = Listener::builder("bench").topic(&trial.topic).group(&trial.group).handler(on_value);
    let app = KafkaApp::new(crate::config(trial)).state(stopwatch).listener(listener).start().await?;
    let template = app.template();
    let send = |(key, value): (&str, &str)| {
        let stamped = [&now_ns().to_be_bytes(), &value.as_bytes()[size_of::<u64>()..]].concat();
        drop(template.send_keyed(&trial.topic, key, stamped));
    };

    let samples = Samples::new(trial);
    let mut records = samples.iter();
    records.by_ref().take(1).for_each(send);
    stopwatch.started().await;
    // Tokio's timer is too coarse for this, and the main thread is not one of its workers.
    let mut due = Instant::now();
    for record in records {
        due += INTERVAL;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        send(record);
    }
    app.run_until(stopwatch.finished()).await?;

    let mut all = std::mem::take(&mut *DELAYS_NS.lock().unwrap());
    let mut steady = all.split_off(all.len() / 4);
    steady.sort_unstable();
    Ok(Outcome { seconds: steady[steady.len() * 99 / 100] as f64 / 1e9, ..stopwatch.outcome() })
}
