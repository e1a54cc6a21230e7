//! Deleting records, electing leaders and moving replicas, through the protocol.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, DeleteRecordsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};
use wire::{text, wait};

use super::start;

#[test]
fn deleted_records_are_gone_from_every_replica_before_the_reply() {
    let (cluster, client) = start(3);
    client.create_topic("orders", 1, 3, &[]);
    client.write("orders", 0, ["a", "b", "c", "d"]);
    let leader = cluster.partition("orders", 0).unwrap().leader.unwrap();
    let delete = |broker, index, offset, timeout_ms| {
        let partition = DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
        let topic = DeleteRecordsTopic::default().with_name(text("orders")).with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(timeout_ms);
        let result = client.broker(broker).call(2, &request).unwrap().topics.remove(0).partitions.remove(0);
        ResponseError::try_from_code(result.error_code).map_or(Ok(result.low_watermark), Err)
    };
    assert_eq!(delete(leader, 0, 2, 30_000), Ok(2));
    for broker in 0..3 {
        assert_eq!(cluster.replica("orders", 0, broker).unwrap().start_offset, 2);
    }
    assert_eq!(client.read("orders").iter().map(wire::Record::text).collect::<Vec<_>>(), ["c", "d"]);
    assert_eq!(delete(leader, 0, 5, 30_000), Err(OffsetOutOfRange));
    assert_eq!(delete(leader, 1, 0, 30_000), Err(UnknownTopicOrPartition));
    let follower = (leader + 1) % 3;
    assert_eq!(delete(follower, 0, 3, 30_000), Err(NotLeaderOrFollower));

    cluster.cut_link(leader, follower).unwrap();
    assert_eq!(delete(leader, 0, -1, 100), Err(RequestTimedOut));
    cluster.heal(follower).unwrap();
    assert_eq!(delete(leader, 0, -1, 30_000), Ok(4));
}

#[test]
fn an_election_for_all_reports_only_the_partitions_that_needed_one() {
    let (cluster, client) = start(3);
    client.create_topic("orders", 3, 3, &[]);
    let replicas = cluster.partition("orders", 1).unwrap().replicas;
    cluster.move_leader("orders", 1, replicas[2]).unwrap();

    let reply =
        client.any_broker().call(2, &ElectLeadersRequest::default().with_topic_partitions(None)).unwrap();
    let results = &reply.replica_election_results[0].partition_result;
    assert_eq!(
        results.iter().map(|result| (result.partition_id, result.error_code)).collect::<Vec<_>>(),
        [(1, 0)]
    );
    assert_eq!(cluster.partition("orders", 1).unwrap().leader, Some(replicas[0]));
}

#[test]
fn a_move_is_listed_until_it_is_cancelled_or_done() {
    let (cluster, client) = start(2);
    client.create_topic("orders", 1, 1, &[]);
    client.write("orders", 0, ["a", "b"]);
    let old = cluster.partition("orders", 0).unwrap().replicas[0];
    let new = 1 - old;
    let reassign = |target: Option<i32>| {
        let partition = ReassignablePartition::default().with_replicas(target.map(|id| vec![id.into()]));
        let topic = ReassignableTopic::default().with_name(text("orders")).with_partitions(vec![partition]);
        let reply = client
            .broker(old)
            .call(1, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]));
        ResponseError::try_from_code(reply.unwrap().responses[0].partitions[0].error_code)
    };
    let moves = || {
        let reply = client
            .broker(old)
            .call(0, &ListPartitionReassignmentsRequest::default().with_topics(None))
            .unwrap();
        let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
        partitions
            .map(|moving| (moving.removing_replicas[0].0, moving.adding_replicas[0].0))
            .collect::<Vec<_>>()
    };

    cluster.slow_follower(new, Duration::from_secs(3600)).unwrap();
    assert_eq!(reassign(Some(new)), None);
    assert_eq!(moves(), [(old, new)]);
    assert_eq!(reassign(None), None);
    assert_eq!(moves(), []);
    assert_eq!(reassign(None), Some(NoReassignmentInProgress));
    assert_eq!(reassign(Some(9)), Some(InvalidReplicaAssignment));

    cluster.heal(new).unwrap();
    assert_eq!(reassign(Some(new)), None);
    wait::until("the move to end", || moves().is_empty());
    assert_eq!(cluster.partition("orders", 0).unwrap().replicas, [new]);
    assert_eq!(client.read("orders").len(), 2);
}
