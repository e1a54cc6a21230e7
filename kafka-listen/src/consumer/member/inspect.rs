//! Tells the test kit exactly how things stand, where health may be a second old.

use std::time::{Duration, Instant};

use super::Member;
use super::partition::Partition;
use crate::record::TopicPartition;

pub(crate) struct Inspection {
    /// How many partitions the member knows its topics to have.
    pub(crate) known_partitions: usize,
    pub(crate) held: Vec<Held>,
}

/// A partition that a member holds.
pub(crate) struct Held {
    pub(crate) name: TopicPartition,
    /// The first offset that is not settled.
    pub(crate) position: i64,
    /// The record there has been passed on to be handled.
    pub(crate) is_dispatched: bool,
    /// Its failed attempts on this topic, and why the last one failed.
    pub(crate) failed: Option<(u32, String)>,
    /// On a retry topic, how long the next record has still to wait.
    pub(crate) due_in: Option<Duration>,
    /// A handler is at work on the partition, if only after it has acknowledged.
    pub(crate) is_handling: bool,
}

impl Member {
    /// Also hurries the next commit and heartbeat, since somebody is waiting for them.
    pub(super) fn inspect(&mut self) -> Inspection {
        let now = Instant::now();
        self.commits.hurry = true;
        self.commit(now);
        self.commits.hurry = false;
        // librdkafka sends a heartbeat only when its main thread is awake, which by itself is twice a second.
        self.consumer.group_metadata(true);
        let held = self.partitions.iter().map(|partition| self.held(partition, now)).collect();
        Inspection { known_partitions: self.topics.partition_count(), held }
    }

    fn held(&self, partition: &Partition, now: Instant) -> Held {
        let position = partition.window.first_open().offset;
        Held {
            name: partition.name.clone(),
            position,
            is_dispatched: partition.window.find(position).is_some(),
            failed: self
                .failures_at(partition.assigned.id, position)
                .map(|(attempts, cause)| (attempts, cause.to_string())),
            due_in: partition.fetch.due_at.map(|due| due.saturating_duration_since(now)),
            // Read after the position, so that a call which has just settled its record is not missed.
            is_handling: self.has_jobs_out(&[partition.assigned.id]),
        }
    }
}
