//! The modes in which one listener works off a backlog.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{bail, ensure};
use kafka_listen::prelude::*;
use trial::{Invoice, Outcome, Stopwatch, Trial, slow_work};

type Watch = State<&'static Stopwatch>;

/// Short, so that the retry's own cost shows.
const RETRY_DELAY: Duration = Duration::from_millis(1);

pub async fn run(trial: &Trial) -> anyhow::Result<Outcome> {
    let stopwatch = Stopwatch::new(trial.records);
    let app = KafkaApp::new(crate::config(trial)).state(stopwatch).listener(listener(trial)?).start().await?;
    let handle = app.handle();
    let done = async {
        stopwatch.finished().await;
        // A failure no longer counts once a shutdown has begun, so the last record would get no dead letter.
        while trial.mode == "dead-letters" && has_unsettled(&handle) {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    };
    app.run_until(done).await?;
    Ok(stopwatch.outcome())
}

fn has_unsettled(app: &AppHandle) -> bool {
    app.health().listeners[0].partitions.iter().any(|partition| partition.lag != Some(0))
}

fn listener(trial: &Trial) -> anyhow::Result<Listener> {
    let builder = Listener::builder("bench").topic(&trial.topic).group(&trial.group);
    let output = format!("{}-out", trial.group);
    Ok(match trial.mode.as_str() {
        "listen" => builder.handler(on_value),
        "listen-json" => builder.handler(on_invoice),
        "listen-manual" => builder.handler(on_value_manually),
        "listen-slow" => {
            builder.ordering(Ordering::Key).concurrency(trial.concurrency).handler(on_value_slowly)
        }
        "key-order" => builder.ordering(Ordering::Key).handler(on_value),
        "no-order" => builder.ordering(Ordering::None).handler(on_value),
        "batches" => builder.handler(on_batch),
        "sync-handler" => builder.blocking_handler(on_value_blocking),
        "retries" => builder.ordering(Ordering::Key).backoff(RETRY_DELAY).handler(on_flaky_record),
        "retry-topics" => builder.attempts(1).retry_topics([RETRY_DELAY]).handler(on_flaky_record),
        "dead-letters" => builder.dead_letter(output).handler(on_poison),
        "relay" => builder.send_to(output).handler(on_value_to_copy),
        "send-to" => builder.ordering(Ordering::Key).send_to(output).handler(on_value_to_copy),
        "exactly-once" => builder.transactional(true).send_to(output).handler(on_value_to_copy),
        other => bail!("no mode is named {other}"),
    })
}

async fn on_value(value: Bytes, stopwatch: Watch) {
    on_value_blocking(value, stopwatch);
}

fn on_value_blocking(value: Bytes, State(stopwatch): Watch) {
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

async fn on_batch(batch: Batch<Bytes>, State(stopwatch): Watch) {
    for value in batch.values() {
        black_box(value);
        stopwatch.count();
    }
}

/// Fails the first attempt of every tenth record.
async fn on_flaky_record(
    record: ConsumerRecord,
    Attempt(attempt): Attempt,
    State(stopwatch): Watch,
) -> anyhow::Result<()> {
    ensure!(attempt > 1 || record.offset() % 10 != 5, "failing on purpose");
    stopwatch.count();
    Ok(())
}

async fn on_poison(_value: Bytes, State(stopwatch): Watch) -> Result<(), Permanent> {
    stopwatch.count();
    Err(Permanent::new("failing on purpose"))
}

async fn on_value_to_copy(value: Bytes, State(stopwatch): Watch) -> Bytes {
    stopwatch.count();
    value
}
