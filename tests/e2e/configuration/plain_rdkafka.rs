//! One configuration for kafka-listen and for plain rdkafka clients.

use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::rdkafka::admin::{self, AdminClient, AdminOptions, TopicReplication};
use kafka_listen::rdkafka::client::DefaultClientContext;
use kafka_listen::rdkafka::consumer::{Consumer as _, StreamConsumer};
use kafka_listen::rdkafka::producer::{FutureProducer, FutureRecord};
use kafka_listen::rdkafka::{ClientConfig, Message as _};
use kafka_listen::{BearerToken, ClientKind};
use support::listening::*;
use support::{unique, wait};

fn plain(servers: &str, properties: &[(&str, &str)]) -> ClientConfig {
    let properties = [("bootstrap.servers", servers)].into_iter().chain(properties.iter().copied());
    properties.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Sends each key through a template and through a plain producer, and checks that both put it on one partition.
async fn place_keys_alike(topic: &str, ours: &KafkaConfig, theirs: &ClientConfig) {
    let template = KafkaTemplate::new(ours).await.unwrap();
    let producer: FutureProducer = theirs.create().unwrap();
    for key in ["a", "b", "c", "d", "e", "f"] {
        let sent = wait::within("our send", template.send_keyed(topic, key, "ours")).await.unwrap();
        let send = producer.send(FutureRecord::to(topic).key(key).payload("theirs"), Duration::ZERO);
        assert_eq!(wait::within("their send", send).await.unwrap().partition, sent.partition, "{key}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_clients_work_from_our_configuration() {
    let rig = Rig::new(7);
    let config = rig.kafka.config().set("values.team", &rig.group).set("group.id", "${team}");
    place_keys_alike(&rig.topic, &config, &config.to_rdkafka(ClientKind::Producer).unwrap()).await;

    let consumer: StreamConsumer = config.to_rdkafka(ClientKind::Consumer).unwrap().create().unwrap();
    consumer.subscribe(&[&rig.topic]).unwrap();
    let mut theirs = 0;
    for _ in 0..12 {
        let record = wait::within("a record", consumer.recv()).await.unwrap();
        theirs += usize::from(record.payload() == Some(b"theirs"));
    }
    assert_eq!(theirs, 6);
    // It commits as it closes, since that is librdkafka's default.
    drop(consumer);
    rig.catches_up().await;

    let admin: AdminClient<DefaultClientContext> =
        config.to_rdkafka(ClientKind::Admin).unwrap().create().unwrap();
    let (name, options) = (unique("plain"), AdminOptions::new());
    let topic = admin::NewTopic::new(&name, 2, TopicReplication::Fixed(1));
    let created = wait::within("the topic", admin.create_topics([&topic], &options)).await;
    assert_eq!(created.unwrap(), [Ok(name.clone())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_template_keeps_keys_where_the_plain_producer_put_them() {
    let rig = Rig::new(7);
    let theirs = plain(rig.kafka.bootstrap_servers(), &[("message.timeout.ms", "50000")]);
    place_keys_alike(&rig.topic, &KafkaConfig::from_rdkafka(&theirs).unwrap(), &theirs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_joins_the_group_of_the_plain_consumer_whose_configuration_it_has() {
    let rig = Rig::new(2);
    let properties = [
        ("group.id", rig.group.as_str()),
        ("auto.offset.reset", "smallest"),
        ("heartbeat.interval.ms", "100"),
        ("enable.auto.commit", "true"),
        ("enable.partition.eof", "false"),
    ];
    let theirs = plain(rig.kafka.bootstrap_servers(), &properties);
    let consumer: StreamConsumer = theirs.create().unwrap();
    consumer.subscribe(&[&rig.topic]).unwrap();
    rig.write(&["for them"]);
    wait::within("their record", consumer.recv()).await.unwrap();
    let polling = tokio::spawn(async move {
        loop {
            drop(consumer.recv().await);
        }
    });

    let listener = Listener::builder(ID).topic(&rig.topic).handler(scripted);
    let app = rig.start_with(KafkaConfig::from_rdkafka(&theirs).unwrap(), listener).await;
    holds(&app, 1).await;
    polling.abort();
    holds(&app, 2).await;
    rig.write(&["for us"]);
    rig.probe.sees_at_least(1, "for us").await;
    rig.commits(2).await;
}

#[test]
fn secrets_limits_and_defaults_come_through_both_conversions() {
    let given = [("sasl.password", " a secret "), ("queue.buffering.max.kbytes", "64"), ("acks", "1")];
    let ours = KafkaConfig::from_rdkafka(&plain("127.0.0.1:1", &given)).unwrap();
    let producer = ours.to_rdkafka(ClientKind::Producer).unwrap();
    for (name, value) in given.into_iter().chain([("message.max.bytes", "1048576")]) {
        assert_eq!(producer.get(name), Some(value), "{name}");
    }
    let consumer = ours.to_rdkafka(ClientKind::Consumer).unwrap();
    let values = ["auto.offset.reset", "group.id", "acks"].map(|name| consumer.get(name));
    assert_eq!(values, [Some("latest"), None, None]);

    let new_protocol = KafkaConfig::from_rdkafka(&plain("127.0.0.1:1", &[("group.protocol", "consumer")]));
    let consumer = new_protocol.unwrap().to_rdkafka(ClientKind::Consumer).unwrap();
    assert_eq!(consumer.get("partition.assignment.strategy"), None);
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    for (name, value, advice) in [
        ("transactional.id", "shop", "transaction_id_prefix"),
        ("enable.partition.eof", "true", "is refused"),
        ("auto.offset.reset", "error", "takes earliest or latest"),
        ("lingr.ms", "5", "linger.ms"),
    ] {
        let error =
            KafkaConfig::from_rdkafka(&plain("127.0.0.1:1", &[(name, value)])).unwrap_err().to_string();
        assert!([name, advice, "ClientConfig"].iter().all(|part| error.contains(part)), "{error}");
    }
    let error = KafkaConfig::from_rdkafka(&ClientConfig::new()).unwrap_err().to_string();
    assert!(error.contains("bootstrap.servers"), "{error}");

    let with_tokens =
        KafkaConfig::new("127.0.0.1:1").token_provider(async || Err::<BearerToken, _>("unused"));
    let error = with_tokens.to_rdkafka(ClientKind::Producer).unwrap_err().to_string();
    assert!(error.contains("token provider") && error.contains("generate_oauth_token"), "{error}");
}
