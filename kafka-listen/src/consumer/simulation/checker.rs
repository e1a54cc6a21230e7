//! Holds the members of a simulation to the framework's promises.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::consumer::Committed;
use crate::client::fake_consumer::{FakeKafka, RecordId, TOPIC};
use crate::policy::commit_metadata::{CommitMetadata, Incarnation};
use crate::record::TopicPartition;

pub(super) const CLUSTER_ID: &str = "simulated";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Promise {
    /// A commit never passes a record that is unhandled, and health reports a truncation or a recreation.
    NoLoss,
    /// A transactional listener stores each record's output once.
    ExactlyOnce,
    /// A member makes progress whenever it can, and names the cause when it cannot.
    NoSilentStall,
    /// Handlers never cost membership, and a shutdown leaves the group within its deadline.
    Membership,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) promise: Promise,
    pub(super) what: String,
}

pub(super) fn ensure(holds: bool, promise: Promise, what: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation { promise, what: what() }) }
}

/// What has really become of each record.
#[derive(Default)]
pub(super) struct Checker {
    /// How often each has been handled. In a transactional listener, only committed transactions count.
    pub(super) handled: BTreeMap<RecordId, u32>,
    /// Those that the user has asked not to handle: with a seek, a skip, or a start at the end of the log.
    pub(super) waived: BTreeSet<RecordId>,
}

impl Checker {
    pub(super) fn note_handled(&mut self, ids: impl IntoIterator<Item = RecordId>) {
        ids.into_iter().for_each(|id| *self.handled.entry(id).or_default() += 1);
    }

    pub(super) fn waive_below(&mut self, cluster: &FakeKafka, partition: usize, offset: i64) {
        self.waived.extend(cluster.logs[partition].records[..offset as usize].iter().map(|(_, id)| *id));
    }

    fn first_unhandled(&self, cluster: &FakeKafka, partition: usize) -> Option<i64> {
        let is_done = |id| self.handled.contains_key(id) || self.waived.contains(id);
        cluster.logs[partition].records.iter().position(|(_, id)| !is_done(id)).map(|offset| offset as i64)
    }

    /// Where a member that was given this partition now would start.
    fn start_of(cluster: &FakeKafka, partition: usize) -> i64 {
        let current = Incarnation::new(CLUSTER_ID, cluster.topic_id);
        let is_for_this_topic = |Committed { position, metadata }: &&Committed| {
            CommitMetadata::decode(metadata, position.offset).incarnation.is_none_or(|named| named == current)
        };
        let stored =
            cluster.offsets.get(&TopicPartition::new(TOPIC, partition as i32)).filter(is_for_this_topic);
        stored.map_or(0, |committed| cluster.logs[partition].validate(committed.position))
    }

    pub(super) fn check_commits(&self, cluster: &FakeKafka) -> Result<(), Violation> {
        (0..cluster.logs.len()).try_for_each(|partition| {
            let (start, unhandled) =
                (Self::start_of(cluster, partition), self.first_unhandled(cluster, partition));
            ensure(unhandled.is_none_or(|offset| offset >= start), Promise::NoLoss, || {
                format!("partition {partition} would start at {start}, past unhandled offset {unhandled:?}")
            })
        })
    }

    pub(super) fn check_no_repeats(&self) -> Result<(), Violation> {
        let repeated = self.handled.iter().find(|(_, count)| **count > 1);
        ensure(repeated.is_none(), Promise::ExactlyOnce, || format!("a record and its count: {repeated:?}"))
    }

    /// Checks that every record has been handled, and that the group has stored that.
    pub(super) fn check_all_done(&self, cluster: &FakeKafka) -> Result<(), Violation> {
        cluster.logs.iter().enumerate().try_for_each(|(partition, log)| {
            let (start, end) = (Self::start_of(cluster, partition), log.end().offset);
            ensure(start == end, Promise::NoSilentStall, || {
                let unhandled = self.first_unhandled(cluster, partition);
                format!("partition {partition} is committed to {start} of {end}, with offset {unhandled:?} unhandled")
            })
        })
    }
}
