//! The log on disk, seen through a running cluster.

mod expiry;
mod kills;
mod log_on_disk;
mod recovery;
mod released_format;
mod scale;
mod transactions;

use std::path::{Path, PathBuf};
use std::process::Command;

use broker_sim::Cluster;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use wire::{Batch, Client, Process, text, wait};

/// Four of [`write_numbered`]'s batches fill a segment.
const SMALL_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "300");
const NUMBERED_BATCH_BYTES: usize = 72;

fn client(cluster: &Cluster) -> Client {
    Client::new(cluster.bootstrap_servers())
}

/// One batch for each number, to partition 0.
fn write_numbered(client: &Client, topic: &str, numbers: std::ops::Range<i64>) {
    for number in numbers {
        client.write_batch(topic, 0, &Batch::new([format!("{number:04}").as_str()]));
    }
}

/// The numbers in partition 0, each of which must be at its own offset.
fn read_numbered(client: &Client, topic: &str) -> Vec<i64> {
    let records = client.read_partition(topic, 0);
    records.iter().for_each(|record| assert_eq!(record.text().parse(), Ok(record.offset)));
    records.iter().map(|record| record.offset).collect()
}

fn segment_file(cluster: &Cluster, topic: &str, broker: i32, base_offset: i64, extension: &str) -> PathBuf {
    cluster.replica(topic, 0, broker).unwrap().path.join(format!("{base_offset:020}.{extension}"))
}

fn produce_request(topic: &str, batches: impl IntoIterator<Item = (i32, Batch)>) -> ProduceRequest {
    let data = |(index, batch): (i32, Batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch.encode()))
    };
    let partitions = batches.into_iter().map(data).collect();
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(partitions);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

/// The binary, with at most 1,024 open files. Dropping it sends SIGKILL.
fn spawn_binary(data_dir: &Path, args: &[&str]) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_broker-sim")]);
    command.args(["start", "--port", "0", "--control-port", "0", "--data-dir"]).arg(data_dir).args(args);
    Process::spawn(&mut command)
}

fn start_binary(data_dir: &Path, args: &[&str]) -> (Process, Client) {
    let mut process = spawn_binary(data_dir, args);
    let servers = wait::ok("the binary to start", || {
        assert_eq!(process.status(), None, "the binary ended");
        let lines = process.stdout();
        lines.iter().find_map(|line| line.strip_prefix("bootstrap.servers=")).map(String::from).ok_or(lines)
    });
    (process, Client::new(servers))
}
