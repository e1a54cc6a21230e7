//! Clients that start from files, and the topics that an app declares.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka_listen::prelude::*;
use parking_lot::Mutex;
use support::{Kafka, unique, wait};

fn write(folder: &Path, name: &str, lines: &[&str]) -> PathBuf {
    std::fs::write(folder.join(name), lines.join("\r\n")).unwrap();
    folder.join(name)
}

#[tokio::test]
async fn clients_start_from_files_that_were_written_for_java() {
    let (kafka, folder) = (Kafka::start(), tempfile::tempdir().unwrap());
    let (topic, group) = (kafka.topic("java", 1), unique("java"));
    let servers = format!("bootstrap.servers={}", kafka.bootstrap_servers());
    let producer = [
        &servers,
        "acks=all",
        "retries=0",
        "batch.size=16384",
        "linger.ms=1",
        "buffer.memory=33554432",
        "compression.type=none",
        "key.serializer=org.apache.kafka.common.serialization.StringSerializer",
        "value.serializer=org.apache.kafka.common.serialization.StringSerializer",
    ];
    let consumer = [
        &servers,
        "zookeeper.connect=127.0.0.1:2181",
        &format!("group.id={group}"),
        "enable.auto.commit=true",
        "auto.commit.interval.ms=1000",
        "auto.offset.reset=earliest",
        "session.timeout.ms=30000",
        "max.poll.interval.ms=20000",
        "max.poll.records=100",
        "request.timeout.ms=40000",
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor",
        "value.deserializer=org.apache.kafka.common.serialization.StringDeserializer",
    ];
    let config = KafkaConfig::from_file(write(folder.path(), "producer.properties", &producer)).unwrap();
    KafkaTemplate::new(&config).await.unwrap().send(&topic, "hello").await.unwrap();

    let config = KafkaConfig::from_file(write(folder.path(), "consumer.properties", &consumer)).unwrap();
    let seen: Arc<Mutex<Vec<String>>> = Arc::default();
    let log = Arc::clone(&seen);
    let listener = Listener::builder("from_file")
        .topic(&topic)
        .blocking_handler(move |text: String| log.lock().push(text));
    let app = KafkaApp::new(config).listener(listener).start().await.unwrap();
    wait::equal_async("the record", ["hello"], || seen.lock().clone()).await;
    app.shutdown().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic, 0), Some(1));
}

#[tokio::test]
async fn a_value_that_librdkafka_refuses_is_named_with_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = write(
        folder.path(),
        "kafka.toml",
        &["bootstrap.servers = '127.0.0.1:1'", "compression.type = 'zip'"],
    );
    let error = KafkaTemplate::new(&KafkaConfig::from_file(file).unwrap()).await.unwrap_err().to_string();
    assert!(error.contains("kafka.toml: `compression.type`") && error.contains("zip"), "{error}");
}

#[tokio::test]
async fn declared_topics_are_created_unless_they_exist() {
    let kafka = Kafka::start();
    let (in_config, in_code, existing) =
        (unique("declared.a"), unique("declared"), kafka.topic("declared", 1));
    let config = kafka.config().set(format!("topics.{in_config}.partitions"), 4);
    let app = KafkaApp::new(config.set(format!("topics.{in_config}.config.cleanup.policy"), "compact"))
        .topic(NewTopic::new(&in_code).partitions(2).replicas(1))
        .topic(NewTopic::new(&existing).partitions(9));
    app.start().await.unwrap().shutdown().await.unwrap();
    assert_eq!([&in_config, &in_code, &existing].map(|topic| kafka.partition_count(topic)), [4, 2, 1]);
    assert_eq!(kafka.topic_config(&in_config)["cleanup.policy"], "compact");
}

#[tokio::test]
async fn a_topic_that_the_cluster_refuses_fails_the_start_by_name() {
    let (kafka, name) = (Kafka::start(), unique("refused"));
    let topic = || NewTopic::new(&name);
    for (topic, reason) in [
        (topic().replicas(99), "99"),
        (topic().config("no.such", 1), "no.such"),
        (topic().partitions(0), "artitions"),
    ] {
        let error = KafkaApp::new(kafka.config()).topic(topic).start().await.unwrap_err().to_string();
        assert!(error.contains(&name) && error.replace(&name, "").contains(reason), "{error}");
    }
}
