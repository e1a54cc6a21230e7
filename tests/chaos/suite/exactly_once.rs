//! What a `read_committed` reader finds after a transactional service has been through a storm.

use std::time::Duration;

use chaos::{Setup, is_poison, output_topic, value_at};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use support::{Kafka, wait};

/// A partition's values, once every transaction in it has ended.
fn read_committed(kafka: &Kafka, topic: &str, partition: i32) -> Vec<String> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", kafka.bootstrap_servers())
        .set("group.id", "reader")
        .set("enable.auto.commit", "false")
        .set("isolation.level", "read_committed")
        .create()
        .expect("a consumer");
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(topic, partition, Offset::Offset(0)).expect("a valid offset");
    consumer.assign(&start).expect("an assignment");

    let (end, mut values) = (kafka.end_offset(topic, partition), Vec::new());
    wait::until(&format!("the reader to get through {topic}-{partition}"), || {
        while let Some(Ok(message)) = consumer.poll(Duration::from_millis(20)) {
            values.push(String::from_utf8_lossy(message.payload().unwrap_or_default()).into_owned());
        }
        let position = consumer.position().expect("a position").elements()[0].offset();
        end == 0 || matches!(position, Offset::Offset(next) if next >= end)
    });
    values
}

/// Each input has one output, in order, or else one dead letter.
pub fn check(kafka: &Kafka, setup: &Setup) {
    let (outputs, dead_letters) = (output_topic(&setup.topic), format!("{}-dlt", setup.topic));
    let (mut poison, mut committed) = (Vec::new(), 0);
    for partition in 0..kafka.partition_count(&setup.topic) {
        let (bad, good): (Vec<_>, Vec<_>) =
            (0..kafka.end_offset(&setup.topic, partition)).partition(|at| is_poison(*at));
        let value = |offset| value_at(partition, offset);
        poison.extend(bad.into_iter().map(value));
        committed += good.len();
        assert_eq!(read_committed(kafka, &outputs, partition), Vec::from_iter(good.into_iter().map(value)));
    }

    let read = |partition| read_committed(kafka, &dead_letters, partition);
    let mut letters: Vec<String> = (0..kafka.partition_count(&dead_letters)).flat_map(read).collect();
    letters.sort();
    poison.sort();
    assert_eq!(letters, poison);

    let aborted = kafka.read(&outputs).len() - committed;
    println!(
        "seed {}: {committed} outputs, {} dead letters, {aborted} aborted outputs",
        setup.seed,
        letters.len()
    );
    assert!(aborted > 0 && !letters.is_empty(), "the storm tested too little");
}
