//! How a transaction ends when the cluster is in trouble.

use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::{Error, TransactionError};
use support::wait;

use super::{IN_SYNC_TIMEOUT, start};

/// Sends one record in a transaction, and has `trouble` strike before the commit.
async fn commit_after(
    template: &KafkaTemplate,
    topic: &str,
    trouble: impl FnOnce(),
) -> Result<(), TransactionError> {
    let work = async |tx: KafkaTemplate| {
        tx.send(topic, "v").await?;
        trouble();
        Ok(())
    };
    wait::within("the transaction", template.transaction(work)).await.map_err(|error| match error {
        Error::Transaction(error) => error,
        error => panic!("{error}"),
    })
}

#[tokio::test]
async fn a_commit_outlives_its_coordinator_and_a_lost_reply() {
    let (kafka, topic, template) = start(3, &[]).await;
    let cluster = kafka.cluster();
    // One of the three is the coordinator when its turn comes.
    for broker in 0..3 {
        commit_after(&template, &topic, || cluster.kill(broker).unwrap()).await.unwrap();
        cluster.restart(broker).unwrap();
        cluster.wait_in_sync(IN_SYNC_TIMEOUT).unwrap();
    }
    commit_after(&template, &topic, || cluster.lose_next_replies("EndTxn", 1).unwrap()).await.unwrap();
    // The first record, then four records with a marker each.
    wait::equal_async("the markers", 9, || kafka.end_offset(&topic, 0)).await;
}

#[tokio::test]
async fn one_that_has_timed_out_is_aborted_and_the_next_gets_a_new_producer() {
    let (kafka, topic, template) = start(1, &[]).await;
    let time_out = || {
        kafka.cluster().advance_time(Duration::from_secs(60)).unwrap();
        wait::equal("the abort marker", 3, || kafka.end_offset(&topic, 0));
    };
    let error = commit_after(&template, &topic, time_out).await.unwrap_err();
    assert!(
        matches!(&error, TransactionError::Aborted(why) if why.contains("transaction.timeout.ms")),
        "{error}"
    );
    commit_after(&template, &topic, || ()).await.unwrap();
}

#[tokio::test]
async fn a_commit_that_nobody_answers_is_in_doubt() {
    let (kafka, topic, template) = start(1, &[("transaction.timeout.ms", "4000")]).await;
    let error = commit_after(&template, &topic, || kafka.cluster().kill(0).unwrap()).await.unwrap_err();
    assert!(matches!(error, TransactionError::InDoubt(_)), "{error}");
}

#[tokio::test]
async fn a_commit_finds_a_coordinator_that_has_moved_though_a_lookup_takes_longer_than_any_back_off() {
    let (kafka, topic, template) = start(1, &[]).await;
    let cluster = kafka.cluster();
    let trouble = || {
        cluster.latency(0, Duration::from_millis(1_100)).unwrap();
        cluster.fail_next("EndTxn", 1, "NOT_COORDINATOR").unwrap();
    };
    commit_after(&template, &topic, trouble).await.unwrap();
    assert_eq!(cluster.pending_request_faults(), 0);
}
