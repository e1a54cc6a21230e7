//! How sends are put in batches and spread over producers, and what one batch's failure does to the others.

use std::time::Duration;

use broker_sim::Operation::{DescribeConfigs, Write};
use broker_sim::{Acl, Cluster, Resource};
use kafka_listen::prelude::*;
use support::{Kafka, wait};

use super::{assert_counts_up_to, start};

const ROUND_TRIP: Duration = Duration::from_millis(20);

fn requests(kafka: &Kafka, api: &str) -> u64 {
    kafka.cluster().requests_received(api).unwrap()
}

#[tokio::test]
async fn a_record_whose_reply_is_lost_is_not_repeated_when_another_is_too_large() {
    let (kafka, topic) =
        (Kafka::embedded(Cluster::builder().brokers(2).start().unwrap()), support::unique("sent"));
    let cluster = kafka.cluster();
    cluster.create_topic(&topic, 1, 1).unwrap();
    let leader = cluster.partition(&topic, 0).unwrap().leader.unwrap();
    kafka.create_topic("limited", 2, 1, &[("max.message.bytes", "1000")]);
    let is_elsewhere = |at: &i32| cluster.partition("limited", *at).unwrap().leader != Some(leader);
    let limited =
        |size| ProducerRecord::new("limited", vec![0; size]).partition((0..2).find(is_elsewhere).unwrap());
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    template.send(&topic, Text(0)).await.unwrap();
    template.send_record(limited(10)).await.unwrap();

    // The broker stores the record, and is gone before it replies.
    cluster.latency(leader, Duration::from_secs(600)).unwrap();
    let unconfirmed = template.send(&topic, Text(1));
    wait::equal_async("the record", 2, || cluster.partition(&topic, 0).unwrap().high_watermark).await;
    cluster.kill(leader).unwrap();
    cluster.heal(leader).unwrap();
    let refused = wait::within("the refusal", template.send_record(limited(2_000))).await;
    assert!(matches!(refused, Err(SendError::TooLarge { .. })), "{refused:?}");
    template.send_record(limited(10)).await.unwrap();
    cluster.restart(leader).unwrap();

    let result = wait::within("the result", unconfirmed).await;
    assert!(result.as_ref().err().is_none_or(SendError::possibly_written), "{result:?}");
    template.send(&topic, Text(2)).await.unwrap();
    assert_counts_up_to(&kafka, &topic, 3);
}

#[tokio::test]
async fn batches_are_split_without_the_right_to_describe_the_topic() {
    let kafka = Cluster::builder().enforce_acls().config("allow.everyone.if.no.acl.found", "true");
    let kafka = Kafka::embedded(kafka.start().unwrap());
    let topic = kafka.topic_with("limited", 1, &[("max.message.bytes", "10000")]);
    kafka.cluster().add_acl(Acl::allow("ANONYMOUS", Write, Resource::Topic(&topic))).unwrap();
    kafka.cluster().add_acl(Acl::deny("ANONYMOUS", DescribeConfigs, Resource::Topic(&topic))).unwrap();
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    let sent = template.send_all((0..1_000).map(|_| ProducerRecord::new(&topic, vec![0; 1_000]))).await;
    assert_eq!(sent.unwrap().last().unwrap().offset, 999);
}

/// It also shows that librdkafka makes one request of a batch, which the guarantee against repeats depends on.
#[tokio::test]
async fn javas_batch_size_does_not_limit_what_one_request_carries() {
    let kafka = Kafka::behind_links(Cluster::builder(), 1, ROUND_TRIP);
    let topic = kafka.topic("sent", 1);
    let config = kafka.config().set("batch.size", 16_384).set("max.in.flight.requests.per.connection", 5);
    let template = KafkaTemplate::new(&config).await.unwrap();
    template.send(&topic, Text(0)).await.unwrap();
    for round in 0..3 {
        // The first record's reply is held back while the others are sent.
        kafka.cluster().latency(0, Duration::from_millis(500)).unwrap();
        let before = requests(&kafka, "Produce");
        (1..=5_000).for_each(|number| drop(template.send(&topic, Text(round * 5_000 + number))));
        kafka.cluster().latency(0, Duration::ZERO).unwrap();
        wait::within("the flush", template.flush()).await;
        assert_eq!(requests(&kafka, "Produce") - before, 2);
    }
    assert_counts_up_to(&kafka, &topic, 15_001);
}

#[tokio::test]
async fn a_light_load_keeps_one_producer_and_a_heavy_one_gets_more_in_order() {
    const PARTITIONS: i32 = 60;
    let kafka = Kafka::behind_links(Cluster::builder(), 1, ROUND_TRIP);
    let topic = kafka.topic("sent", PARTITIONS);
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    let record = |round: i64, partition| ProducerRecord::new(&topic, Text(round)).partition(partition);
    template.send_all((0..PARTITIONS).map(|partition| record(0, partition))).await.unwrap();
    assert_eq!(requests(&kafka, "InitProducerId"), 1);

    let (mut round, mut sends) = (0, Vec::new());
    wait::within("twelve producers in use", async {
        let mut rounds_left = 50;
        while rounds_left > 0 {
            round += 1;
            rounds_left -= i32::from(requests(&kafka, "InitProducerId") >= 12);
            sends.extend(
                (0..PARTITIONS).map(|partition| (round, template.send_record(record(round, partition)))),
            );
            tokio::time::sleep(ROUND_TRIP / 4).await;
        }
    })
    .await;
    for (round, send) in sends {
        assert_eq!(wait::within("a send", send).await.unwrap().offset, round);
    }
    assert_eq!(requests(&kafka, "InitProducerId"), 12);
}

#[tokio::test]
async fn a_partition_that_times_out_fails_no_send_to_another() {
    let kafka = Kafka::embedded(Cluster::builder().brokers(2).start().unwrap());
    let topic = support::unique("sent");
    kafka.cluster().create_topic(&topic, 1, 1).unwrap();
    let leader = kafka.cluster().partition(&topic, 0).unwrap().leader.unwrap();
    kafka.cluster().create_topic("stuck", 2, 1).unwrap();
    let is_elsewhere = |at: &i32| kafka.cluster().partition("stuck", *at).unwrap().leader != Some(leader);
    let stuck = ProducerRecord::new("stuck", "v").partition((0..2).find(is_elsewhere).unwrap());
    kafka.cluster().disk_full(1 - leader, true).unwrap();
    let template = KafkaTemplate::new(&kafka.config().set("delivery.timeout.ms", 3_000)).await.unwrap();

    let (stuck, mut count) = (tokio::spawn(template.send_record(stuck)), 0);
    while !stuck.is_finished() {
        assert_eq!(template.send(&topic, Text(count)).await.unwrap().offset, count);
        count += 1;
    }
    let error = stuck.await.unwrap().unwrap_err();
    assert!(matches!(error, SendError::TimedOut { .. }), "{error}");
    assert_eq!(template.send(&topic, Text(count)).await.unwrap().offset, count);
}

#[tokio::test]
async fn a_send_to_a_partition_that_was_just_added_has_the_template_look_for_it() {
    let (kafka, topic, template) = start(1, &[("topic.metadata.refresh.interval.ms", "3600000")]).await;
    kafka.grow_topic(&topic, 2);
    wait::ok("the new partition", || {
        template.send_record(ProducerRecord::new(&topic, "v").partition(1)).wait()
    });
}
