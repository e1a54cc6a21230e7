//! Slow work on one partition, many accounts at once, and each account's entries in order.
//!
//! `cargo run --example key_order`

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use broker_sim::Cluster;
use kafka_listen::prelude::*;
use tokio::sync::watch;

const ENTRIES: &str = "entries";
const ACCOUNTS: usize = 200;
const ENTRIES_EACH: usize = 10;
const DATABASE_CALL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Books {
    entries: HashMap<String, Vec<usize>>,
    booked: usize,
    under_way: usize,
    most_at_once: usize,
}

#[derive(Default)]
struct Ledger(watch::Sender<Books>);

impl Ledger {
    #[kafka_listener(topic = ENTRIES, group = "ledger", ordering = key, concurrency = 100)]
    async fn on_entry(&self, Key(account): Key<String>, Text(number): Text<usize>) {
        self.0.send_modify(|books| {
            books.under_way += 1;
            books.most_at_once = books.most_at_once.max(books.under_way);
        });
        // Calls differ in length, so without `ordering = key` later entries would overtake earlier ones.
        tokio::time::sleep(DATABASE_CALL.mul_f64(2.0 * fastrand::f64())).await;
        self.0.send_modify(|books| {
            books.entries.entry(account).or_default().push(number);
            books.booked += 1;
            books.under_way -= 1;
        });
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let cluster = Cluster::builder().topic(ENTRIES, 1, 1).start()?;
    let ledger = Arc::new(Ledger::default());
    let app = KafkaApp::new(KafkaConfig::new(cluster.bootstrap_servers()))
        .state(Arc::clone(&ledger))
        .listeners(listeners![Ledger::on_entry])
        .start()
        .await?;

    let (started, total) = (Instant::now(), ACCOUNTS * ENTRIES_EACH);
    let entry =
        |n| ProducerRecord::new(ENTRIES, Text(n % ENTRIES_EACH)).key(format!("account-{}", n / ENTRIES_EACH));
    app.template().send_all((0..total).map(entry)).await?;
    let mut changes = ledger.0.subscribe();
    let all_booked = changes.wait_for(|books| books.booked == total);
    drop(tokio::time::timeout(Duration::from_secs(60), all_booked).await.context("entries are missing")??);
    let took = started.elapsed();
    app.shutdown().await?;

    let books = ledger.0.borrow();
    for (account, numbers) in &books.entries {
        ensure!(numbers.iter().copied().eq(0..ENTRIES_EACH), "{account} got {numbers:?}");
    }
    ensure!(books.most_at_once > 1, "the entries were booked one at a time");
    println!("{total} entries in {took:.1?}, up to {} at once, each account in order", books.most_at_once);
    println!("one at a time, they would take {:?}", DATABASE_CALL * total as u32);
    Ok(())
}
