//! Large backlogs that are quick to write, and the memory of a process that reads one.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use wire::{Batch, Codec, text};

use crate::{Kafka, Record, wait};

pub const MB: usize = 1_000_000;

/// A little below the largest batch that a broker takes by default.
const BATCH_BYTES: usize = 900_000;

/// Nothing announces that fetching has stopped for good, so the peak has to stand still for this long.
const STEADY: Duration = Duration::from_secs(2);

/// Random records, on which fetches grow to their full size, and then zstd batches of one JSON document.
#[derive(Debug, Clone, Copy)]
pub struct JsonBacklog {
    pub partitions: i32,
    pub value_bytes: usize,
    pub random_bytes: usize,
    pub json_bytes: usize,
}

impl JsonBacklog {
    /// Returns the number of records in each partition.
    pub fn write(&self, kafka: &Kafka, topic: &str) -> usize {
        let records = BATCH_BYTES / self.value_bytes;
        let random = |_| Record::new(Vec::from_iter((0..self.value_bytes).map(|_| fastrand::u8(b' '..))));
        let item = r#"{"sku":"A-1","count":1},"#;
        let json = Record::new(format!("[{}null]", item.repeat(self.value_bytes / item.len())));
        let batches = [
            (Batch::new((0..records).map(random)), self.random_bytes),
            (Batch::new(vec![json; records]).with_codec(Codec::Zstd), self.json_bytes),
        ];
        let mut written = 0;
        for (batch, bytes) in batches {
            let (batch, copies) = (batch.encode(), (bytes / BATCH_BYTES).div_ceil(self.partitions as usize));
            (0..self.partitions).for_each(|partition| write_copies(kafka, topic, partition, &batch, copies));
            written += copies * records;
        }
        written
    }
}

/// Much quicker than `write_batch`, which encodes the batch and looks for the leader each time.
pub fn write_copies(kafka: &Kafka, topic: &str, partition: i32, batch: &Bytes, copies: usize) {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.clone()));
    let data = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![data]);
    let mut leader = None;
    for _ in 0..copies {
        let leader = leader.get_or_insert_with(|| kafka.leader(topic, partition));
        wait::equal("the error of a write", 0, || {
            leader.call(9, &request).expect("the leader answers").responses[0].partition_responses[0]
                .error_code
        });
    }
}

/// The most memory that a process has ever had resident, on Linux. `None` once the process has ended.
pub fn peak_bytes(process: u32) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    kib.map(|kib: usize| kib * 1024)
}

/// [`peak_bytes`], once it has stopped growing.
pub fn steady_peak_bytes(process: u32) -> usize {
    let (mut peak, mut since) = (0, Instant::now());
    wait::until("memory to stop growing", || {
        let now = peak_bytes(process).expect("the process runs");
        if now > peak {
            (peak, since) = (now, Instant::now());
        }
        since.elapsed() > STEADY
    });
    peak
}
