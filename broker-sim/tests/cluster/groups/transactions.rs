//! A transaction's records and offsets take effect together, whatever becomes of the coordinators.

use std::time::Duration;

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{AddOffsetsToTxnRequest, EndTxnRequest, TxnOffsetCommitRequest};
use wire::{Transactional, wait};

use super::*;

const ID: &str = "pipeline";
const STATE_TOPIC: &str = "__transaction_state";

fn builder() -> ClusterBuilder {
    super::builder().config("transaction.state.log.num.partitions", "1")
}

/// A transaction with a record in each partition, and offset 80 for the group.
fn open_transaction(client: &Client) -> Transactional {
    let mut producer = client.transactional(ID);
    (0..2).for_each(|partition| _ = producer.write(TOPIC, partition, ["prize"]));
    let add = AddOffsetsToTxnRequest::default()
        .with_transactional_id(text(ID))
        .with_producer_id(producer.producer_id.into())
        .with_producer_epoch(producer.epoch)
        .with_group_id(text(GROUP));
    assert_eq!(client.leader(STATE_TOPIC, 0).call(3, &add).unwrap().error_code, 0);
    let offset = TxnOffsetCommitRequestPartition::default().with_committed_offset(80);
    let commit = TxnOffsetCommitRequest::default()
        .with_transactional_id(text(ID))
        .with_producer_id(producer.producer_id.into())
        .with_producer_epoch(producer.epoch)
        .with_group_id(text(GROUP))
        .with_topics(vec![
            TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![offset]),
        ]);
    assert_eq!(client.coordinator(GROUP).call(3, &commit).unwrap().topics[0].partitions[0].error_code, 0);
    producer
}

fn leader(cluster: &Cluster, topic: &str) -> i32 {
    cluster.partition(topic, 0).unwrap().leader.unwrap()
}

/// Waits until the transaction is complete, and checks that all of it or none of it counts.
#[track_caller]
fn assert_outcome(cluster: &Cluster, client: &Client, committed: bool) {
    let state = if committed { "CompleteCommit" } else { "CompleteAbort" };
    wait::equal("the transaction's state", Some(state.to_owned()), || {
        cluster.transactions().ok().map(|mut all| all.remove(0).state)
    });
    assert_eq!(cluster.records(TOPIC).unwrap().len(), if committed { 2 } else { 0 });
    assert_eq!(client.committed(GROUP, TOPIC, 0), committed.then_some(80));
}

#[test]
fn an_open_transaction_outlives_both_of_its_coordinators() {
    let (cluster, client) = start(builder());
    let producer = open_transaction(&client);
    let open = cluster.transactions().unwrap().remove(0);
    assert_eq!((open.id.as_str(), open.state.as_str(), open.partitions.len()), (ID, "Ongoing", 3));
    for topic in [STATE_TOPIC, OFFSETS_TOPIC] {
        let coordinator = leader(&cluster, topic);
        cluster.power_loss(coordinator).unwrap();
        cluster.restart(coordinator).unwrap();
        cluster.wait_in_sync(wait::DEADLINE).unwrap();
    }
    assert_eq!(client.committed(GROUP, TOPIC, 0), None);
    producer.end(true);
    assert_outcome(&cluster, &client, true);
}

#[test]
fn a_commit_whose_markers_are_not_all_written_is_finished_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let (cluster, client) = start(builder().data_dir(folder.path()));
    let producer = open_transaction(&client);
    // One partition has to wait for its only replica.
    let absent = (leader(&cluster, STATE_TOPIC) + 1) % 3;
    cluster.reassign(TOPIC, 1, &[absent]).unwrap();
    wait::equal("the replicas", [absent], || cluster.partition(TOPIC, 1).unwrap().replicas);
    cluster.kill(absent).unwrap();
    producer.end(true);
    assert_eq!(cluster.transactions().unwrap()[0].state, "PrepareCommit");
    cluster.shutdown();

    let cluster = builder().data_dir(folder.path()).start().unwrap();
    assert_outcome(&cluster, &Client::new(cluster.bootstrap_servers()), true);
}

#[test]
fn a_marker_goes_to_the_next_leader_when_the_first_is_cut_off() {
    let (cluster, client) = start(builder());
    let producer = open_transaction(&client);
    let stranded = (leader(&cluster, STATE_TOPIC) + 1) % 3;
    if leader(&cluster, TOPIC) != stranded {
        cluster.move_leader(TOPIC, 0, stranded).unwrap();
    }
    cluster.isolate(stranded).unwrap();
    cluster.advance_time(Duration::from_secs(30)).unwrap();
    producer.end(true);
    let healthy = Client::new(cluster.broker(leader(&cluster, STATE_TOPIC)).unwrap().address);
    assert_outcome(&cluster, &healthy, true);
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_fenced() {
    let (cluster, client) = start(builder());
    let producer = open_transaction(&client);
    cluster.advance_time(Duration::from_secs(601)).unwrap();
    assert_outcome(&cluster, &client, false);

    let commit = EndTxnRequest::default()
        .with_transactional_id(text(ID))
        .with_producer_id(producer.producer_id.into())
        .with_producer_epoch(producer.epoch)
        .with_committed(true);
    assert_eq!(
        client.leader(STATE_TOPIC, 0).call(3, &commit).unwrap().error_code,
        ResponseError::ProducerFenced.code()
    );
}

#[test]
fn a_transaction_ends_although_its_topic_is_deleted() {
    let (cluster, client) = start(builder().topic("doomed", 1, 3));
    let producer = open_transaction(&client);
    producer.add("doomed", 0);
    cluster.delete_topic("doomed").unwrap();
    producer.end(true);
    assert_outcome(&cluster, &client, true);
}
