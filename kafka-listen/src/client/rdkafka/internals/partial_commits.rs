//! Finds the partitions that a broker stored in a commit that failed for others.
//!
//! Before librdkafka reports such a commit, it copies one partition's error to every partition that has none. Its
//! `on_commit` interceptor runs earlier, and still sees what the broker said about each. This relies on that order.
//! Without it, one deleted topic would make every commit of its consumer seem to fail. Test: `consumer/tests.rs`.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::interceptor::Interceptor;
use crate::client::rdkafka::list::Entry;
use crate::record::TopicPartition;

/// A partition, with the offset and the metadata that were stored for it.
type Stored = (TopicPartition, i64, Vec<u8>);

/// Each item stays until the event of its commit is read.
#[derive(Default)]
pub(crate) struct PartialCommits(Mutex<BTreeSet<Stored>>);

impl PartialCommits {
    /// Whether the broker stored this entry of a commit's event, whatever error the entry has.
    pub(crate) fn take_stored(&self, entry: &Entry) -> bool {
        contents(entry).is_some_and(|stored| self.0.lock().remove(&stored))
    }
}

impl Interceptor for PartialCommits {
    fn commit_failed(&self, entries: &[Entry]) {
        // If no entry has an error of its own, the whole request failed. If one has, the broker answered for them all.
        if entries.iter().any(|entry| entry.code().is_error()) {
            let stored = entries.iter().filter(|entry| !entry.code().is_error());
            self.0.lock().extend(stored.filter_map(contents));
        }
    }
}

/// `None` for a logical offset, which librdkafka does not send.
fn contents(entry: &Entry) -> Option<Stored> {
    Some((entry.name(), entry.position()?.offset, entry.metadata().to_vec()))
}
