//! Brokers that end and come back.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use super::*;

/// Writes the numbers from 0 up to each partition, as an idempotent producer, while `disturb` runs. That is
/// given a wait for more traffic. Afterwards every replica must hold each number once, in order.
fn under_traffic(rig: &Rig, partitions: i32, disturb: impl FnOnce(&dyn Fn())) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let (stopped, rounds) = (AtomicBool::new(false), AtomicI32::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let producer = rig.client.new_producer_id();
            for round in (0..).take_while(|_| !stopped.load(SeqCst)) {
                let batch = Batch::new([round.to_string().as_str()]).with_producer(producer, 0, round);
                for partition in 0..partitions {
                    assert_eq!(rig.client.write_batch(TOPIC, partition, &batch), i64::from(round));
                }
                rounds.store(round + 1, SeqCst);
            }
        });
        let _stop = Stop(&stopped);
        disturb(&|| {
            let goal = rounds.load(SeqCst) + 5;
            wait::until("more traffic", || rounds.load(SeqCst) >= goal);
        });
    });
    rig.wait_in_sync(wait::DEADLINE).unwrap();
    let expected: Vec<_> = (0..rounds.into_inner()).map(|round| round.to_string()).collect();
    for partition in 0..partitions {
        assert!(rig.client.read_partition(TOPIC, partition).iter().map(wire::Record::text).eq(&expected));
        for broker in 0..3 {
            let records = rig.replica_records(TOPIC, partition, broker).unwrap();
            assert!(records.iter().map(|record| record.value_str().unwrap()).eq(&expected));
        }
    }
}

#[test]
fn a_killed_brokers_partitions_fail_over_and_stay_moved_until_a_preferred_election() {
    let rig = Rig::of(Cluster::builder().brokers(3).topic(TOPIC, 5, 3).config("min.insync.replicas", "2"));
    let partitions = || rig.topic(TOPIC).unwrap().partitions;
    let leaders = || partitions().iter().map(|partition| partition.leader).collect::<Vec<_>>();
    under_traffic(&rig, 5, |more_traffic| {
        more_traffic();
        let (before, preferred) = (partitions(), leaders());
        assert!(preferred.contains(&Some(0)));

        rig.kill(0).unwrap();
        for (before, after) in before.iter().zip(partitions()) {
            let survivors: Vec<_> = before.replicas.iter().copied().filter(|&id| id != 0).collect();
            assert_eq!(
                (after.leader, &after.replicas, &after.isr),
                (Some(survivors[0]), &before.replicas, &survivors)
            );
        }
        assert_eq!(rig.client.brokers(), [1, 2]);
        let moved = leaders();
        more_traffic();

        rig.restart(0).unwrap();
        wait::until("broker 0 to rejoin", || partitions().iter().all(|partition| partition.isr.contains(&0)));
        more_traffic();
        assert_eq!(leaders(), moved);

        rig.elect_preferred_leaders().unwrap();
        assert_eq!(leaders(), preferred);
        more_traffic();
    });
}

#[test]
fn no_kind_of_end_loses_or_repeats_an_acknowledged_record() {
    let rig = Rig::of(Cluster::builder().brokers(3).topic(TOPIC, 3, 3).config("min.insync.replicas", "2"));
    let isolate = |cluster: &Cluster, broker| {
        cluster.isolate(broker).and(cluster.advance_time(SESSION)).and(cluster.kill(broker))
    };
    under_traffic(&rig, 3, |more_traffic| {
        for end in [Cluster::kill, Cluster::stop, Cluster::power_loss, isolate] {
            for broker in 0..3 {
                end(&rig, broker).unwrap();
                more_traffic();
                rig.restart(broker).unwrap();
                wait::until("full ISRs", || {
                    rig.topic(TOPIC).unwrap().partitions.iter().all(|it| it.isr.len() == 3)
                });
            }
        }
    });
}

#[test]
fn a_killed_broker_drops_its_clients_and_refuses_new_ones_until_it_restarts() {
    let rig = Rig::new();
    let (address, mut connection) = (rig.broker(1).unwrap().address, rig.connect(1));
    connection.call(FETCH, &fetch(0..1, 0)).unwrap();
    rig.kill(1).unwrap();
    assert_eq!(connection.receive_frame().unwrap(), None);
    assert!(Connection::open(&address).is_err());
    assert_fails(rig.kill(1), "broker 1 is not running");
    assert_fails(rig.kill(7), "no broker 7");

    rig.restart(1).unwrap();
    assert_eq!(rig.broker(1).unwrap().address, address);
    rig.connect(1).call(FETCH, &fetch(0..1, 0)).unwrap();
}

#[test]
fn a_stopped_broker_hands_over_and_flushes() {
    let rig = Rig::new();
    rig.write(&["a"]);
    assert_eq!(rig.copy(0).flushed_offset, 0);
    rig.stop(0).unwrap();
    assert_eq!((rig.state().leader, rig.state().isr), (Some(1), vec![1, 2]));

    rig.slow_follower(0, Duration::MAX).unwrap();
    rig.restart(0).unwrap();
    assert_eq!((rig.copy(0).flushed_offset, rig.copy(0).high_watermark), (1, 1));
}

#[test]
fn a_power_loss_takes_what_was_not_flushed_and_a_kill_does_not() {
    let rig = Rig::of(Cluster::builder().topic_with(TOPIC, 1, 1, [("flush.messages", "2")]));
    rig.write(&["a", "b"]);
    rig.write(&["c"]);
    rig.power_loss(0).unwrap();
    rig.restart(0).unwrap();
    assert_eq!(rig.values(), ["a", "b"]);

    rig.write(&["d"]);
    rig.kill(0).unwrap();
    rig.restart(0).unwrap();
    assert_eq!(rig.values(), ["a", "b", "d"]);
}

#[test]
fn a_broker_that_lost_power_copies_its_log_back() {
    let rig = Rig::new();
    rig.write(&["a", "b"]);
    rig.power_loss(0).unwrap();
    rig.slow_follower(0, Duration::MAX).unwrap();
    rig.restart(0).unwrap();
    assert_eq!((rig.copy(0).end_offset, rig.state().isr), (0, vec![1, 2]));

    rig.heal(0).unwrap();
    rig.await_isr(&[0, 1, 2]);
    assert_eq!(rig.values_on(0), ["a", "b"]);
}

#[test]
fn a_follower_that_is_behind_the_leaders_start_begins_again_from_there() {
    let rig = Rig::new();
    rig.write(&["a"]);
    rig.kill(2).unwrap();
    rig.write(&["b", "c", "d"]);
    rig.client.delete_records(TOPIC, 0, 2);
    assert_eq!(rig.copy(1).start_offset, 2);

    rig.restart(2).unwrap();
    rig.await_isr(&[0, 1, 2]);
    assert_eq!(rig.values_on(2), ["c", "d"]);
}
