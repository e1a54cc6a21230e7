//! A whole test on librdkafka's `MockCluster`, on default settings but for the wait before a first rebalance.

use std::time::Duration;

use anyhow::{Context, ensure};
use rdkafka::bindings::{rd_kafka_handle_mock_cluster, rd_kafka_mock_group_initial_rebalance_delay_ms};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{CommitMode, Consumer, DefaultConsumerContext, StreamConsumer};
use rdkafka::producer::{BaseProducer, FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message};
use trial::{Outcome, Trial, time_cycles};

use crate::Tokio;

pub async fn run(trial: &Trial) -> anyhow::Result<Outcome> {
    time_cycles(trial, async || {
        // The crate does not wrap the delay's setter, and gives no pointer to a cluster that it has made itself.
        let owner: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "3").create()?;
        let cluster = owner.client().mock_cluster().context("the client has no mock cluster")?;
        // SAFETY: the client is live, and has a mock cluster.
        unsafe {
            let native = rd_kafka_handle_mock_cluster(owner.client().native_ptr());
            rd_kafka_mock_group_initial_rebalance_delay_ms(native, 0);
        }
        cluster.create_topic(&trial.topic, trial.partitions, 3)?;
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        let producer: FutureProducer<DefaultClientContext, Tokio> = config.create()?;
        let consumer: StreamConsumer<DefaultConsumerContext, Tokio> =
            config.set("group.id", &trial.group).set("auto.offset.reset", "earliest").create()?;
        consumer.subscribe(&[&trial.topic])?;

        let record = FutureRecord::to(&trial.topic).key("key").payload("value");
        producer.send(record, Duration::from_secs(30)).await.map_err(|(error, _)| error)?;
        let message = consumer.recv().await?;
        ensure!(message.payload() == Some(b"value"), "another value arrived");
        Ok(consumer.commit_message(&message, CommitMode::Sync)?)
    })
    .await
}
