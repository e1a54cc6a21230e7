//! Consumers that are sent to a follower in their own rack.

use super::*;

const SELECTOR: &str = "replica.selector.class";
const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// Broker 0 leads, alone in the west. Both followers are in the east, and have the one record.
fn rig(builder: ClusterBuilder) -> Rig {
    let builder = builder.brokers(3).topic(TOPIC, 1, 3).config("broker.rack", "east");
    let rig = Rig::of(builder.broker_config(0, "broker.rack", "west"));
    if rig.state().leader != Some(0) {
        rig.move_leader(TOPIC, 0, 0).unwrap();
    }
    rig.write(&["a"]);
    rig
}

/// Where a broker sends a consumer in `rack`, and the values that it gives.
fn read(rig: &Rig, broker: i32, rack: &str, offset: i64) -> (i32, Vec<String>) {
    let reply = rig.connect(broker).call(FETCH, &fetch(0..1, offset).with_rack_id(text(rack))).unwrap();
    (reply.responses[0].partitions[0].preferred_read_replica.0, fetched(&reply).unwrap())
}

#[test]
fn a_consumer_is_sent_only_to_an_in_sync_follower_in_its_rack_that_has_its_offset() {
    let rig = rig(Cluster::builder().config(SELECTOR, RACK_AWARE));
    let served_here = (-1, vec!["a".to_owned()]);
    for rack in ["west", "north", ""] {
        assert_eq!(read(&rig, 0, rack, 0), served_here, "in {rack:?}");
    }
    wait::equal("a follower's answer", served_here.clone(), || read(&rig, 1, "east", 0));

    rig.cut_link(0, 2).unwrap();
    assert_eq!(rig.send(0, 1, "b"), Ok(1));
    wait::equal("the follower that is furthest on", (1, vec![]), || read(&rig, 0, "east", 0));
    rig.kill(1).unwrap();
    assert_eq!(read(&rig, 0, "east", 1), (2, vec![]));
    assert_eq!(read(&rig, 0, "east", 2), (-1, vec![]), "broker 2 does not have this offset");

    rig.advance_time(LAG_LIMIT).unwrap();
    rig.await_isr(&[0]);
    assert_eq!(read(&rig, 0, "east", 1), (-1, vec!["b".to_owned()]));
}

#[test]
fn without_the_selector_the_leader_serves_every_rack() {
    assert_eq!(read(&rig(Cluster::builder()), 0, "east", 0), (-1, vec!["a".to_owned()]));
}

#[test]
fn another_selector_is_refused() {
    assert_fails(Cluster::builder().config(SELECTOR, "com.example.Selector").start(), RACK_AWARE);
}
