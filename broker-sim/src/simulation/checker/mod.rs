//! Finds what must never happen. [`History`] judges by what clients saw, after the run, and knows the
//! anomalies by the names that Jepsen's Kafka tests use. [`Ledger`] looks inside the replicas at every step.

mod commits;
mod ledger;
mod records;
mod tests;
mod transactions;

use std::collections::BTreeSet;

pub(super) use ledger::Ledger;

use super::Part;

/// A value at an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sighting {
    pub part: Part,
    pub offset: i64,
    pub value: u64,
}

/// No two commits have the same offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Commit {
    pub partition: i32,
    pub offset: i64,
}

/// An operation that has ended. One whose outcome is unknown is left out, as it promises nothing.
///
/// `began` is the length of the history when the request was sent, and `leader_epoch` is the coordinator's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Operation {
    Acknowledged {
        process: i64,
        record: Sighting,
    },
    /// A send has certainly failed.
    Refused {
        value: u64,
    },
    /// By the partition's one reader.
    Polled {
        records: Vec<Sighting>,
    },
    /// All that the partition holds in the end.
    Drained {
        part: Part,
        start_offset: i64,
        records: Vec<Sighting>,
    },
    Committed {
        began: usize,
        leader_epoch: i32,
        commit: Commit,
        record: Sighting,
    },
    CommitRefused {
        commit: Commit,
    },
    FetchedOffsets {
        began: usize,
        leader_epoch: i32,
        commits: Vec<Commit>,
    },
    /// A transaction will write `values` and commit its own number as an offset. `resumed` is the offset so far.
    Begun {
        id: String,
        transaction: u64,
        values: Vec<u64>,
        resumed: Option<u64>,
    },
    /// Its producer is about to ask for a commit. One that never does has certainly been aborted.
    Committing {
        transaction: u64,
    },
    TransactionCommitted {
        transaction: u64,
    },
    /// Every in-sync replica of `__consumer_offsets` has lost some of it.
    GroupStateLost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Anomaly {
    /// One offset was seen with two values.
    InconsistentOffsets(Sighting, Sighting),
    /// One value was seen at two offsets.
    Duplicate(Sighting, Sighting),
    /// An acknowledged send or commit is gone, though later records are there.
    LostWrite(Sighting),
    /// An acknowledged send or commit is beyond all that can be read in the end.
    Unseen(Sighting),
    /// A send that certainly failed, or was aborted, was read (G1a).
    AbortedRead(Sighting),
    /// A record was read before its transaction was to commit. Without this there is no cycle of reads (G1c).
    PrecommittedRead(Sighting),
    /// Only part of a transaction took effect, or none of one whose commit was acknowledged.
    TornTransaction(u64),
    /// A reader ignored this record.
    PollSkip(Sighting),
    /// A reader went back to this record.
    NonmonotonicPoll(Sighting),
    /// A send landed before an earlier one of its producer.
    NonmonotonicSend(Sighting),
    /// A commit was accepted from a member after one from the partition's next owner.
    ZombieCommit {
        accepted: Commit,
        after: Commit,
    },
    /// A fetch of offsets gave something older than a commit that was known to be stored.
    StaleOffsets {
        missed: Commit,
        fetched: Option<Commit>,
    },
    RefusedCommitFetched(Commit),
    /// A broker has this below its high watermark, where another had something else.
    ReplicasDisagree {
        broker: i32,
        record: Sighting,
    },
    /// The controller could elect a broker that lacks a committed record.
    IsrLacksRecord {
        broker: i32,
        record: Sighting,
    },
    /// The cluster did not recover once the faults had ended.
    Stuck {
        waiting_for: &'static str,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct History(Vec<Operation>);

impl History {
    pub fn record(&mut self, operation: Operation) {
        self.0.push(operation);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn has_commit_since(&self, position: usize, partition: i32) -> bool {
        self.0[position..].iter().any(|operation| {
            matches!(operation, Operation::Committed { began, commit, .. } if *began >= position && commit.partition == partition)
        })
    }

    pub fn acknowledged_and_polled(&self) -> BTreeSet<Sighting> {
        &self.acknowledged().collect::<BTreeSet<_>>() & &self.polled().collect()
    }

    /// What clients saw of the `excused` records is ignored.
    pub fn check(&self, excused: &BTreeSet<Sighting>) -> Vec<Anomaly> {
        [records::check(self, excused), commits::check(&self.0), transactions::check(&self.0)].concat()
    }

    fn acknowledged(&self) -> impl Iterator<Item = Sighting> {
        self.0.iter().filter_map(|operation| match operation {
            Operation::Acknowledged { record, .. } | Operation::Committed { record, .. } => Some(*record),
            _ => None,
        })
    }

    fn polled(&self) -> impl Iterator<Item = Sighting> {
        self.0
            .iter()
            .flat_map(|operation| match operation {
                Operation::Polled { records } => &records[..],
                _ => &[],
            })
            .copied()
    }
}
