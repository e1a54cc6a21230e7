//! Markers, locks, and the placing of partitions.

use std::time::{Duration, Instant};

use super::super::{Folder, file};
use super::*;

#[track_caller]
fn wait_for_deletion(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "the folder is still there");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_data_folder_is_locked_and_keeps_its_cluster_id() {
    let root = TempDir::new().unwrap();
    let path = root.path().join("made/on demand");
    let folder = Folder::claim_data(&path).unwrap();
    assert!(Folder::claim_data(&path).unwrap_err().to_string().contains("in use"));
    let id = folder.cluster_id();
    drop(folder);
    assert_eq!(Folder::claim_data(&path).unwrap().cluster_id(), id);
}

#[test]
fn a_foreign_folder_is_refused_untouched() {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("meta.properties"), "node.id=1").unwrap();
    assert!(Folder::claim_data(root.path()).unwrap_err().to_string().contains("not a broker-sim folder"));
    assert!(store_in(&[root.path().to_owned()], Arc::default()).is_err());
    assert_eq!(file::names_in(root.path()).unwrap(), ["meta.properties"]);
}

#[test]
fn another_version_broker_or_cluster_is_refused_by_name() {
    let (root, id) = (TempDir::new().unwrap(), Uuid::new_v4());
    drop(Folder::claim_log(root.path(), 1, id).unwrap());
    let api_error = |broker, id| Folder::claim_log(root.path(), broker, id).unwrap_err().to_string();
    assert!(api_error(2, id).ends_with("holds the logs of broker 1, not the logs of broker 2"));
    assert!(api_error(1, Uuid::new_v4()).contains("another cluster"));
    let marker = root.path().join("broker-sim.properties");
    fs::write(&marker, fs::read_to_string(&marker).unwrap().replace("version=1", "version=2")).unwrap();
    assert!(api_error(1, id).contains("format version 2"));
}

#[test]
fn partitions_spread_over_the_folders_and_are_found_again() {
    let root = TempDir::new().unwrap();
    let folders = [root.path().join("a"), root.path().join("b")];
    let place = |store: &LogStore, index| {
        let log = store.open_log("my-topic-1", index, TOPIC_ID, defaults(), START).unwrap();
        folders.iter().position(|folder| log.path() == folder.join(format!("my-topic-1-{index}"))).unwrap()
    };
    let store = store_in(&folders, Arc::default()).unwrap();
    assert_eq!([0, 1, 2].map(|index| place(&store, index)), [0, 1, 0]);
    store.release();
    assert!(store.open_log("late", 0, TOPIC_ID, defaults(), START).is_err());

    let store = store_in(&folders, Arc::default()).unwrap();
    assert_eq!([2, 1].map(|index| place(&store, index)), [0, 1]);
    store.remove("my-topic-1", 1).unwrap();
    assert_eq!(store.stored(), [("my-topic-1".to_owned(), 0), ("my-topic-1".to_owned(), 2)]);
    wait_for_deletion(|| file::names_in(&folders[1]).unwrap() == ["broker-sim.properties"]);
}

#[test]
fn a_deletion_that_a_crash_interrupted_is_finished_and_nothing_else_is_deleted() {
    let root = TempDir::new().unwrap();
    let open = || store_in(&[root.path().to_owned()], Arc::default()).unwrap();
    drop(open());
    let (ours, theirs) = (root.path().join(format!("{TOPIC_ID}.deleted")), root.path().join("notes.deleted"));
    fs::create_dir_all(ours.join("inner")).unwrap();
    fs::write(&theirs, "").unwrap();
    let _store = open();
    wait_for_deletion(|| !ours.exists());
    assert!(theirs.exists());
}

#[test]
fn a_new_topic_does_not_inherit_the_records_of_its_name() {
    let mut rig = Rig::filled(defaults(), 3);
    rig.stop();
    assert_eq!(rig.store.open_log("t", 0, Uuid::new_v4(), defaults(), START).unwrap().end_offset(), 0);
}

#[test]
fn no_topic_name_leads_out_of_the_folder() {
    let rig = Rig::new(defaults());
    for name in ["../out", "/absolute", "a/b", "a\\b", "nul\0", ""] {
        assert!(
            matches!(rig.store.open_log(name, 0, TOPIC_ID, defaults(), START), Err(Error::Invalid(_))),
            "{name}"
        );
    }
    for name in ["..", &"x".repeat(249)] {
        let log = rig.store.open_log(name, 99_999, TOPIC_ID, defaults(), START).unwrap();
        assert_eq!(
            log.path().canonicalize().unwrap().parent(),
            rig.log.path().canonicalize().unwrap().parent()
        );
        rig.store.remove(name, 99_999).unwrap();
    }
}

#[test]
fn a_durable_log_flushes_a_rolled_segment_in_a_maintenance_task() {
    let root = TempDir::new().unwrap();
    let (cluster_id, folders) = (Uuid::nil(), vec![root.path().to_owned()]);
    let options = StoreOptions { broker: 0, cluster_id, folders, durable: true, faults: Arc::default() };
    let mut rig = Rig::new(small_segments());
    rig.store = LogStore::open(options).unwrap();
    rig.reopen().unwrap();
    rig.fill(4);
    let task = rig.log.maintain(4, rig.now).unwrap();
    assert!(rig.log.maintain(4, rig.now).is_none());
    assert_eq!(rig.log.checkpoint.sealed_below, 0);
    rig.log.finish(task.run());
    assert_eq!((rig.log.checkpoint.sealed_below, rig.log.checkpoint.synced_below), (3, 3));
}
