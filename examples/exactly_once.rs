//! Each order gets exactly one invoice, though the handler fails after it has sent one, and a broker dies.
//!
//! `cargo run --example exactly_once`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use broker_sim::Cluster;
use kafka_listen::prelude::*;

const ORDERS: &str = "orders";
const INVOICES: &str = "invoices";
const COUNT: usize = 200;

/// The invoice and the order's offset commit together. Without `transactional`, each failure would leave a second invoice.
#[kafka_listener(topic = ORDERS, group = "billing", transactional, backoff = "10ms")]
async fn on_order(
    Text(order): Text<usize>,
    Attempt(attempt): Attempt,
    template: KafkaTemplate,
) -> Result<()> {
    template.send(INVOICES, Text(order)).await?;
    ensure!(order % 50 != 25 || attempt > 1, "the printer jammed on order {order}");
    Ok(())
}

/// Sends these orders, and waits for the group to commit them.
async fn bill(cluster: &Cluster, template: &KafkaTemplate, orders: std::ops::Range<usize>) -> Result<()> {
    let end = orders.end as i64;
    template.send_all(orders.map(|order| ProducerRecord::new(ORDERS, Text(order)))).await?;
    let is_billed = |cluster: &Cluster| {
        let committed =
            cluster.group("billing").ok().and_then(|group| Some(group.committed(ORDERS, 0)?.offset));
        let (stable, invoices) = (cluster.last_stable_offset(INVOICES, 0), cluster.partition(INVOICES, 0));
        committed == Some(end)
            && stable.ok().zip(invoices.ok()).is_some_and(|(at, log)| at == log.high_watermark)
    };
    Ok(tokio::task::block_in_place(|| cluster.wait_until(Duration::from_secs(120), is_billed))?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let cluster = Cluster::builder().brokers(3).topic(ORDERS, 1, 3).topic(INVOICES, 1, 3).start()?;
    let config = KafkaConfig::new(cluster.bootstrap_servers());
    let app = KafkaApp::new(config).listeners(listeners![on_order]).start().await?;

    bill(&cluster, &app.template(), 0..COUNT / 2).await?;
    let leader = cluster.partition(INVOICES, 0)?.leader.context("the invoices have no leader")?;
    cluster.kill(leader)?;
    println!("killed broker {leader}, the leader of the invoices");
    bill(&cluster, &app.template(), COUNT / 2..COUNT).await?;
    app.shutdown().await?;

    // These are what a `read_committed` consumer gets.
    let invoices = cluster.records(INVOICES)?;
    let billed: Vec<usize> =
        invoices.iter().filter_map(|invoice| invoice.value_str()?.parse().ok()).collect();
    ensure!(billed == Vec::from_iter(0..COUNT), "the invoices are for {billed:?}");
    let aborted = cluster.uncommitted_records(INVOICES)?.len() - COUNT;
    ensure!(aborted > 0, "no transaction was aborted");
    println!("{COUNT} orders have {COUNT} invoices, in order; {aborted} more were written and aborted");
    Ok(())
}
