//! Many partitions and long logs, in a process of their own so that its files and memory can be counted.

use std::process::Command;

use tempfile::TempDir;
use wire::{Batch, Process, Record};

use super::{produce_request, start_binary};

#[test]
fn ten_thousand_partitions_work_with_1024_open_files() {
    const PARTITIONS: i32 = 10_000;
    let folder = TempDir::new().unwrap();
    for round in 0..2 {
        let (_killed_at_the_end, client) = start_binary(folder.path(), &[]);
        if round == 0 {
            client.create_topic("wide", PARTITIONS, 1, &[]);
        }
        let batches = (0..PARTITIONS).map(|index| (index, Batch::new([index.to_string().as_str()])));
        let reply = client.any_broker().call(9, &produce_request("wide", batches)).unwrap();
        let results = reply.responses[0].partition_responses.iter();
        assert_eq!(
            results.filter(|it| (it.error_code, it.base_offset) == (0, round)).count(),
            PARTITIONS as usize
        );
        let records = client.read_partition("wide", 4321);
        assert_eq!(records.iter().map(Record::text).collect::<Vec<_>>(), vec!["4321"; round as usize + 1]);
    }
}

#[test]
fn memory_does_not_grow_with_the_log() {
    let folder = TempDir::new().unwrap();
    let (process, client) = start_binary(folder.path(), &[]);
    client.create_topic("long", 1, 1, &[]);
    let request = produce_request("long", [(0, Batch::new([Record::new([7; 128 * 1024])]))]);
    let mut broker = client.any_broker();
    let mut resident_kib_after = |mib: usize| {
        for _ in 0..mib * 8 {
            assert_eq!(broker.call(9, &request).unwrap().responses[0].partition_responses[0].error_code, 0);
        }
        let listed = Process::spawn(Command::new("ps").args(["-o", "rss=", "-p", &process.id().to_string()]));
        listed.succeed().trim().parse::<i64>().unwrap()
    };
    let (early, late) = (resident_kib_after(10), resident_kib_after(150));
    assert!(late - early < 10 * 1024, "it grew from {early} KiB to {late} KiB");
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_reply_comes_whole_and_takes_little_memory() {
    use kafka_protocol::messages::FetchRequest;
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

    const PARTITIONS: i32 = 40;
    let folder = TempDir::new().unwrap();
    let (process, client) = start_binary(folder.path(), &[]);
    client.create_topic("wide", PARTITIONS, 1, &[]);
    let value = |index: i32| vec![index as u8; 1_000_000];
    (0..PARTITIONS).for_each(|index| client.write("wide", index, [Record::new(value(index))]));
    let wanted = |index| FetchPartition::default().with_partition(index).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(wire::text("wide"))
        .with_partitions((0..PARTITIONS).map(wanted).collect());
    let request = FetchRequest::default().with_topics(vec![topic]);

    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse::<i64>().unwrap()
    };
    let before = peak_kib();
    let reply = client.any_broker().call(12, &request).unwrap();
    let grown = peak_kib() - before;
    assert!(grown < 20 * 1024, "it grew by {grown} KiB");
    assert_eq!(reply.responses[0].partitions.len(), PARTITIONS as usize);
    for partition in &reply.responses[0].partitions {
        let batches = Batch::decode_all(partition.records.as_ref().unwrap()).unwrap();
        assert!(batches[0].records[0].value.as_deref() == Some(&value(partition.partition_index)[..]));
    }
}
