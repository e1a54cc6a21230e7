//! Other projects' clients produce, consume in a group and ride out the death of a leader.
//!
//! The `client` script beside this file builds and runs one small program for each.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use broker_sim::Cluster;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, FindCoordinatorRequest};
use support::{Kafka, Process, Record, wait};
use wire::text;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/clients/client");
const TOPIC: &str = "numbers";
const GROUP: &str = "readers";
const PARTITIONS: i32 = 6;
const KEYS: usize = 100;
/// Records are sent in four rounds: before, during and after the failure, and after the restart.
const ROUND: usize = 2_000;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Classic,
    /// KIP-848.
    Consumer,
}

#[derive(Clone, Copy, PartialEq)]
enum Writes {
    ExactlyOnce,
    /// The producer is not idempotent, so a retry may write a record again.
    AtLeastOnce,
}

#[test]
fn java() {
    rides_out_a_leader_kill("java", Protocol::Classic, Writes::ExactlyOnce);
}

#[test]
fn java_on_the_consumer_protocol() {
    rides_out_a_leader_kill("java", Protocol::Consumer, Writes::ExactlyOnce);
}

#[test]
fn franz_go() {
    rides_out_a_leader_kill("franz-go", Protocol::Classic, Writes::ExactlyOnce);
}

#[test]
fn confluent_kafka() {
    rides_out_a_leader_kill("confluent-kafka", Protocol::Classic, Writes::ExactlyOnce);
}

#[test]
fn confluent_kafka_on_the_consumer_protocol() {
    rides_out_a_leader_kill("confluent-kafka", Protocol::Consumer, Writes::ExactlyOnce);
}

#[test]
fn kafkajs() {
    rides_out_a_leader_kill("kafkajs", Protocol::Classic, Writes::AtLeastOnce);
}

#[test]
fn kcat() {
    rides_out_a_leader_kill("kcat", Protocol::Classic, Writes::ExactlyOnce);
}

fn rides_out_a_leader_kill(client: &str, protocol: Protocol, writes: Writes) {
    assert!(
        Command::new(SCRIPT).args([client, "build"]).status().unwrap().success(),
        "could not build {client}"
    );
    let builder =
        Cluster::builder().brokers(3).topic(TOPIC, PARTITIONS, 3).config("min.insync.replicas", "2");
    let kafka = Kafka::embedded(builder.start().unwrap());
    let start = |role: &str, more: &[&str]| {
        Process::spawn(Command::new(SCRIPT).args([client, role, kafka.bootstrap_servers(), TOPIC]).args(more))
    };
    let protocol_name = if protocol == Protocol::Classic { "classic" } else { "consumer" };
    let mut consumers = [(); 2].map(|()| start("consume", &[GROUP, protocol_name]));
    let mut producer = start("produce", &[]);
    await_even_shares(&kafka, protocol);

    let mut send_round = |round: usize| {
        (round * ROUND..(round + 1) * ROUND)
            .for_each(|n| producer.type_line(&format!("key{} {n}", n % KEYS)));
    };
    // A producer may hold back the end of its input until more comes.
    let await_most_of = |round: usize| {
        wait::until("the consumers to keep up", || deliveries(&consumers).len() > round * ROUND + ROUND / 2);
    };
    send_round(0);
    await_most_of(0);
    wait::until("each member to read", || consumers.iter().all(|consumer| !consumer.stdout().is_empty()));
    let victim = coordinator(&kafka);
    let leads = |partition| kafka.cluster().partition(TOPIC, partition).unwrap().leader == Some(victim);
    assert!((0..PARTITIONS).any(leads), "the coordinator leads a partition too");
    send_round(1);
    kafka.cluster().kill(victim).unwrap();
    send_round(2);
    await_most_of(2);
    kafka.cluster().restart(victim).unwrap();
    send_round(3);
    producer.succeed();

    let log = kafka.read(TOPIC);
    check_log(&log, writes);
    let expected: BTreeSet<String> = log
        .iter()
        .map(|record| {
            format!("{} {} {} {}", record.partition, record.offset, record.key_text(), record.text())
        })
        .collect();
    wait::equal("the undelivered records", 0, || expected.difference(&deliveries(&consumers)).count());
    wait::equal("the group's lag", 0, || kafka.lag(GROUP, TOPIC));

    // Both at once, from a steady group: a client that is stopped in the middle of a join may not leave.
    await_even_shares(&kafka, protocol);
    let ids = consumers.each_ref().map(|consumer| consumer.id().to_string());
    assert!(Command::new("kill").args(ids).status().unwrap().success());
    consumers.iter_mut().for_each(|consumer| _ = consumer.wait());
    assert_eq!(deliveries(&consumers).difference(&expected).next(), None, "a record that nobody wrote");
    assert_eq!(group_state(&kafka, protocol), ("Empty".to_owned(), 0), "both members left");
}

/// A group is also stable between the two steps of a cooperative rebalance, when one member has nothing yet.
fn await_even_shares(kafka: &Kafka, protocol: Protocol) {
    let even = (("Stable".to_owned(), 2), vec![PARTITIONS as usize / 2; 2]);
    wait::equal("the group, and its members' shares", even, || {
        let members = kafka.cluster().group(GROUP).map(|group| group.members).unwrap_or_default();
        (group_state(kafka, protocol), Vec::from_iter(members.iter().map(|member| member.partitions.len())))
    });
}

/// Each key has all of its numbers, in order, on one partition.
fn check_log(log: &[Record], writes: Writes) {
    let mut by_key = BTreeMap::<&str, (BTreeSet<i32>, Vec<usize>)>::new();
    for record in log {
        let (partitions, numbers) = by_key.entry(record.key_text()).or_default();
        let number = record.text().parse().unwrap();
        partitions.insert(record.partition);
        if writes == Writes::ExactlyOnce || !numbers.contains(&number) {
            numbers.push(number);
        }
    }
    assert_eq!(by_key.len(), KEYS);
    for key in 0..KEYS {
        let (partitions, numbers) = &by_key[format!("key{key}").as_str()];
        assert_eq!(partitions.len(), 1, "the partitions of key{key}");
        assert_eq!(*numbers, (key..4 * ROUND).step_by(KEYS).collect::<Vec<_>>(), "the numbers of key{key}");
    }
}

fn deliveries(consumers: &[Process]) -> BTreeSet<String> {
    consumers.iter().flat_map(Process::stdout).collect()
}

fn coordinator(kafka: &Kafka) -> i32 {
    let reply = kafka.any_broker().call(3, &FindCoordinatorRequest::default().with_key(text(GROUP))).unwrap();
    reply.node_id.0
}

/// The group's state and its number of members.
fn group_state(kafka: &Kafka, protocol: Protocol) -> (String, usize) {
    if protocol == Protocol::Classic {
        let group = kafka.describe_group(GROUP);
        return (group.group_state.to_string(), group.members.len());
    }
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(GROUP)]);
    let group = kafka.coordinator(GROUP).call(0, &request).unwrap().groups.remove(0);
    (group.group_state.to_string(), group.members.len())
}
