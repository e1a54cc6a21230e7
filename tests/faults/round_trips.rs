//! Requests that follow one another each cost a round trip, so these tests count them, or hold back their replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use broker_sim::Cluster;
use kafka_listen::prelude::*;
use support::listening::{Pipeline, Rig};
use support::{Kafka, wait};

fn start() -> Kafka {
    Kafka::embedded(Cluster::builder().start().unwrap())
}

fn requests(kafka: &Kafka, api: &str) -> u64 {
    kafka.cluster().requests_received(api).unwrap()
}

/// A transactional listener that has committed its first record.
async fn running(pipeline: &Pipeline) -> RunningApp {
    let Pipeline { rig, .. } = pipeline;
    let app = rig.start(pipeline.listener(rig.listener().attempts(1))).await;
    rig.write(&["0"]);
    rig.commits(1).await;
    app
}

#[tokio::test]
async fn a_listeners_offset_goes_out_while_its_records_are_in_flight() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(start());
    let _app = running(pipeline).await;
    let cluster = rig.kafka.cluster();
    // No record can be sent before its partition has been added to the transaction.
    cluster.fail_next("AddPartitionsToTxn", usize::MAX, "CONCURRENT_TRANSACTIONS").unwrap();
    rig.write(&["1"]);
    wait::equal_async("the offsets", 2, || requests(&rig.kafka, "TxnOffsetCommit")).await;
    assert_eq!((requests(&rig.kafka, "EndTxn"), rig.committed()), (1, Some(1)));

    cluster.clear_request_faults();
    rig.commits(2).await;
    assert_eq!(rig.probe.calls(), ["0", "1"]);
    assert_eq!(pipeline.outputs().await, ["0", "1"]);
}

#[tokio::test]
async fn an_offset_that_is_refused_while_records_are_in_flight_costs_them_no_attempt() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(start());
    let _app = running(pipeline).await;
    let cluster = rig.kafka.cluster();
    cluster.fail_next("AddPartitionsToTxn", usize::MAX, "CONCURRENT_TRANSACTIONS").unwrap();
    cluster.fail_next("TxnOffsetCommit", 1, "ILLEGAL_GENERATION").unwrap();
    rig.write(&["1"]);
    rig.probe.sees(&["0", "1", "1"]).await;

    cluster.clear_request_faults();
    rig.commits(2).await;
    assert_eq!(rig.dead_values(), [""; 0]);
    assert_eq!(pipeline.outputs().await, ["0", "1"]);
}

#[tokio::test]
async fn a_send_that_is_refused_after_its_offset_went_out_commits_nothing_but_its_dead_letter() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(start());
    let _app = running(pipeline).await;
    rig.write(&["huge"]);
    rig.commits(2).await;
    assert_eq!(rig.dead_values(), ["huge"]);
    assert_eq!(pipeline.outputs().await, ["0"]);
}

#[tokio::test]
async fn transactions_on_a_slow_link_do_not_wait_for_a_second_producer() {
    let Rig { kafka, topic, .. } = &Rig::on(start(), 1);
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    kafka.cluster().latency(0, Duration::from_millis(20)).unwrap();
    for _ in 0..5 {
        template.transaction(async |tx| anyhow::Ok(tx.send(topic, "v").await?)).await.unwrap();
    }
    assert_eq!(kafka.cluster().transactions().unwrap().len(), 1);
    assert_eq!(["Produce", "EndTxn", "DescribeConfigs"].map(|api| requests(kafka, api)), [5, 5, 0]);
}

#[tokio::test]
async fn a_listeners_transaction_ends_once_it_has_sent_two_megabytes() {
    let rig = Rig::on(start(), 1);
    let output = rig.kafka.topic("output", 1);
    rig.write(&["0"; 20]);
    let listener = rig.listener().transactional(true).send_to(&output);
    let _app = rig.start(listener.handler(async |_: String| Bytes::from(vec![0; 600_000]))).await;
    rig.commits(20).await;
    assert!(requests(&rig.kafka, "EndTxn") >= 5, "{}", requests(&rig.kafka, "EndTxn"));
}

#[tokio::test]
async fn fetches_on_a_long_link_reach_their_size_in_few_steps() {
    let rig = Rig::on(Kafka::behind_links(Cluster::builder(), 1, Duration::from_millis(20)), 8);
    let batch = wire::Batch::new(vec!["v".repeat(8_000); 2]);
    for partition in 0..8 {
        (0..60).for_each(|_| _ = rig.kafka.write_batch(&rig.topic, partition, &batch));
    }
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    // With this wait, a fetch after the backlog is still unanswered when the requests are counted.
    let listener = rig.listener().property("fetch.wait.max.ms", 5_000).handler(move |_: Bytes| {
        counted.fetch_add(1, SeqCst);
        async {}
    });
    let _app = rig.start(listener).await;
    wait::equal_async("the calls", 8 * 60 * 2, || calls.load(SeqCst)).await;
    // Doubling from 16 KiB takes more than 14 fetches for these 8 MB.
    assert!(requests(&rig.kafka, "Fetch") <= 10, "{}", requests(&rig.kafka, "Fetch"));
}
