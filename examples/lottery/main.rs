//! A lottery pays out its prizes through Kafka, though the warehouse is flaky and a broker dies.
//!
//! `cargo run --example lottery` starts three embedded brokers.
//! With `KAFKA_BOOTSTRAP_SERVERS` set it uses that cluster, and kills nothing.

mod warehouse;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use broker_sim::Cluster;
use kafka_listen::prelude::*;
use serde::{Deserialize, Serialize};
use warehouse::Warehouse;

const INVOICES: &str = "lottery_invoice";
const WINNERS: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Invoice {
    id: usize,
    user: String,
    prize: String,
}

/// An invoice that fails here comes again, and after its last attempt would go to `lottery_invoice-dlt`.
#[kafka_listener(topic = INVOICES, group = "lottery", backoff = "50ms")]
async fn on_invoice(
    invoice: Option<Json<Invoice>>, // None for a tombstone
    Topic(topic): Topic,
    State(warehouse): State<Warehouse>,
    ack: Acknowledgment,
) -> Result<()> {
    if let Some(Json(invoice)) = invoice {
        warehouse.deliver(&invoice).await.with_context(|| format!("invoice {} of {topic}", invoice.id))?;
    }
    ack.acknowledge();
    Ok(())
}

async fn draw_winners(template: &KafkaTemplate, ids: std::ops::Range<usize>) {
    for id in ids {
        let prize = ["teapot", "kite", "piano"][id % 3].to_owned();
        let invoice = Invoice { id, user: format!("user-{}", id % 97), prize };
        let on_success = move |sent: SendResult| {
            if id % 250 == 0 {
                println!("invoice {id} is at offset {} of partition {}", sent.offset, sent.partition);
            }
        };
        let on_failure = move |error| println!("invoice {id} was not sent: {error}");
        template
            .send_keyed(INVOICES, &invoice.user, Json(&invoice))
            .add_callback(on_success, on_failure)
            .await;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).without_time().with_target(false).init();
    let started = Instant::now();
    let (config, cluster) = if std::env::var_os("KAFKA_BOOTSTRAP_SERVERS").is_some() {
        (KafkaConfig::load()?, None)
    } else {
        let cluster = Cluster::builder().brokers(3).start()?;
        println!("three brokers are up at {}", cluster.bootstrap_servers());
        (KafkaConfig::new(cluster.bootstrap_servers()), Some(cluster))
    };

    let warehouse = Warehouse::default();
    let app = KafkaApp::new(config)
        .topic(NewTopic::new(INVOICES).partitions(3))
        .state(warehouse.clone())
        .listeners(listeners![on_invoice])
        .start()
        .await?;
    let template = app.template();

    draw_winners(&template, 0..WINNERS / 2).await;
    template.send(INVOICES, Tombstone).await?;
    if let Some(cluster) = &cluster {
        let leader = cluster.partition(INVOICES, 0)?.leader.context("partition 0 has no leader")?;
        cluster.kill(leader)?;
        println!(
            "killed broker {leader}, the leader of partition 0, with {} prizes delivered",
            warehouse.delivered()
        );
    }
    draw_winners(&template, WINNERS / 2..WINNERS).await;

    tokio::time::timeout(Duration::from_secs(60), warehouse.has_delivered(WINNERS))
        .await
        .with_context(|| format!("only {} of {WINNERS} prizes were delivered", warehouse.delivered()))?;
    app.shutdown().await?;
    println!("{warehouse}, in {:.1?}", started.elapsed());
    Ok(())
}
