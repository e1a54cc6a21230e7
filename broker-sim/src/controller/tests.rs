use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::config::Overrides;
use crate::replica::IsrProposal;

fn controller(racks: &[Option<&str>]) -> Controller {
    let mut controller = Controller::new(Metadata::default(), &Settings::default(), 1);
    for (id, rack) in (0..).zip(racks) {
        controller.register(id, rack.map(str::to_owned), BTreeMap::new());
    }
    controller
}

fn create(
    controller: &mut Controller,
    name: &str,
    partitions: i32,
    replicas: i32,
) -> Result<(), ResponseError> {
    let layout = Layout::Counted { partitions: Some(partitions), replicas: Some(replicas) };
    let topic = NewTopic { name: name.to_owned(), layout, configs: Overrides::new() };
    Ok(controller.create_topic(topic, false).map(drop)?)
}

/// The topic "t" has one partition, on the first three of four brokers.
fn one_partition() -> Controller {
    let mut controller = controller(&[None; 4]);
    create(&mut controller, "t", 1, 3).unwrap();
    controller
}

fn state(controller: &Controller) -> PartitionState {
    controller.find("t", 0).unwrap().1
}

/// What the leader would send to let `broker` in.
fn joining(controller: &Controller, broker: i32) -> IsrProposal {
    let PartitionState { leader, leader_epoch, partition_epoch, mut isr, .. } = state(controller);
    isr.push(broker);
    let joining = Some((broker, controller.metadata.brokers[&broker].epoch));
    IsrProposal { leader: leader.unwrap(), leader_epoch, partition_epoch, isr, joining }
}

fn alter(controller: &mut Controller, proposal: &IsrProposal) -> Result<(), ResponseError> {
    controller.alter_isr(controller.find("t", 0).unwrap().0, proposal)
}

#[test]
fn leaders_are_spread_and_so_is_a_dead_brokers_load() {
    let mut controller = controller(&[None; 4]);
    create(&mut controller, "t", 24, 2).unwrap();
    let led = |controller: &Controller| {
        [0, 1, 2, 3]
            .map(|id| controller.metadata.partitions().filter(|(_, state)| state.leader == Some(id)).count())
    };
    assert_eq!(led(&controller), [6; 4]);
    controller.fence(0);
    assert_eq!(led(&controller), [0, 8, 8, 8]);
}

#[test]
fn replicas_are_in_different_racks() {
    let mut controller = controller(&["a", "a", "b", "b", "c", "c"].map(Some));
    create(&mut controller, "t", 30, 3).unwrap();
    for (_, state) in controller.metadata.partitions() {
        assert_eq!(state.replicas.iter().map(|id| id / 2).collect::<BTreeSet<_>>().len(), 3);
    }
}

#[test]
fn bad_topics_are_refused() {
    let mut controller = controller(&[None]);
    create(&mut controller, "a.b", 1, 1).unwrap();
    for name in ["", ".", "..", "a/b", "a\\b", "é", "a_b", &"x".repeat(250)] {
        assert_eq!(create(&mut controller, name, 1, 1), Err(ResponseError::InvalidTopicException), "{name}");
    }
    assert_eq!(create(&mut controller, "a.b", 1, 1), Err(ResponseError::TopicAlreadyExists));
    assert_eq!(create(&mut controller, "t", 0, 1), Err(ResponseError::InvalidPartitions));
    assert_eq!(create(&mut controller, "t", 1, 2), Err(ResponseError::InvalidReplicationFactor));
}

#[test]
fn the_last_member_stays_in_the_isr_and_alone_can_lead_again() {
    let mut controller = one_partition();
    (0..3).for_each(|broker| controller.fence(broker));
    controller.register(0, None, BTreeMap::new());
    assert_eq!((state(&controller).leader, state(&controller).isr), (None, vec![2]));
    controller.register(2, None, BTreeMap::new());
    assert_eq!((state(&controller).leader, state(&controller).leader_epoch), (Some(2), 4));
}

#[test]
fn a_proposal_that_is_out_of_date_is_refused() {
    let mut controller = one_partition();
    controller.fence(2);
    let early = joining(&controller, 2);
    assert_eq!(alter(&mut controller, &early), Err(ResponseError::IneligibleReplica));
    controller.register(2, None, BTreeMap::new());
    assert_eq!(alter(&mut controller, &early), Err(ResponseError::IneligibleReplica));

    let current = joining(&controller, 2);
    assert_eq!(alter(&mut controller, &current), Ok(()));
    assert_eq!(alter(&mut controller, &current), Err(ResponseError::InvalidUpdateVersion));
    controller.elect("t", 0, Election::Broker(1)).unwrap();
    assert_eq!(alter(&mut controller, &current), Err(ResponseError::FencedLeaderEpoch));
}

#[test]
fn a_reassignment_finishes_when_the_new_replica_is_in_sync_or_can_be_cancelled() {
    let mut controller = one_partition();
    controller.reassign("t", 0, &[3, 1, 2], false).unwrap();
    assert_eq!(state(&controller).replicas, [3, 1, 2, 0]);
    controller.cancel_reassignment("t", 0).unwrap();
    assert_eq!(state(&controller).replicas, [1, 2, 0]);

    controller.reassign("t", 0, &[3, 1, 2], false).unwrap();
    let proposal = joining(&controller, 3);
    alter(&mut controller, &proposal).unwrap();
    let done = state(&controller);
    assert_eq!((done.is_reassigning(), done.leader, done.replicas), (false, Some(3), vec![3, 1, 2]));
}

#[test]
fn the_store_gives_back_what_it_was_given_and_does_not_grow_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path(), false, &mut Metadata::default()).unwrap();
    let mut controller = one_partition();
    for _ in 0..200 {
        create(&mut controller, "brief", 50, 3).unwrap();
        controller.delete_topic(controller.topic("brief").unwrap().id).unwrap();
        controller.reserve_producer_ids();
        store.append(&controller.take_changes(), controller.metadata()).unwrap();
    }
    assert!(folder.path().join("metadata.log").metadata().unwrap().len() < 1_100_000);

    let mut loaded = Metadata::default();
    Store::open(folder.path(), false, &mut loaded).unwrap();
    assert_eq!(loaded, **controller.metadata());
}
