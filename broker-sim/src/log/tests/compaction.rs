//! Compaction, and crashes in the middle of it.

use super::*;

const MINUTE: i64 = 60_000;

fn compacting() -> LogConfig {
    LogConfig { compact: true, delete: false, ..small_segments() }
}

fn seal(rig: &mut Rig) {
    rig.log.roll().unwrap();
}

#[test]
fn the_last_record_of_each_key_keeps_its_offset() {
    let mut rig = Rig::new(compacting());
    rig.put(&[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))]);
    rig.put(&[("a", Some("2"))]);
    rig.put(&[("c", Some("2"))]);
    seal(&mut rig);
    rig.put(&[("b", Some("in the active segment"))]);
    let before = rig.records();
    rig.pass(MINUTE);
    assert_eq!(rig.records(), [1, 3, 4, 5].map(|offset| before[offset].clone()));
}

#[test]
fn a_tombstone_stays_for_its_time_and_then_goes_without_new_writes() {
    let mut rig = Rig::new(compacting());
    rig.put(&[("a", Some("1")), ("b", Some("1"))]);
    rig.put(&[("a", None)]);
    seal(&mut rig);
    let before = rig.records();
    rig.pass(MINUTE);
    rig.restart(Shutdown::Killed);
    rig.pass(23 * HOUR);
    assert_eq!(rig.records(), before[1..]);
    rig.pass(HOUR);
    assert_eq!(rig.offsets(), [1]);
    assert_eq!(rig.log.read(2, 3, 999, true).unwrap().next_offset, 3);
}

#[test]
fn small_segments_merge() {
    let mut rig = Rig::filled(compacting(), 10);
    rig.pass(MINUTE);
    rig.fill(3);
    rig.log.set_config(LogConfig { min_cleanable_dirty_ratio: 0.0, ..compacting() });
    rig.pass(MINUTE);
    assert_eq!((rig.segments(), rig.offsets()), (vec![0, 12], vec![11, 12]));
}

#[test]
fn the_lags_and_the_dirty_ratio_decide_when() {
    let mut rig = Rig::filled(LogConfig { min_compaction_lag_ms: HOUR, ..compacting() }, 4);
    rig.pass(HOUR - MINUTE);
    assert_eq!(rig.offsets(), [0, 1, 2, 3]);
    rig.pass(MINUTE);
    assert_eq!(rig.offsets(), [2, 3]);

    rig.log.set_config(LogConfig {
        min_cleanable_dirty_ratio: 0.9,
        max_compaction_lag_ms: 2 * HOUR,
        ..compacting()
    });
    rig.fill(3);
    rig.pass(MINUTE);
    assert_eq!(rig.offsets(), [2, 3, 4, 5, 6]);
    rig.pass(HOUR);
    assert_eq!(rig.offsets(), [5, 6]);
}

#[test]
fn more_keys_than_one_pass_holds_take_several() {
    let mut rig = Rig::new(LogConfig { compact: true, min_cleanable_dirty_ratio: 0.0, ..defaults() });
    let keys: Vec<_> = (0..120).map(|key| key.to_string()).collect();
    let records: Vec<_> = keys.iter().map(|key| (key.as_str(), Some("v"))).collect();
    rig.put(&records);
    rig.put(&records);
    seal(&mut rig);
    rig.pass(MINUTE);
    assert_eq!(rig.records().len(), 240);
    (0..4).for_each(|_| rig.pass(MINUTE));
    assert_eq!(rig.offsets(), Vec::from_iter(120..240));
}

#[test]
fn a_new_copy_learns_of_a_producer_whose_records_are_gone() {
    let mut rig = Rig::new(compacting());
    let batch = from_producer(&batch_of(START, &[("k", Some("old"))]), 4, 0, 0);
    rig.log.append(batch.clone(), 0, START).unwrap();
    rig.fill(6);
    rig.pass(MINUTE);
    let mut copy = Rig::new(compacting());
    copy.copy_from(&mut rig);
    copy.restart(Shutdown::Killed);
    assert_eq!(copy.offsets(), [5, 6]);
    assert_eq!(copy.log.append(batch, 0, START).unwrap().base_offset, 0);
}

#[test]
fn a_pass_is_thrown_away_if_the_log_changed_meanwhile() {
    let mut rig = Rig::filled(compacting(), 7);
    let done = rig.log.maintain(7, rig.now + MINUTE).unwrap().run();
    rig.log.truncate_to(4, rig.now).unwrap();
    rig.log.finish(done);
    assert_eq!(rig.offsets(), [0, 1, 2, 3]);
    assert!(fs::read_dir(rig.log.path()).unwrap().all(|entry| entry.unwrap().path().is_file()));
}

#[test]
fn recovery_finishes_a_swap_from_any_of_its_steps() {
    for already_deleted in [&[][..], &[3], &[3, 6]] {
        let mut rig = Rig::filled(compacting(), 10);
        rig.pass(0);
        rig.log.checkpoint.gaps_below = 9;
        rig.stop();
        let last_batch = &fs::read(rig.file(6, names::LOG)).unwrap()[2 * BATCH_BYTES as usize..];
        fs::write(rig.file(0, "swap-9"), last_batch).unwrap();
        fs::create_dir(rig.log.path().join("compacting-left-over")).unwrap();
        already_deleted.iter().for_each(|&offset| fs::remove_file(rig.file(offset, names::LOG)).unwrap());
        rig.reopen().unwrap();
        assert_eq!((rig.segments(), rig.offsets()), (vec![0, 9], vec![8, 9]));
        assert!(
            !rig.file(3, names::OFFSET_INDEX).exists()
                && !rig.log.path().join("compacting-left-over").exists()
        );
    }
}
