//! Which brokers get a partition's folders.

use super::*;

/// The brokers that have a folder for the partition.
fn holders(cluster: &Cluster, topic: &str, partition: i32) -> Vec<i32> {
    let has_folder =
        |broker: &broker_sim::BrokerInfo| broker.log_dirs[0].join(format!("{topic}-{partition}")).is_dir();
    cluster.brokers().into_iter().filter(has_folder).map(|broker| broker.id).collect()
}

#[test]
fn three_unreplicated_partitions_put_one_folder_on_each_broker() {
    let rig = Rig::of(Cluster::builder().brokers(3));
    rig.client.create_topic(TOPIC, 3, 1, &[]);
    assert_eq!(sorted((0..3).map(|index| holders(&rig, TOPIC, index)).collect()), [[0], [1], [2]]);
}

#[test]
fn folders_are_on_exactly_the_brokers_that_metadata_lists() {
    let rig = Rig::of(Cluster::builder().brokers(3));
    for (partitions, replicas) in [(3, 2), (1, 2), (2, 2), (3, 3)] {
        let topic = format!("t{partitions}x{replicas}");
        rig.client.create_topic(&topic, partitions, replicas, &[]);
        let described = rig.client.describe_topic(&topic).unwrap().partitions;
        assert_eq!(described.len(), partitions as usize);
        for partition in described {
            let listed = sorted(partition.replica_nodes.iter().map(|id| id.0).collect());
            assert_eq!(listed.len(), replicas as usize);
            assert_eq!(holders(&rig, &topic, partition.partition_index), listed);
        }
    }
}

#[test]
fn more_replicas_than_brokers_are_refused() {
    let rig = Rig::of(Cluster::builder().brokers(3));
    assert_fails(rig.create_topic(TOPIC, 1, 4), "replication factor of 4 is too high");
    assert!(rig.topics().is_empty());
    assert_fails(Cluster::builder().topic(TOPIC, 1, 2).start(), "cannot create topic \"events\"");
}

#[test]
fn an_added_broker_is_listed_and_gets_replicas_of_new_topics() {
    let rig = Rig::new();
    assert_eq!(rig.add_broker().unwrap(), 3);
    assert_eq!(rig.client.brokers(), [0, 1, 2, 3]);
    assert_eq!(holders(&rig, TOPIC, 0), [0, 1, 2]);

    rig.client.create_topic("later", 4, 1, &[]);
    let index = (0..4).find(|&index| holders(&rig, "later", index) == [3]).unwrap();
    rig.client.write("later", index, ["a"]);
    assert_eq!(rig.replica_records("later", index, 3).unwrap().len(), 1);
}

#[test]
fn a_reassignment_copies_the_log_before_it_drops_the_old_replicas() {
    let rig = Rig::of(Cluster::builder().brokers(4).topic(TOPIC, 1, 2));
    rig.write(&["a", "b"]);
    rig.slow_follower(3, Duration::MAX).unwrap();
    rig.reassign(TOPIC, 0, &[2, 3]).unwrap();
    rig.await_isr(&[0, 1, 2]);
    assert_eq!((rig.state().adding, rig.state().removing), (vec![2, 3], vec![0, 1]));
    rig.write(&["c"]);

    rig.heal(3).unwrap();
    wait::equal("the replicas", [2, 3], || rig.state().replicas);
    assert_eq!(rig.state().leader, Some(2));
    assert_eq!(holders(&rig, TOPIC, 0), [2, 3]);
    assert_eq!(rig.values(), ["a", "b", "c"]);
}

#[test]
fn a_broker_that_was_down_drops_a_topic_that_was_deleted_and_made_again() {
    let rig = Rig::new();
    rig.create_topic("gone", 1, 3).unwrap();
    rig.write(&["old", "older"]);
    rig.kill(2).unwrap();
    rig.delete_topic("gone").unwrap();
    rig.delete_topic(TOPIC).unwrap();
    rig.create_topic(TOPIC, 1, 3).unwrap();
    rig.write(&["new"]);
    assert_eq!(holders(&rig, "gone", 0), [2]);

    rig.restart(2).unwrap();
    rig.await_isr(&[0, 1, 2]);
    assert_eq!(rig.values_on(2), ["new"]);
    assert_eq!(holders(&rig, "gone", 0), [0; 0]);
}

#[test]
fn a_replica_whose_folder_cannot_be_made_comes_online_once_it_can() {
    let rig = Rig::of(Cluster::builder());
    let obstacle = rig.broker(0).unwrap().log_dirs[0].join("events-0");
    std::fs::write(&obstacle, "").unwrap();
    rig.create_topic(TOPIC, 1, 1).unwrap();
    assert_eq!(rig.send(0, ALL, "a"), Err(ResponseError::KafkaStorageError));
    std::fs::remove_file(obstacle).unwrap();
    wait::equal("a write", Ok(0), || rig.send(0, ALL, "a"));
}
