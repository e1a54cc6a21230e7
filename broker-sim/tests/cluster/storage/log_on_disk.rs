//! Segments, indexes, flushing, retention and compaction, as settings and requests drive them.

use std::fs;
use std::time::Duration;

use broker_sim::Cluster;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use wire::{Batch, Client, Codec, Record, text, wait};

use super::{NUMBERED_BATCH_BYTES, SMALL_SEGMENTS, client, read_numbered, segment_file, write_numbered};

const HOUR: Duration = Duration::from_secs(3600);

fn one_broker(configs: &[(&str, &str)]) -> (Cluster, Client) {
    let cluster = Cluster::builder().brokers(1).start().unwrap();
    let client = client(&cluster);
    client.create_topic("log", 1, 1, configs);
    (cluster, client)
}

fn segments(cluster: &Cluster, broker: i32) -> Vec<i64> {
    let files = fs::read_dir(cluster.replica("log", 0, broker).unwrap().path).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut offsets: Vec<_> = names.filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
    offsets.sort_unstable();
    offsets
}

fn offset_at(client: &Client, timestamp: i64) -> i64 {
    let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text("log")).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let found = client.leader("log", 0).call(7, &request).unwrap().topics.remove(0).partitions.remove(0);
    assert_eq!(found.error_code, 0);
    found.offset
}

#[test]
fn segments_roll_by_size_and_by_age() {
    let (cluster, client) = one_broker(&[SMALL_SEGMENTS, ("segment.ms", "3600000")]);
    write_numbered(&client, "log", 0..10);
    assert_eq!(segments(&cluster, 0), [0, 4, 8]);
    cluster.advance_time(2 * HOUR).unwrap();
    write_numbered(&client, "log", 10..11);
    assert_eq!(segments(&cluster, 0), [0, 4, 8, 10]);
    assert_eq!(read_numbered(&client, "log"), Vec::from_iter(0..11));
}

#[test]
fn a_read_finds_its_offset_through_the_sparse_index() {
    let (cluster, client) = one_broker(&[("index.interval.bytes", "700")]);
    write_numbered(&client, "log", 0..45);
    let entry = |offset: u32| [offset, offset * NUMBERED_BATCH_BYTES as u32].map(u32::to_be_bytes).concat();
    let index = segment_file(&cluster, "log", 0, 0, "index");
    wait::equal("the index", [10, 20, 30, 40].map(entry).concat(), || fs::read(&index).unwrap());

    // A read that walked from the start of the file would now fail.
    let log = segment_file(&cluster, "log", 0, 0, "log");
    let mut bytes = fs::read(&log).unwrap();
    bytes[..30 * NUMBERED_BATCH_BYTES].fill(0);
    fs::write(&log, bytes).unwrap();
    assert_eq!(cluster.read("log", 0, 35, 1).unwrap()[0].value_str(), Some("0035"));
}

#[test]
fn flushing_follows_the_count_and_the_time() {
    let (cluster, client) = one_broker(&[("flush.messages", "3"), ("flush.ms", "3600000")]);
    write_numbered(&client, "log", 0..5);
    cluster.power_loss(0).unwrap();
    cluster.restart(0).unwrap();
    assert_eq!(read_numbered(&client, "log"), [0, 1, 2]);

    write_numbered(&client, "log", 3..4);
    cluster.advance_time(HOUR).unwrap();
    wait::equal("the flushed offset", 4, || cluster.replica("log", 0, 0).unwrap().flushed_offset);
    cluster.power_loss(0).unwrap();
    cluster.restart(0).unwrap();
    assert_eq!(read_numbered(&client, "log"), [0, 1, 2, 3]);
}

#[test]
fn reading_deletes_nothing_and_retention_does_after_168_hours() {
    let cluster = Cluster::builder().brokers(3).start().unwrap();
    let client = client(&cluster);
    client.create_topic("log", 1, 3, &[SMALL_SEGMENTS]);
    client.create_topic("brief", 1, 3, &[("retention.ms", "3600000")]);
    write_numbered(&client, "log", 0..6);
    write_numbered(&client, "brief", 0..6);
    assert_eq!(read_numbered(&client, "log").len(), 6);

    cluster.advance_time(167 * HOUR).unwrap();
    wait::equal("the start of the brief topic", 6, || client.start_offset("brief", 0));
    assert_eq!(read_numbered(&client, "log").len(), 6);

    cluster.advance_time(2 * HOUR).unwrap();
    for broker in 0..3 {
        wait::equal("the segments", [6], || segments(&cluster, broker));
    }
    assert_eq!((client.start_offset("log", 0), client.end_offset("log", 0)), (6, 6));
}

#[test]
fn retention_by_size_keeps_the_newest_segments() {
    let (cluster, client) = one_broker(&[SMALL_SEGMENTS, ("retention.bytes", "400")]);
    write_numbered(&client, "log", 0..14);
    cluster.advance_time(HOUR).unwrap();
    wait::equal("the segments", [8, 12], || segments(&cluster, 0));
    assert_eq!(read_numbered(&client, "log"), Vec::from_iter(8..14));
}

#[test]
fn compaction_keeps_the_last_of_each_key_and_later_drops_tombstones() {
    let cluster = Cluster::builder().brokers(2).start().unwrap();
    let client = client(&cluster);
    client.create_topic("log", 1, 2, &[("cleanup.policy", "compact"), ("segment.ms", "3600000")]);
    let value = |key: &str| Record::new("value").with_key(key).with_header("h", "1").with_header("h", "2");
    client.write_batch("log", 0, &Batch::new([value("a"), value("b"), value("c")]).with_codec(Codec::Zstd));
    client.write("log", 0, [value("a"), Record::tombstone().with_key("b")]);
    cluster.advance_time(2 * HOUR).unwrap();
    client.write("log", 0, [value("d")]);
    let before = client.read("log");

    for offsets in [&[2, 3, 4, 5][..], &[2, 3, 5]] {
        for broker in 0..2 {
            wait::equal("the offsets", offsets, || {
                cluster.advance_time(HOUR / 4).unwrap();
                let records = cluster.replica_records("log", 0, broker).unwrap();
                records.iter().map(|record| record.offset as usize).collect::<Vec<_>>()
            });
        }
        assert_eq!(client.read("log"), Vec::from_iter(offsets.iter().map(|&offset| before[offset].clone())));
        cluster.advance_time(24 * HOUR).unwrap();
    }
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let (_cluster, client) = one_broker(&[SMALL_SEGMENTS, ("index.interval.bytes", "1")]);
    for times in [[100, 300], [200, 400], [250, 500], [900, 600], [700, 800]] {
        let records = times.map(|time| Record::new("v").with_timestamp(time));
        client.write_batch("log", 0, &Batch::new(records).with_codec(Codec::Gzip));
    }
    const LATEST_TIME: i64 = -3;
    let found = [0, 101, 301, 500, 600, 901, LATEST_TIME].map(|time| offset_at(&client, time));
    assert_eq!(found, [0, 1, 3, 5, 6, -1, 6]);
}

#[test]
fn log_append_time_is_the_clusters() {
    let (cluster, client) = one_broker(&[("message.timestamp.type", "LogAppendTime")]);
    let sent_at = Record::new("").timestamp;
    cluster.advance_time(HOUR).unwrap();
    client.write("log", 0, [Record::new("v").with_timestamp(5)]);
    let stamped = client.read("log")[0].timestamp;
    assert!(stamped >= sent_at + HOUR.as_millis() as i64);
    assert_eq!((offset_at(&client, stamped), offset_at(&client, stamped + 1)), (0, -1));
}
