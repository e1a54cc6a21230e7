//! Reading records straight from the logs, with no client and no group.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cluster, find_partition, find_topic};
use crate::batch;
use crate::broker::Partition;
use crate::error::{Error, Result};
use crate::log::{AbortFilter, LogError};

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
    /// Whether the broker set the timestamp, instead of the producer.
    pub log_append_time: bool,
    /// The epoch of the leader that appended it.
    pub leader_epoch: i32,
    /// `None` for a null key.
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// The headers, in order. A name may occur more than once.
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
    ///
    /// These are the records that a `read_committed` consumer gets: none from an aborted transaction, and
    /// none at or after the first offset of an open transaction.
    pub fn records(&self, topic: &str) -> Result<Vec<Record>> {
        self.read_topic(topic, Isolation::Committed)
    }

    /// What a `read_uncommitted` consumer gets: every replicated record, whatever became of its transaction.
    pub fn uncommitted_records(&self, topic: &str) -> Result<Vec<Record>> {
        self.read_topic(topic, Isolation::Uncommitted)
    }

    fn read_topic(&self, topic: &str, isolation: Isolation) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for (partition, _) in find_topic(&self.metadata(), topic)?.indexed() {
            let led = self.leading_copy(topic, partition)?;
            records.extend(read(&led, 0..led.high_watermark(), isolation, usize::MAX)?);
        }
        Ok(records)
    }

    /// The committed records of one partition.
    pub fn partition_records(&self, topic: &str, partition: i32) -> Result<Vec<Record>> {
        self.read(topic, partition, 0, usize::MAX)
    }

    /// Up to `max_records` committed records of one partition, from the first at or after offset `from`.
    pub fn read(&self, topic: &str, partition: i32, from: i64, max_records: usize) -> Result<Vec<Record>> {
        let led = self.leading_copy(topic, partition)?;
        read(&led, from..led.high_watermark(), Isolation::Committed, max_records)
    }

    /// How far a `read_committed` consumer can read. An open transaction holds it below the high watermark.
    pub fn last_stable_offset(&self, topic: &str, partition: i32) -> Result<i64> {
        Ok(self
            .leading_copy(topic, partition)?
            .inspect(|replica, log| log.last_stable_offset(replica.high_watermark())))
    }

    fn leading_copy(&self, topic: &str, partition: i32) -> Result<Arc<Partition>> {
        self.copy_on(topic, partition, self.leader(topic, partition)?.id)
    }

    /// All records that one running broker has of a partition, replicated or not, and aborted or not.
    pub fn replica_records(&self, topic: &str, partition: i32, broker: i32) -> Result<Vec<Record>> {
        let copy = self.copy_on(topic, partition, broker)?;
        read(&copy, 0..copy.end_offset(), Isolation::Uncommitted, usize::MAX)
    }

    pub(super) fn copy_on(&self, topic: &str, partition: i32, broker: i32) -> Result<Arc<Partition>> {
        find_partition(&self.metadata(), topic, partition)?;
        let none = |_| Error::NoReplica { topic: topic.to_owned(), partition, broker };
        self.running(broker)?.partition(topic, partition).map_err(none)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Isolation {
    Committed,
    Uncommitted,
}

/// Reads the records in `offsets`, without the transaction markers.
fn read(
    partition: &Partition,
    mut offsets: Range<i64>,
    isolation: Isolation,
    max_records: usize,
) -> Result<Vec<Record>> {
    const STEP_BYTES: usize = 1 << 20;
    let mut records = Vec::new();
    while !offsets.is_empty() && records.len() < max_records {
        // Between two reads, retention may advance the log's start, and truncation may lower its end.
        let (fetched, aborted) = partition.inspect(|replica, log| {
            offsets.start = offsets.start.max(log.start_offset());
            offsets.end = offsets.end.min(log.end_offset());
            if isolation == Isolation::Committed {
                offsets.end = offsets.end.min(log.last_stable_offset(replica.high_watermark()));
            }
            let fetched = log.read(offsets.start.min(log.end_offset()), offsets.end, STEP_BYTES, true)?;
            let aborted = match isolation {
                Isolation::Committed => log.aborted_between(offsets.start, fetched.next_offset)?,
                Isolation::Uncommitted => Vec::new(),
            };
            Ok::<_, LogError>((fetched, AbortFilter::new(aborted)))
        })?;
        if fetched.bytes.is_empty() {
            break;
        }
        let visited = batch::for_each_record(&fetched.bytes, |header, record| {
            let is_hidden = header.is_control() || aborted.hides(header);
            if !is_hidden && offsets.contains(&record.offset) && records.len() < max_records {
                let headers = record
                    .headers()
                    .map(|(name, value)| (String::from_utf8_lossy(name).into(), value.map(Into::into)));
                records.push(Record {
                    partition: partition.id.index,
                    offset: record.offset,
                    timestamp: record.timestamp,
                    log_append_time: header.log_append_time().is_some(),
                    leader_epoch: header.leader_epoch,
                    key: record.key.map(Into::into),
                    value: record.value.map(Into::into),
                    headers: headers.collect(),
                });
            }
        });
        visited.map_err(|bad| {
            Error::folder(&partition.inspect(|_, log| log.path().to_owned()), bad.to_string())
        })?;
        offsets.start = fetched.next_offset;
    }
    Ok(records)
}
