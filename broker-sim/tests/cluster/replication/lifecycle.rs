//! Starting and dropping whole clusters.

use std::fs;
use std::net::TcpListener;

use super::*;

#[test]
fn a_cluster_carries_on_from_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Cluster::builder().data_dir(folder.path());
    let rig = Rig::of(builder.clone().brokers(3).topic_with(TOPIC, 1, 3, [("retention.ms", "-1")]));
    rig.write(&["a"]);
    rig.move_leader(TOPIC, 0, 2).unwrap();
    let (before, producer) = (rig.state(), rig.client.new_producer_id());
    drop(rig);

    let rig = Rig::of(builder.topic(TOPIC, 9, 1));
    let topic = rig.topic(TOPIC).unwrap();
    assert_eq!((rig.brokers().len(), topic.partitions.len(), &*topic.configs["retention.ms"]), (3, 1, "-1"));
    assert_eq!((rig.state().leader, rig.state().isr), (before.leader, before.isr));
    assert!(rig.state().leader_epoch > before.leader_epoch);
    assert!(rig.client.new_producer_id() > producer);
    assert_eq!(rig.values(), ["a"]);
}

#[test]
fn after_a_restart_of_everything_a_replica_that_lost_its_files_cannot_lead() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Cluster::builder().brokers(3).topic(TOPIC, 1, 3).data_dir(folder.path());
    let rig = Rig::of(builder.clone());
    rig.write(&["a"]);
    let leaders_folder = rig.copy(0).path;
    drop(rig);
    fs::remove_dir_all(leaders_folder).unwrap();

    let rig = Rig::of(builder);
    assert_eq!(rig.state().leader, Some(1));
    rig.await_isr(&[0, 1, 2]);
    assert_eq!(rig.values_on(0), ["a"]);
}

#[test]
fn half_written_metadata_is_dropped_and_damaged_or_missing_metadata_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Cluster::builder().data_dir(folder.path());
    Rig::of(builder.clone().topic(TOPIC, 1, 1)).write(&["a"]);
    let path = folder.path().join("metadata.log");
    let whole = fs::read_to_string(&path).unwrap();

    fs::write(&path, whole.replace(TOPIC, "evince")).unwrap();
    assert_fails(builder.clone().start(), "metadata.log: the line at byte");
    fs::remove_file(&path).unwrap();
    assert_fails(builder.clone().start(), "holds events-0, but the cluster's metadata has no broker 0");

    fs::write(&path, format!("{whole}0badf00d [{{\"topic_del")).unwrap();
    assert_eq!(Rig::of(builder).values(), ["a"]);
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    assert_fails(Cluster::builder().port(address.port()).start(), &format!("cannot listen on {address}"));
}

#[tokio::test]
async fn a_cluster_can_be_run_from_a_single_threaded_runtime() {
    let rig = Rig::new();
    rig.write(&["a"]);
    rig.restart(0).unwrap();
    assert_eq!(rig.values(), ["a"]);
}
