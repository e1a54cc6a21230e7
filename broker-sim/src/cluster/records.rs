//! Reading records straight from the logs, with no client and no group.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cluster, find_partition, find_topic};
use crate::batch;
use crate::broker::Partition;
use crate::error::{Error, Result};

/// A record in a log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The partition that holds it.
    pub partition: i32,
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The epoch of the leader that appended it.
    pub leader_epoch: i32,
    /// `None` for a null key.
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// In order. A name may come more than once.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    /// The key, if there is one and it is UTF-8.
    pub fn key_str(&self) -> Option<&str> {
        str::from_utf8(self.key.as_deref()?).ok()
    }

    /// The value, if there is one and it is UTF-8.
    pub fn value_str(&self) -> Option<&str> {
        str::from_utf8(self.value.as_deref()?).ok()
    }

    /// The value of the last header of this name, unless that is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|(found, _)| found == name)?.1.as_deref()
    }
}

impl Cluster {
    /// A topic's committed records, in order of partition and offset. Every partition must have a leader.
    pub fn records(&self, topic: &str) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for (partition, _) in find_topic(&self.metadata(), topic)?.indexed() {
            records.extend(self.partition_records(topic, partition)?);
        }
        Ok(records)
    }

    /// The committed records of one partition.
    pub fn partition_records(&self, topic: &str, partition: i32) -> Result<Vec<Record>> {
        self.read(topic, partition, 0, usize::MAX)
    }

    /// Up to `max_records` committed records of one partition, from the first at or after offset `from`.
    pub fn read(&self, topic: &str, partition: i32, from: i64, max_records: usize) -> Result<Vec<Record>> {
        let led = self.copy_on(topic, partition, self.leader(topic, partition)?.id)?;
        read(&led, from..led.high_watermark(), max_records)
    }

    /// All that one running broker has of a partition, committed or not.
    pub fn replica_records(&self, topic: &str, partition: i32, broker: i32) -> Result<Vec<Record>> {
        let copy = self.copy_on(topic, partition, broker)?;
        read(&copy, 0..copy.end_offset(), usize::MAX)
    }

    pub(super) fn copy_on(&self, topic: &str, partition: i32, broker: i32) -> Result<Arc<Partition>> {
        find_partition(&self.metadata(), topic, partition)?;
        let none = |_| Error::NoReplica { topic: topic.to_owned(), partition, broker };
        self.running(broker)?.partition(topic, partition).map_err(none)
    }
}

fn read(partition: &Partition, mut offsets: Range<i64>, max_records: usize) -> Result<Vec<Record>> {
    const STEP_BYTES: usize = 1 << 20;
    let mut records = Vec::new();
    while !offsets.is_empty() && records.len() < max_records {
        // Retention may move the start, and truncation the end, between two steps.
        let fetched = partition.look(|_, log| {
            offsets.start = offsets.start.max(log.start_offset());
            offsets.end = offsets.end.min(log.end_offset());
            log.read(offsets.start.min(log.end_offset()), offsets.end, STEP_BYTES, true)
        })?;
        if fetched.bytes.is_empty() {
            break;
        }
        let visited = batch::for_each_record(&fetched.bytes, |header, record| {
            if offsets.contains(&record.offset) && records.len() < max_records {
                let headers = record
                    .headers()
                    .map(|(name, value)| (String::from_utf8_lossy(name).into(), value.map(Into::into)));
                records.push(Record {
                    partition: partition.id.index,
                    offset: record.offset,
                    timestamp: record.timestamp,
                    leader_epoch: header.leader_epoch,
                    key: record.key.map(Into::into),
                    value: record.value.map(Into::into),
                    headers: headers.collect(),
                });
            }
        });
        visited
            .map_err(|bad| Error::folder(&partition.look(|_, log| log.path().to_owned()), bad.to_string()))?;
        offsets.start = fetched.next_offset;
    }
    Ok(records)
}
