//! An order fails through its retries, becomes a dead letter, and is replayed once the cause is fixed.
//! The group that had succeeded does not see it again.
//!
//! `cargo run --example replay` starts an embedded broker.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use broker_sim::Cluster;
use kafka_listen::prelude::*;
use tokio::sync::watch;

#[derive(Clone, Default)]
struct Shop {
    has_tea: Arc<AtomicBool>,
    events: watch::Sender<Vec<String>>,
}

impl Shop {
    fn note(&self, event: String) {
        println!("{event}");
        self.events.send_modify(|events| events.push(event));
    }

    async fn sees(&self, event: &str) -> Result<()> {
        let mut events = self.events.subscribe();
        tokio::time::timeout(
            Duration::from_secs(60),
            events.wait_for(|all| all.iter().any(|it| it == event)),
        )
        .await??;
        Ok(())
    }
}

/// Two attempts in place, one from a retry topic, and then `orders-dlt`.
#[kafka_listener(topic = "orders", group = "kitchen", attempts = 2, backoff = "10ms", retry_topics = ["100ms"])]
async fn cook(dish: String, Attempt(attempt): Attempt, State(shop): State<Shop>) -> Result<()> {
    println!("attempt {attempt} at {dish}");
    ensure!(dish != "tea" || shop.has_tea.load(SeqCst), "out of tea");
    shop.note(format!("cooked {dish}"));
    Ok(())
}

#[kafka_listener(topic = "orders", group = "billing")]
async fn bill(dish: String, State(shop): State<Shop>) {
    shop.note(format!("billed {dish}"));
}

#[kafka_listener(topic = "orders-dlt", group = "alerts")]
async fn alert(dish: String, State(shop): State<Shop>) {
    shop.note(format!("gave up on {dish}"));
}

/// Does what the `kafka-listen` binary would with these arguments.
async fn shell(arguments: &str, cluster: &Cluster) -> Result<()> {
    println!("$ kafka-listen {arguments}");
    let line = format!("{arguments} --bootstrap-server {}", cluster.bootstrap_servers());
    let status = tokio::task::spawn_blocking(move || kafka_listen::cli::run(line.split(' '))).await?;
    ensure!(status == ExitCode::SUCCESS, "the command failed");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (cluster, shop) =
        (Cluster::builder().topic("orders", 1, 1).topic("orders-dlt", 1, 1).start()?, Shop::default());
    let app = KafkaApp::new(KafkaConfig::new(cluster.bootstrap_servers()))
        .state(shop.clone())
        .listeners(listeners![cook, bill, alert])
        .start()
        .await?;

    app.template().send("orders", "tea").await?;
    shop.sees("gave up on tea").await?;
    shell("dlt list --topic orders-dlt", &cluster).await?;

    shop.has_tea.store(true, SeqCst);
    shell("dlt replay --topic orders-dlt --error tea --execute", &cluster).await?;
    shop.sees("cooked tea").await?;

    // Once billing has got to the next order, it is past the replay.
    app.template().send("orders", "soup").await?;
    shop.sees("billed soup").await?;
    ensure!(
        shop.events.borrow().iter().filter(|event| *event == "billed tea").count() == 1,
        "tea was billed twice"
    );
    Ok(app.shutdown().await?)
}
