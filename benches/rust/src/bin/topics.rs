//! Prepares the topics of `benches/run`, and asks the broker what a trial really wrote or committed.

use std::time::Duration;

use anyhow::bail;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use trial::{Outcome, Trial, serve};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> anyhow::Result<()> {
    serve(async |trial| {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &trial.servers);
        let records = match trial.mode.as_str() {
            "create" => create(&config, &trial).await.map(|()| 0)?,
            "delete" => delete(&config, &trial).await.map(|()| 0)?,
            "stored" => stored(&config, &trial)?,
            "committed" => committed(config.set("group.id", &trial.group), &trial)?,
            other => bail!("no mode is named {other}"),
        };
        Ok(Outcome { records: records.try_into()?, ..Outcome::default() })
    })
}

async fn create(config: &ClientConfig, trial: &Trial) -> anyhow::Result<()> {
    let admin: AdminClient<DefaultClientContext> = config.create()?;
    // Every send trial writes a new topic, and a minute's worth of deleted ones would take gigabytes.
    let topic = NewTopic::new(&trial.topic, trial.partitions, TopicReplication::Fixed(1))
        .set("file.delete.delay.ms", "0");
    for result in admin.create_topics([&topic], &AdminOptions::new()).await? {
        result.map_err(|(_, code)| code)?;
    }
    Ok(())
}

async fn delete(config: &ClientConfig, trial: &Trial) -> anyhow::Result<()> {
    let admin: AdminClient<DefaultClientContext> = config.create()?;
    for result in admin.delete_topics(&[&trial.topic], &AdminOptions::new()).await? {
        result.map_err(|(_, code)| code)?;
    }
    Ok(())
}

fn stored(config: &ClientConfig, trial: &Trial) -> anyhow::Result<i64> {
    let consumer: BaseConsumer = config.create()?;
    (0..trial.partitions)
        .map(|partition| Ok(consumer.fetch_watermarks(&trial.topic, partition, TIMEOUT)?.1))
        .sum()
}

fn committed(config: &ClientConfig, trial: &Trial) -> anyhow::Result<i64> {
    let consumer: BaseConsumer = config.create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(&trial.topic, 0, trial.partitions - 1);
    let offsets = consumer.committed_offsets(partitions, TIMEOUT)?.to_topic_map();
    Ok(offsets.values().map(|offset| if let Offset::Offset(next) = offset { *next } else { 0 }).sum())
}
