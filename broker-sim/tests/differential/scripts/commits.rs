//! OffsetCommit, OffsetFetch and OffsetDelete.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};
use wire::text;

use super::classic_groups::{Member, join, join_request, park_newcomer, settle, stranger, sync_request};
use super::consumer_groups;
use crate::run::{Group, Run, Topic};

pub fn commit(group: &Group, topic: &Topic, offsets: &[(i32, i64, Option<&str>)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(partition, offset, metadata)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(3)
            .with_committed_metadata(metadata.map(text))
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(text(&group.name)).with_topics(vec![topic])
}

/// Asks for some partitions of a topic, or with `None` for all that the group has committed.
pub fn fetch(run: &Run, group: &str, wanted: Option<(&Topic, &[i32])>) -> OffsetFetchRequest {
    if run.version_of::<OffsetFetchRequest>() < 8 {
        let topics = wanted.map(|(topic, partitions)| {
            vec![
                OffsetFetchRequestTopic::default()
                    .with_name(text(&topic.name))
                    .with_partition_indexes(partitions.to_vec()),
            ]
        });
        return OffsetFetchRequest::default().with_group_id(text(group)).with_topics(topics);
    }
    let topics = wanted.map(|(topic, partitions)| {
        let topic = OffsetFetchRequestTopics::default().with_name(text(&topic.name)).with_topic_id(topic.id);
        vec![topic.with_partition_indexes(partitions.to_vec())]
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(topics);
    OffsetFetchRequest::default().with_groups(vec![group])
}

pub fn offset_commit(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0], &[0]], &[]);
    let group = run.group("group");
    let at = group.coordinator;
    let by = |group: &Group, member: &Member| {
        commit(group, &topic, &[(0, 5, None)])
            .with_member_id(member.id.clone())
            .with_generation_id_or_member_epoch(member.generation)
    };
    let nobody = Member { id: text(""), generation: -1 };
    run.ask("a member of no group", at, &by(&group, &stranger()));
    run.ask("not the coordinator", group.stranger(), &by(&group, &nobody));
    let (most, too_much) = ("m".repeat(4096), "m".repeat(4097));
    run.ask(
        "without a member",
        at,
        &commit(&group, &topic, &[(0, 7, Some("note")), (1, -5, None), (9, 1, None)]),
    );
    run.ask(
        "metadata at and over the limit",
        at,
        &commit(&group, &topic, &[(2, 1, Some(&most)), (0, 8, Some(&too_much))]),
    );
    run.ask("no such topic", at, &commit(&group, &run.missing_topic(), &[(0, 1, None)]));
    run.ask("no partitions", at, &commit(&group, &topic, &[]));
    run.ask("what was stored", at, &fetch(run, &group.name, None));
    let nameless = run.group_named(String::new());
    run.ask("an empty group id", nameless.coordinator, &by(&nameless, &nobody));

    let request = join_request(&group, &topic.name).with_group_instance_id(Some(text("pod")));
    let member = join(run, "member", &group, &request);
    run.ask("before syncing", at, &by(&group, &member));
    run.call(at, &sync_request(&group, &member, &[]));
    run.ask("stable", at, &by(&group, &member));
    run.ask("without a member, in a live group", at, &by(&group, &nobody));
    run.ask("unknown member", at, &by(&group, &stranger()));
    run.ask("wrong generation", at, &by(&group, &member).with_generation_id_or_member_epoch(9));
    if run.version >= 7 {
        run.ask(
            "another member's instance",
            at,
            &by(&group, &stranger()).with_group_instance_id(Some(text("pod"))),
        );
    }
    let _parked = park_newcomer(run, "newcomer", &group, &join_request(&group, &topic.name));
    run.ask("while members join", at, &by(&group, &member));

    let modern = run.group("modern");
    let member = consumer_groups::settle(run, "modern member", &modern, &topic);
    for (step, change) in [("its epoch", 0), ("an old epoch", -1), ("a later epoch", 1)] {
        let request = by(&modern, &member).with_generation_id_or_member_epoch(member.generation + change);
        run.ask(&format!("a modern member with {step}"), modern.coordinator, &request);
    }
    run.ask("a stranger to a modern group", modern.coordinator, &by(&modern, &stranger()));
}

pub fn offset_fetch(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0], &[0]], &[]);
    let doomed = run.topic("doomed", &[&[0]], &[]);
    let group = run.group("group");
    let at = group.coordinator;
    let some = fetch(run, &group.name, Some((&topic, &[0, 1, 2, 9])));
    run.ask("no such group", at, &some);
    run.call(at, &commit(&group, &topic, &[(0, 7, Some("note")), (1, 8, None)]));
    run.ask("committed, not committed and unknown partitions", at, &some);
    run.ask("not the coordinator", group.stranger(), &some);
    run.ask("no such topic", at, &fetch(run, &group.name, Some((&run.missing_topic(), &[0]))));
    run.ask("no partitions", at, &fetch(run, &group.name, Some((&topic, &[]))));

    run.call(at, &commit(&group, &doomed, &[(0, 1, None)]));
    run.client().delete_topic(&doomed.name);
    wire::wait::until("its offset to go too", || {
        run.client().committed(&group.name, &doomed.name, 0).is_none()
    });
    if run.version >= 2 {
        run.ask("everything, after a topic is deleted", at, &fetch(run, &group.name, None));
    }
    if run.version >= 7 {
        run.ask("stable offsets", at, &some.clone().with_require_stable(true));
    }
    if run.version >= 8 {
        let mut twice = some.clone();
        twice.groups.extend(some.groups);
        run.ask("one group twice", at, &twice);
    }
    if run.version >= 9 {
        let modern = run.group("modern");
        let member = consumer_groups::settle(run, "member", &modern, &topic);
        let askers = [
            ("a member", member.id.clone(), member.generation),
            ("a member with another epoch", member.id, member.generation + 1),
            ("a stranger", stranger().id, 1),
        ];
        for (step, id, epoch) in askers {
            let mut request = fetch(run, &modern.name, Some((&topic, &[0])));
            (request.groups[0].member_id, request.groups[0].member_epoch) = (Some(id), epoch);
            run.ask(step, modern.coordinator, &request);
        }
    }
}

pub fn offset_delete(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0], &[0]], &[]);
    let other = run.topic("other", &[&[0]], &[]);
    let group = run.group("group");
    let at = group.coordinator;
    let delete = |group: &Group, topic: &Topic, partitions: &[i32]| {
        let partitions = partitions
            .iter()
            .map(|&index| OffsetDeleteRequestPartition::default().with_partition_index(index));
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(partitions.collect());
        OffsetDeleteRequest::default().with_group_id(text(&group.name)).with_topics(vec![topic])
    };
    run.ask("no such group", at, &delete(&group, &topic, &[0]));
    run.ask("no group id", at, &delete(&group, &topic, &[0]).with_group_id(text("")));
    run.ask("not the coordinator", group.stranger(), &delete(&group, &topic, &[0]));
    run.call(at, &commit(&group, &topic, &[(0, 1, None), (1, 2, None)]));
    run.call(at, &commit(&group, &other, &[(0, 3, None)]));
    run.ask("committed, not committed and unknown partitions", at, &delete(&group, &topic, &[0, 2, 9]));
    run.ask("no such topic", at, &delete(&group, &run.missing_topic(), &[0]));

    settle(run, "member", &group, &join_request(&group, &topic.name));
    run.ask("a topic that members read", at, &delete(&group, &topic, &[1]));
    run.ask("a topic that they do not", at, &delete(&group, &other, &[0]));
    run.ask("what is left", at, &fetch(run, &group.name, None));

    let workers = run.group("workers");
    join(run, "worker", &workers, &join_request(&workers, "topic").with_protocol_type(text("connect")));
    run.ask("a live group that is not of consumers", workers.coordinator, &delete(&workers, &topic, &[0]));
    let modern = run.group("modern");
    consumer_groups::settle(run, "modern member", &modern, &topic);
    run.ask("a topic that a modern group reads", modern.coordinator, &delete(&modern, &topic, &[0]));
}
