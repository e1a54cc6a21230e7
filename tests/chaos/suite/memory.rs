//! However large the backlog, a service whose handler is blocked stays small, and so does one that works it off.

use std::process::Command;

use broker_sim::Cluster;
use chaos::{Handling, Order, WINDOW_FULL};
use support::backlog::{JsonBacklog, MB, peak_bytes, steady_peak_bytes, write_copies};
use support::{Kafka, Process, Record, wait};
use wire::{Batch, Codec};

use crate::fleet::Fleet;

const LIMIT_BYTES: usize = 150 * MB;
const BATCH_BYTES: usize = 100_000;

/// Enough to turn the window and the prefetch over, and more than the limit.
const WORKED_OFF_BYTES: usize = 200 * MB;

/// Fetches have grown to their full size when the records begin to swell two thousand times.
const SUDDEN_JSON: JsonBacklog =
    JsonBacklog { partitions: 3, value_bytes: 10_000, random_bytes: 15 * MB, json_bytes: 400 * MB };

fn start_kafka() -> Kafka {
    match std::env::var_os("KAFKA_BOOTSTRAP_SERVERS") {
        Some(_) => Kafka::start(),
        None => Kafka::embedded(Cluster::builder().start().expect("broker-sim starts")),
    }
}

fn hold_backlog(backlog_bytes: usize, partitions: i32, value_bytes: usize, order: Order, codec: Codec) {
    let kafka = start_kafka();
    let fleet = Fleet::new(&kafka, partitions, order, Handling::Blocked);
    let record = |key: usize| Record::new(vec![b'x'; value_bytes]).with_key(key.to_string());
    let batch = Batch::new((0..BATCH_BYTES / value_bytes).map(record)).with_codec(codec).encode();
    let batches_each = (backlog_bytes / BATCH_BYTES).div_ceil(partitions as usize);
    for partition in 0..partitions {
        write_copies(&kafka, &fleet.setup.topic, partition, &batch, batches_each);
    }
    println!(
        "{} MB in {partitions} partitions, {value_bytes} B values, {order:?} order, codec {codec:?}:",
        backlog_bytes / MB
    );
    block_then_work(&kafka, fleet, backlog_bytes.min(WORKED_OFF_BYTES) / value_bytes);
}

fn hold_json_backlog(backlog: JsonBacklog) {
    let kafka = start_kafka();
    let fleet = Fleet::new(&kafka, backlog.partitions, Order::Partition, Handling::Blocked);
    backlog.write(&kafka, &fleet.setup.topic);
    println!("A listener on {backlog:?}:");
    block_then_work(&kafka, fleet, WORKED_OFF_BYTES / backlog.value_bytes);
}

/// Checks the service's peak while its handler is blocked, and again once it has handled this many records.
fn block_then_work(kafka: &Kafka, mut fleet: Fleet, records: usize) {
    let (topic, group) = (fleet.setup.topic.clone(), fleet.setup.group.clone());
    let member = fleet.start();
    let service = fleet.members.get_mut(&member).expect("it has just started");
    wait::until(WINDOW_FULL, || service.stdout() == [WINDOW_FULL]);
    let blocked = steady_peak_bytes(service.id());
    println!("  {} MB while blocked", blocked / MB);
    assert!(blocked < LIMIT_BYTES, "{blocked} bytes were resident while the handler was blocked");

    service.type_line("go on");
    let committed =
        || kafka.commits(&group, &topic).values().map(|commit| commit.offset as usize).sum::<usize>();
    for tenth in 1..=10 {
        wait::until("the backlog to shrink", || committed() >= records * tenth / 10);
    }
    let working = peak_bytes(service.id()).expect("the service runs");
    println!("  {} MB once it has gone back to work", working / MB);
    assert!(working < LIMIT_BYTES, "{working} bytes were resident while the backlog was worked off");
    fleet.stop(member);
    kafka.delete_topic(&topic);
}

/// A reply reader starts at the end of its topic, so the backlog is written while the service is stopped. Each
/// partition then ends with a reply that the service waits for.
fn read_replies(backlog: JsonBacklog) {
    const ID: &str = "kafka_correlationId";
    let (kafka, partitions) = (start_kafka(), backlog.partitions as usize);
    let (requests, replies) = (kafka.topic("requests", 1), kafka.topic("replies", backlog.partitions));
    let arguments = ["request", kafka.bootstrap_servers(), &requests, &replies, &partitions.to_string()];
    let service = Process::spawn(Command::new(env!("CARGO_BIN_EXE_chaos-service")).args(arguments));
    let signal = |name: &str| {
        Process::spawn(Command::new("sh").args(["-c", &format!("kill -{name} {}", service.id())])).succeed()
    };
    wait::equal("the requests", partitions, || kafka.read(&requests).len());

    signal("STOP");
    backlog.write(&kafka, &replies);
    for (request, partition) in kafka.read(&requests).iter().zip(0..) {
        let id = request.header(ID).expect("a request has an id");
        kafka.write(&replies, partition, [Record::new("reply").with_header(ID, id)]);
    }
    signal("CONT");

    wait::equal("the replies", vec!["reply"; partitions], || service.stdout());
    let peak = peak_bytes(service.id()).expect("the service runs");
    println!("A reply reader on {backlog:?}:\n  {} MB", peak / MB);
    assert!(peak < LIMIT_BYTES, "{peak} bytes were resident while replies were read");
    service.succeed();
    kafka.delete_topic(&replies);
}

#[test]
fn few_partitions() {
    hold_backlog(200 * MB, 6, 10_000, Order::Key, Codec::None);
}

/// librdkafka spends four times their size on such small records, so holding all of them would pass the limit.
#[test]
fn many_partitions() {
    hold_backlog(40 * MB, 400, 100, Order::Partition, Codec::None);
}

/// One fetch of the largest size would unpack to more than the limit.
#[test]
fn well_compressed() {
    hold_backlog(120 * MB, 6, 100, Order::Partition, Codec::Zstd);
}

#[test]
fn records_that_suddenly_compress_well() {
    hold_json_backlog(SUDDEN_JSON);
}

#[test]
fn replies_that_suddenly_compress_well() {
    read_replies(SUDDEN_JSON);
}

#[test]
#[ignore = "2.4 GB backlogs: cargo test --release -p chaos -- --ignored memory"]
fn gigabytes_of_json_after_random_records() {
    for (partitions, value_bytes) in [(1, 10_000), (6, 1_000), (6, 100)] {
        let backlog = JsonBacklog { partitions, value_bytes, random_bytes: 30 * MB, json_bytes: 2_400 * MB };
        hold_json_backlog(backlog);
        read_replies(backlog);
    }
}

macro_rules! three_gigabytes {
    ($($name:ident: $partitions:literal, $value_bytes:literal, $order:ident, $codec:ident;)*) => {$(
        #[test]
        #[ignore = "a 3 GB backlog: cargo test --release -p chaos -- --ignored memory"]
        fn $name() {
            hold_backlog(3_000 * MB, $partitions, $value_bytes, Order::$order, Codec::$codec);
        }
    )*};
}

three_gigabytes! {
    small_records_on_6_partitions: 6, 100, Key, None;
    large_records_on_6_partitions: 6, 10_000, Partition, None;
    small_records_on_1000_partitions: 1_000, 100, Partition, None;
    small_records_in_key_order_on_1000_partitions: 1_000, 100, Key, None;
    large_records_on_1000_partitions: 1_000, 10_000, Key, None;
    small_zstd_records_on_6_partitions: 6, 100, Partition, Zstd;
    large_zstd_records_on_6_partitions: 6, 10_000, Key, Zstd;
    small_zstd_records_on_1000_partitions: 1_000, 100, Key, Zstd;
    large_zstd_records_on_1000_partitions: 1_000, 10_000, Partition, Zstd;
}
