//! The options of `#[kafka_listen::test]`, and the builder without it.

use std::net::TcpStream;
use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::testing::WaitError;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{note, start};

const PRICES: &str = "prices";

#[kafka_listen::test]
async fn by_default_there_is_one_broker_and_one_thread(kafka: TestKafka) {
    assert_eq!(kafka.cluster().brokers().len(), 1);
    assert_eq!(Handle::current().runtime_flavor(), RuntimeFlavor::CurrentThread);
    assert!(kafka.records("no-such-topic").is_empty());
}

#[kafka_listen::test(
    brokers = 4,
    topics = ["plain", (PRICES, 5), NewTopic::new("own").replicas(2).config("cleanup.policy", "compact")],
    partitions = 2,
    broker_config = [("log.message.timestamp.type", "LogAppendTime"), ("min.insync.replicas", 2)],
    timeout = "1ms",
    worker_threads = 3,
)]
async fn every_option_takes_effect(kafka: TestKafka) -> anyhow::Result<()> {
    let shape = |name| {
        let partitions = kafka.cluster().topic(name).unwrap().partitions;
        (partitions.len(), partitions[0].replicas.len())
    };
    assert_eq!(kafka.cluster().brokers().len(), 4);
    assert_eq!(["plain", PRICES, "own"].map(shape), [(2, 3), (5, 3), (2, 2)]);
    assert_eq!(kafka.cluster().topic("own")?.configs["cleanup.policy"], "compact");
    assert_eq!(Handle::current().metrics().num_workers(), 3);

    KafkaTemplate::new(&kafka.config()).await?.send("plain", "x").await?;
    assert_eq!(kafka.records("plain")[0].timestamp_type(), kafka_listen::TimestampType::LogAppendTime);
    let error = kafka.wait_until("nothing", || false).await.unwrap_err();
    assert!(
        matches!(error, WaitError::TimedOut { after, .. } if after == Duration::from_millis(1)),
        "{error}"
    );
    Ok(())
}

#[kafka_listen::test(broker_config = [("num.partitons", 3)])]
#[should_panic(expected = "did you mean num.partitions?")]
async fn a_wrong_setting_fails_the_test_by_name(_: TestKafka) {}

#[tokio::test]
async fn it_serves_a_test_that_has_its_own_runtime() -> anyhow::Result<()> {
    let kafka = TestKafka::builder().topic("in").start()?;
    let (app, seen, _) = start(kafka.config(), listeners![note]).await;
    app.template().send("in", "a");
    kafka.settled().await?;
    assert_eq!(seen.all(), ["a"]);

    let folder = kafka.cluster().data_dir().to_owned();
    TcpStream::connect(kafka.bootstrap_servers())?;
    drop(kafka);
    assert!(app.handle().is_stopping() && !folder.exists());
    Ok(())
}

#[tokio::test]
#[should_panic(expected = "inside a runtime, use `start()`")]
async fn run_is_refused_inside_a_runtime() {
    TestKafka::builder().run(async |_| ());
}

#[kafka_listen::test(topics = ["elsewhere"])]
async fn a_services_own_configuration_is_kept_but_for_its_servers(kafka: TestKafka) -> anyhow::Result<()> {
    let own = KafkaConfig::new("127.0.0.1:1")
        .set("consumer.bootstrap.servers", "127.0.0.1:1")
        .set("producer.bootstrap.servers", "127.0.0.1:1")
        .set("listeners.note.topic", "elsewhere")
        .set("retry.backoff.ms", 70);
    let config = kafka.configure(own);
    assert_eq!(config.get("retry.backoff.ms"), Some("70"));
    let (app, seen, _) = start(config, listeners![note]).await;
    app.template().send("elsewhere", "a");
    kafka.settled().await?;
    assert_eq!(seen.all(), ["a"]);
    Ok(())
}
