//! Who leads, and what becomes of the records that a new leader lacks.

use super::*;

/// Broker 0 has "a" and "b", and is the last of the ISR when it dies. Broker 1 is back, and has only "a".
fn lose_the_last_in_sync_replica(rig: &Rig) {
    rig.write(&["a"]);
    rig.kill(1).unwrap();
    rig.kill(2).unwrap();
    rig.write(&["b"]);
    rig.kill(0).unwrap();
    rig.restart(1).unwrap();
}

#[test]
fn a_partition_waits_for_its_last_in_sync_replica() {
    let rig = Rig::new();
    lose_the_last_in_sync_replica(&rig);
    assert_eq!((rig.state().leader, rig.state().isr, rig.state().eligible), (None, vec![], vec![0]));
    let listed = &rig.client.describe_topic(TOPIC).unwrap().partitions[0];
    assert_eq!((listed.error_code, listed.leader_id.0), (ResponseError::LeaderNotAvailable.code(), -1));
    assert_fails(rig.records(TOPIC), "has no leader");

    rig.restart(0).unwrap();
    assert_eq!(rig.values(), ["a", "b"]);
}

#[test]
fn a_replica_that_was_stopped_below_the_minimum_isr_may_lead_and_one_that_was_killed_may_not() {
    let stop_and_wipe = |cluster: &Cluster, broker| {
        let folder = cluster.replica(TOPIC, 0, broker)?.path;
        cluster.stop(broker).map(|()| std::fs::remove_dir_all(folder).unwrap())
    };
    let ends = [Cluster::stop, Cluster::kill, stop_and_wipe];
    for (end, leader) in ends.into_iter().zip([Some(1), None, None]) {
        let rig = Rig::with(&[("min.insync.replicas", "2")]);
        rig.kill(2).unwrap();
        rig.write(&["a"]);
        end(&rig, 1).unwrap();
        assert_eq!((rig.state().isr, rig.state().eligible), (vec![0], vec![1]));
        rig.kill(0).unwrap();
        rig.restart(2).unwrap();
        rig.restart(1).unwrap();
        assert_eq!(rig.state().leader, leader);

        rig.restart(0).unwrap();
        rig.await_isr(&[0, 1, 2]);
        assert_eq!((rig.values(), rig.state().eligible), (vec!["a".to_owned()], vec![]));
    }
}

#[test]
fn an_unclean_election_loses_records_and_the_old_leader_drops_them_too() {
    for is_automatic in [true, false] {
        let rig = Rig::with(&[("unclean.leader.election.enable", &is_automatic.to_string())]);
        lose_the_last_in_sync_replica(&rig);
        if !is_automatic {
            rig.elect_unclean_leader(TOPIC, 0).unwrap();
        }
        rig.write(&["c", "d"]);
        rig.restart(0).unwrap();
        rig.await_isr(&[0, 1]);
        assert_eq!(rig.values_on(0), ["a", "c", "d"]);
    }
}

#[test]
fn an_isolated_leader_takes_writes_that_it_can_never_commit() {
    let rig = Rig::new();
    rig.write(&["a"]);
    rig.isolate(0).unwrap();
    assert_eq!(rig.send(0, 1, "lost"), Ok(1));
    let parked = rig.send_and_park(0, "refused");
    assert_eq!(rig.state().leader, Some(0));

    rig.advance_time(LAG_LIMIT).unwrap();
    assert_eq!((rig.state().leader, rig.state().isr), (Some(1), vec![1, 2]));
    assert!(rig.copy(0).leads && rig.broker(0).unwrap().fenced);
    assert_eq!(rig.send(1, ALL, "b"), Ok(1));

    rig.heal(0).unwrap();
    assert_eq!(parked.outcome(), Err(ResponseError::NotLeaderOrFollower));
    rig.await_isr(&[0, 1, 2]);
    assert_eq!(rig.values_on(0), ["a", "b"]);
}

#[test]
fn an_isolated_broker_is_fenced_when_its_session_runs_out() {
    let rig =
        Rig::of(Cluster::builder().brokers(3).topic(TOPIC, 1, 3).config("broker.session.timeout.ms", "50"));
    rig.isolate(0).unwrap();
    wait::equal("the leader", Some(1), || rig.state().leader);
    rig.heal(0).unwrap();
    rig.await_isr(&[0, 1, 2]);
}

#[test]
fn a_leader_moves_only_to_a_replica_in_sync() {
    let rig = Rig::new();
    rig.write(&["a"]);
    rig.move_leader(TOPIC, 0, 2).unwrap();
    rig.move_leader(TOPIC, 0, 2).unwrap();
    assert_eq!((rig.state().leader, rig.state().leader_epoch), (Some(2), 1));

    let reply = rig.connect(0).call(PRODUCE, &produce(ALL, &Batch::new(["b"]))).unwrap();
    assert_eq!(outcome(&reply), Err(ResponseError::NotLeaderOrFollower));
    assert_eq!(reply.responses[0].partition_responses[0].current_leader.leader_id.0, 2);
    assert_eq!(format!("127.0.0.1:{}", reply.node_endpoints[0].port), rig.broker(2).unwrap().address);

    rig.power_loss(1).unwrap();
    rig.slow_follower(1, Duration::MAX).unwrap();
    rig.restart(1).unwrap();
    assert_fails(rig.move_leader(TOPIC, 0, 1), "not a live, in-sync replica");
    assert_fails(rig.move_leader(TOPIC, 1, 0), "has no partition 1");
}

#[test]
fn preferred_leaders_return_by_themselves_after_five_minutes() {
    let rig = Rig::new();
    rig.move_leader(TOPIC, 0, 1).unwrap();
    rig.advance_time(Duration::from_secs(301)).unwrap();
    wait::equal("the leader", Some(0), || rig.state().leader);
}
