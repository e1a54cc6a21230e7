//! SIGKILL of the binary under load, again and again on one data folder.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tempfile::TempDir;
use wire::{Batch, Client, Connection, Record, text, wait};

use super::{produce_request, spawn_binary, start_binary};

/// Small segments and an eager cleaner, so that kills land in rolls and compactions too.
const ARGS: [&str; 6] =
    ["--brokers", "3", "--config", "log.cleaner.backoff.ms=1", "--config", "min.insync.replicas=2"];
const SEGMENT_BYTES: (&str, &str) = ("internal.segment.bytes", "100000");
const RECORDS_IN_A_BATCH: i64 = 5;
const KEYS: i64 = 20;

/// An idempotent producer whose record at each offset is known in advance, and which commits what it has written.
struct Writer {
    topic: &'static str,
    partition: i32,
    producer_id: i64,
    acknowledged: i64,
    committed: i64,
}

fn record(offset: i64) -> Record {
    let padding = "x".repeat((offset * 7919 % 3000) as usize);
    Record::new(format!("{offset} {padding}")).with_key((offset % KEYS).to_string())
}

impl Writer {
    fn next_batch(&self) -> Batch {
        let offsets = self.acknowledged..self.acknowledged + RECORDS_IN_A_BATCH;
        Batch::new(offsets.map(record)).with_producer(self.producer_id, 0, self.acknowledged as i32)
    }

    /// Goes on until the binary is gone.
    fn load(
        &mut self,
        mut leader: Connection,
        mut coordinator: Connection,
        acks: &AtomicUsize,
    ) -> anyhow::Result<()> {
        let succeeded = |code| match ResponseError::try_from_code(code) {
            Some(error) if !error.is_retriable() => panic!("the broker answered {error:?}"),
            error => error.is_none(),
        };
        loop {
            let reply =
                leader.call(9, &produce_request(self.topic, [(self.partition, self.next_batch())]))?;
            let result = &reply.responses[0].partition_responses[0];
            if succeeded(result.error_code) {
                assert_eq!(result.base_offset, self.acknowledged);
                self.acknowledged += RECORDS_IN_A_BATCH;
                acks.fetch_add(1, Relaxed);
            }
            let commit = OffsetCommitRequestPartition::default()
                .with_partition_index(self.partition)
                .with_committed_offset(self.acknowledged);
            let commit =
                OffsetCommitRequestTopic::default().with_name(text(self.topic)).with_partitions(vec![commit]);
            let request =
                OffsetCommitRequest::default().with_group_id(text("group")).with_topics(vec![commit]);
            if succeeded(coordinator.call(8, &request)?.topics[0].partitions[0].error_code) {
                self.committed = self.acknowledged;
            }
        }
    }

    /// Sends again the batch that was in flight, which must end up in the log exactly once.
    fn resume(&mut self, client: &Client) {
        assert_eq!(client.write_batch(self.topic, self.partition, &self.next_batch()), self.acknowledged);
        self.acknowledged += RECORDS_IN_A_BATCH;
        assert_eq!(client.end_offset(self.topic, self.partition), self.acknowledged);
        let committed = client.committed("group", self.topic, self.partition).unwrap_or(0);
        assert!(
            (self.committed..self.acknowledged).contains(&committed),
            "{committed} after {}",
            self.committed
        );
    }

    fn check_records(&self, client: &Client) {
        let records = client.read_partition(self.topic, self.partition);
        assert!(records.iter().all(|found| found.value == record(found.offset).value));
        let first_needed = if self.topic == "compacted" { (self.acknowledged - KEYS).max(0) } else { 0 };
        let offsets = records.iter().map(|found| found.offset).filter(|&offset| offset >= first_needed);
        assert!(
            offsets.eq(first_needed..self.acknowledged),
            "{}-{} lost records",
            self.topic,
            self.partition
        );
    }
}

fn survives_kills(rounds: usize) {
    let (folder, mut rng) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let (mut process, mut client) = start_binary(folder.path(), &ARGS);
    client.create_topic("plain", 3, 3, &[SEGMENT_BYTES]);
    client.create_topic("compacted", 1, 3, &[SEGMENT_BYTES, ("cleanup.policy", "compact")]);
    let mut writers =
        [("plain", 0), ("plain", 1), ("plain", 2), ("compacted", 0)].map(|(topic, partition)| Writer {
            topic,
            partition,
            producer_id: client.new_producer_id(),
            acknowledged: 0,
            committed: 0,
        });
    for _ in 0..rounds {
        let acks = AtomicUsize::new(0);
        thread::scope(|scope| {
            // Owned here, so that a panic kills it too, and ends the writers.
            let process = process;
            for writer in &mut writers {
                let (leader, coordinator) =
                    (client.leader(writer.topic, writer.partition), client.coordinator("group"));
                scope.spawn(|| writer.load(leader, coordinator, &acks));
            }
            let enough = rng.usize(20..400);
            wait::until("the load to build up", || acks.load(Relaxed) >= enough);
            drop(process);
        });
        if rng.u8(..4) == 0 {
            let _killed_while_starting = spawn_binary(folder.path(), &ARGS);
            thread::sleep(Duration::from_millis(rng.u64(..100)));
        }
        (process, client) = start_binary(folder.path(), &ARGS);
        writers.iter_mut().for_each(|writer| writer.resume(&client));
    }
    writers.iter().for_each(|writer| writer.check_records(&client));
    assert!(writers.iter().all(|writer| writer.committed > 0));
    println!(
        "{} records survived {rounds} kills",
        writers.iter().map(|writer| writer.acknowledged).sum::<i64>()
    );
}

#[test]
fn a_few_kills_lose_no_acknowledged_record_or_commit() {
    survives_kills(4);
}

#[test]
#[ignore = "takes minutes: cargo test -p broker-sim --test cluster hundred_kills -- --ignored"]
fn a_hundred_kills_lose_no_acknowledged_record_or_commit() {
    survives_kills(100);
}
