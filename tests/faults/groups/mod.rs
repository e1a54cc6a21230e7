//! broker-sim's groups under plain librdkafka consumers, with faults and with time skipped.

use std::time::Duration;

use broker_sim::{Cluster, Error, GroupInfo, GroupProtocol, GroupState};
use support::member::{Member, Protocol};
use support::{Kafka, wait};

const TOPIC: &str = "invoices";
const GROUP: &str = "lottery";
const DAY: Duration = Duration::from_secs(86_400);

/// Three brokers and four partitions, with quick heartbeats under the consumer protocol.
fn start() -> Kafka {
    let cluster = Cluster::builder()
        .brokers(3)
        .topic(TOPIC, 4, 3)
        .config("group.consumer.min.heartbeat.interval.ms", "100")
        .config("group.consumer.heartbeat.interval.ms", "100")
        .config("group.consumer.assignment.interval.ms", "0");
    Kafka::embedded(cluster.start().unwrap())
}

fn join(kafka: &Kafka, protocol: Protocol, settings: &[(&str, &str)]) -> Member {
    Member::join(kafka.bootstrap_servers(), GROUP, TOPIC, protocol, settings)
}

/// Two members, with two partitions each.
fn pair(kafka: &Kafka, protocol: Protocol, second_settings: &[(&str, &str)]) -> (Member, Member) {
    let first = join(kafka, protocol, &[]);
    Member::await_shares(&[&first], &[4]);
    let second = join(kafka, protocol, second_settings);
    Member::await_shares(&[&first, &second], &[2, 2]);
    (first, second)
}

fn stable(kafka: &Kafka, members: usize) -> GroupInfo {
    wait::ok("a stable group", || match kafka.cluster().group(GROUP) {
        Ok(group) if group.state == GroupState::Stable && group.members.len() == members => Ok(group),
        other => Err(format!("{other:?}")),
    })
}

/// Runs each test once for each protocol.
macro_rules! for_each_protocol {
    ($($test:ident)*) => {$(
        mod $test {
            use super::Protocol;

            #[test]
            fn eager() {
                super::$test(Protocol::Eager);
            }

            #[test]
            fn cooperative() {
                super::$test(Protocol::Cooperative);
            }

            #[test]
            fn consumer() {
                super::$test(Protocol::Consumer);
            }
        }
    )*};
}

for_each_protocol! {
    a_group_outlives_its_coordinator_without_a_rebalance
    an_evicted_member_loses_its_partitions_and_joins_again
    a_static_member_keeps_its_place_until_its_session_ends
    offsets_expire_a_week_after_the_group_is_left
}

fn a_group_outlives_its_coordinator_without_a_rebalance(protocol: Protocol) {
    let kafka = start();
    let (first, second) = pair(&kafka, protocol, &[]);
    let owned = Vec::from_iter(first.seen().owned);
    let (before, revoked) = (stable(&kafka, 2), first.seen().revoked);
    first.commit(owned[0], 7, "before").unwrap();

    kafka.cluster().kill(before.coordinator).unwrap();
    wait::ok("a commit to the next coordinator", || first.commit(owned[1], 8, "after"));
    let after = stable(&kafka, 2);
    assert_ne!(after.coordinator, before.coordinator);
    assert_eq!((after.generation, &after.members), (before.generation, &before.members));
    let offsets: Vec<_> = after.offsets.iter().map(|entry| (entry.offset, entry.metadata.as_str())).collect();
    assert_eq!((offsets, first.seen().revoked), (vec![(7, "before"), (8, "after")], revoked));

    // The new coordinator can rebalance, too.
    let third = join(&kafka, protocol, &[]);
    Member::await_shares(&[&first, &second, &third], &[2, 1, 1]);
}

fn an_evicted_member_loses_its_partitions_and_joins_again(protocol: Protocol) {
    let kafka = start();
    let (first, second) = pair(&kafka, protocol, &[("client.id", "victim")]);
    let before = stable(&kafka, 2);
    let victim = before.members.iter().find(|member| member.client_id == "victim").unwrap();
    let owned = second.seen().owned;
    assert_eq!(owned, victim.partitions.iter().map(|(_, partition)| *partition).collect());

    kafka.cluster().evict_member(GROUP, &victim.id).unwrap();
    wait::until("the partitions to be lost", || {
        owned.iter().all(|lost| second.seen().revoked.contains(lost))
    });
    Member::await_shares(&[&first, &second], &[2, 2]);
    assert!(stable(&kafka, 2).generation > before.generation);
}

fn a_static_member_keeps_its_place_until_its_session_ends(protocol: Protocol) {
    const POD: &[(&str, &str)] = &[("group.instance.id", "pod-0")];
    let kafka = start();
    let (first, old) = pair(&kafka, protocol, POD);
    let (before, owned) = (stable(&kafka, 2), old.seen().owned);
    drop(old);
    let new = join(&kafka, protocol, POD);
    wait::equal("the partitions of the restarted member", owned, || new.seen().owned);
    assert_eq!(stable(&kafka, 2).generation, before.generation);

    drop(new);
    assert_eq!(kafka.cluster().group(GROUP).unwrap().members.len(), 2);
    kafka.cluster().advance_time(Duration::from_secs(46)).unwrap();
    Member::await_shares(&[&first], &[4]);
}

fn offsets_expire_a_week_after_the_group_is_left(protocol: Protocol) {
    let kafka = start();
    let member = join(&kafka, protocol, &[]);
    Member::await_shares(&[&member], &[4]);
    member.commit(0, 80, "").unwrap();
    drop(member);
    wait::equal("the group's state", GroupState::Empty, || kafka.cluster().group(GROUP).unwrap().state);

    kafka.cluster().advance_time(6 * DAY).unwrap();
    assert_eq!(kafka.committed(GROUP, TOPIC, 0), Some(80));
    kafka.cluster().advance_time(2 * DAY).unwrap();
    assert_eq!(kafka.committed(GROUP, TOPIC, 0), None);
    assert!(matches!(kafka.cluster().group(GROUP), Err(Error::UnknownGroup(_))));
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    let kafka = start();
    let old = join(&kafka, Protocol::Cooperative, &[]);
    Member::await_shares(&[&old], &[4]);
    old.commit(0, 80, "").unwrap();

    let new = join(&kafka, Protocol::Consumer, &[]);
    Member::await_shares(&[&old, &new], &[2, 2]);
    assert_eq!((stable(&kafka, 2).protocol, old.seen().revoked.len()), (GroupProtocol::Consumer, 2));

    drop(new);
    Member::await_shares(&[&old], &[4]);
    let group = stable(&kafka, 1);
    assert_eq!((group.protocol, group.committed(TOPIC, 0).unwrap().offset), (GroupProtocol::Classic, 80));
}

#[test]
fn the_coordinator_matches_a_pattern_against_new_topics_and_partitions() {
    let kafka = start();
    let member = Member::join(kafka.bootstrap_servers(), GROUP, "^orders-.*", Protocol::Consumer, &[]);
    stable(&kafka, 1);
    kafka.create_topic("orders-eu", 2, 3, &[]);
    Member::await_shares(&[&member], &[2]);
    kafka.grow_topic("orders-eu", 3);
    Member::await_shares(&[&member], &[3]);
}
