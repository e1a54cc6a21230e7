//! Which apps and templates the kit watches.

use anyhow::Result;
use kafka_listen::prelude::*;

use crate::{Gate, assert_stuck, start};

#[kafka_listener(topic = "in", group = "g")]
async fn hang(State(gate): State<Gate>) {
    gate.pass().await;
}

#[kafka_listen::test(topics = ["in"], worker_threads = 1)]
async fn an_app_that_a_task_configures_from_the_address_is_watched(kafka: TestKafka) -> Result<()> {
    let servers = kafka.bootstrap_servers();
    let (app, _, gate) =
        tokio::spawn(async { start(KafkaConfig::new(servers), listeners![hang]).await }).await?;
    app.template().send("in", "a");
    assert_stuck(&kafka, &["listener `hang`", "the handler is running"]).await;
    gate.open();
    Ok(kafka.settled().await?)
}

#[kafka_listen::test(topics = ["in"])]
async fn a_configuration_from_another_thread_is_watched_once_it_is_configured(
    kafka: TestKafka,
) -> Result<()> {
    let own =
        std::thread::spawn(|| KafkaConfig::new("127.0.0.1:1").set("linger.ms", 100_000)).join().unwrap();
    let template = KafkaTemplate::new(&kafka.configure(own)).await?;
    template.send("in", "a");
    assert_stuck(&kafka, &["1 send(s) to `in` are not confirmed"]).await;
    Ok(())
}

#[tokio::test]
async fn each_of_two_clusters_watches_only_its_own_clients() -> Result<()> {
    let [first, second] = [(); 2].map(|()| TestKafka::builder().topic("in").start().unwrap());
    let by_address = KafkaConfig::new(first.bootstrap_servers());
    let mut templates = Vec::new();
    for (config, topic) in [(by_address, "in"), (second.config(), "other")] {
        let template = KafkaTemplate::new(&config.set("linger.ms", 100_000)).await?;
        template.send(topic, "a");
        templates.push(template);
    }
    assert_stuck(&first, &["1 send(s) to `in` are not confirmed"]).await;
    templates[0].flush().await;
    first.settled().await?;
    assert_stuck(&second, &["1 send(s) to `other` are not confirmed"]).await;
    Ok(())
}
