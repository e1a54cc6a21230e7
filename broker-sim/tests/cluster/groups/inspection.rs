use broker_sim::{Error, GroupProtocol, GroupState};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, IncrementalAlterConfigsRequest};

use super::*;

fn first_heartbeat(group: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("member-0"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![text(TOPIC)]))
        .with_topic_partitions(Some(Vec::new()))
}

#[test]
fn groups_are_listed_with_their_members_offsets_and_lag() {
    let (cluster, client) = start(Cluster::builder().brokers(3));
    assert_eq!(cluster.groups().unwrap(), []);
    client.write(TOPIC, 0, ["a", "b", "c"]);
    client.write(TOPIC, 1, ["d", "e"]);
    // Neighbouring names hash to different coordinators.
    for group in ["a", "b"] {
        client.commit(group, TOPIC, 0, 1, "note");
    }
    client.commit("a", TOPIC, 1, 0, "");
    client.coordinator("c").call(1, &first_heartbeat("c")).unwrap();

    let groups = cluster.groups().unwrap();
    let listed: Vec<_> = groups.iter().map(|group| (group.id.as_str(), group.state, group.lag())).collect();
    assert_eq!(
        listed,
        [("a", GroupState::Empty, 4), ("b", GroupState::Empty, 2), ("c", GroupState::Stable, 0)]
    );
    let commit = groups[1].committed(TOPIC, 0).unwrap();
    assert_eq!((commit.offset, commit.lag, commit.metadata.as_str()), (1, Some(2), "note"));
    assert_eq!(
        (groups[2].protocol, groups[2].assignor.as_deref()),
        (GroupProtocol::Consumer, Some("uniform"))
    );
    assert_eq!(groups[2].members[0].partitions, [(TOPIC.to_owned(), 0), (TOPIC.to_owned(), 1)]);
}

#[test]
fn errors_name_the_missing_group_member_or_coordinator() {
    let (cluster, client) = start(builder().config("offsets.topic.replication.factor", "1"));
    assert!(matches!(cluster.group(GROUP), Err(Error::UnknownGroup(name)) if name == GROUP));
    client.coordinator(GROUP).call(1, &first_heartbeat(GROUP)).unwrap();
    assert!(matches!(cluster.evict_member("nobody", "member-0"), Err(Error::UnknownGroup(_))));
    assert!(matches!(cluster.evict_member(GROUP, "nobody"), Err(Error::UnknownMember { .. })));
    cluster.evict_member(GROUP, "member-0").unwrap();

    let group = cluster.group(GROUP).unwrap();
    assert_eq!(group.members, []);
    cluster.kill(group.coordinator).unwrap();
    assert!(matches!(cluster.group(GROUP), Err(Error::NoCoordinator(_))));
}

#[test]
fn a_recreated_topic_has_no_offsets() {
    let (cluster, client) = start(builder());
    client.commit(GROUP, TOPIC, 0, 80, "");
    cluster.delete_topic(TOPIC).unwrap();
    cluster.create_topic(TOPIC, 2, 3).unwrap();
    assert_eq!(client.committed(GROUP, TOPIC, 0), None);
    wire::wait::until("the offset's tombstone", || {
        cluster.records(OFFSETS_TOPIC).unwrap().iter().any(|record| record.value.is_none())
    });
}

#[test]
fn a_group_can_have_its_own_heartbeat_interval() {
    const GROUP_RESOURCE: i8 = 32;
    let (_cluster, client) = start(builder());
    let setting = AlterableConfig::default()
        .with_name(text("consumer.heartbeat.interval.ms"))
        .with_value(Some(text("7000")));
    let resource =
        AlterConfigsResource::default().with_resource_type(GROUP_RESOURCE).with_resource_name(text(GROUP));
    let request =
        IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![setting])]);
    assert_eq!(client.any_broker().call(1, &request).unwrap().responses[0].error_code, 0);

    let interval =
        |group| client.coordinator(group).call(1, &first_heartbeat(group)).unwrap().heartbeat_interval_ms;
    assert_eq!((interval(GROUP), interval("other")), (7000, 5000));
}
