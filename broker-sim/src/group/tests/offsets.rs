use ResponseError::*;

use super::*;

fn send_commit(rig: &mut Rig, request: &OffsetCommitRequest) -> RequestId {
    rig.drive(|shard, env| shard.submit(env, Wait::Written, |m, step, _| m.commit(step, request, 9))).0
}

#[test]
fn a_commit_is_neither_acknowledged_nor_visible_until_it_is_replicated() {
    let mut rig = Rig::new();
    rig.commit("", -1, 0, 1).unwrap();
    rig.replicating = false;
    let (second, third) =
        (send_commit(&mut rig, &commit_request(0, 2)), send_commit(&mut rig, &commit_request(0, 3)));
    assert_eq!(rig.offsets(), [(0, 1)]);

    rig.drive(|shard, _| shard.advance_high_watermark(2));
    assert!(matches!((rig.outcomes.get(&second), rig.outcomes.get(&third)), (Some(Ok(None)), None)));
    assert_eq!(rig.offsets(), [(0, 2)]);
    rig.wait(WRITE_TIMEOUT_MS);
    assert!(matches!(rig.outcomes[&third], Err(CoordinatorNotAvailable)));
}

#[test]
fn a_new_coordinator_answers_no_read_until_what_it_loaded_is_replicated() {
    let mut rig = Rig::new();
    rig.commit("", -1, 0, 1).unwrap();
    rig.replicating = false;
    rig.fail_over();
    rig.summary();
    assert!(rig.outcomes.is_empty());
    rig.drive(|shard, _| shard.advance_high_watermark(1));
    assert_eq!(rig.outcomes.len(), 1);
}

#[test]
fn a_commit_that_the_log_refuses_leaves_no_trace() {
    let mut rig = Rig::new();
    rig.commit("", -1, 0, 1).unwrap();
    rig.log.api_error = Some(NotEnoughReplicas);
    let request_id = send_commit(&mut rig, &commit_request(0, 2));
    assert!(matches!(rig.outcomes[&request_id], Err(CoordinatorNotAvailable)));
    rig.log.api_error = None;
    rig.commit("", -1, 1, 7).unwrap();
    assert_eq!(rig.offsets(), [(0, 1), (1, 7)]);
}

#[test]
fn offsets_outlast_their_retention_while_the_group_is_subscribed() {
    let mut rig = Rig::with(GroupConfig { offsets_retention_ms: 600_000, ..config() });
    let member = rig.lone_member(&newcomer().with_session_timeout_ms(1_800_000));
    rig.commit(&member.member_id, 1, 0, 80).unwrap();
    rig.wait(1_500_000);
    rig.leave(&member.member_id, None).unwrap();
    rig.fail_over();
    rig.wait(599_999);
    assert_eq!(rig.offsets(), [(0, 80)]);

    rig.wait(600_000);
    assert_eq!(rig.summary(), None);
    rig.fail_over();
    assert_eq!((rig.summary(), rig.shard.next_deadline()), (None, NEVER));
}

#[test]
fn a_group_without_members_loses_each_offset_a_week_after_its_commit() {
    let mut rig = Rig::new();
    rig.commit("", -1, 0, 1).unwrap();
    rig.wait(DAY_MS);
    rig.commit("", -1, 1, 2).unwrap();
    rig.fail_over();
    rig.wait(6 * DAY_MS + DAY_MS / 2);
    assert_eq!(rig.offsets(), [(1, 2)]);
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    let mut rig = Rig::new();
    send_commit(&mut rig, &commit_request(0, 1).with_retention_time_ms(DAY_MS));
    rig.fail_over();
    rig.wait(DAY_MS - 1);
    assert_eq!(rig.offsets(), [(0, 1)]);
    rig.wait(600_000);
    assert_eq!(rig.offsets(), []);
}

#[test]
fn a_recreated_topic_does_not_inherit_offsets() {
    let mut rig = Rig::new();
    rig.commit("", -1, 0, 80).unwrap();
    rig.set_topic(TOPIC, 1, 8);
    assert_eq!(rig.offsets(), [(0, 80)]);
    rig.set_topic(TOPIC, 2, 8);
    assert_eq!(rig.offsets(), []);
    assert!(
        matches!(rig.log.records.last(), Some(Write::Records { records, .. }) if records[0].value.is_none())
    );
}
