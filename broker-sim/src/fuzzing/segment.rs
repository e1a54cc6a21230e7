//! A log is recovered from a segment's files, then read, searched, compacted and truncated.
//!
//! An input is a byte of flags, the lengths of the two indexes in a byte each, the indexes, and the batches.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;
use uuid::Uuid;

use super::batch::{fix_checksums, samples};
use crate::batch::{self, BatchBuilder, Codec, Marker, NewBatch};
use crate::config::{Overrides, Settings};
use crate::log::{Log, LogConfig, LogStore, Shutdown, StoreOptions};

/// With this flag the input replaces a sealed segment, whose indexes recovery trusts. Without it, it replaces
/// the active segment.
const SEALED: u8 = 1;
const FIX_CHECKSUMS: u8 = 2;
const EXTENSIONS: [&str; 3] = ["index", "timeindex", "log"];

static CONFIG: LazyLock<LogConfig> = LazyLock::new(|| LogConfig {
    index_interval_bytes: 1,
    segment_ms: 1000,
    compact: true,
    delete: false,
    ..LogConfig::from_settings(&Settings::default(), &Overrides::new())
});

fn open_store(folder: &Path) -> LogStore {
    let (cluster_id, folders) = (Uuid::nil(), vec![folder.to_owned()]);
    let options = StoreOptions { broker: 0, cluster_id, folders, durable: false, faults: Arc::default() };
    LogStore::open(options).expect("a new folder can be claimed")
}

/// A closed log with the samples and an aborted transaction in its first segment.
fn prepare(store: &LogStore, flags: u8) -> Log {
    let mut log = store.open_log("t", 0, Uuid::nil(), *CONFIG, 0).expect("a log can be made");
    let late =
        (flags & SEALED != 0).then(|| samples().take(1).map(|batch| (batch, 2000))).into_iter().flatten();
    let mut open = BatchBuilder::transactional(1, 0);
    open.push(0, Some(b"key"), None);
    let abort = Marker { producer_id: 1, producer_epoch: 0, coordinator_epoch: 0, committed: false };
    let transaction = [open.finish(Codec::None), NewBatch::marker(abort, 0)];
    for (batch, now) in samples().chain(transaction).map(|batch| (batch, 0)).chain(late) {
        log.append(batch, 0, now).expect("a sample can be stored");
    }
    log.close(Shutdown::Clean { high_watermark: 0 });
    log
}

pub fn run(input: &[u8]) -> bool {
    let Some((&[flags, index_len, time_index_len], rest)) = input.split_first_chunk() else { return false };
    let Some((index, rest)) = rest.split_at_checked(index_len.into()) else { return false };
    let Some((time_index, batches)) = rest.split_at_checked(time_index_len.into()) else { return false };
    let mut batches = batches.to_vec();
    if flags & FIX_CHECKSUMS != 0 {
        fix_checksums(&mut batches);
    }
    let folder = TempDir::new().expect("there is a place for temporary files");
    let store = open_store(folder.path());
    let first_segment = prepare(&store, flags).path().join(format!("{:020}", 0));
    for (extension, bytes) in EXTENSIONS.into_iter().zip([index, time_index, &batches]) {
        fs::write(first_segment.with_extension(extension), bytes).expect("the file can be written");
    }
    store.open_log("t", 0, Uuid::nil(), *CONFIG, 0).is_ok_and(exercise)
}

/// Any call may fail on a damaged log, but the batches that a read returns must be valid.
fn exercise(mut log: Log) -> bool {
    let end = log.end_offset();
    let mut is_whole = true;
    for (offset, max_bytes) in [(0, 1), (0, 9999), (end / 2, 200), (end / 3, 9999)] {
        match log.read(offset, end, max_bytes, true) {
            Ok(fetched) => {
                assert!(offset == end || (offset < fetched.next_offset && fetched.next_offset <= end));
                assert!(batch::batches(&fetched.bytes).all(|it| it.and_then(|it| it.check_crc()).is_ok()));
            }
            Err(_) => is_whole = false,
        }
    }
    is_whole &= log.aborted_between(0, log.last_stable_offset(end)).is_ok();
    is_whole &= log.find_timestamp(0).is_ok() && log.find_max_timestamp().is_ok();
    if let Some(task) = log.maintain(end, 60_000) {
        log.finish(task.run());
    }
    is_whole && log.truncate_to(end / 2, 0).is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = TempDir::new().expect("there is a place for temporary files");
    let first_segment = prepare(&open_store(folder.path()), SEALED).path().join(format!("{:020}", 0));
    let files =
        EXTENSIONS.map(|it| fs::read(first_segment.with_extension(it)).expect("the log has the file"));
    let seed = |flags| [vec![flags, files[0].len() as u8, files[1].len() as u8], files.concat()].concat();
    (0..=SEALED | FIX_CHECKSUMS).map(seed).collect()
}
