//! The ISR and the high watermark.

use super::*;

#[test]
fn each_follower_has_the_leaders_bytes_in_its_own_file() {
    let rig = Rig::new();
    rig.write(&["a", "b"]);
    rig.write(&["c"]);
    let file = |broker| std::fs::read(rig.copy(broker).path.join("00000000000000000000.log")).unwrap();
    assert_eq!(Batch::decode_all(&file(0)).unwrap().len(), 2);
    assert_eq!([file(1), file(2)], [file(0), file(0)]);
    wait::equal("the followers' high watermarks", [3, 3], || [1, 2].map(|id| rig.copy(id).high_watermark));
}

#[test]
fn a_slow_follower_holds_records_back_until_it_is_dropped_and_rejoins_when_it_catches_up() {
    let rig = Rig::new();
    rig.slow_follower(2, Duration::MAX).unwrap();
    let parked = rig.send_and_park(0, "a");
    assert_eq!((rig.state().high_watermark, rig.state().isr), (0, vec![0, 1, 2]));
    assert!(rig.values().is_empty());

    wait::equal("the healthy follower's records", ["a"], || rig.values_on(1));
    rig.advance_time(LAG_LIMIT).unwrap();
    assert_eq!(parked.outcome(), Ok(0));
    assert_eq!((rig.state().isr, rig.values()), (vec![0, 1], vec!["a".to_owned()]));

    rig.slow_follower(2, Duration::ZERO).unwrap();
    rig.await_isr(&[0, 1, 2]);
    assert_eq!(rig.values_on(2), ["a"]);
}

#[test]
fn a_slow_follower_delays_an_acknowledgement_by_its_delay() {
    let (rig, delay) = (Rig::new(), Duration::from_millis(200));
    rig.slow_follower(1, delay).unwrap();
    let started = std::time::Instant::now();
    assert_eq!(rig.send(0, ALL, "a"), Ok(0));
    assert!(started.elapsed() >= delay);
    assert_eq!(rig.state().isr, [0, 1, 2]);
}

#[test]
fn idle_followers_stay_in_sync_however_much_time_passes() {
    let rig = Rig::new();
    rig.write(&["a"]);
    for _ in 0..3 {
        rig.advance_time(LAG_LIMIT * 10).unwrap();
        rig.write(&["b"]);
        assert_eq!(rig.state().isr, [0, 1, 2]);
    }
}

#[test]
fn time_skipped_right_after_a_change_of_leader_is_not_lag() {
    let builder = Cluster::builder().brokers(3).topic(TOPIC, 1, 3);
    let rig = Rig::of(builder.config("auto.leader.rebalance.enable", "false"));
    for leader in (1..=30).map(|turn| turn % 3) {
        rig.move_leader(TOPIC, 0, leader).unwrap();
        rig.advance_time(LAG_LIMIT).unwrap();
        rig.write(&["a"]);
        assert_eq!(rig.state().isr, [0, 1, 2]);
    }
}

#[test]
fn a_write_that_is_not_replicated_in_time_fails_but_stays_in_the_log() {
    let rig = Rig::new();
    rig.cut_link(0, 1).unwrap();
    let reply = rig.connect(0).call(PRODUCE, &produce(ALL, &Batch::new(["a"])).with_timeout_ms(20)).unwrap();
    assert_eq!(outcome(&reply), Err(ResponseError::RequestTimedOut));
    assert_eq!(rig.copy(1).end_offset, 0);

    rig.heal(1).unwrap();
    wait::equal("the records", ["a"], || rig.values());
}

#[test]
fn below_the_minimum_isr_nothing_is_committed() {
    let rig = Rig::with(&[("min.insync.replicas", "3")]);
    rig.kill(2).unwrap();
    assert_eq!(rig.send(0, ALL, "refused"), Err(ResponseError::NotEnoughReplicas));
    assert_eq!(rig.send(0, 1, "held"), Ok(0));
    wait::equal("the follower's records", ["held"], || rig.values_on(1));
    assert_eq!(rig.state().high_watermark, 0);

    rig.restart(2).unwrap();
    wait::equal("the records", ["held"], || rig.values());
}

#[test]
fn a_follower_with_a_full_disk_falls_out_and_comes_back() {
    let rig = Rig::new();
    rig.disk_full(1, true).unwrap();
    let parked = rig.send_and_park(0, "a");
    wait::equal("the healthy follower's records", ["a"], || rig.values_on(2));
    rig.advance_time(LAG_LIMIT).unwrap();
    assert_eq!((parked.outcome(), rig.state().isr), (Ok(0), vec![0, 2]));

    rig.disk_full(1, false).unwrap();
    rig.await_isr(&[0, 1, 2]);
}

#[test]
fn a_parked_write_is_sent_elsewhere_when_the_leader_moves() {
    let rig = Rig::new();
    rig.slow_follower(1, Duration::MAX).unwrap();
    let parked = rig.send_and_park(0, "a");
    rig.move_leader(TOPIC, 0, 1).unwrap();
    assert_eq!(parked.outcome(), Err(ResponseError::NotLeaderOrFollower));

    // The new leader never had the record, so the others drop it.
    rig.heal(1).unwrap();
    rig.write(&["b"]);
    assert_eq!([0, 1, 2].map(|broker| rig.values_on(broker)), [["b"]; 3]);
}
