//! A test that kills a broker in mid-stream, and finds every order served, in order.
//!
//! Run it with `cargo test --example failover_test`.

#![cfg_attr(not(test), allow(dead_code))]

use kafka_listen::prelude::*;

#[kafka_listener(topic = "orders", group = "kitchen", send_to = "served", transactional)]
async fn on_order(Text(table): Text<u32>) -> String {
    format!("soup for table {table}")
}

#[kafka_listen::test(brokers = 3, topics = ["orders", "served"], broker_config = [("min.insync.replicas", 2)])]
async fn no_order_is_lost_or_served_twice_when_a_broker_dies(kafka: TestKafka) -> anyhow::Result<()> {
    let app = KafkaApp::new(kafka.config()).listeners(listeners![on_order]).start().await?;
    let order = |table| app.template().send("orders", Text(table));

    (0..50).for_each(|table| drop(order(table)));
    kafka.wait_for::<String>("served", 1).await?;
    kafka.kill_leader("orders", 0)?;
    (50..100).for_each(|table| drop(order(table)));
    kafka.settled().await?;

    let expected: Vec<_> = (0..100).map(|table| format!("soup for table {table}")).collect();
    assert_eq!(kafka.values::<String>("served").await?, expected);
    Ok(())
}

fn main() {
    println!("this example is a test: cargo test --example failover_test");
}
