use GroupState::*;
use ResponseError::*;

use super::*;

#[test]
fn a_live_group_goes_to_the_consumer_protocol_and_back() {
    let mut rig = Rig::new();
    let old = rig.lone_member(&newcomer());
    rig.commit(&old.member_id, 1, 3, 80).unwrap();
    let mut new = Consumer::new("new");
    rig.beat(&mut new).unwrap();
    assert_eq!((rig.state(), new.owned()), ((GroupProtocol::Consumer, Reconciling, 2), vec![]));
    rig.fail_over();

    // A cooperative member needs two rounds: one to learn what to give up, and one to confirm it.
    assert_eq!(rig.heartbeat(&old), Err(RebalanceInProgress));
    let old = rig.join(&rejoin(&old, &[0, 1, 2, 3]));
    assert_eq!((old.generation_id, &*old.leader, rig.sync(&old, &[])), (1, "", Ok(vec![0, 1])));
    rig.beat(&mut new).unwrap();
    assert!(new.owned().is_empty());
    let old = rig.join(&rejoin(&old, &[0, 1]));
    assert_eq!((old.generation_id, rig.sync(&old, &[])), (2, Ok(vec![0, 1])));
    rig.beat(&mut new).unwrap();
    assert_eq!((new.owned(), rig.heartbeat(&old), rig.state().1), (vec![2, 3], Ok(()), Stable));

    rig.beat(&mut Consumer(new.0.with_member_epoch(-1))).unwrap();
    assert_eq!(rig.heartbeat(&old), Err(RebalanceInProgress));
    let old = rig.lone_member(&rejoin(&old, &[0, 1]));
    assert_eq!((old.generation_id, &old.leader), (3, &old.member_id));
    rig.fail_over();
    assert_eq!((rig.state(), rig.offsets()), ((GroupProtocol::Classic, Stable, 1), vec![(3, 80)]));
}

#[test]
fn the_rebalance_that_a_downgrade_needs_survives_a_failover() {
    let mut rig = Rig::new();
    rig.beat(&mut Consumer::new("owner-of-all")).unwrap();
    let old = rig.join(&newcomer());
    assert_eq!(rig.sync(&old, &[]), Ok(vec![]));
    rig.leave("owner-of-all", None).unwrap();
    rig.fail_over();
    assert_eq!(rig.heartbeat(&old), Err(RebalanceInProgress));
    assert_eq!(rig.join(&rejoin(&old, &[])).leader, old.member_id);
}

#[test]
fn a_classic_member_is_told_to_join_once_its_partitions_are_free() {
    let mut rig = Rig::new();
    let mut new = Consumer::new("new");
    rig.beat(&mut new).unwrap();
    let old = rig.join(&newcomer());
    assert_eq!((rig.sync(&old, &[]), rig.heartbeat(&old)), (Ok(vec![]), Ok(())));
    rig.beat(&mut new).unwrap();
    rig.beat(&mut new).unwrap();
    assert_eq!(rig.heartbeat(&old), Err(RebalanceInProgress));
    let old = rig.join(&rejoin(&old, &[]));
    assert_eq!(rig.sync(&old, &[]), Ok(vec![2, 3]));

    rig.wait(SESSION_MS);
    assert_eq!(rig.heartbeat(&old), Err(UnknownMemberId));
}

#[test]
fn an_empty_group_takes_either_protocol_and_keeps_its_offsets() {
    let mut rig = Rig::with(GroupConfig { allow_upgrade: false, allow_downgrade: false, ..config() });
    rig.commit("", -1, 0, 80).unwrap();
    rig.beat(&mut Consumer::new("new")).unwrap();
    rig.leave("new", None).unwrap();
    rig.fail_over();
    assert_eq!(rig.state(), (GroupProtocol::Consumer, Empty, 0));

    rig.lone_member(&newcomer());
    assert_eq!(rig.beat(&mut Consumer::new("new")), Err(GroupIdNotFound));
    rig.fail_over();
    assert_eq!((rig.state(), rig.offsets()), ((GroupProtocol::Classic, Stable, 1), vec![(0, 80)]));
}

#[test]
fn a_group_of_another_kind_of_client_is_not_upgraded() {
    let mut rig = Rig::new();
    rig.lone_member(&newcomer().with_protocol_type(text("connect")));
    assert_eq!(rig.beat(&mut Consumer::new("new")), Err(GroupIdNotFound));
    assert_eq!(rig.state(), (GroupProtocol::Classic, Stable, 1));
}
