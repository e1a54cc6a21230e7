//! ElectLeaders and the reassignment APIs.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};
use wire::text;

use super::metadata;
use crate::run::{Run, TIMEOUT_MS, Topic, ids};

pub const UNCLEAN: i8 = 1;

pub fn reassign(
    topic: &Topic,
    partition: i32,
    replicas: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let target =
        ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas.map(ids));
    let target = ReassignableTopic::default().with_name(text(&topic.name)).with_partitions(vec![target]);
    AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![target])
}

pub fn elect(topic: &Topic, partitions: &[i32]) -> ElectLeadersRequest {
    let wanted =
        TopicPartitions::default().with_topic(text(&topic.name)).with_partitions(partitions.to_vec());
    ElectLeadersRequest::default().with_topic_partitions(Some(vec![wanted])).with_timeout_ms(TIMEOUT_MS)
}

pub fn list(topic: &Topic, partitions: &[i32]) -> ListPartitionReassignmentsRequest {
    let wanted = ListPartitionReassignmentsTopics::default()
        .with_name(text(&topic.name))
        .with_partition_indexes(partitions.to_vec());
    ListPartitionReassignmentsRequest::default().with_topics(Some(vec![wanted]))
}

/// Waits until every live broker reports a partition in some state, and returns that.
pub fn await_partition(
    run: &mut Run,
    topic: &Topic,
    index: i32,
    settled: impl Fn(&MetadataResponsePartition) -> bool,
) -> MetadataResponsePartition {
    let mut state = MetadataResponsePartition::default();
    let find = |partitions: &[MetadataResponsePartition]| {
        partitions
            .iter()
            .find(|partition| partition.partition_index == index)
            .expect("the partition exists")
            .clone()
    };
    for broker in run.client().brokers() {
        let request = metadata::request(&[&topic.name]);
        let reply = run.call_until(broker, &request, |reply| settled(&find(&reply.topics[0].partitions)));
        state = find(&reply.topics[0].partitions);
    }
    state
}

/// Reorders a partition's replicas and elects the first. Returns the new leader epoch.
pub fn move_leader(run: &mut Run, topic: &Topic, partition: i32, replicas: &[i32]) -> i32 {
    run.call(0, &reassign(topic, partition, Some(replicas)));
    run.call(0, &elect(topic, &[partition]));
    let state = await_partition(run, topic, partition, |state| state.leader_id == replicas[0]);
    run.client().end_offset(&topic.name, partition);
    state.leader_epoch
}

pub fn elect_leaders(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1, 2], &[1, 2, 0]], &[]);
    run.ask("already preferred", 0, &elect(&topic, &[0, 1]));
    run.call(0, &reassign(&topic, 0, Some(&[2, 1, 0])));
    run.ask("another is preferred", 1, &elect(&topic, &[0]));
    let state = await_partition(run, &topic, 0, |state| state.leader_id == 2);
    run.note("afterwards", &state);
    run.ask("no such partition", 0, &elect(&topic, &[9]));
    run.ask("no such topic", 0, &elect(&run.missing_topic(), &[0]));
    run.ask("no partitions", 0, &elect(&topic, &[]));
    run.ask("no topics", 0, &elect(&topic, &[]).with_topic_partitions(Some(vec![])));
    if run.version >= 1 {
        run.ask("unclean, with a leader", 0, &elect(&topic, &[0]).with_election_type(UNCLEAN));
        run.ask("unknown kind", 0, &elect(&topic, &[0]).with_election_type(9));
    }
}

pub fn alter_partition_reassignments(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1]], &[]);
    run.client().write_batch(&topic.name, 0, &super::produce::batch(&[0, 1]));
    let moves: [(&str, &[i32]); 5] = [
        ("no change", &[0, 1]),
        ("reorder", &[1, 0]),
        ("add a replica", &[1, 0, 2]),
        ("drop a follower", &[0, 2]),
        ("move away from the leader", &[2, 1]),
    ];
    for (step, replicas) in moves {
        run.ask(step, 0, &reassign(&topic, 0, Some(replicas)));
        let done = |state: &MetadataResponsePartition| {
            state.replica_nodes == ids::<BrokerId>(replicas) && state.isr_nodes.len() == replicas.len()
        };
        let mut state = await_partition(run, &topic, 0, done);
        // The order in which replicas catch up is a matter of timing.
        state.isr_nodes.sort();
        run.note(&format!("{step}: afterwards"), &state);
    }
    run.note("the records moved along", &run.client().read(&topic.name));
    run.ask("cancel when none runs", 0, &reassign(&topic, 0, None));
    run.ask("no replicas", 0, &reassign(&topic, 0, Some(&[])));
    run.ask("one broker twice", 0, &reassign(&topic, 0, Some(&[1, 1])));
    run.ask("no such broker", 0, &reassign(&topic, 0, Some(&[1, 9])));
    run.ask("negative broker", 0, &reassign(&topic, 0, Some(&[-1])));
    run.ask("no such partition", 0, &reassign(&topic, 9, Some(&[1])));
    run.ask("no such topic", 0, &reassign(&run.missing_topic(), 0, Some(&[1])));
    if run.version >= 1 {
        let fixed =
            |replicas| reassign(&topic, 0, Some(replicas)).with_allow_replication_factor_change(false);
        run.ask("a change of replica count that is not allowed", 0, &fixed(&[1]));
        run.ask("the same count", 0, &fixed(&[1, 2]));
    }
}

/// A reassignment stays in progress only while a broker is down, so `failover` lists one of those.
pub fn list_partition_reassignments(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1]], &[]);
    run.ask("none in progress", 0, &list(&topic, &[0]));
    run.ask("no such partition", 1, &list(&topic, &[9]));
    run.ask("no such topic", 0, &list(&run.missing_topic(), &[0]));
    let mut all = run.call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
    all.topics.retain(|topic| run.owns(&topic.name));
    run.note("all topics", &all);
}
