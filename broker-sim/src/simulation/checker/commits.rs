//! What members may expect of their group's offsets.
//!
//! Members choose offsets that rise with each commit and with each change of owner, so a partition's stored
//! offset must never go down. The check on records verifies that the commits survive.

use std::collections::BTreeSet;

use super::{Anomaly, ClientOperation, Commit};

pub(super) fn check(operations: &[ClientOperation]) -> Vec<Anomaly> {
    // A group that has gone back to an earlier state may have two owners for a partition.
    let operations = operations
        .split(|operation| *operation == ClientOperation::GroupStateLost)
        .next()
        .unwrap_or_default();
    let refused: BTreeSet<Commit> = operations
        .iter()
        .filter_map(|operation| {
            if let ClientOperation::CommitRefused { commit } = operation { Some(*commit) } else { None }
        })
        .collect();

    let mut anomalies = Vec::new();
    // Each commit that was acknowledged or fetched, with its position in the history and the coordinator's
    // leader epoch.
    let mut stored: Vec<(usize, i32, Commit)> = Vec::new();
    for (position, operation) in operations.iter().enumerate() {
        // A deposed coordinator may answer reads for a while, as in Kafka, knowing nothing of later epochs.
        let newest_before = |began: usize, leader_epoch: i32, partition: i32| {
            let known = stored.iter().filter(|(at, epoch, _)| *at < began && *epoch <= leader_epoch);
            known.map(|(_, _, commit)| *commit).filter(|commit| commit.partition == partition).max()
        };
        let (leader_epoch, commits) = match operation {
            ClientOperation::Committed { began, leader_epoch, commit, .. } => {
                let newer =
                    newest_before(*began, i32::MAX, commit.partition).filter(|newest| newest > commit);
                anomalies.extend(newer.map(|after| Anomaly::ZombieCommit { accepted: *commit, after }));
                (leader_epoch, std::slice::from_ref(commit))
            }
            ClientOperation::FetchedOffsets { began, leader_epoch, commits } => {
                for partition in 0..crate::simulation::TOPIC_PARTITIONS {
                    let fetched = commits.iter().copied().find(|commit| commit.partition == partition);
                    let missed = newest_before(*began, *leader_epoch, partition)
                        .filter(|newest| Some(*newest) > fetched);
                    anomalies.extend(missed.map(|missed| Anomaly::StaleOffsets { missed, fetched }));
                    anomalies.extend(
                        fetched.filter(|commit| refused.contains(commit)).map(Anomaly::RefusedCommitFetched),
                    );
                }
                (leader_epoch, &commits[..])
            }
            _ => continue,
        };
        for commit in commits {
            if !stored.iter().rev().any(|(_, epoch, known)| known == commit && epoch <= leader_epoch) {
                stored.push((position, *leader_epoch, *commit));
            }
        }
    }
    anomalies
}
