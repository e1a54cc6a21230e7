//! RustStream with tracked commits, for `listen-json`. `benches/contenders.py` describes the exchange.

use std::hint::black_box;
use std::io::stdin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use ruststream_rdkafka::prelude::*;
use serde::Deserialize;
use tokio::sync::Notify;

#[derive(Clone, Deserialize)]
struct Trial {
    servers: String,
    topic: String,
    group: String,
    records: u64,
}

#[derive(Deserialize)]
struct Invoice {
    id: u64,
    user: String,
    award: u32,
    price: f64,
    paid: bool,
    note: String,
}

// The subscriber's attribute takes an expression, but no arguments.
static TOPIC: Mutex<String> = Mutex::new(String::new());
static EXPECTED: AtomicU64 = AtomicU64::new(0);
static SEEN: AtomicU64 = AtomicU64::new(0);
static FIRST_AND_LAST: Mutex<Vec<Instant>> = Mutex::new(Vec::new());
static FINISHED: Notify = Notify::const_new();

#[subscriber(
    KafkaTopic::new(TOPIC.lock().unwrap().clone())
        .start(StartOffset::Earliest)
        .commit(Commit::Tracked)
        .config("check.crcs", "true")
        .config("fetch.queue.backoff.ms", "1")
)]
async fn on_invoice(invoice: &Invoice) -> HandlerOutcome {
    black_box((invoice.id, &invoice.user, invoice.award, invoice.price, invoice.paid, &invoice.note));
    let seen = SEEN.fetch_add(1, Relaxed) + 1;
    let last = seen == EXPECTED.load(Relaxed);
    if seen == 1 || last {
        FIRST_AND_LAST.lock().unwrap().push(Instant::now());
    }
    if last {
        FINISHED.notify_one();
    }
    HandlerOutcome::ack()
}

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    for line in stdin().lines() {
        let trial: Trial = serde_json::from_str(&line?)?;
        *TOPIC.lock().unwrap() = trial.topic;
        EXPECTED.store(trial.records, Relaxed);
        let broker = KafkaBroker::new([trial.servers]).default_group(trial.group);
        let app = RustStream::new(AppInfo::new("bench", "0")).with_broker(broker, |scope| {
            scope.include(on_invoice);
        });
        runtime.block_on(app.run_until(FINISHED.notified()))?;

        let marks = std::mem::take(&mut *FIRST_AND_LAST.lock().unwrap());
        let seconds = (marks[1] - marks[0]).as_secs_f64();
        println!("{}", serde_json::json!({ "records": SEEN.swap(0, Relaxed), "seconds": seconds }));
    }
    Ok(())
}
