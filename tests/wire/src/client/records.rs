//! Writing and reading records.

use std::collections::HashMap;

use anyhow::Result;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    DeleteRecordsRequest, FetchRequest, InitProducerIdRequest, ListOffsetsRequest, ProduceRequest,
};

use super::{Client, TIMEOUT_MS, check};
use crate::{Batch, Record, text, wait};

/// Keeps a batch well under the default limit of 1 MiB.
const BATCH_BYTES: usize = 256 * 1024;
const FETCH_BYTES: i32 = 8 * 1024 * 1024;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// The key of a control record: version 0, type 1.
const COMMIT_MARKER: &[u8] = &[0, 0, 0, 1];

impl Client {
    /// Appends any number of records, or strings as values, each exactly once and with `acks=all`.
    pub fn write(&self, topic: &str, partition: i32, records: impl IntoIterator<Item = impl Into<Record>>) {
        let producer_id = self.new_producer_id();
        let mut records = records.into_iter().map(Into::into).peekable();
        let mut sequence = 0;
        while let Some(first) = records.next() {
            let mut bytes = size(&first);
            let mut chunk = vec![first];
            while let Some(record) = records.next_if(|record| bytes + size(record) <= BATCH_BYTES) {
                bytes += size(&record);
                chunk.push(record);
            }
            let batch = Batch::new(chunk).with_producer(producer_id, 0, sequence);
            self.write_batch(topic, partition, &batch);
            sequence += batch.count;
        }
    }

    /// Appends one batch with `acks=all`, and returns its base offset.
    pub fn write_batch(&self, topic: &str, partition: i32, batch: &Batch) -> i64 {
        self.write_as(None, topic, partition, batch)
    }

    pub(super) fn write_as(
        &self,
        transactional_id: Option<&str>,
        topic: &str,
        partition: i32,
        batch: &Batch,
    ) -> i64 {
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.encode()));
        let data = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![data])
            .with_transactional_id(transactional_id.map(text));
        wait::ok(&format!("a write to {topic}-{partition}"), || {
            let reply = self.try_leader(topic, partition)?.call(9, &request)?;
            let result = &reply.responses[0].partition_responses[0];
            check(result.error_code).map(|()| result.base_offset)
        })
    }

    /// The id of a new idempotent producer, whose epoch is 0.
    pub fn new_producer_id(&self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        wait::ok("a producer id", || {
            let reply = self.try_any_broker()?.call(4, &request)?;
            check(reply.error_code).map(|()| reply.producer_id.0)
        })
    }

    /// Every record of a topic, by partition and then offset; none if there is no such topic.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        (0..self.partition_count(topic)).flat_map(|partition| self.read_partition(topic, partition)).collect()
    }

    /// Every record of a partition up to the high watermark, aborted ones too, without transaction markers.
    pub fn read_partition(&self, topic: &str, partition: i32) -> Vec<Record> {
        let batches = self.read_batches(topic, partition).into_iter();
        batches.filter(|batch| batch.flags & Batch::CONTROL == 0).flat_map(|batch| batch.records).collect()
    }

    /// [`Client::read`] without the records of aborted and open transactions. It goes by the markers in the log,
    /// not by the broker's list of aborted transactions.
    pub fn read_committed(&self, topic: &str) -> Vec<Record> {
        let mut records = Vec::new();
        for partition in 0..self.partition_count(topic) {
            let mut open = HashMap::<i64, Vec<Record>>::new();
            for batch in self.read_batches(topic, partition) {
                if batch.flags & Batch::CONTROL != 0 {
                    let ended = open.remove(&batch.producer_id).unwrap_or_default();
                    if batch.records.iter().any(|marker| marker.key.as_deref() == Some(COMMIT_MARKER)) {
                        records.extend(ended);
                    }
                } else if batch.flags & Batch::TRANSACTIONAL != 0 {
                    open.entry(batch.producer_id).or_default().extend(batch.records);
                } else {
                    records.extend(batch.records);
                }
            }
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// The batches up to the high watermark, with their records as a consumer would see them.
    fn read_batches(&self, topic: &str, partition: i32) -> Vec<Batch> {
        let (mut next, end) = (self.start_offset(topic, partition), self.end_offset(topic, partition));
        let mut batches = Vec::new();
        while next < end {
            let what = format!("{topic}-{partition} at {next}");
            for mut batch in wait::ok(&what, || self.fetch(topic, partition, next)) {
                batch.records.retain(|record| record.offset >= next);
                for record in &mut batch.records {
                    record.partition = partition;
                    if batch.flags & Batch::LOG_APPEND_TIME != 0 {
                        record.timestamp = batch.max_timestamp;
                    }
                }
                next = batch.base_offset + i64::from(batch.last_offset_delta) + 1;
                batches.push(batch);
            }
        }
        batches
    }

    /// The first offset that a partition still has.
    pub fn start_offset(&self, topic: &str, partition: i32) -> i64 {
        self.list_offset(topic, partition, EARLIEST)
    }

    /// A partition's high watermark.
    pub fn end_offset(&self, topic: &str, partition: i32) -> i64 {
        self.list_offset(topic, partition, LATEST)
    }

    /// Deletes the records before an offset.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let cut = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(before);
        let cut = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![cut]);
        let request = DeleteRecordsRequest::default().with_topics(vec![cut]).with_timeout_ms(TIMEOUT_MS);
        wait::ok(&format!("records of {topic}-{partition} to be deleted"), || {
            check(self.try_leader(topic, partition)?.call(2, &request)?.topics[0].partitions[0].error_code)
        });
    }

    fn list_offset(&self, topic: &str, partition: i32, timestamp: i64) -> i64 {
        let query = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
        let query = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![query]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![query]);
        wait::ok(&format!("an offset of {topic}-{partition}"), || {
            let reply = self.try_leader(topic, partition)?.call(7, &request)?;
            let result = &reply.topics[0].partitions[0];
            check(result.error_code).map(|()| result.offset)
        })
    }

    fn fetch(&self, topic: &str, partition: i32, offset: i64) -> Result<Vec<Batch>> {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_BYTES);
        let wanted = FetchTopic::default().with_topic(text(topic)).with_partitions(vec![wanted]);
        let reply = self
            .try_leader(topic, partition)?
            .call(12, &FetchRequest::default().with_topics(vec![wanted]))?;
        check(reply.error_code)?;
        let result = &reply.responses[0].partitions[0];
        check(result.error_code)?;
        let batches = Batch::decode_all(result.records.as_deref().unwrap_or_default());
        let batches = batches.expect("the broker serves valid batches");
        anyhow::ensure!(!batches.is_empty(), "an empty reply below the high watermark");
        Ok(batches)
    }
}

/// At least what a record takes in a batch.
fn size(record: &Record) -> usize {
    let length = |bytes: &Option<bytes::Bytes>| 5 + bytes.as_ref().map_or(0, bytes::Bytes::len);
    let headers: usize = record.headers.iter().map(|(name, value)| 5 + name.len() + length(value)).sum();
    26 + length(&record.key) + length(&record.value) + headers
}
