//! ConsumerGroupHeartbeat and ConsumerGroupDescribe. Other scripts call such groups modern.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use wire::text;

use super::classic_groups::{self, Member, join_request};
use super::commits::commit;
use crate::run::{Group, Run, Topic};

pub const LEAVE: i32 = -1;
/// A static member leaves, and will be back.
const STEP_OUT: i32 = -2;

pub fn beat(group: &Group, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(&group.name))
        .with_member_id(text(member))
        .with_member_epoch(epoch)
}

fn join(group: &Group, member: &str, topic: &Topic) -> ConsumerGroupHeartbeatRequest {
    beat(group, member, 0)
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(vec![text(&topic.name)]))
        .with_topic_partitions(Some(vec![]))
}

fn owning(
    request: ConsumerGroupHeartbeatRequest,
    topic: &Topic,
    partitions: &[i32],
) -> ConsumerGroupHeartbeatRequest {
    let owned = TopicPartitions::default().with_topic_id(topic.id).with_partitions(partitions.to_vec());
    request.with_topic_partitions(Some(vec![owned]))
}

fn assigned(reply: &ConsumerGroupHeartbeatResponse) -> Vec<i32> {
    let topics = reply.assignment.iter().flat_map(|assignment| &assignment.topic_partitions);
    topics.flat_map(|topic| topic.partitions.clone()).collect()
}

fn describe(group: &Group) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(&group.name)])
}

/// Makes a stable group of one member.
pub fn settle(run: &mut Run, who: &str, group: &Group, topic: &Topic) -> Member {
    let reply = run.call(group.coordinator, &join(group, who, topic));
    Member { id: text(who), generation: reply.member_epoch }
}

pub fn consumer_group_heartbeat(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0]], &[]);
    refusals(run, &topic);
    handover(run, &topic);
    static_member(run, &topic);
    with_classic_groups(run, &topic);
    if run.version >= 1 {
        patterns(run, &topic);
    }
}

/// A pattern is matched after the heartbeat that brings it, which starts an epoch of its own.
fn patterns(run: &mut Run, topic: &Topic) {
    let named = run.topic("named", &[&[0]], &[]);
    let pattern = || Some(text(&topic.name.replacen("plain", "pl.*", 1)));
    let await_match = |run: &mut Run, group: &Group, epoch: i32| {
        run.call_until(group.coordinator, &describe(group), |reply| reply.groups[0].group_epoch > epoch);
    };

    let group = run.group("pattern");
    let at = group.coordinator;
    let by_pattern = |member, pattern| {
        join(&group, member, topic).with_subscribed_topic_names(None).with_subscribed_topic_regex(pattern)
    };
    run.ask("an invalid pattern", at, &by_pattern("a", Some(text("("))));
    let epoch = run.ask("a new pattern", at, &by_pattern("a", pattern())).member_epoch;
    await_match(run, &group, epoch);
    run.ask("once it is matched", at, &beat(&group, "a", epoch));
    run.ask("a pattern that the group has matched", at, &by_pattern("b", pattern()));

    let group = run.group("both");
    let at = group.coordinator;
    let request = join(&group, "a", &named).with_subscribed_topic_regex(pattern());
    let epoch = run.ask("a name and a new pattern", at, &request).member_epoch;
    await_match(run, &group, epoch);
    let epoch = run.ask("the pattern's topics follow", at, &beat(&group, "a", epoch)).member_epoch;
    run.ask("drops the pattern", at, &beat(&group, "a", epoch).with_subscribed_topic_regex(Some(text(""))));
}

fn refusals(run: &mut Run, topic: &Topic) {
    let group = run.group("refusing");
    let at = group.coordinator;
    let good = || join(&group, "a", topic);
    run.ask("not the coordinator", group.stranger(), &good());
    let cases = [
        ("no group id", good().with_group_id(text(""))),
        ("no rebalance timeout", good().with_rebalance_timeout_ms(-1)),
        ("no subscription", good().with_subscribed_topic_names(None)),
        ("joins without a list of partitions", good().with_topic_partitions(None)),
        ("joins with partitions", owning(good(), topic, &[0])),
        ("an empty instance id", good().with_instance_id(Some(text("")))),
        ("an empty rack", good().with_rack_id(Some(text("")))),
        ("an unknown assignor", good().with_server_assignor(Some(text("odd")))),
        ("an epoch below any", beat(&group, "a", -3)),
        ("steps out without an instance id", beat(&group, "a", STEP_OUT)),
        ("no member id after joining", beat(&group, "", 1)),
        ("a member of no group", beat(&group, "a", 1)),
        ("leaves no group", beat(&group, "a", LEAVE)),
    ];
    for (step, request) in cases {
        run.ask(step, at, &request);
    }
    let named = run.ask("joins without a member id", at, &join(&group, "", &run.missing_topic())).member_id;
    run.alias(named.unwrap_or_default(), "<given id>");
}

fn handover(run: &mut Run, topic: &Topic) {
    let group = run.group("handover");
    let at = group.coordinator;
    // Unlike the default assignor's, its result does not hang on the order of a hash table.
    let join = |member| join(&group, member, topic).with_server_assignor(Some(text("range")));
    let first = run.ask("a joins", at, &join("a")).member_epoch;
    run.ask("a confirms", at, &owning(beat(&group, "a", first), topic, &[0, 1]));
    run.ask("a has no news", at, &beat(&group, "a", first));
    run.ask("an unknown member", at, &beat(&group, "stranger", first));
    run.ask("an unknown member leaves", at, &beat(&group, "stranger", LEAVE));
    run.ask("a later epoch", at, &beat(&group, "a", first + 5));

    let second = run.ask("b joins", at, &join("b")).member_epoch;
    let kept = assigned(&run.ask("a is told to give one up", at, &beat(&group, "a", first)));
    run.ask("b waits for it", at, &beat(&group, "b", second));
    run.ask("a gives it up", at, &owning(beat(&group, "a", first), topic, &kept));
    run.ask("a repeats that, having missed the reply", at, &owning(beat(&group, "a", first), topic, &kept));
    run.ask("a claims both at its old epoch", at, &owning(beat(&group, "a", first), topic, &[0, 1]));
    run.ask("b gets it", at, &beat(&group, "b", second));
    run.ask("b leaves", at, &beat(&group, "b", LEAVE));
    let third = run.ask("a gets it back", at, &beat(&group, "a", second)).member_epoch;
    run.ask("a joins afresh", at, &join("a"));
    run.ask("a unsubscribes", at, &beat(&group, "a", third).with_subscribed_topic_names(Some(vec![])));
}

fn static_member(run: &mut Run, topic: &Topic) {
    let group = run.group("static");
    let at = group.coordinator;
    let on = |instance: &str, request: ConsumerGroupHeartbeatRequest| {
        request.with_instance_id(Some(text(instance)))
    };
    let epoch = run.ask("a static member joins", at, &on("pod", join(&group, "old", topic))).member_epoch;
    run.ask("its instance is taken", at, &on("pod", join(&group, "new", topic)));
    run.ask("an unknown instance", at, &on("other", beat(&group, "old", epoch)));
    run.ask("it steps out", at, &on("pod", beat(&group, "old", STEP_OUT)));
    run.ask("it returns", at, &on("pod", join(&group, "new", topic)));
    run.ask("its old self", at, &on("pod", beat(&group, "old", epoch)));
}

fn with_classic_groups(run: &mut Run, topic: &Topic) {
    let offsets = run.group("offsets");
    run.call(offsets.coordinator, &commit(&offsets, topic, &[(0, 1, None)]));
    run.ask("joins a group that has only offsets", offsets.coordinator, &join(&offsets, "a", topic));
    classic_groups::join(
        run,
        "a classic member of a modern group",
        &offsets,
        &join_request(&offsets, &topic.name),
    );

    let workers = run.group("workers");
    classic_groups::join(
        run,
        "worker",
        &workers,
        &join_request(&workers, "topic").with_protocol_type(text("connect")),
    );
    run.ask("joins a group that is not of consumers", workers.coordinator, &join(&workers, "a", topic));
}

pub fn consumer_group_describe(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0]], &[]);
    let group = run.group("group");
    let at = group.coordinator;
    run.ask("no such group", at, &describe(&group));
    run.ask("not the coordinator", group.stranger(), &describe(&group));
    run.ask("an empty name", at, &describe(&group).with_group_ids(vec![text("")]));
    run.ask("no groups", at, &ConsumerGroupDescribeRequest::default());

    let first =
        join(&group, "a", &topic).with_instance_id(Some(text("pod"))).with_rack_id(Some(text("rack")));
    run.call(at, &first);
    run.ask("stable", at, &describe(&group));
    run.ask("authorized operations", at, &describe(&group).with_include_authorized_operations(true));
    run.call(at, &join(&group, "b", &topic).with_server_assignor(Some(text("range"))));
    run.ask("while a partition moves", at, &describe(&group));
    for member in ["a", "b"] {
        run.call(at, &beat(&group, member, LEAVE));
    }
    run.ask("empty", at, &describe(&group));

    let classic = run.group("classic");
    classic_groups::settle(run, "member", &classic, &join_request(&classic, "topic"));
    run.ask("a classic group", classic.coordinator, &describe(&classic));
}
