//! Clients that start from files.

use broker_sim::Cluster;
use kafka_listen::Error;
use kafka_listen::prelude::*;
use support::listening::{ID, Rig, scripted};
use support::{Kafka, logs, unique};

/// Loads `text` as a Windows editor would have saved it.
fn load(name: &str, text: &str) -> Result<KafkaConfig, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, format!("\u{feff}{}", text.replace('\n', " \r\n"))).unwrap();
    KafkaConfig::from_file(path)
}

/// Sends a record with one configuration, and handles it with another, which names the group.
async fn round_trip(rig: &Rig, sender: KafkaConfig, reader: KafkaConfig, topic: &str) {
    KafkaTemplate::new(&sender).await.unwrap().send(&rig.topic, "hello").await.unwrap();
    let app = rig.start_with(reader, Listener::builder(ID).topic(topic).handler(scripted)).await;
    rig.probe.sees(&["hello"]).await;
    app.shutdown().await.unwrap();
    assert_eq!(rig.committed(), Some(1));
}

#[tokio::test]
async fn clients_start_from_files_that_were_written_for_java() {
    let rig = Rig::new(1);
    let (servers, group) = (rig.kafka.bootstrap_servers(), &rig.group);
    let producer = format!(
        "# The producer
        bootstrap.servers = {servers}
        acks: all
        retries 0
        batch.size=16384
        linger.ms=1
        buffer.memory=33554432
        compression.type=none
        ! partitioner.class=
        key.serializer=org.apache.kafka.common.serialization.StringSerializer
        value.serializer=org.apache.kafka.common.serialization.StringSerializer"
    );
    let consumer = format!(
        "bootstrap.servers={servers}
        zookeeper.connect=127.0.0.1:2181
        group.id={group}
        enable.auto.commit=true
        auto.commit.interval.ms=1000
        auto.offset.reset=earliest
        session.timeout.ms=30000
        max.poll.interval.ms=20000
        max.poll.records=100
        request.timeout.ms=40000
        partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor
        value.deserializer=org.apache.kafka.common.serialization.StringDeserializer"
    );
    let name = unique("consumer") + ".properties";
    let (sender, reader) = (load("producer.properties", &producer), load(&name, &consumer));
    round_trip(&rig, sender.unwrap(), reader.unwrap(), &rig.topic).await;

    let [line] = &logs::containing(&[&name])[..] else { panic!("not one log line for the file") };
    assert!(
        ["zookeeper.connect", "enable.auto.commit", "value.deserializer"]
            .iter()
            .all(|key| line.contains(key))
    );
}

#[tokio::test]
async fn an_app_starts_from_a_spring_boot_file() {
    let rig = Rig::new(1);
    let (servers, group, topic) = (rig.kafka.bootstrap_servers(), &rig.group, &rig.topic);
    let text = format!(
        "server.port=8080
        shop.orders-topic={topic}
        spring.kafka.bootstrap-servers=${{NO_SUCH_BROKERS:{servers}}}
        spring.kafka.consumer.group-id={group}
        spring.kafka.consumer.auto-offset-reset=earliest
        spring.kafka.consumer.isolation-level=READ_COMMITTED
        spring.kafka.consumer.fetch-max-wait=50ms
        spring.kafka.consumer.value-deserializer=org.apache.kafka.common.serialization.StringDeserializer
        spring.kafka.producer.buffer-memory=32MB
        spring.kafka.producer.compression-type=lz4
        spring.kafka.producer.properties.retries=2147483647
        spring.kafka.listener.ack-mode=record"
    );
    let config = load("application.properties", &text).unwrap();
    round_trip(&rig, config.clone(), config, "${shop.orders-topic}").await;
}

/// Confluent Cloud's file, but for TLS, which the `security` suite covers.
#[tokio::test]
async fn a_hosted_clusters_file_logs_in() {
    let listeners = "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0";
    let cluster = Cluster::builder().config("listeners", listeners).user("KEY7", "s3cr+t/=").start().unwrap();
    let rig = Rig::on(Kafka::embedded(cluster), 1);
    let (servers, group) = (rig.kafka.cluster().bootstrap_servers_of("SASL_PLAINTEXT").unwrap(), &rig.group);
    let text = format!(
        "bootstrap.servers={servers}
        security.protocol=SASL_PLAINTEXT
        sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
            username='KEY7' password='s3cr+t/=';
        sasl.mechanism=PLAIN
        client.dns.lookup=use_all_dns_ips
        session.timeout.ms=45000
        acks=all
        group.id={group}

        schema.registry.url=https://127.0.0.1:8081
        basic.auth.credentials.source=USER_INFO
        basic.auth.user.info={{{{ SR_API_KEY }}}}:{{{{ SR_API_SECRET }}}}"
    );
    let config = load("client.properties", &text).unwrap();
    round_trip(&rig, config.clone(), config, &rig.topic).await;
}

#[test]
fn a_java_partitioner_is_refused_with_a_pointer_to_ours() {
    let error =
        load("producer.properties", "partitioner.class=com.example.ByRegion").unwrap_err().to_string();
    assert!(
        error.contains("producer.properties: `partitioner.class`") && error.contains("with_partitioner"),
        "{error}"
    );
}

#[test]
fn a_main_that_returns_the_error_prints_its_message() {
    let shown = format!("{:?}", load("kafka.toml", "lingr.ms = 5").unwrap_err());
    assert!(
        shown.ends_with("kafka.toml: `lingr.ms` is not a known setting; did you mean `linger.ms`?"),
        "{shown}"
    );
}

#[tokio::test]
async fn a_value_that_librdkafka_refuses_is_named_with_its_file() {
    let config = load("kafka.toml", "bootstrap.servers = '127.0.0.1:1'\ncompression.type = 'zip'").unwrap();
    let error = KafkaTemplate::new(&config).await.unwrap_err().to_string();
    assert!(error.contains("kafka.toml: `compression.type`") && error.contains("zip"), "{error}");
}
