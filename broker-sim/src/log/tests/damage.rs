//! Torn tails are cut, indexes are rebuilt, and all other damage is reported.

use super::*;

const BATCH: usize = BATCH_BYTES as usize;

fn damage_at(rig: &Rig, base_offset: i64, position: usize) -> String {
    format!("{}: damaged at byte {position}:", rig.file(base_offset, names::LOG).display())
}

#[test]
fn a_tail_torn_at_any_byte_is_cut() {
    for kept in 1..BATCH {
        let mut rig = Rig::filled(small_segments(), 6);
        rig.log.close(Shutdown::Killed);
        rig.edit(3, names::LOG, |bytes| bytes.truncate(2 * BATCH + kept));
        rig.reopen().unwrap();
        rig.fill(2);
        assert_eq!(rig.offsets(), Vec::from_iter(0..7));
    }
}

#[test]
fn rubbish_after_the_last_batch_is_cut() {
    for filler in [0, 1, 2, 0xff] {
        let mut rig = Rig::filled(defaults(), 3);
        rig.stop();
        rig.edit(0, names::LOG, |bytes| bytes.resize(5000, filler));
        rig.reopen().unwrap();
        assert_eq!((rig.offsets(), rig.log.size_bytes()), (vec![0, 1, 2], 3 * BATCH_BYTES));
    }
}

#[test]
fn a_torn_batch_is_cut_even_if_its_value_holds_a_whole_batch() {
    let mut rig = Rig::filled(defaults(), 1);
    let inner = batch_of(START, &[("k", None)]);
    let inner =
        [&batch::Header { base_offset: 2, ..inner.header }.encode()[..], &inner.body, &[0; 50]].concat();
    let mut builder = BatchBuilder::new();
    builder.push(START, None, Some(&inner));
    rig.log.append(builder.finish(Codec::None), 0, START).unwrap();
    rig.log.close(Shutdown::Killed);
    rig.edit(0, names::LOG, |bytes| bytes.truncate(bytes.len() - 20));
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), [0]);
}

#[test]
fn any_wrong_byte_before_the_tail_stops_recovery_and_leaves_the_file() {
    let mut rig = Rig::filled(defaults(), 3);
    rig.log.close(Shutdown::Killed);
    for (at, bit) in (BATCH..2 * BATCH).flat_map(|at| [(at, 0x01), (at, 0x80)]) {
        rig.edit(0, names::LOG, |bytes| bytes[at] ^= bit);
        let error = rig.reopen().expect_err(&format!("byte {at}")).to_string();
        // An epoch that is too high shows only at the next batch.
        let is_epoch =
            (BATCH + 12..BATCH + 16).contains(&at) && error.starts_with(&damage_at(&rig, 0, 2 * BATCH));
        assert!(is_epoch || error.starts_with(&damage_at(&rig, 0, BATCH)), "byte {at}: {error}");
        rig.edit(0, names::LOG, |bytes| bytes[at] ^= bit);
    }
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), [0, 1, 2]);
}

#[test]
fn a_flushed_last_batch_is_not_taken_for_a_torn_one() {
    let mut rig = Rig::filled(defaults(), 2);
    rig.stop();
    for at in [7, 10, 16, 18, BATCH - 1] {
        rig.edit(0, names::LOG, |bytes| bytes[BATCH + at] ^= 1);
        assert!(rig.reopen().unwrap_err().to_string().starts_with(&damage_at(&rig, 0, BATCH)), "byte {at}");
        rig.edit(0, names::LOG, |bytes| bytes[BATCH + at] ^= 1);
    }
}

#[test]
fn any_wrong_byte_in_an_old_segment_is_reported_and_not_served() {
    let mut rig = Rig::filled(small_segments(), 7);
    let before = rig.records();
    rig.stop();
    for at in BATCH..2 * BATCH {
        rig.edit(0, names::LOG, |bytes| bytes[at] ^= 1);
        rig.reopen().unwrap();
        let (served, error) = rig.read_from(0, 1 << 20);
        assert_eq!(served, before[..1], "byte {at}");
        assert!(error.unwrap().to_string().starts_with(&damage_at(&rig, 0, BATCH)), "byte {at}");
        assert_eq!(rig.read_from(2, 1 << 20).0, before[2..], "byte {at}");
        rig.edit(0, names::LOG, |bytes| bytes[at] ^= 1);
    }
}

#[test]
fn file_records_give_the_same_bytes_again_or_fail() {
    let mut rig = Rig::filled(defaults(), 3);
    let fetched = rig.log.read(1, 3, 1 << 20, true).unwrap();
    let file_records = fetched.file_records().unwrap();
    assert_eq!((file_records.len(), file_records.read().unwrap()), (2 * BATCH, fetched.bytes.to_vec()));

    rig.log.truncate_to(2, START).unwrap();
    assert!(file_records.read().is_err());
    rig.put(&[("other", Some(&"x".repeat(BATCH)))]);
    assert!(file_records.read().is_err());
}

#[test]
fn a_missing_or_shortened_segment_is_reported() {
    let mut rig = Rig::filled(small_segments(), 10);
    rig.stop();
    rig.edit(6, names::LOG, |bytes| bytes.truncate(BATCH));
    assert!(rig.reopen().unwrap_err().to_string().starts_with(&damage_at(&rig, 6, BATCH)));
    fs::remove_file(rig.file(3, names::LOG)).unwrap();
    assert!(
        rig.reopen().unwrap_err().to_string().ends_with("ends before offset 3, but the next one starts at 6")
    );
}

#[test]
fn cutting_at_the_damage_by_hand_lets_the_log_start() {
    let mut rig = Rig::filled(small_segments(), 10);
    rig.stop();
    rig.edit(3, names::LOG, |bytes| bytes.truncate(BATCH));
    [6, 9].into_iter().for_each(|offset| fs::remove_file(rig.file(offset, names::LOG)).unwrap());
    rig.reopen().unwrap();
    assert_eq!((rig.offsets(), rig.log.saved_high_watermark()), (vec![0, 1, 2, 3], 4));
}

#[test]
fn indexes_and_histories_are_made_again() {
    type Harm = fn(&mut Vec<u8>);
    let harms: [Harm; 5] = [
        Vec::clear,
        |it| it.fill(0xee),
        |it| it.truncate(it.len() / 2 + 1),
        |it| it[3] ^= 1,
        |it| it[7] ^= 1,
    ];
    let config = LogConfig { segment_bytes: 20 * BATCH_BYTES, ..small_segments() };
    for (harm, extension) in
        harms.iter().flat_map(|harm| names::SEGMENT_FILES[1..].iter().map(move |it| (harm, it)))
    {
        let mut rig = Rig::filled(config, 50);
        rig.stop();
        let history = rig.log.history.clone();
        rig.edit(20, extension, harm);
        // An active segment has no such list until something is aborted.
        if *extension != names::ABORTED {
            rig.edit(40, extension, harm);
        }
        rig.reopen().unwrap();
        assert_eq!(rig.log.history, history);
        for offset in 0..50 {
            assert_eq!(rig.log.read(offset, 50, 1, true).unwrap().next_offset, offset + 1);
            assert_eq!(rig.log.find_timestamp(START + 1 + offset).unwrap().unwrap().offset, offset);
        }
    }
}

#[test]
fn deleted_indexes_come_back_the_same() {
    let mut rig = Rig::filled(small_segments(), 9);
    rig.stop();
    let files =
        [0, 6].map(|offset| [rig.file(offset, names::OFFSET_INDEX), rig.file(offset, names::TIME_INDEX)]);
    for file in files.as_flattened() {
        let before = fs::read(file).unwrap();
        fs::remove_file(file).unwrap();
        rig.reopen().unwrap();
        assert!(!before.is_empty() && fs::read(file).unwrap() == before, "{}", file.display());
    }
}

#[test]
fn a_damaged_checkpoint_is_reported_unless_the_log_was_never_written() {
    let mut rig = Rig::new(defaults());
    let checkpoint = rig.log.path().join(names::CHECKPOINT);
    fs::write(&checkpoint, "").unwrap();
    rig.reopen().unwrap();
    rig.fill(1);
    fs::write(
        &checkpoint,
        fs::read_to_string(&checkpoint).unwrap().replace("start_offset\":0", "start_offset\":1"),
    )
    .unwrap();
    assert!(rig.reopen().unwrap_err().to_string().starts_with(&checkpoint.display().to_string()));
}
