//! Tests of logs on real files.

mod compaction;
mod damage;
mod folders;
mod model;
mod records;
mod transactions;

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tempfile::TempDir;
use uuid::Uuid;

use super::{Log, LogConfig, LogError, LogStore, Shutdown, StoreOptions, names};
use crate::batch::{self, BatchBuilder, Codec, Marker, NewBatch};
use crate::config::{Overrides, Settings};
use crate::error::Error;
use crate::faults::Faults;

const START: i64 = 1_700_000_000_000;
const HOUR: i64 = 3_600_000;
const TOPIC_ID: Uuid = Uuid::from_u128(7);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Stored {
    offset: i64,
    timestamp: i64,
    epoch: i32,
    key: Option<String>,
    value: Option<String>,
    /// The producer whose transaction it is part of.
    transaction: Option<i64>,
    marker: Option<Marker>,
}

fn defaults() -> LogConfig {
    LogConfig::from_settings(&Settings::default(), &Overrides::new())
}

/// Three of [`Rig::fill`]'s batches to a segment.
fn small_segments() -> LogConfig {
    LogConfig { segment_bytes: 3 * BATCH_BYTES, index_interval_bytes: 1, ..defaults() }
}

/// The size of each of [`Rig::fill`]'s batches.
const BATCH_BYTES: u64 = 73;

fn batch_of(timestamp: i64, records: &[(&str, Option<&str>)]) -> NewBatch {
    let mut builder = BatchBuilder::new();
    for (key, value) in records {
        builder.push(timestamp, Some(key.as_bytes()), value.map(str::as_bytes));
    }
    builder.finish(Codec::None)
}

fn from_producer(batch: &NewBatch, id: i64, epoch: i16, sequence: i32) -> NewBatch {
    let header =
        batch::Header { producer_id: id, producer_epoch: epoch, base_sequence: sequence, ..batch.header };
    NewBatch::sealed(header, batch.body.clone())
}

fn code_of<T: std::fmt::Debug>(result: Result<T, LogError>) -> ResponseError {
    result.unwrap_err().into()
}

fn store_in(folders: &[PathBuf], faults: Arc<Faults>) -> Result<LogStore, Error> {
    let folders = folders.to_vec();
    LogStore::open(StoreOptions {
        broker: 0,
        cluster_id: Uuid::from_u128(1),
        folders,
        durable: false,
        faults,
    })
}

/// One log in a folder of its own, with a clock.
struct Rig {
    log: Log,
    store: LogStore,
    faults: Arc<Faults>,
    now: i64,
    _folder: TempDir,
}

impl Rig {
    fn new(config: LogConfig) -> Self {
        let (folder, faults) = (TempDir::new().unwrap(), Arc::<Faults>::default());
        let store = store_in(&[folder.path().to_owned()], faults.clone()).unwrap();
        let log = store.open_log("t", 0, TOPIC_ID, config, START).unwrap();
        Rig { log, store, faults, now: START, _folder: folder }
    }

    fn filled(config: LogConfig, count: usize) -> Self {
        let mut rig = Rig::new(config);
        rig.fill(count);
        rig
    }

    /// Appends one-record batches, each a millisecond after the last.
    fn fill(&mut self, count: usize) {
        for _ in 0..count {
            self.now += 1;
            self.put(&[("k", Some(&format!("{:04}", self.log.end_offset())))]);
        }
    }

    fn put(&mut self, records: &[(&str, Option<&str>)]) {
        self.log.append(batch_of(self.now, records), self.log.last_epoch().unwrap_or(0), self.now).unwrap();
    }

    /// Lets time pass, and does all that is then due, with every record replicated.
    fn pass(&mut self, ms: i64) {
        self.now += ms;
        while let Some(task) = self.log.maintain(self.log.end_offset(), self.now) {
            self.log.finish(task.run());
        }
    }

    fn stop(&mut self) {
        self.pass(0);
        self.log.close(Shutdown::Clean { high_watermark: self.log.end_offset() });
    }

    fn reopen(&mut self) -> Result<(), Error> {
        self.log = self.store.open_log("t", 0, TOPIC_ID, *self.log.config(), self.now)?;
        Ok(())
    }

    fn restart(&mut self, how: Shutdown) {
        self.log.close(how);
        self.reopen().unwrap();
    }

    fn file(&self, base_offset: i64, extension: &str) -> PathBuf {
        names::segment_file(self.log.path(), base_offset, extension)
    }

    fn edit(&self, base_offset: i64, extension: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.file(base_offset, extension)).unwrap();
        change(&mut bytes);
        fs::write(self.file(base_offset, extension), bytes).unwrap();
    }

    /// The base offsets of the `.log` files.
    fn segments(&self) -> Vec<i64> {
        let mut names = super::file::names_in(self.log.path()).unwrap();
        names.sort();
        let files = names.iter().filter_map(|name| names::parse_segment_file(name));
        files.filter(|file| file.1 == names::LOG).map(|file| file.0).collect()
    }

    /// Reads to the end, or to the first error.
    fn read_from(&mut self, mut offset: i64, max_bytes: usize) -> (Vec<Stored>, Option<LogError>) {
        let mut records = Vec::new();
        let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        while offset < self.log.end_offset() {
            let fetched = match self.log.read(offset, self.log.end_offset(), max_bytes, true) {
                Ok(fetched) => fetched,
                Err(error) => return (records, Some(error)),
            };
            assert!(fetched.next_offset > offset, "a read at {offset} got nowhere");
            let keep = |header: &batch::Header, it: batch::RawRecord<'_>| {
                let (epoch, key, value) = (header.leader_epoch, text(it.key), text(it.value));
                let (transaction, marker) =
                    (header.is_transactional().then_some(header.producer_id), Marker::read(header, &it));
                let stored = Stored {
                    offset: it.offset,
                    timestamp: it.timestamp,
                    epoch,
                    key,
                    value,
                    transaction,
                    marker,
                };
                records.extend((it.offset >= offset).then_some(stored));
            };
            batch::for_each_record(&fetched.bytes, keep).unwrap();
            offset = fetched.next_offset;
        }
        (records, None)
    }

    /// Without markers.
    fn records(&mut self) -> Vec<Stored> {
        let (mut records, error) = self.read_from(self.log.start_offset(), 1 << 20);
        assert!(error.is_none(), "{error:?}");
        records.retain(|record| record.marker.is_none());
        records
    }

    /// What a `read_committed` consumer gets, if it fetches one record at a time.
    fn read_committed(&mut self) -> Vec<Stored> {
        let (all, error) = self.read_from(self.log.start_offset(), 1 << 20);
        assert!(error.is_none(), "{error:?}");
        let stable = self.log.last_stable_offset(self.log.end_offset());
        let is_shown = |record: &Stored| {
            let aborted = self.log.aborted_between(record.offset, record.offset + 1).unwrap();
            let aborting: HashSet<_> = aborted.iter().map(|aborted| aborted.producer_id).collect();
            record.offset < stable
                && record.marker.is_none()
                && record.transaction.is_none_or(|id| !aborting.contains(&id))
        };
        all.into_iter().filter(is_shown).collect()
    }

    fn offsets(&mut self) -> Vec<i64> {
        self.records().iter().map(|record| record.offset).collect()
    }

    fn copy_from(&mut self, leader: &mut Rig) {
        while self.log.end_offset() < leader.log.end_offset() {
            let fetched = leader.log.read(self.log.end_offset(), leader.log.end_offset(), 500, true).unwrap();
            self.log.append_copied(&fetched.bytes, leader.now).unwrap();
        }
    }
}
