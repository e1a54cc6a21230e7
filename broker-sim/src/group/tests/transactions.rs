use ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};

use super::*;
use crate::shard::ProducerIdAndEpoch;

const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 7, epoch: 0 };

fn commit(rig: &mut Rig, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
    rig.call(|m, step| m.commit_in_transaction(step, request, PRODUCER, m.guard(PRODUCER)))?[0]
}

fn marker(committed: bool) -> Marker {
    Marker { producer_id: PRODUCER.id, producer_epoch: 0, coordinator_epoch: 0, committed }
}

fn end(rig: &mut Rig, committed: bool) {
    rig.call(|m, step| m.end_transaction(step, marker(committed)));
}

/// Partition 0's offset, as a read_committed consumer is given it.
fn stable_offset(rig: &mut Rig) -> Result<i64, ResponseError> {
    let topic = OffsetFetchRequestTopics::default().with_name(text(TOPIC)).with_partition_indexes(vec![0]);
    let request =
        OffsetFetchRequestGroup::default().with_group_id(text(GROUP)).with_topics(Some(vec![topic]));
    let fetched = &rig.call(|m, step| m.fetch_offsets(step.catalog, &request, true))?[0].partitions[0];
    ResponseError::try_from_code(fetched.error_code).map_or(Ok(fetched.committed_offset), Err)
}

#[test]
fn an_offset_is_unstable_until_its_transaction_ends_and_counts_only_if_that_commits() {
    let mut rig = Rig::new();
    for (offset, committed, expected) in [(1, false, -1), (2, true, 2), (3, false, 2)] {
        let before = rig.offsets();
        commit(&mut rig, &commit_request(0, offset)).unwrap();
        rig.fail_over();
        assert_eq!((stable_offset(&mut rig), rig.offsets()), (Err(UnstableOffsetCommit), before));
        end(&mut rig, committed);
        assert_eq!(stable_offset(&mut rig), Ok(expected));
        rig.fail_over();
        assert_eq!(stable_offset(&mut rig), Ok(expected));
    }
}

#[test]
fn the_offset_that_was_written_last_wins_whenever_the_marker_comes() {
    let mut rig = Rig::new();
    rig.commit("", -1, 1, 1).unwrap();
    commit(&mut rig, &commit_request(0, 2)).unwrap();
    commit(&mut rig, &commit_request(1, 2)).unwrap();
    rig.commit("", -1, 0, 3).unwrap();
    end(&mut rig, true);
    assert_eq!(rig.offsets(), [(0, 3), (1, 2)]);
    rig.fail_over();
    assert_eq!(rig.offsets(), [(0, 3), (1, 2)]);
}

#[test]
fn a_marker_that_overtakes_the_verification_keeps_the_offset_out() {
    let mut rig = Rig::new();
    let guard = rig.shard.machine().guard(PRODUCER);
    end(&mut rig, false);
    let late = rig.call(|m, step| m.commit_in_transaction(step, &commit_request(0, 1), PRODUCER, guard));
    assert_eq!((late, stable_offset(&mut rig)), (Err(CoordinatorNotAvailable), Ok(-1)));
}

#[test]
fn a_marker_counts_once_it_is_appended_and_shows_once_it_is_replicated() {
    let mut rig = Rig::new();
    commit(&mut rig, &commit_request(0, 1)).unwrap();
    let send = |rig: &mut Rig| {
        rig.drive(|shard, env| {
            shard.submit(env, Wait::Written, |m, step, _| m.end_transaction(step, marker(true)))
        })
    };
    rig.log.api_error = Some(NotEnoughReplicas);
    send(&mut rig);
    assert_eq!(stable_offset(&mut rig), Err(UnstableOffsetCommit));

    (rig.log.api_error, rig.replicating) = (None, false);
    send(&mut rig);
    assert_eq!(rig.offsets(), []);
    rig.drive(|shard, _| shard.advance_high_watermark(2));
    assert_eq!(rig.offsets(), [(0, 1)]);
}

#[test]
fn a_producer_that_names_a_member_is_fenced_with_it() {
    let mut rig = Rig::new();
    let member = rig.lone_member(&newcomer());
    let by = |member_id: &str, generation| {
        commit_request(0, 1).with_member_id(text(member_id)).with_generation_id_or_member_epoch(generation)
    };
    assert_eq!(commit(&mut rig, &by(&member.member_id, 0)), Err(IllegalGeneration));
    assert_eq!(commit(&mut rig, &by("stranger", 1)), Err(UnknownMemberId));
    assert_eq!(
        (commit(&mut rig, &by(&member.member_id, 1)), commit(&mut rig, &by("", -1))),
        (Ok(()), Ok(()))
    );
}

#[test]
fn a_pending_offset_holds_off_expiry_but_not_deletion() {
    let mut rig = Rig::new();
    rig.commit("", -1, 0, 1).unwrap();
    commit(&mut rig, &commit_request(0, 2)).unwrap();
    rig.wait(8 * DAY_MS);
    assert_eq!(rig.offsets(), [(0, 1)]);
    rig.call(|m, step| m.delete(step, GROUP)).unwrap();
    end(&mut rig, true);
    assert_eq!(stable_offset(&mut rig), Ok(-1));
    rig.fail_over();
    assert_eq!(rig.summary(), None);
}
