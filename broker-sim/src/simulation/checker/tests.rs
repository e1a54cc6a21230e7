//! Shows that each rule fires, on a small fixed history.

use super::Anomaly::*;
use super::ClientOperation::*;
use super::*;
use crate::simulation::node::SimLog;

const PART: SimPartitionId = SimPartitionId::Data(0);

fn at(offset: i64, value: u64) -> ObservedRecord {
    ObservedRecord { part: PART, offset, value }
}

fn sent(record: ObservedRecord) -> ClientOperation {
    Acknowledged { process: 0, record }
}

fn polled(records: &[ObservedRecord]) -> ClientOperation {
    Polled { records: records.to_vec() }
}

fn drained(records: &[ObservedRecord]) -> ClientOperation {
    Drained { part: PART, start_offset: 0, records: records.to_vec() }
}

fn check(operations: &[ClientOperation]) -> Vec<Anomaly> {
    History(operations.to_vec()).check(&BTreeSet::new())
}

#[test]
fn gaps_and_records_of_unknown_outcome_are_legal() {
    let (a, b) = (at(0, 1), at(5, 2));
    assert_eq!(check(&[sent(a), polled(&[a]), polled(&[b]), drained(&[a, b])]), []);
}

#[test]
fn each_anomaly_of_records_is_found() {
    let (a, b, c) = (at(0, 1), at(1, 2), at(2, 3));
    assert_eq!(check(&[polled(&[a]), drained(&[at(0, 2)])]), [InconsistentOffsets(a, at(0, 2))]);
    assert_eq!(check(&[drained(&[a, at(1, 1)])]), [Duplicate(a, at(1, 1))]);
    assert_eq!(check(&[sent(a), drained(&[b])]), [LostWrite(a)]);
    assert_eq!(check(&[sent(b), drained(&[a])]), [Unseen(b)]);
    assert_eq!(check(&[Refused { value: 1 }, polled(&[a])]), [AbortedRead(a)]);
    assert_eq!(check(&[polled(&[a, c]), drained(&[a, b, c])]), [PollSkip(b)]);
    assert_eq!(check(&[polled(&[a, b]), polled(&[b])]), [NonmonotonicPoll(b)]);
    assert_eq!(check(&[sent(b), sent(a), drained(&[a, b])]), [NonmonotonicSend(a)]);
}

#[test]
fn an_excuse_covers_only_its_own_record() {
    let history = History(vec![sent(at(0, 1)), sent(at(1, 2)), drained(&[at(2, 3)])]);
    assert_eq!(history.check(&[at(1, 2)].into()), [LostWrite(at(0, 1))]);
}

#[test]
fn each_anomaly_of_commits_is_found() {
    let (old, new) = (Commit { partition: 0, offset: 1 }, Commit { partition: 0, offset: 2 });
    let committed = |began, commit| Committed { began, leader_epoch: 1, commit, record: at(0, 0) };
    let fetched = |began, leader_epoch, commit| FetchedOffsets { began, leader_epoch, commits: vec![commit] };
    let check = commits::check;
    assert_eq!(check(&[committed(0, new), committed(1, old)]), [ZombieCommit { accepted: old, after: new }]);
    assert_eq!(
        check(&[committed(0, new), fetched(1, 1, old)]),
        [StaleOffsets { missed: new, fetched: Some(old) }]
    );
    assert_eq!(check(&[CommitRefused { commit: old }, fetched(1, 1, old)]), [RefusedCommitFetched(old)]);
    // A fetch that overlaps the commit, and one from a deposed coordinator.
    assert_eq!(check(&[committed(0, new), fetched(0, 1, old), fetched(2, 0, old)]), []);
}

#[test]
fn each_anomaly_of_transactions_is_found() {
    let (a, b) = (at(0, 1), at(1, 2));
    let begun = |transaction, values: &[u64], resumed| Begun {
        id: "id".into(),
        transaction,
        values: values.to_vec(),
        resumed,
    };
    let (first, committing) = (|| begun(7, &[1, 2], None), || Committing { transaction: 7 });
    let check = transactions::check;
    assert_eq!(check(&[first(), committing(), polled(&[a, b]), begun(8, &[], Some(7))]), []);
    assert_eq!(check(&[first(), committing(), begun(8, &[], None)]), []);
    assert_eq!(check(&[first(), polled(&[a, b])]), [AbortedRead(a), AbortedRead(b)]);
    assert_eq!(check(&[first(), polled(&[a]), committing(), drained(&[a, b])]), [PrecommittedRead(a)]);
    for rest in [
        [polled(&[a]), drained(&[a])],
        [polled(&[a, b]), begun(8, &[], None)],
        [drained(&[]), begun(8, &[], Some(7))],
        [drained(&[]), TransactionCommitted { transaction: 7 }],
    ] {
        assert_eq!(check(&[[first(), committing()], rest].concat()), [TornTransaction(7)]);
    }
}

#[test]
fn the_replica_checker_finds_replicas_that_disagree_or_lack_a_record() {
    let mut replica_checker = ReplicaChecker::default();
    replica_checker.commit(0, at(0, 1));
    replica_checker.audit(PART, 1, Some(&SimLog::new(PART)));
    replica_checker.commit(2, at(0, 2));
    let expected =
        [IsrLacksRecord { broker: 1, record: at(0, 1) }, ReplicasDisagree { broker: 2, record: at(0, 2) }];
    assert_eq!(replica_checker.anomalies, expected);
}
