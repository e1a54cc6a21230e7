//! However large the backlog, a service whose handler is blocked stays small, and so does one that works it off.

use std::time::{Duration, Instant};

use broker_sim::Cluster;
use chaos::{Handling, Order, WINDOW_FULL};
use kafka_listen::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use support::{Kafka, Process, Record, wait};
use wire::{Batch, Codec, text};

use crate::fleet::Fleet;

const MB: usize = 1_000_000;
const LIMIT_BYTES: usize = 150 * MB;
/// For the long runs on zstd, whose records are so alike that a response swells up to 700 times.
const COMPRESSED_LIMIT_BYTES: usize = 225 * MB;
const BATCH_BYTES: usize = 100_000;

/// Enough to turn the window and the prefetch over, and more than the limit.
const WORKED_OFF_BYTES: usize = 200 * MB;

/// Nothing announces that fetching has stopped for good, so the peak has to stand still for this long.
const STEADY: Duration = Duration::from_secs(2);

/// The most memory that the process has ever had resident.
fn peak_bytes(process: &Process) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).expect("the service runs");
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    kib.map(|kib: usize| kib * 1024).expect("Linux reports the peak")
}

fn steady_peak_bytes(process: &Process) -> usize {
    let (mut peak, mut since) = (0, Instant::now());
    wait::until("memory to stop growing", || {
        let now = peak_bytes(process);
        if now > peak {
            (peak, since) = (now, Instant::now());
        }
        since.elapsed() > STEADY
    });
    peak
}

/// Much quicker than `write_batch`, which encodes the batch and looks for the leader each time.
fn write_copies(kafka: &Kafka, topic: &str, partition: i32, batch: &Bytes, copies: usize) {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.clone()));
    let data = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![data]);
    let mut leader = kafka.leader(topic, partition);
    for _ in 0..copies {
        wait::equal("the error of a write", 0, || {
            leader.call(9, &request).expect("the leader answers").responses[0].partition_responses[0]
                .error_code
        });
    }
}

fn hold_backlog(
    backlog_bytes: usize,
    partitions: i32,
    value_bytes: usize,
    order: Order,
    codec: Codec,
    limit: usize,
) {
    let kafka = match std::env::var_os("KAFKA_BOOTSTRAP_SERVERS") {
        Some(_) => Kafka::start(),
        None => Kafka::embedded(Cluster::builder().start().expect("broker-sim starts")),
    };
    let mut fleet = Fleet::new(&kafka, partitions, order, Handling::Blocked);
    let (topic, group) = (fleet.setup.topic.clone(), fleet.setup.group.clone());
    let record = |key: usize| Record::new(vec![b'x'; value_bytes]).with_key(key.to_string());
    let batch = Batch::new((0..BATCH_BYTES / value_bytes).map(record)).with_codec(codec).encode();
    let batches_each = (backlog_bytes / BATCH_BYTES).div_ceil(partitions as usize);
    for partition in 0..partitions {
        write_copies(&kafka, &topic, partition, &batch, batches_each);
    }

    let member = fleet.start();
    let service = fleet.members.get_mut(&member).expect("it has just started");
    wait::until(WINDOW_FULL, || service.stdout() == [WINDOW_FULL]);
    let blocked = steady_peak_bytes(service);
    println!(
        "{} MB in {partitions} partitions, {value_bytes} B values, {order:?} order, codec {codec:?}:",
        backlog_bytes / MB
    );
    println!("  {} MB while blocked", blocked / MB);
    assert!(blocked < limit, "{blocked} bytes were resident while the handler was blocked");

    service.type_line("go on");
    let committed =
        || kafka.commits(&group, &topic).values().map(|commit| commit.offset as usize).sum::<usize>();
    let records = backlog_bytes.min(WORKED_OFF_BYTES) / value_bytes;
    for tenth in 1..=10 {
        wait::until("the backlog to shrink", || committed() >= records * tenth / 10);
    }
    let working = peak_bytes(service);
    println!("  {} MB once it has gone back to work", working / MB);
    assert!(working < limit, "{working} bytes were resident while the backlog was worked off");
    fleet.stop(member);
    kafka.delete_topic(&topic);
}

#[test]
fn few_partitions() {
    hold_backlog(200 * MB, 6, 10_000, Order::Key, Codec::None, LIMIT_BYTES);
}

/// librdkafka spends four times their size on such small records, so holding all of them would pass the limit.
#[test]
fn many_partitions() {
    hold_backlog(40 * MB, 400, 100, Order::Partition, Codec::None, LIMIT_BYTES);
}

/// One fetch of the largest size would unpack to more than the limit.
#[test]
fn well_compressed() {
    hold_backlog(120 * MB, 6, 100, Order::Partition, Codec::Zstd, LIMIT_BYTES);
}

macro_rules! three_gigabytes {
    ($($name:ident: $partitions:literal, $value_bytes:literal, $order:ident, $codec:ident, $limit:ident;)*) => {$(
        #[test]
        #[ignore = "a 3 GB backlog: cargo test --release -p chaos -- --ignored memory"]
        fn $name() {
            hold_backlog(3_000 * MB, $partitions, $value_bytes, Order::$order, Codec::$codec, $limit);
        }
    )*};
}

three_gigabytes! {
    small_records_on_6_partitions: 6, 100, Key, None, LIMIT_BYTES;
    large_records_on_6_partitions: 6, 10_000, Partition, None, LIMIT_BYTES;
    small_records_on_1000_partitions: 1_000, 100, Partition, None, LIMIT_BYTES;
    small_records_in_key_order_on_1000_partitions: 1_000, 100, Key, None, LIMIT_BYTES;
    large_records_on_1000_partitions: 1_000, 10_000, Key, None, LIMIT_BYTES;
    small_zstd_records_on_6_partitions: 6, 100, Partition, Zstd, COMPRESSED_LIMIT_BYTES;
    large_zstd_records_on_6_partitions: 6, 10_000, Key, Zstd, COMPRESSED_LIMIT_BYTES;
    small_zstd_records_on_1000_partitions: 1_000, 100, Key, Zstd, COMPRESSED_LIMIT_BYTES;
    large_zstd_records_on_1000_partitions: 1_000, 10_000, Partition, Zstd, COMPRESSED_LIMIT_BYTES;
}
