//! The checker has to be able to fail: each breach is shown beside the nearest history that is allowed.

use super::Breach::*;
use super::*;
use crate::journal::parse;

/// Checks a history of partition 0, written as `member kind [offset]` with commas between.
/// `Handle` stands for `Start` and `Done`.
fn judge(order: Order, records: i64, history: &str) -> (Tally, Vec<Breach>) {
    let line = |step: &str| match step.split_whitespace().collect::<Vec<_>>()[..] {
        [member, "Handle", offset] => format!("{member} Start 0 {offset}\n{member} Done 0 {offset}\n"),
        [member, kind, offset] => format!("{member} {kind} 0 {offset}\n"),
        [member, kind] => format!("{member} {kind} 0 0\n"),
        _ => panic!("{step:?} is no step"),
    };
    let (tally, violations) =
        check(&parse(&history.split(',').map(line).collect::<String>()), order, 1, records);
    (tally, violations.iter().map(|violation| violation.breach).collect())
}

fn breaches(order: Order, records: i64, history: &str) -> Vec<Breach> {
    judge(order, records, &format!("1 Assigned, {history}")).1
}

fn handle_all(offsets: impl IntoIterator<Item = i64>) -> String {
    offsets.into_iter().map(|offset| format!("1 Handle {offset}")).collect::<Vec<_>>().join(",")
}

#[test]
fn a_lost_record_is_found() {
    assert_eq!(breaches(Order::None, 2, "1 Handle 1, 1 Handle 0, 0 Committed 2"), []);
    assert_eq!(breaches(Order::None, 2, "1 Handle 1, 1 Start 0, 1 Fail 0"), [NeverHandled]);
    assert_eq!(breaches(Order::None, 2, "1 Handle 1, 0 Committed 2, 1 Handle 0"), [CommitPassedOpenRecord]);
    assert_eq!(
        breaches(Order::None, 1, "1 Start 0, 1 Defer 0, 0 Committed 1, 1 LateAck 0"),
        [CommitPassedOpenRecord]
    );
}

#[test]
fn dead_letters_are_the_poison_records_once_each() {
    let after = |end: &str| {
        breaches(Order::None, 100, &format!("{}, 1 Start 99, 1 Poison 99, {end}", handle_all(0..99)))
    };
    let again = "2 Assigned, 2 Start 99, 2 Poison 99, 0 DeadLetter 99, 0 DeadLetter 99";
    assert_eq!(after("0 DeadLetter 99"), []);
    assert_eq!(after("1 Exited"), [NotDeadLettered]);
    assert_eq!(after("0 DeadLetter 99, 0 DeadLetter 7"), [WronglyDeadLettered]);
    assert_eq!(after(&format!("1 Revoked, {again}")), [DeadLetteredAgain]);
    assert_eq!(after(&format!("1 Killed, {again}")), []);
}

#[test]
fn a_partition_is_one_lane() {
    let overlapping = "1 Start 0, 1 Start 1, 1 Done 0, 1 Done 1";
    assert_eq!(breaches(Order::None, 2, overlapping), []);
    assert_eq!(breaches(Order::Partition, 2, overlapping), [CallsOverlap, OutOfOrder]);
    assert_eq!(breaches(Order::Partition, 2, "1 Start 0, 1 Fail 0, 1 Handle 0, 1 Handle 1"), []);
    assert_eq!(
        breaches(Order::Partition, 2, "1 Start 0, 1 Fail 0, 1 Handle 1, 1 Handle 0"),
        [OutOfOrder, OutOfOrder]
    );
    let replay_backwards = "1 Handle 0, 1 Handle 1, 1 Killed, 2 Assigned, 2 Handle 1, 2 Handle 0";
    assert_eq!(breaches(Order::Partition, 2, replay_backwards), [OutOfOrder]);
}

#[test]
fn a_key_is_one_lane() {
    let twin = (1..).find(|offset| key_at(*offset) == key_at(0)).unwrap();
    assert_eq!(breaches(Order::Key, twin + 1, &handle_all((1..twin).chain([0, twin]))), []);
    assert_eq!(
        breaches(Order::Key, twin + 1, &handle_all((1..twin).chain([twin, 0]))),
        [OutOfOrder, OutOfOrder]
    );
}

#[test]
fn only_a_deferred_record_may_be_retried_out_of_turn() {
    assert_eq!(breaches(Order::Partition, 2, "1 Start 0, 1 Defer 0, 1 Handle 1, 1 Handle 0"), []);
    let overlapping = "1 Start 0, 1 Defer 0, 1 Start 1, 1 Handle 0, 1 Done 1";
    assert_eq!(breaches(Order::Partition, 2, overlapping), [CallsOverlap]);
}

#[test]
fn a_repeat_needs_a_crash_or_a_failed_commit() {
    let repeat_after =
        |end: &str| judge(Order::Key, 1, &format!("1 Assigned, 1 Handle 0, {end}, 2 Assigned, 2 Handle 0"));
    let (tally, found) = repeat_after("1 Killed");
    assert_eq!((tally.repeats_after_crash, found), (1, vec![]));
    let (tally, found) = repeat_after("1 Revoked, 1 Unsaved");
    assert_eq!((tally.repeats_after_failed_commit, found), (1, vec![]));

    assert_eq!(repeat_after("1 Revoked, 1 Exited").1, [RepeatAfterCleanHandover]);
    assert_eq!(repeat_after("1 Revoked, 3 Assigned, 3 Killed").1, [RepeatAfterCleanHandover]);
    assert_eq!(repeat_after("1 Revoked, 1 Assigned, 1 Killed").1, [RepeatAfterCleanHandover]);
    assert_eq!(repeat_after("0 Committed 1, 1 Killed").1, [RepeatOfConfirmedRecord]);
    assert_eq!(repeat_after("1 Stored 0, 1 Killed").1, [RepeatOfConfirmedRecord]);
    assert_eq!(breaches(Order::Key, 1, "1 Handle 0, 1 Handle 0, 1 Killed"), [RepeatInOneTenure]);
}

#[test]
fn only_an_evicted_member_works_on_a_partition_that_has_moved() {
    assert_eq!(breaches(Order::Key, 1, "2 Assigned, 2 Handle 0, 1 Handle 0, 1 Evicted"), []);
    assert_eq!(breaches(Order::Key, 1, "1 Start 0, 1 Revoked, 2 Assigned, 1 Done 0"), [WorkAfterHandover]);
    assert_eq!(breaches(Order::Key, 1, "2 Start 0, 1 Handle 0"), [NotAssigned]);
}
