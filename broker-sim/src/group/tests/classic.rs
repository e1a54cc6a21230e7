use GroupProtocol::Classic;
use GroupState::*;
use ResponseError::*;

use super::*;

/// A leader and a follower that have joined a generation, and not yet synced.
fn pair(rig: &mut Rig, second: &JoinGroupRequest) -> (JoinGroupResponse, JoinGroupResponse) {
    let first = rig.lone_member(&newcomer());
    let parked = rig.send_join(second, 3);
    assert_eq!(rig.heartbeat(&first), Err(RebalanceInProgress));
    (rig.join(&rejoin(&first, &[])), rig.joined(parked))
}

fn static_newcomer() -> JoinGroupRequest {
    newcomer().with_group_instance_id(Some(text("pod-0")))
}

#[test]
fn only_the_leader_sees_the_members_and_followers_wait_for_its_assignment() {
    let mut rig = Rig::new();
    let (leader, follower) = pair(&mut rig, &newcomer());
    assert_eq!((leader.members.len(), follower.members.len(), follower.generation_id), (2, 0, 2));
    assert_eq!(follower.leader, leader.member_id);

    let parked = rig.send_sync(&follower, &[]);
    assert!(rig.outcomes.is_empty());
    assert_eq!(rig.sync(&leader, &[(&leader, &[0, 1]), (&follower, &[2, 3])]), Ok(vec![0, 1]));
    assert_eq!(rig.synced(parked), Ok(vec![2, 3]));
    assert_eq!(rig.state(), (Classic, Stable, 2));
}

#[test]
fn commits_are_accepted_while_preparing_and_heartbeats_while_completing() {
    let mut rig = Rig::new();
    let first = rig.lone_member(&newcomer());
    rig.send_join(&newcomer(), 3);
    assert_eq!(rig.commit(&first.member_id, 1, 0, 5), Ok(()));
    let first = rig.join(&rejoin(&first, &[]));
    assert_eq!(rig.heartbeat(&first), Ok(()));
    assert_eq!(rig.commit(&first.member_id, 2, 0, 6), Err(RebalanceInProgress));
    assert_eq!(rig.commit(&first.member_id, 1, 0, 6), Err(IllegalGeneration));
    assert_eq!(rig.commit("", -1, 0, 6), Err(UnknownMemberId));
    assert_eq!(rig.offsets(), [(0, 5)]);
}

#[test]
fn a_follower_starts_a_rebalance_only_with_new_metadata() {
    let mut rig = Rig::new();
    let (leader, follower) = pair(&mut rig, &newcomer());
    rig.sync(&leader, &[]).unwrap();
    assert_eq!(rig.join(&rejoin(&follower, &[])).generation_id, 2);
    assert_eq!(rig.heartbeat(&leader), Ok(()));

    // This is how a cooperative member asks for the second round, after giving up partitions.
    rig.send_join(&rejoin(&follower, &[3]), 3);
    assert_eq!(rig.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn a_rebalance_waits_for_an_id_that_was_handed_out_until_its_session_ends() {
    let mut rig = Rig::new();
    let first = rig.lone_member(&newcomer());
    let request_id = rig.send_join(&newcomer(), 4);
    assert_eq!(rig.joined(request_id).error_code, MemberIdRequired.code());
    let parked = rig.send_join(&rejoin(&first, &[]), 4);
    rig.wait(SESSION_MS - 1);
    assert_eq!(rig.state(), (Classic, PreparingRebalance, 1));
    rig.wait(1);
    assert_eq!(rig.joined(parked).generation_id, 2);
}

#[test]
fn heartbeats_and_commits_keep_a_session_alive() {
    let mut rig = Rig::new();
    let member = rig.lone_member(&newcomer());
    for _ in 0..5 {
        rig.wait(SESSION_MS - 1);
        rig.heartbeat(&member).unwrap();
        rig.wait(SESSION_MS - 1);
        rig.commit(&member.member_id, 1, 0, 1).unwrap();
    }
    rig.wait(SESSION_MS);
    assert_eq!(rig.heartbeat(&member), Err(UnknownMemberId));
    assert_eq!(rig.state(), (Classic, Empty, 0));
}

#[test]
fn a_member_that_heartbeats_but_does_not_join_is_dropped_at_the_rebalance_timeout() {
    let mut rig = Rig::new();
    let slow = rig.lone_member(&newcomer());
    let parked = rig.send_join(&newcomer(), 3);
    for _ in 0..5 {
        rig.wait(REBALANCE_MS / 6);
        assert_eq!(rig.heartbeat(&slow), Err(RebalanceInProgress));
    }
    rig.wait(REBALANCE_MS / 6);
    let survivor = rig.joined(parked);
    assert_eq!((&survivor.leader, survivor.members.len()), (&survivor.member_id, 1));
    assert_eq!(rig.heartbeat(&slow), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_syncs_is_dropped_and_the_followers_are_told_to_join() {
    let mut rig = Rig::new();
    let (leader, follower) = pair(&mut rig, &newcomer());
    let parked = rig.send_sync(&follower, &[]);
    for _ in 0..6 {
        rig.heartbeat(&leader).unwrap();
        rig.wait(REBALANCE_MS / 6);
    }
    assert_eq!(rig.synced(parked), Err(RebalanceInProgress));
    assert_eq!(rig.join(&rejoin(&follower, &[])).leader, follower.member_id);
}

#[test]
fn a_restarted_static_member_keeps_its_partitions_and_fences_its_old_self() {
    let mut rig = Rig::new();
    let (leader, old) = pair(&mut rig, &static_newcomer());
    rig.sync(&leader, &[(&leader, &[0, 1]), (&old, &[2, 3])]).unwrap();

    let new = rig.join(&static_newcomer());
    rig.fail_over();
    assert_eq!((new.generation_id, rig.sync(&new, &[])), (2, Ok(vec![2, 3])));
    assert_eq!(rig.heartbeat(&leader), Ok(()));
    assert_eq!(rig.leave(&old.member_id, Some("pod-0")), Err(FencedInstanceId));
    assert_eq!(rig.leave("", Some("pod-0")), Ok(()));
    assert_eq!(rig.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn a_restarted_static_leader_does_not_assign_again() {
    let mut rig = Rig::new();
    let old = rig.lone_member(&static_newcomer());
    assert_eq!(rig.join(&static_newcomer()).leader, old.member_id);
    let request_id = rig.send_join(&static_newcomer(), 9);
    let new = rig.joined(request_id);
    assert_eq!((&new.leader, new.skip_assignment, new.generation_id), (&new.member_id, true, 1));
}

#[test]
fn the_protocol_is_one_that_every_member_supports() {
    let mut rig = Rig::new();
    let first = rig.lone_member(&join_request("", &["sticky", "range"], &[]));
    assert_eq!(first.protocol_name, Some(text("sticky")));
    assert_eq!(
        rig.join(&join_request("", &["roundrobin"], &[])).error_code,
        InconsistentGroupProtocol.code()
    );
    assert_eq!(
        rig.join(&newcomer().with_protocol_type(text("connect"))).error_code,
        InconsistentGroupProtocol.code()
    );
    rig.send_join(&newcomer(), 3);
    let first = rig.join(&join_request(&first.member_id, &["sticky", "range"], &[]));
    assert_eq!(first.protocol_name, Some(text("range")));
}

#[test]
fn limits_on_size_and_session_are_enforced() {
    let mut rig = Rig::with(GroupConfig { classic_max_size: 1, ..config() });
    assert_eq!(rig.join(&newcomer().with_session_timeout_ms(5_999)).error_code, InvalidSessionTimeout.code());
    rig.lone_member(&newcomer());
    assert_eq!(rig.join(&newcomer()).error_code, GroupMaxSizeReached.code());
    assert_eq!(rig.state(), (Classic, Stable, 1));
}

#[test]
fn an_initial_delay_is_extended_while_members_keep_coming() {
    let mut rig = Rig::with(GroupConfig { initial_rebalance_delay_ms: 3_000, ..config() });
    let first = rig.send_join(&newcomer(), 3);
    rig.wait(1_000);
    rig.send_join(&newcomer(), 3);
    rig.wait(4_999);
    assert!(rig.outcomes.is_empty());
    rig.wait(1);
    assert_eq!(rig.joined(first).members.len(), 2);
}

#[test]
fn a_new_coordinator_resumes_the_generation_and_the_sessions() {
    let mut rig = Rig::new();
    let member = rig.lone_member(&newcomer());
    let before = rig.summary();
    rig.fail_over();
    assert_eq!(rig.summary(), before);
    assert_eq!(rig.heartbeat(&member), Ok(()));
    rig.fail_over();
    rig.wait(SESSION_MS);
    assert_eq!(rig.state(), (Classic, Empty, 0));
}

#[test]
fn an_assignment_that_cannot_be_stored_is_given_to_nobody() {
    let mut rig = Rig::new();
    let (leader, follower) = pair(&mut rig, &newcomer());
    let parked = rig.send_sync(&follower, &[]);
    rig.log.api_error = Some(NotEnoughReplicas);
    assert_eq!(rig.sync(&leader, &[(&follower, &[0])]), Err(CoordinatorNotAvailable));
    assert_eq!(rig.synced(parked), Err(CoordinatorNotAvailable));
    assert!(rig.shard.has_diverged());
}
