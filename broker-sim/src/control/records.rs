//! Records as the endpoint hands them out.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::call::Records;
use crate::{Cluster, Error, Record, Result};

/// A reply is built in memory, so its size must be limited.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The approximate size of a record in a reply, not counting its key, value and headers.
const FRAME_BYTES: usize = 80;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ShownRecord {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Data>,
    pub value: Option<Data>,
    pub headers: Vec<(String, Option<Data>)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Data {
    Text(String),
    /// For bytes that are not UTF-8.
    Binary {
        base64: String,
    },
}

impl From<Vec<u8>> for Data {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(
            |error| Data::Binary { base64: BASE64_STANDARD.encode(error.as_bytes()) },
            Data::Text,
        )
    }
}

impl From<Record> for ShownRecord {
    fn from(Record { partition, offset, timestamp, key, value, headers, .. }: Record) -> Self {
        let headers = headers.into_iter().map(|(name, value)| (name, value.map(Data::from))).collect();
        ShownRecord {
            partition,
            offset,
            timestamp,
            key: key.map(Data::from),
            value: value.map(Data::from),
            headers,
        }
    }
}

pub(super) fn read(cluster: &Cluster, wanted: &Records) -> Result<Vec<ShownRecord>> {
    let partitions = match wanted.partition {
        Some(partition) => vec![partition],
        None => cluster.topic(&wanted.topic)?.partitions.iter().map(|found| found.partition).collect(),
    };
    let limit = wanted.limit.unwrap_or(usize::MAX);
    let (mut shown, mut bytes) = (Vec::new(), 0);
    for partition in partitions {
        let offsets = wanted.from.unwrap_or(0)..i64::MAX;
        scan(cluster, &wanted.topic, partition, offsets, limit - shown.len(), |record| {
            bytes += size(&record);
            if bytes > MAX_REPLY_BYTES {
                let mib = MAX_REPLY_BYTES >> 20;
                return Err(Error::Invalid(format!(
                    "the records take more than {mib} MiB; ask for part of them with partition, from and limit"
                )));
            }
            shown.push(ShownRecord::from(record));
            Ok(())
        })?;
    }
    Ok(shown)
}

/// Visits the first `limit` committed records among `offsets`, holding only a few of them at a time.
pub(super) fn scan(
    cluster: &Cluster,
    topic: &str,
    partition: i32,
    mut offsets: Range<i64>,
    limit: usize,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let (mut count, mut bytes) = (0, 0);
    while count < limit && !offsets.is_empty() {
        let most = step(count, bytes).min(limit - count).min(offsets.end.abs_diff(offsets.start) as usize);
        let records = cluster.read(topic, partition, offsets.start, most)?;
        let Some(last) = records.last() else { break };
        offsets.start = last.offset + 1;
        count += records.len();
        bytes += records.iter().map(size).sum::<usize>();
        records.into_iter().filter(|record| record.offset < offsets.end).try_for_each(&mut visit)?;
    }
    Ok(())
}

/// How many records to read next: a few MiB of them, going by the size of those so far.
fn step(records: usize, bytes: usize) -> usize {
    const STEP_BYTES: usize = 4 << 20;
    const FIRST_STEP: usize = 16;
    bytes.checked_div(records).map_or(FIRST_STEP, |average| (STEP_BYTES / average).max(1))
}

fn size(record: &Record) -> usize {
    let length = |data: &Option<Vec<u8>>| data.as_ref().map_or(0, Vec::len);
    let headers: usize = record.headers.iter().map(|(name, value)| name.len() + length(value)).sum();
    FRAME_BYTES + length(&record.key) + length(&record.value) + headers
}
