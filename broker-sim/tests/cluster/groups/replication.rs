use std::time::Duration;

use ResponseError::{CoordinatorNotAvailable, NotCoordinator};
use broker_sim::GroupState;
use wire::wait;

use super::*;

/// The coordinator, and the two other brokers.
fn roles(cluster: &Cluster) -> (i32, Vec<i32>) {
    let coordinator = cluster.group(GROUP).unwrap().coordinator;
    (coordinator, (0..3).filter(|broker| *broker != coordinator).collect())
}

#[test]
fn a_commit_that_no_follower_has_is_neither_acknowledged_nor_kept() {
    let (cluster, client) = start(builder().config("offsets.commit.timeout.ms", "1000"));
    client.commit(GROUP, TOPIC, 0, 1, "");
    let (coordinator, others) = roles(&cluster);
    others.iter().for_each(|other| cluster.cut_link(coordinator, *other).unwrap());

    assert_eq!(commit_once(&mut client.broker(coordinator), 2), Some(CoordinatorNotAvailable));
    assert_eq!(client.committed(GROUP, TOPIC, 0), Some(1));
    cluster.kill(coordinator).unwrap();
    assert_eq!(client.committed(GROUP, TOPIC, 0), Some(1));
}

#[test]
fn commits_are_refused_below_the_least_number_of_in_sync_replicas() {
    let (cluster, client) = start(builder().config("min.insync.replicas", "2"));
    client.commit(GROUP, TOPIC, 0, 1, "");
    let (coordinator, others) = roles(&cluster);
    assert_eq!(commit_once(&mut client.broker(others[0]), 2), Some(NotCoordinator));

    others.iter().for_each(|other| cluster.kill(*other).unwrap());
    assert_eq!(commit_once(&mut client.broker(coordinator), 2), Some(CoordinatorNotAvailable));
    assert_eq!(client.committed(GROUP, TOPIC, 0), Some(1));
    cluster.restart(others[0]).unwrap();
    client.commit(GROUP, TOPIC, 0, 3, "");
    assert_eq!(client.committed(GROUP, TOPIC, 0), Some(3));
}

#[test]
fn a_coordinator_whose_disk_was_full_serves_again() {
    let (cluster, client) = start(builder());
    client.commit(GROUP, TOPIC, 0, 1, "");
    let (coordinator, _) = roles(&cluster);
    cluster.disk_full(coordinator, true).unwrap();
    let mut connection = client.broker(coordinator);
    assert_eq!(commit_once(&mut connection, 2), Some(NotCoordinator));
    let founder = newcomer().with_group_id(text("never-stored"));
    assert_eq!(connection.call(JOIN_VERSION, &founder).unwrap().error_code, NotCoordinator.code());

    cluster.disk_full(coordinator, false).unwrap();
    let groups = cluster.groups().unwrap();
    assert_eq!((groups.len(), groups[0].committed(TOPIC, 0).unwrap().offset), (1, 1));
    assert_eq!(commit_once(&mut connection, 3), None);
}

#[test]
fn each_commit_survives_the_power_loss_of_its_coordinator() {
    let (cluster, client) = start(builder());
    for offset in 0..10 {
        client.commit(GROUP, TOPIC, 0, offset, "");
        let (coordinator, _) = roles(&cluster);
        cluster.power_loss(coordinator).unwrap();
        assert_eq!(client.committed(GROUP, TOPIC, 0), Some(offset));
        cluster.restart(coordinator).unwrap();
        cluster.wait_in_sync(wait::DEADLINE).unwrap();
    }
}

#[test]
fn a_parked_join_is_sent_to_the_next_coordinator() {
    let (cluster, client) = start(builder());
    assert_eq!(client.coordinator(GROUP).call(JOIN_VERSION, &newcomer()).unwrap().error_code, 0);
    let mut waiting = client.coordinator(GROUP);
    let call = waiting.send(JOIN_VERSION, &newcomer()).unwrap();
    wait::equal("the group's state", GroupState::PreparingRebalance, || cluster.group(GROUP).unwrap().state);

    cluster.move_leader(OFFSETS_TOPIC, 0, roles(&cluster).1[0]).unwrap();
    assert_eq!(
        waiting.receive::<JoinGroupRequest>(JOIN_VERSION, call).unwrap().error_code,
        NotCoordinator.code()
    );
}

#[test]
fn a_rebalance_goes_on_without_a_member_that_does_not_join_in_time() {
    let (cluster, client) = start(builder());
    client.coordinator(GROUP).call(JOIN_VERSION, &newcomer()).unwrap();
    let mut waiting = client.coordinator(GROUP);
    let call = waiting.send(JOIN_VERSION, &newcomer().with_rebalance_timeout_ms(1)).unwrap();
    wait::equal("the number of members", 2, || cluster.group(GROUP).unwrap().members.len());

    cluster.advance_time(Duration::from_secs(120)).unwrap();
    let joined = waiting.receive::<JoinGroupRequest>(JOIN_VERSION, call).unwrap();
    assert_eq!((joined.generation_id, &joined.leader, joined.members.len()), (2, &joined.member_id, 1));
}

#[test]
fn offsets_come_back_from_a_compacted_log_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let (cluster, client) = start(builder().data_dir(folder.path()));
    client.commit(GROUP, TOPIC, 1, 80, "written once");
    // Enough to fill more than one step of a coordinator's loading.
    let padding = "m".repeat(4000);
    (0..300).for_each(|offset| client.commit(GROUP, TOPIC, 0, offset, &padding));
    let before = client.commits(GROUP, TOPIC);
    cluster.shutdown();

    let reopen = || {
        let cluster =
            builder().config("offsets.retention.minutes", "1000000").data_dir(folder.path()).start().unwrap();
        let client = Client::new(cluster.bootstrap_servers());
        assert_eq!(client.commits(GROUP, TOPIC), before);
        (cluster, client)
    };
    let (cluster, client) = reopen();
    // The next write rolls the segment, which lets it be compacted.
    cluster.advance_time(Duration::from_secs(8 * 86_400)).unwrap();
    client.commit("other", TOPIC, 0, 1, "");
    wait::equal("the number of records left", 3, || cluster.records(OFFSETS_TOPIC).unwrap().len());
    cluster.shutdown();
    reopen();
}
