//! Appending, reading, rolling, flushing, trimming and idempotence.

use kafka_protocol::ResponseError::*;

use super::*;

#[test]
fn segments_roll_by_size_by_age_and_by_index_size() {
    assert_eq!(Rig::filled(small_segments(), 7).segments(), [0, 3, 6]);

    let mut rig = Rig::filled(LogConfig { segment_ms: HOUR, ..defaults() }, 2);
    rig.log.append(batch_of(START, &[("by the clock", None)]), 0, START + 2 * HOUR).unwrap();
    rig.log.append(batch_of(START + 2 * HOUR, &[("by its timestamp", None)]), 0, START + 2 * HOUR).unwrap();
    assert_eq!(rig.segments(), [0, 2, 3]);

    let config = LogConfig { segment_index_bytes: 48, index_interval_bytes: 1, ..defaults() };
    assert_eq!(Rig::filled(config, 9).segments(), [0, 4, 8]);
}

#[test]
fn a_batch_larger_than_a_segment_is_refused() {
    let mut rig = Rig::new(small_segments());
    assert_eq!(
        code_of(rig.log.append(batch_of(START, &[(&"k".repeat(300), None)]), 0, START)),
        RecordListTooLarge
    );
}

#[test]
fn a_read_returns_whole_batches_within_its_limits() {
    let mut rig = Rig::filled(LogConfig { index_interval_bytes: 200, ..defaults() }, 1000);
    let size = BATCH_BYTES as usize;
    let mut read = |offset, below, max_bytes, at_least_one| {
        let fetched = rig.log.read(offset, below, max_bytes, at_least_one).unwrap();
        assert_eq!(fetched.bytes.len() as i64, (fetched.next_offset - offset) * size as i64);
        fetched.next_offset
    };
    for offset in 0..990 {
        assert_eq!(read(offset, 1000, 8 * size - 1, false), offset + 7);
        assert_eq!(read(offset, offset + 5, usize::MAX, false), offset + 5);
    }
    assert_eq!((read(5, 1000, 1, true), read(5, 1000, 1, false), read(9, 5, 999, true)), (6, 5, 9));
    assert_eq!(read(1000, 1000, 999, true), 1000);
    assert_eq!(code_of(rig.log.read(1001, 1001, 999, true)), OffsetOutOfRange);
    assert_eq!(code_of(rig.log.read(-1, 1000, 999, true)), OffsetOutOfRange);
}

#[test]
fn a_read_uses_the_index_and_does_not_walk_from_the_start() {
    let mut rig = Rig::filled(defaults(), 10_000);
    rig.edit(0, names::LOG, |bytes| bytes[..4000 * BATCH_BYTES as usize].fill(0));
    assert_eq!(rig.read_from(4100, 1 << 20).0.len(), 5900);
    assert_eq!(rig.log.find_timestamp(START + 5001).unwrap().unwrap().offset, 5000);
}

#[test]
fn a_power_loss_takes_what_no_count_time_or_roll_has_flushed() {
    let survivors = |config, wait_ms| {
        let mut rig = Rig::filled(config, 7);
        rig.pass(wait_ms);
        rig.restart(Shutdown::PowerLoss);
        rig.records().len()
    };
    assert_eq!(survivors(defaults(), HOUR), 0);
    assert_eq!(survivors(LogConfig { flush_messages: 5, ..defaults() }, 0), 5);
    assert_eq!(survivors(LogConfig { flush_ms: 1000, ..defaults() }, 900), 0);
    assert_eq!(survivors(LogConfig { flush_ms: 1000, ..defaults() }, 1000), 7);
    assert_eq!(survivors(small_segments(), 0), 6);
}

#[test]
fn a_full_disk_refuses_writes_and_serves_reads() {
    let mut rig = Rig::filled(defaults(), 2);
    rig.faults.change(0, |faults| faults.disk_full = true);
    assert_eq!(code_of(rig.log.append(batch_of(START, &[("k", None)]), 0, START)), KafkaStorageError);
    assert_eq!(rig.offsets(), [0, 1]);
    rig.faults.heal(0);
    rig.fill(1);
    assert_eq!(rig.offsets(), [0, 1, 2]);
}

#[test]
fn retention_by_time_takes_whole_replicated_segments_and_at_last_the_active_one() {
    let mut rig = Rig::filled(small_segments(), 7);
    rig.pass(167 * HOUR);
    assert_eq!(rig.segments(), [0, 3, 6]);
    assert!(rig.log.maintain(5, rig.now + 2 * HOUR).is_none());
    assert_eq!((rig.log.start_offset(), rig.segments()), (3, vec![3, 6]));
    rig.pass(3 * HOUR);
    rig.restart(Shutdown::Killed);
    assert_eq!((rig.log.start_offset(), rig.log.end_offset(), rig.segments()), (7, 7, vec![7]));
    assert_eq!(rig.log.last_epoch(), Some(0));
}

#[test]
fn retention_by_size_never_goes_below_the_size() {
    let config = LogConfig { retention_bytes: Some(5 * BATCH_BYTES), ..small_segments() };
    let mut rig = Rig::filled(config, 10);
    rig.pass(HOUR);
    assert_eq!(rig.segments(), [3, 6, 9]);
    let mut compact_only = Rig::filled(LogConfig { delete: false, ..config }, 10);
    compact_only.pass(1000 * HOUR);
    assert_eq!(compact_only.log.start_offset(), 0);
}

#[test]
fn a_start_inside_a_batch_holds_over_a_crash_and_on_a_new_copy() {
    let mut rig = Rig::filled(small_segments(), 3);
    rig.put(&[("a", None), ("b", None), ("c", None)]);
    rig.log.delete_before(4).unwrap();
    rig.restart(Shutdown::Killed);
    assert_eq!((rig.segments(), rig.offsets()), (vec![3], vec![4, 5]));
    assert_eq!(code_of(rig.log.read(3, 6, 999, true)), OffsetOutOfRange);
    assert_eq!(rig.log.find_timestamp(0).unwrap().unwrap().offset, 4);

    let mut copy = Rig::new(small_segments());
    copy.log.restart_at(4).unwrap();
    copy.copy_from(&mut rig);
    copy.restart(Shutdown::Killed);
    assert_eq!(copy.offsets(), [4, 5]);
}

#[test]
fn deleted_records_stay_deleted_when_a_power_loss_takes_the_rest() {
    let mut rig = Rig::filled(defaults(), 5);
    rig.log.delete_before(3).unwrap();
    rig.restart(Shutdown::PowerLoss);
    assert_eq!((rig.log.start_offset(), rig.log.end_offset()), (3, 3));
}

#[test]
fn epochs_say_where_they_end() {
    let mut rig = Rig::new(small_segments());
    assert_eq!((rig.log.last_epoch(), rig.log.end_of_epoch(3)), (None, (3, 0)));
    for epoch in [2, 2, 5, 5, 5, 6] {
        rig.log.append(batch_of(START, &[("k", None)]), epoch, START).unwrap();
    }
    let ends = [1, 2, 4, 5, 6, 9].map(|epoch| rig.log.end_of_epoch(epoch));
    assert_eq!(ends, [(1, 0), (2, 2), (2, 2), (5, 5), (6, 6), (6, 6)]);
    assert_eq!(code_of(rig.log.append(batch_of(START, &[("k", None)]), 5, START)), FencedLeaderEpoch);
    rig.log.truncate_to(2, START).unwrap();
    assert_eq!((rig.log.last_epoch(), rig.segments()), (Some(2), vec![0]));
}

#[test]
fn a_producer_may_repeat_five_batches_and_skip_none() {
    let mut rig = Rig::new(small_segments());
    let pair = batch_of(START, &[("a", None), ("b", None)]);
    let send = |rig: &mut Rig, epoch, sequence| {
        let appended = rig.log.append(from_producer(&pair, 9, epoch, sequence), 0, START);
        appended.map(|appended| appended.base_offset).map_err(ResponseError::from)
    };
    let sequences = [i32::MAX - 4, i32::MAX - 2, i32::MAX, 1, 3, 5];
    assert_eq!(sequences.map(|sequence| send(&mut rig, 1, sequence)), [0, 2, 4, 6, 8, 10].map(Ok));
    rig.stop();
    rig.reopen().unwrap();
    assert_eq!(send(&mut rig, 1, sequences[1]), Ok(2));
    assert_eq!(send(&mut rig, 1, sequences[0]), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(&mut rig, 1, 8), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(&mut rig, 0, 7), Err(InvalidProducerEpoch));
    assert_eq!(send(&mut rig, 2, 7), Err(OutOfOrderSequenceNumber));
    assert_eq!(send(&mut rig, 2, 0), Ok(12));

    rig.log.truncate_to(10, START).unwrap();
    assert_eq!((send(&mut rig, 1, 3), send(&mut rig, 1, 5), rig.log.end_offset()), (Ok(8), Ok(10), 12));
    rig.pass(25 * HOUR);
    assert_eq!(send(&mut rig, 0, 77), Ok(12));
}

#[test]
fn a_closed_log_leaves_its_files_alone() {
    let mut rig = Rig::filled(small_segments(), 7);
    rig.log.close(Shutdown::Killed);
    assert_eq!(code_of(rig.log.append(batch_of(START, &[("k", None)]), 0, START)), KafkaStorageError);
    assert_eq!(code_of(rig.log.truncate_to(1, START)), KafkaStorageError);
    rig.pass(1000 * HOUR);
    rig.reopen().unwrap();
    assert_eq!(rig.records().len(), 7);
}

#[test]
fn large_batches_leave_a_file_of_exactly_their_length() {
    let mut rig = Rig::new(defaults());
    let values = ["a".repeat(900_000), "b".to_owned(), "c".repeat(200_000)];
    values.iter().for_each(|value| rig.put(&[("k", Some(value))]));
    assert_eq!(fs::metadata(rig.file(0, names::LOG)).unwrap().len(), rig.log.size_bytes());

    rig.restart(Shutdown::Killed);
    assert!(rig.records().into_iter().map(|record| record.value.unwrap()).eq(values));
}
