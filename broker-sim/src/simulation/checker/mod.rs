//! Checks the safety properties. [`History`] checks what clients saw, after the run, and names the anomalies
//! as Jepsen's Kafka tests do. [`ReplicaChecker`] inspects the replicas at every step.

mod commits;
mod records;
mod replicas;
mod tests;
mod transactions;

use std::collections::BTreeSet;

pub(super) use replicas::ReplicaChecker;

use super::SimPartitionId;

/// A value at an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObservedRecord {
    pub part: SimPartitionId,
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
pub(super) enum ClientOperation {
    Acknowledged {
        process: i64,
        record: ObservedRecord,
    },
    /// A send has certainly failed.
    Refused {
        value: u64,
    },
    /// The partition's only consumer has read these records.
    Polled {
        records: Vec<ObservedRecord>,
    },
    /// Everything that the partition holds at the end of the run.
    Drained {
        part: SimPartitionId,
        start_offset: i64,
        records: Vec<ObservedRecord>,
    },
    Committed {
        began: usize,
        leader_epoch: i32,
        commit: Commit,
        record: ObservedRecord,
    },
    CommitRefused {
        commit: Commit,
    },
    FetchedOffsets {
        began: usize,
        leader_epoch: i32,
        commits: Vec<Commit>,
    },
    /// A transaction has begun. It will write `values`, and commit its own number as an offset. `resumed` is
    /// the offset that was committed before it.
    Begun {
        id: String,
        transaction: u64,
        values: Vec<u64>,
        resumed: Option<u64>,
    },
    /// The producer is about to ask for a commit. A transaction without this operation has certainly been
    /// aborted.
    Committing {
        transaction: u64,
    },
    TransactionCommitted {
        transaction: u64,
    },
    /// Every in-sync replica of `__consumer_offsets` has lost some of its records.
    GroupStateLost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Anomaly {
    /// One offset was seen with two values.
    InconsistentOffsets(ObservedRecord, ObservedRecord),
    /// One value was seen at two offsets.
    Duplicate(ObservedRecord, ObservedRecord),
    /// An acknowledged send or commit is gone, though later records are there.
    LostWrite(ObservedRecord),
    /// An acknowledged send or commit is beyond all that can be read in the end.
    Unseen(ObservedRecord),
    /// A send that certainly failed, or was aborted, was read (G1a).
    AbortedRead(ObservedRecord),
    /// A record was read before its producer asked to commit. If this never happens, there can be no cycle of
    /// reads (G1c).
    PrecommittedRead(ObservedRecord),
    /// Only part of a transaction took effect, or none of one whose commit was acknowledged.
    TornTransaction(u64),
    /// A consumer skipped this record.
    PollSkip(ObservedRecord),
    /// A reader went back to this record.
    NonmonotonicPoll(ObservedRecord),
    /// A send landed before an earlier one of its producer.
    NonmonotonicSend(ObservedRecord),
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
    /// A broker has this record below its high watermark, where another broker had a different one.
    ReplicasDisagree {
        broker: i32,
        record: ObservedRecord,
    },
    /// The controller could elect a broker that lacks a committed record.
    IsrLacksRecord {
        broker: i32,
        record: ObservedRecord,
    },
    /// The cluster did not recover once the faults had ended.
    Stuck {
        waiting_for: &'static str,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct History(Vec<ClientOperation>);

impl History {
    pub fn record(&mut self, operation: ClientOperation) {
        self.0.push(operation);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn has_commit_since(&self, position: usize, partition: i32) -> bool {
        self.0[position..].iter().any(|operation| {
            matches!(operation, ClientOperation::Committed { began, commit, .. } if *began >= position && commit.partition == partition)
        })
    }

    pub fn acknowledged_and_polled(&self) -> BTreeSet<ObservedRecord> {
        &self.acknowledged().collect::<BTreeSet<_>>() & &self.polled().collect()
    }

    /// What clients saw of the `excused` records is ignored.
    pub fn check(&self, excused: &BTreeSet<ObservedRecord>) -> Vec<Anomaly> {
        [records::check(self, excused), commits::check(&self.0), transactions::check(&self.0)].concat()
    }

    fn acknowledged(&self) -> impl Iterator<Item = ObservedRecord> {
        self.0.iter().filter_map(|operation| match operation {
            ClientOperation::Acknowledged { record, .. } | ClientOperation::Committed { record, .. } => {
                Some(*record)
            }
            _ => None,
        })
    }

    fn polled(&self) -> impl Iterator<Item = ObservedRecord> {
        self.0
            .iter()
            .flat_map(|operation| match operation {
                ClientOperation::Polled { records } => &records[..],
                _ => &[],
            })
            .copied()
    }
}
