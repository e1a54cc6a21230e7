//! Starting again from the files: whole, torn, damaged or someone else's.

use std::fs;

use broker_sim::Cluster;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use tempfile::TempDir;
use wire::{Batch, text, wait};

use super::{NUMBERED_BATCH_BYTES, SMALL_SEGMENTS, client, read_numbered, segment_file, write_numbered};

fn ten_records(brokers: usize) -> Cluster {
    let builder = Cluster::builder().brokers(brokers);
    let cluster = builder.topic_with("log", 1, brokers as i32, [SMALL_SEGMENTS]).start().unwrap();
    write_numbered(&client(&cluster), "log", 0..10);
    cluster
}

#[test]
fn records_configs_epochs_producers_and_commits_survive_a_new_cluster() {
    let folder = TempDir::new().unwrap();
    let start = || Cluster::builder().brokers(2).data_dir(folder.path()).start().unwrap();
    let (cluster, retried, before);
    {
        cluster = start();
        let client = client(&cluster);
        client.create_topic("log", 1, 2, &[SMALL_SEGMENTS]);
        write_numbered(&client, "log", 0..5);
        cluster.move_leader("log", 0, 1 - cluster.partition("log", 0).unwrap().leader.unwrap()).unwrap();
        retried = Batch::new(["0005"]).with_producer(client.new_producer_id(), 0, 0);
        client.write_batch("log", 0, &retried);
        write_numbered(&client, "log", 6..14);
        client.delete_records("log", 0, 3);
        client.commit("group", "log", 0, 7, "note");
        before = cluster.records("log").unwrap();
    }
    cluster.shutdown();

    let cluster = start();
    let client = client(&cluster);
    assert_eq!(client.write_batch("log", 0, &retried), 5);
    assert_eq!(read_numbered(&client, "log"), Vec::from_iter(3..14));
    assert_eq!(cluster.records("log").unwrap(), before);
    assert!(before[0].leader_epoch < before[10].leader_epoch);
    assert_eq!(cluster.topic("log").unwrap().configs[SMALL_SEGMENTS.0], SMALL_SEGMENTS.1);
    assert_eq!(client.committed("group", "log", 0), Some(7));
    assert!(client.new_producer_id() > retried.producer_id);
}

#[test]
fn a_torn_tail_is_cut_and_copied_again() {
    let cluster = ten_records(2);
    let (log, index) =
        (segment_file(&cluster, "log", 0, 8, "log"), segment_file(&cluster, "log", 0, 4, "timeindex"));
    let whole = [&log, &index].map(|file| fs::read(file).unwrap());
    cluster.kill(0).unwrap();
    fs::write(&log, &whole[0][..whole[0].len() - 9]).unwrap();
    fs::remove_file(&index).unwrap();
    cluster.restart(0).unwrap();
    wait::equal("the files", whole, || [&log, &index].map(|file| fs::read(file).unwrap()));
}

#[test]
fn damage_in_the_active_segment_stops_the_start_by_file_and_position() {
    let cluster = ten_records(1);
    write_numbered(&client(&cluster), "log", 10..12);
    let log = segment_file(&cluster, "log", 0, 8, "log");
    cluster.kill(0).unwrap();
    let whole = fs::read(&log).unwrap();
    let mut damaged = whole.clone();
    damaged[2 * NUMBERED_BATCH_BYTES - 3] ^= 1;
    fs::write(&log, &damaged).unwrap();

    let error = cluster.restart(0).unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("{}: damaged at byte {NUMBERED_BATCH_BYTES}:", log.display())),
        "{error}"
    );
    assert_eq!(fs::read(&log).unwrap(), damaged);

    fs::write(&log, whole).unwrap();
    cluster.restart(0).unwrap();
    assert_eq!(read_numbered(&client(&cluster), "log").len(), 12);
}

#[test]
fn damage_under_a_running_broker_is_reported_and_not_served() {
    let cluster = ten_records(1);
    let log = segment_file(&cluster, "log", 0, 0, "log");
    let mut bytes = fs::read(&log).unwrap();
    bytes[3 * NUMBERED_BATCH_BYTES - 3] ^= 1;
    fs::write(&log, bytes).unwrap();

    let fetch = |offset| {
        let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text("log")).with_partitions(vec![partition]);
        let reply = client(&cluster).any_broker().call(12, &FetchRequest::default().with_topics(vec![topic]));
        let found = reply.unwrap().responses.remove(0).partitions.remove(0);
        (found.error_code, found.records.unwrap().len() / NUMBERED_BATCH_BYTES)
    };
    assert_eq!([fetch(0), fetch(2), fetch(8)], [(0, 2), (ResponseError::CorruptMessage.code(), 0), (0, 2)]);
    let error = cluster.records("log").unwrap_err().to_string();
    assert!(
        error.contains(&format!("{}: damaged at byte {}:", log.display(), 2 * NUMBERED_BATCH_BYTES)),
        "{error}"
    );
}

#[test]
fn a_folder_that_is_in_use_or_not_ours_is_refused_untouched() {
    let cluster = Cluster::builder().start().unwrap();
    let error = Cluster::builder().data_dir(cluster.data_dir()).start().unwrap_err();
    assert!(error.to_string().contains("in use"), "{error}");

    let foreign = TempDir::new().unwrap();
    fs::write(foreign.path().join("thesis.txt"), "the only copy").unwrap();
    let as_log_folder = Cluster::builder().config("log.dirs", foreign.path().to_str().unwrap());
    for builder in [Cluster::builder().data_dir(foreign.path()), as_log_folder] {
        let error = builder.brokers(1).start().unwrap_err();
        assert!(error.to_string().contains("not a broker-sim folder"), "{error}");
        assert_eq!(fs::read_dir(foreign.path()).unwrap().count(), 1);
    }
}
