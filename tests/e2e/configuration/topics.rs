//! The topics that an app declares.

use kafka_listen::prelude::*;
use support::{Kafka, unique};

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
