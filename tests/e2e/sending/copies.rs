//! What dead letters and retries hold, and the topics that they go to.

use std::time::Duration;

use anyhow::anyhow;
use kafka_listen::prelude::*;
use support::{Kafka, Record, unique, wait};
use wire::{Batch, Codec};

const MEBIBYTE: usize = 1 << 20;

async fn refuse(_: Option<Bytes>) -> anyhow::Result<()> {
    Err(anyhow!("x".repeat(1_000)).context("refused"))
}

/// Fails the records of `topic` until there are `dead_letters` of them. Returns the group.
async fn fail_all(kafka: &Kafka, topic: &str, retry_topics: &[Duration], dead_letters: i64) -> String {
    let group = unique("failing");
    let listener = Listener::builder("failing")
        .topic(topic)
        .group(&group)
        .attempts(1)
        .retry_topics(retry_topics.to_vec());
    let app = KafkaApp::new(kafka.config()).listener(listener.handler(refuse)).start().await.unwrap();
    let name = format!("{topic}-dlt");
    wait::until_async("the dead-letter topic", || kafka.describe_topic(&name).is_some()).await;
    let written =
        || (0..kafka.partition_count(&name)).map(|partition| kafka.end_offset(&name, partition)).sum::<i64>();
    wait::equal_async("the dead letters", dead_letters, written).await;
    app.shutdown().await.unwrap();
    assert_eq!(kafka.lag(&group, topic), 0);
    group
}

fn names(record: &Record) -> Vec<&str> {
    record.headers.iter().map(|(name, _)| name.as_str()).collect()
}

fn noise(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

#[tokio::test]
async fn a_dead_letter_is_the_record_with_springs_headers() {
    let kafka = Kafka::start();
    let topic = kafka.topic_with("failing", 3, &[("cleanup.policy", "compact")]);
    let mut marked =
        Record::new([0, 255]).with_key("").with_header("own", "1").with_header("kafka_dlt-stale", "old");
    marked.headers.push(("own".to_owned(), None));
    kafka.write(&topic, 2, [Record::tombstone().with_key("k"), marked]);
    let group = fail_all(&kafka, &topic, &[], 2).await;

    let name = format!("{topic}-dlt");
    let (originals, letters) = (kafka.read(&topic), kafka.read(&name));
    for (original, letter) in originals.iter().zip(&letters) {
        assert_eq!((letter.partition, &letter.key, &letter.value), (2, &original.key, &original.value));
        let header = |name: &str| letter.header(&format!("kafka_dlt-{name}")).unwrap();
        assert_eq!(header("original-topic"), topic.as_bytes());
        assert_eq!(header("original-partition"), 2_i32.to_be_bytes());
        assert_eq!(header("original-offset"), original.offset.to_be_bytes());
        assert_eq!(header("original-timestamp"), original.timestamp.to_be_bytes());
        assert_eq!(header("original-timestamp-type"), b"CreateTime");
        assert_eq!(header("original-consumer-group"), group.as_bytes());
        assert_eq!(header("exception-fqcn"), b"anyhow::Error");
        assert!(header("exception-message").starts_with(b"refused; xxx"));
    }
    assert_eq!(letters[1].headers[..2], [("own".to_owned(), Some("1".into())), ("own".to_owned(), None)]);
    assert!(!names(&letters[1]).contains(&"kafka_dlt-stale"));
    assert_eq!((kafka.partition_count(&name), &*kafka.topic_config(&name)["cleanup.policy"]), (3, "delete"));
}

#[tokio::test]
async fn after_retry_topics_a_dead_letter_names_the_first_topic() {
    let kafka = Kafka::start();
    let topic = kafka.topic("failing", 2);
    kafka.write(&topic, 1, [Record::new("v").with_header("own", "1")]);
    let group = fail_all(&kafka, &topic, &[10, 20].map(Duration::from_millis), 1).await;

    for (delay, attempt) in [(10, 2_i32), (20, 3)] {
        let retry = kafka.read(&format!("{topic}-{group}-retry-{delay}")).remove(0);
        assert_eq!(retry.header("retry_topic-attempts").unwrap(), attempt.to_be_bytes());
        assert_eq!((retry.partition, retry.header("kafka_original-topic").unwrap()), (1, topic.as_bytes()));
        assert_eq!(names(&retry).iter().filter(|name| name.starts_with("retry_topic-")).count(), 3);
    }
    let letter = kafka.read(&format!("{topic}-dlt")).remove(0);
    assert_eq!(letter.header("kafka_dlt-original-topic").unwrap(), topic.as_bytes());
    assert_eq!(
        names(&letter).into_iter().filter(|name| !name.starts_with("kafka_dlt-")).collect::<Vec<_>>(),
        ["own"]
    );
}

#[tokio::test]
async fn the_largest_records_of_a_topic_are_dead_lettered_in_full() {
    let kafka = Kafka::start();
    let topic = kafka.topic_with("large", 1, &[("max.message.bytes", &(2 * MEBIBYTE).to_string())]);
    let values = [noise(2 * MEBIBYTE - 100), vec![b'z'; 5 * MEBIBYTE]];
    kafka.write_batch(&topic, 0, &Batch::new([Record::new(&values[0])]));
    kafka.write_batch(&topic, 0, &Batch::new([Record::new(&values[1])]).with_codec(Codec::Gzip));
    fail_all(&kafka, &topic, &[], 2).await;

    for (letter, value) in kafka.read(&format!("{topic}-dlt")).iter().zip(values) {
        assert!(
            letter.value.as_deref() == Some(&value)
                && letter.header("kafka_dlt-exception-stacktrace").is_some()
        );
    }
}

#[tokio::test]
async fn on_a_tight_dead_letter_topic_the_headers_give_way() {
    const LIMIT: usize = 20_000;
    let kafka = Kafka::start();
    let topic = kafka.topic("tight", 2);
    kafka.create_topic(&format!("{topic}-dlt"), 1, -1, &[("max.message.bytes", &LIMIT.to_string())]);
    let values = [1_000, LIMIT - 100].map(noise);
    kafka.write(&topic, 1, values.iter().map(Record::new));
    fail_all(&kafka, &topic, &[], 2).await;

    let letters = kafka.read(&format!("{topic}-dlt"));
    assert!(letters.iter().zip(&values).all(|(letter, value)| letter.value.as_deref() == Some(value)));
    assert_eq!(letters.iter().map(|letter| letter.headers.len()).collect::<Vec<_>>(), [10, 0]);
}

#[tokio::test]
async fn with_creation_off_a_missing_dead_letter_topic_fails_the_start() {
    let kafka = Kafka::start();
    let topic = kafka.topic("strict", 1);
    let (name, config) = (format!("{topic}-dlt"), kafka.config().set("create_topics", false));
    let listener = || Listener::builder("strict").topic(&topic).group(unique("strict")).handler(refuse);
    let error = KafkaApp::new(config.clone()).listener(listener()).start().await.unwrap_err().to_string();
    assert!(error.contains(&name) && error.contains("create_topics"), "{error}");
    assert!(kafka.describe_topic(&name).is_none());

    kafka.create_topic(&name, 1, -1, &[]);
    KafkaApp::new(config).listener(listener()).start().await.unwrap().shutdown().await.unwrap();
}
