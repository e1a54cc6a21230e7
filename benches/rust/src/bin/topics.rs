//! Prepares the topics of `benches/run`, and asks the broker what a trial really wrote or committed.

use std::time::{Duration, Instant};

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
        config.set("bootstrap.servers", &trial.servers).set("isolation.level", "read_uncommitted");
        config.set("allow.auto.create.topics", "false");
        let records = match trial.mode.as_str() {
            "create" => create(&config, &trial).await.map(|()| 0)?,
            "delete" => delete(&config, &trial).await.map(|()| 0)?,
            "stored" => stored(&config.create()?, &trial.topic)?,
            "committed" => committed(&config.set("group.id", &trial.group).create()?, &trial.topic)?,
            other => bail!("no mode is named {other}"),
        };
        Ok(Outcome { records: records.try_into()?, ..Outcome::default() })
    })
}

/// Returns once every partition has a leader that answers.
async fn create(config: &ClientConfig, trial: &Trial) -> anyhow::Result<()> {
    let admin: AdminClient<DefaultClientContext> = config.create()?;
    let topic = NewTopic::new(&trial.topic, trial.partitions, TopicReplication::Fixed(trial.replicas));
    let topic = trial.properties.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
    for result in admin.create_topics([&topic], &AdminOptions::new()).await? {
        result.map_err(|(_, code)| code)?;
    }

    let (consumer, start): (BaseConsumer, _) = (config.create()?, Instant::now());
    while partitions(&consumer, &trial.topic)?.count() == 0 || stored(&consumer, &trial.topic).is_err() {
        anyhow::ensure!(start.elapsed() < TIMEOUT, "the leaders of {} do not answer", trial.topic);
        std::thread::sleep(Duration::from_millis(20));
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

/// Each with its end for an offset. A topic that does not exist has none.
fn partitions(consumer: &BaseConsumer, topic: &str) -> anyhow::Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for partition in consumer.fetch_metadata(Some(topic), TIMEOUT)?.topics()[0].partitions() {
        list.add_partition_offset(topic, partition.id(), Offset::End)?;
    }
    Ok(list)
}

fn stored(consumer: &BaseConsumer, topic: &str) -> anyhow::Result<i64> {
    match partitions(consumer, topic)? {
        none if none.count() == 0 => Ok(0),
        ends => total(&consumer.offsets_for_times(ends, TIMEOUT)?),
    }
}

fn committed(consumer: &BaseConsumer, topic: &str) -> anyhow::Result<i64> {
    total(&consumer.committed_offsets(partitions(consumer, topic)?, TIMEOUT)?)
}

fn total(offsets: &TopicPartitionList) -> anyhow::Result<i64> {
    let mut total = 0;
    for partition in offsets.elements() {
        partition.error()?;
        if let Offset::Offset(next) = partition.offset() {
            total += next;
        }
    }
    Ok(total)
}
