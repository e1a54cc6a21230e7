//! Finds the partitions that a broker stored in a commit that failed for others.
//!
//! Before librdkafka reports such a commit, it copies one partition's error to every partition that has none. Its
//! `on_commit` interceptor runs earlier, and still sees what the broker said about each. This relies on that order, and
//! the test below checks it. Otherwise one deleted topic would make every commit of its consumer seem to fail.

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

#[cfg(all(test, feature = "testing", feature = "cli"))]
mod tests {
    use std::time::{Duration, Instant};

    use broker_sim::Cluster;

    use super::*;
    use crate::client::rdkafka::consumer::{Commit, Consumer, ConsumerEvent};
    use crate::config::KafkaConfig;
    use crate::policy::window::Position;

    /// Commits `offset` for partitions 0 to 2, and returns those that are reported as failed.
    fn failures(consumer: &Consumer, offset: i64) -> Vec<i32> {
        let names = [0, 1, 2].map(|partition| TopicPartition::new("orders", partition));
        let position = Position::without_epoch(offset);
        consumer.commit(names.iter().map(|partition| Commit { partition, position, metadata: "m" })).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            match consumer.next_event() {
                Some(ConsumerEvent::Committed(failed)) => {
                    return failed.iter().map(|(name, _)| name.partition).collect();
                }
                Some(_) => {}
                None => std::thread::park_timeout(Duration::from_millis(100)),
            }
            assert!(Instant::now() < deadline, "the commit had no answer");
        }
    }

    #[test]
    fn a_commit_fails_for_just_the_partitions_that_the_broker_did_not_store() {
        let cluster = Cluster::builder().topic("orders", 2, 1).start().unwrap();
        let properties = KafkaConfig::new(cluster.bootstrap_servers()).console_properties("g", 3).unwrap();
        let thread = std::thread::current();
        let consumer = Consumer::new(properties, move || thread.unpark()).unwrap();
        assert_eq!(failures(&consumer, 7), [2]);

        cluster.fail_next("OffsetCommit", 1, "UNKNOWN_SERVER_ERROR").unwrap();
        assert_eq!(failures(&consumer, 7), [0, 1, 2]);
    }
}
