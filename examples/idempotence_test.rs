//! Seeded faults catch a handler that would pay twice, and pass one that remembers what it has paid.
//!
//! Run it with `cargo test --example idempotence_test -- --nocapture` to see the seed and what was done.

#![cfg_attr(not(test), allow(dead_code))]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kafka_listen::prelude::*;

/// The cents paid out, by payment id.
type Ledger = Arc<Mutex<HashMap<String, u64>>>;

#[kafka_listener(topic = "payments", group = "bank")]
async fn pay_each_time(Key(id): Key<String>, Text(cents): Text<u64>, State(ledger): State<Ledger>) {
    *ledger.lock().unwrap().entry(id).or_default() += cents;
}

#[kafka_listener(topic = "payments", group = "bank")]
async fn pay_once(Key(id): Key<String>, Text(cents): Text<u64>, State(ledger): State<Ledger>) {
    ledger.lock().unwrap().entry(id).or_insert(cents);
}

async fn ten_payments(kafka: TestKafka, listener: Listener) -> anyhow::Result<()> {
    let ledger = Ledger::default();
    let app = KafkaApp::new(kafka.config()).state(ledger.clone()).listener(listener).start().await?;
    for id in 0..10 {
        app.template().send_keyed("payments", Text(id), Text(100)).await?;
    }
    kafka.settled().await?;
    let paid: u64 = ledger.lock().unwrap().values().sum();
    assert_eq!(paid, 1000);
    Ok(())
}

#[kafka_listen::test(faults, topics = ["payments"])]
#[should_panic(expected = "to replay it, run this test with FAULT_SEED=")]
async fn a_handler_that_pays_each_time_is_caught(kafka: TestKafka) -> anyhow::Result<()> {
    ten_payments(kafka, listener!(pay_each_time)).await
}

#[kafka_listen::test(faults, topics = ["payments"])]
async fn a_handler_that_pays_once_passes(kafka: TestKafka) -> anyhow::Result<()> {
    ten_payments(kafka, listener!(pay_once)).await
}

fn main() {
    println!("this example is a test: cargo test --example idempotence_test -- --nocapture");
}
