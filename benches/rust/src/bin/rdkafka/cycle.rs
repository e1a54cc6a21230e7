//! A whole test on librdkafka's `MockCluster`, on default settings.

use std::time::Duration;

use anyhow::ensure;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{CommitMode, Consumer, DefaultConsumerContext, StreamConsumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message};
use trial::{Outcome, Trial, time_cycles};

use crate::Tokio;

pub async fn run(trial: &Trial) -> anyhow::Result<Outcome> {
    time_cycles(trial, async || {
        let cluster = MockCluster::new(3)?;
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
