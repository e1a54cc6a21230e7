//! Sends cross a 20 ms link while replies are lost, brokers give transient errors, and some sends fail for good.
//!
//! These run in the test's own process, and always on broker-sim. `CHAOS_SEED` picks the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use broker_sim::Cluster;
use chaos::{key_at, value_at};
use fastrand::Rng;
use kafka_listen::prelude::*;
use support::{Kafka, Record, unique, wait};

const ROUND_TRIP: Duration = Duration::from_millis(20);
const PARTITIONS: i32 = 6;

/// The output topic's limit. A batch of ordinary records can be over it too.
const LIMIT: usize = 20_000;

const TRANSIENT_ERRORS: [&str; 3] = ["NOT_ENOUGH_REPLICAS", "NOT_LEADER_OR_FOLLOWER", "REQUEST_TIMED_OUT"];

struct Network {
    kafka: Kafka,
    output: String,
    dice: Rng,
}

impl Network {
    fn start() -> Self {
        let seed =
            std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is a number"));
        let kafka = Kafka::behind_links(Cluster::builder(), 3, ROUND_TRIP);
        let output = kafka.topic_with("output", PARTITIONS, &[("max.message.bytes", &LIMIT.to_string())]);
        Self { kafka, output, dice: Rng::with_seed(seed) }
    }

    /// Lines up faults for the next produce requests. The first is a lost reply, so the others can meet its retry.
    fn strike(&mut self) {
        let (cluster, dice) = (self.kafka.cluster(), &mut self.dice);
        cluster.lose_next_replies("Produce", 1).unwrap();
        for _ in 0..dice.u8(..3) {
            match dice.u8(..5) {
                0 => cluster.lose_next_replies("Produce", 1),
                1 => cluster.fail_next("Produce", 1, "INVALID_RECORD"),
                _ => cluster.fail_next("Produce", 1, dice.choice(TRANSIENT_ERRORS).unwrap()),
            }
            .unwrap();
        }
    }

    fn stored(&self) -> i64 {
        let partitions = self.kafka.cluster().topic(&self.output).unwrap().partitions;
        partitions.iter().map(|partition| partition.end_offset).sum()
    }
}

fn too_large() -> String {
    "x".repeat(2 * LIMIT)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_succeeds_is_stored_exactly_once() {
    let mut network = Network::start();
    let template = KafkaTemplate::new(&network.kafka.config()).await.unwrap();
    let mut sends = Vec::new();
    for round in 0..20 {
        // The first round opens the connections.
        if round > 0 {
            network.strike();
        }
        let first = sends.len();
        let pending = (first..first + 300).map(|number| {
            let partition = network.dice.i32(0..PARTITIONS);
            let is_large = round % 2 == 1 && partition >= PARTITIONS / 2 && network.dice.u8(..50) == 0;
            let value = if is_large { too_large() } else { number.to_string() };
            (is_large, template.send_record(ProducerRecord::new(&network.output, value).partition(partition)))
        });
        for (is_large, send) in Vec::from_iter(pending) {
            sends.push((is_large, wait::within("a send to resolve", send).await));
        }
    }
    network.kafka.cluster().clear_request_faults();

    let mut places = BTreeMap::<usize, Vec<(i32, i64)>>::new();
    for partition in 0..PARTITIONS {
        let records = network.kafka.read_partition(&network.output, partition);
        let numbers: Vec<usize> = records.iter().map(|record| record.text().parse().unwrap()).collect();
        for (number, record) in numbers.iter().zip(&records) {
            let places = places.entry(*number).or_default();
            places.push((partition, record.offset));
            assert_eq!(
                places.len(),
                1,
                "send {number} is stored at {places:?}, and gave {:?}",
                sends[*number].1
            );
        }
        assert!(numbers.is_sorted(), "partition {partition} is out of order: {numbers:?}");
    }
    for (number, (is_large, result)) in sends.iter().enumerate() {
        let place = places.get(&number).map(|places| places[0]);
        match result {
            Ok(sent) => assert_eq!(place, Some((sent.partition, sent.offset)), "send {number}"),
            Err(error) => {
                assert!(
                    place.is_none() || error.possibly_written(),
                    "send {number} is stored despite: {error}"
                );
                assert!(*is_large || !matches!(error, SendError::TooLarge { .. }), "send {number}: {error}");
            }
        }
    }
    let failed = sends.iter().filter(|(_, result)| result.is_err()).count();
    assert!(failed > 0 && failed < sends.len() / 4, "{failed} of {} sends failed", sends.len());
}

/// Records in each partition of a relay's input.
const BACKLOG: i64 = 1_500;

/// Whether the broker refuses the output of a record.
fn is_refused(offset: i64, attempt: u32) -> bool {
    offset % 700 == 99 || (offset % 400 == 250 && attempt == 1)
}

/// An output is the place of its input, and a number that no other call's output has.
fn output_of(record: &ConsumerRecord<String>, Attempt(attempt): Attempt, calls: &AtomicU64) -> String {
    let call = calls.fetch_add(1, Relaxed);
    if is_refused(record.offset(), attempt) { too_large() } else { format!("{} {call}", record.value()) }
}

async fn relay(ordering: Ordering, is_manual: bool) {
    let mut network = Network::start();
    let (input, group) = (network.kafka.topic("input", PARTITIONS), unique("relay"));
    for partition in 0..PARTITIONS {
        let record = |offset| {
            Record::new(value_at(partition, offset)).with_key(value_at(partition, key_at(offset) as i64))
        };
        network.kafka.write(&input, partition, (0..BACKLOG).map(record));
    }
    let builder = Listener::builder("relay").topic(&input).group(&group).ordering(ordering).attempts(3);
    let builder = builder
        .backoff(Duration::from_millis(5))
        .property("heartbeat.interval.ms", 100)
        .send_to(&network.output);
    type Calls = State<Arc<AtomicU64>>;
    let listener = if is_manual {
        builder.handler(
            async |record: ConsumerRecord<String>,
                   attempt: Attempt,
                   State(calls): Calls,
                   ack: Acknowledgment| {
                tokio::spawn(async { ack.acknowledge() });
                output_of(&record, attempt, &calls)
            },
        )
    } else {
        builder.handler(async |record: ConsumerRecord<String>, attempt: Attempt, State(calls): Calls| {
            output_of(&record, attempt, &calls)
        })
    };
    // A small window spreads the sends over many requests, and so over many faults.
    let (config, calls) =
        (network.kafka.config().set("listener.max_unsettled", 1_200), Arc::<AtomicU64>::default());
    let new_app = || KafkaApp::new(config.clone()).state(Arc::clone(&calls)).listener(listener.clone());

    let (first, mut strikes) = (new_app().start().await.unwrap(), 0);
    let (begin_handover, handover_begins) = tokio::sync::oneshot::channel();
    let (second, mut begin_handover) = (new_app(), Some(begin_handover));
    // The partitions change hands while sends are in flight and the faults go on.
    let handover = tokio::spawn(async move {
        handover_begins.await.unwrap();
        let second = second.start().await.unwrap();
        first.shutdown().await.unwrap();
        second
    });
    let is_done = |network: &Network| network.kafka.lag(&group, &input) == 0;
    while !is_done(&network) {
        network.strike();
        strikes += 1;
        if let Some(begin) = begin_handover.take_if(|_| strikes == 3) {
            begin.send(()).unwrap();
        }
        let enough = network.stored() + 400;
        let has_recovered =
            || network.stored() >= enough && network.kafka.cluster().pending_request_faults() == 0;
        wait::until_async("the relay to get past the faults", || has_recovered() || is_done(&network)).await;
    }
    network.kafka.cluster().clear_request_faults();
    assert!(strikes > 3, "only {strikes} rounds of faults struck");
    handover.await.unwrap().shutdown().await.unwrap();
    check_relay(&network.kafka.read(&network.output), &network.kafka.read(&format!("{input}-dlt")));
    println!("{strikes} rounds of faults, {} calls, {} outputs", calls.load(Relaxed), network.stored());
}

fn check_relay(outputs: &[Record], dead_letters: &[Record]) {
    let dead: BTreeSet<&str> = dead_letters.iter().map(Record::text).collect();
    let last_output: BTreeMap<&str, i64> =
        outputs.iter().map(|output| (output.text().split_once(' ').unwrap().0, output.offset)).collect();
    for partition in 0..PARTITIONS {
        let mut newest_of_key = BTreeMap::new();
        for offset in 0..BACKLOG {
            let input = value_at(partition, offset);
            if dead.contains(&*input) {
                continue;
            }
            let at = *last_output.get(&*input).unwrap_or_else(|| panic!("{input} is lost"));
            let earlier = newest_of_key.insert(key_at(offset), (at, offset));
            assert!(
                earlier < Some((at, offset)),
                "the last output of {input} comes before that of {earlier:?}"
            );
        }
    }
    // A record can also be unlucky three times, but an outage must not make dead letters of its neighbours.
    let poison = (0..BACKLOG).filter(|offset| is_refused(*offset, 2)).count() * PARTITIONS as usize;
    assert!(
        (poison..2 * poison).contains(&dead.len()),
        "{poison} records are poison, and these are dead: {dead:?}"
    );
    let mut seen = BTreeSet::new();
    for output in outputs {
        assert!(seen.insert(output.text()), "the producer has stored `{}` twice", output.text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_under_partition_order() {
    relay(Ordering::Partition, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_under_key_order_with_late_acknowledgments() {
    relay(Ordering::Key, true).await;
}
