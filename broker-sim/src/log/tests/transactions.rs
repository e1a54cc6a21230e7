//! Markers, the last stable offset, the list of aborted transactions, and compaction of them all.

use kafka_protocol::ResponseError::*;

use super::*;

const DAY: i64 = 24 * HOUR;

fn in_transaction(id: i64, epoch: i16, sequence: i32, key: &str) -> NewBatch {
    let mut builder = BatchBuilder::transactional(id, epoch);
    builder.push(START, Some(key.as_bytes()), Some(b"v"));
    from_producer(&builder.finish(Codec::None), id, epoch, sequence)
}

fn marker(producer_id: i64, producer_epoch: i16, coordinator_epoch: i32) -> Marker {
    Marker { producer_id, producer_epoch, coordinator_epoch, committed: false }
}

impl Rig {
    fn write(&mut self, id: i64, key: &str) {
        self.log.append(in_transaction(id, 0, -1, key), 0, self.now).unwrap();
    }

    fn end(&mut self, id: i64, committed: bool) {
        self.try_append(NewBatch::marker(Marker { committed, ..marker(id, 0, 0) }, self.now)).unwrap();
    }

    fn try_append(&mut self, batch: NewBatch) -> Result<i64, ResponseError> {
        Ok(self.log.append(batch, 0, self.now)?.base_offset)
    }

    fn aborted(&mut self, from: i64, below: i64) -> Vec<(i64, i64)> {
        let found = self.log.aborted_between(from, below).unwrap();
        found.iter().map(|aborted| (aborted.producer_id, aborted.first_offset)).collect()
    }

    fn committed_offsets(&mut self) -> Vec<i64> {
        self.read_committed().iter().map(|record| record.offset).collect()
    }
}

/// Producer 1 aborts 0 to 6, producer 2 commits 1 to 3 and aborts 4 to 5, and producer 3 is open from 7.
fn interleaved(config: LogConfig) -> Rig {
    let mut rig = Rig::new(config);
    rig.write(1, "a");
    rig.write(2, "a");
    rig.write(1, "a");
    rig.end(2, true);
    rig.write(2, "a");
    rig.end(2, false);
    rig.end(1, false);
    rig.write(3, "a");
    rig.fill(2);
    rig
}

#[test]
fn a_transaction_holds_the_stable_offset_until_its_marker_is_replicated() {
    let rig = interleaved(defaults());
    let stable: Vec<_> = (0..=10).map(|high_watermark| rig.log.last_stable_offset(high_watermark)).collect();
    assert_eq!(stable, [0, 0, 0, 0, 0, 0, 0, 7, 7, 7, 7]);
}

#[test]
fn the_aborted_transactions_of_a_range_are_found_across_segments_and_restarts() {
    let mut rig = interleaved(small_segments());
    assert!(rig.segments().len() > 3);
    for how in [Shutdown::Killed, Shutdown::Clean { high_watermark: 10 }, Shutdown::Killed] {
        assert_eq!(rig.aborted(0, 10), [(2, 4), (1, 0)]);
        assert_eq!(
            [rig.aborted(1, 2), rig.aborted(6, 7), rig.aborted(7, 10)],
            [&[(1, 0)][..], &[(1, 0)], &[]]
        );
        assert_eq!((rig.log.last_stable_offset(10), rig.committed_offsets()), (7, vec![1]));
        rig.restart(how);
    }
}

#[test]
fn truncating_a_marker_opens_its_transaction_again() {
    let mut rig = interleaved(defaults());
    rig.log.truncate_to(6, START).unwrap();
    assert_eq!((rig.log.last_stable_offset(6), rig.aborted(0, 6)), (0, vec![(2, 4)]));
    rig.end(1, true);
    assert_eq!(rig.committed_offsets(), [0, 1, 2]);
}

#[test]
fn a_lost_or_damaged_list_never_lets_aborted_records_through() {
    let mut rig = interleaved(small_segments());
    rig.stop();
    for base_offset in [3, 5] {
        for kept in [0, 36, 50] {
            rig.edit(base_offset, names::ABORTED, |bytes| bytes.truncate(kept));
            rig.reopen().unwrap();
            assert_eq!(rig.aborted(0, 10), [(2, 4), (1, 0)]);
        }
    }
    rig.edit(5, names::ABORTED, |bytes| bytes[7] ^= 1);
    rig.reopen().unwrap();
    assert_eq!(code_of(rig.log.aborted_between(0, 10)), CorruptMessage);
}

#[test]
fn many_aborts_in_one_segment_are_found_on_disk() {
    let mut rig = Rig::new(defaults());
    for id in 0..500 {
        rig.write(id, "k");
        rig.end(id, false);
    }
    assert_eq!(rig.aborted(21, 900), Vec::from_iter((10..450).map(|id| (id, 2 * id))));
}

#[test]
fn a_marker_fences_older_producers_and_coordinators() {
    let mut rig = Rig::new(defaults());
    assert_eq!(rig.try_append(in_transaction(1, 0, 0, "k")), Ok(0));
    assert_eq!(
        rig.try_append(from_producer(&batch_of(START, &[("k", None)]), 1, 0, 1)),
        Err(InvalidTxnState)
    );
    assert_eq!(rig.try_append(NewBatch::marker(marker(1, 1, 5), START)), Ok(1));
    rig.restart(Shutdown::Killed);
    assert_eq!(rig.try_append(in_transaction(1, 0, 1, "k")), Err(InvalidProducerEpoch));
    assert_eq!(rig.try_append(NewBatch::marker(marker(1, 0, 5), START)), Err(InvalidProducerEpoch));
    assert_eq!(rig.try_append(NewBatch::marker(marker(1, 1, 4), START)), Err(TransactionCoordinatorFenced));
    assert_eq!(rig.try_append(in_transaction(1, 1, 1, "k")), Err(OutOfOrderSequenceNumber));
    assert_eq!(rig.try_append(in_transaction(1, 1, 0, "k")), Ok(2));
    rig.pass(30 * HOUR);
    assert_eq!(rig.log.last_stable_offset(3), 2);
}

#[test]
fn a_marker_during_verification_stops_the_batch() {
    let mut rig = Rig::new(defaults());
    let header = in_transaction(1, 0, 0, "k").header;
    let check =
        |rig: &Rig, started| rig.log.producers().check_verification(&header, started).map_err(|it| it.error);
    let before_marker = rig.log.start_verification(&header, START);
    assert!(before_marker.is_needed());
    assert_eq!(check(&rig, before_marker), Ok(()));
    rig.end(1, false);
    assert_eq!(check(&rig, before_marker), Err(InvalidTxnState));

    rig.write(1, "k");
    let while_open = rig.log.start_verification(&header, START);
    assert!(!while_open.is_needed());
    rig.end(1, true);
    assert_eq!(check(&rig, while_open), Err(InvalidTxnState));
}

#[test]
fn a_second_batch_cannot_overtake_one_whose_verification_failed() {
    let mut rig = Rig::new(defaults());
    let [first, second] = [0, 1].map(|sequence| in_transaction(1, 0, sequence, "k"));
    rig.log.start_verification(&first.header, START);
    rig.log.start_verification(&second.header, START);
    assert_eq!(rig.try_append(second.clone()), Err(OutOfOrderSequenceNumber));
    assert_eq!([first, second].map(|batch| rig.try_append(batch)), [Ok(0), Ok(1)]);
}

#[test]
fn compaction_lets_no_aborted_or_open_record_replace_a_committed_one() {
    let config =
        LogConfig { compact: true, delete: false, min_cleanable_dirty_ratio: 0.0, ..small_segments() };
    let mut rig = interleaved(config);
    rig.fill(6);
    rig.pass(HOUR);
    assert_eq!(rig.offsets()[..2], [1, 7]);
    assert_eq!(rig.committed_offsets(), [1]);

    rig.end(3, true);
    rig.fill(3);
    rig.pass(HOUR);
    assert_eq!(rig.committed_offsets()[0], 7);
}

#[test]
fn a_marker_goes_a_while_after_its_records_and_its_producer() {
    let config = LogConfig { compact: true, delete: false, min_cleanable_dirty_ratio: 0.0, ..defaults() };
    let mut rig = Rig::new(config);
    for (id, committed) in [(1, true), (2, false), (3, true)] {
        rig.write(id, "a");
        rig.end(id, committed);
    }
    let markers = |rig: &mut Rig| {
        let mut copy = Rig::new(config);
        copy.copy_from(rig);
        assert_eq!(copy.log.last_stable_offset(copy.log.end_offset()), copy.log.end_offset());
        assert_eq!(copy.committed_offsets()[0], 4);
        let all = copy.read_from(0, 1 << 20).0;
        all.iter().filter_map(|record| record.marker).map(|marker| marker.producer_id).collect::<Vec<_>>()
    };
    rig.fill(4);
    rig.log.roll().unwrap();
    rig.pass(HOUR);
    assert_eq!(markers(&mut rig), [1, 2, 3]);
    rig.fill(4);
    rig.log.roll().unwrap();
    rig.pass(DAY);
    assert_eq!(markers(&mut rig), [1, 2, 3]);
    rig.pass(DAY);
    assert_eq!(markers(&mut rig), [3]);
}
