use kafka_listen::CommitError;

use super::*;

/// Leaves offsets 0 and 2 done, and 1 and 3 not, then stops.
async fn leave_gaps(rig: &Rig) {
    rig.write_keyed(&[("a", "0"), ("b", "fail1"), ("c", "2"), ("d", "fail3"), ("e", "4")]);
    let app = rig.start(rig.listener().ordering(Ordering::Key).backoff(HOUR).handler(scripted)).await;
    wait::equal_async("the calls", 5, || rig.probe.calls().len()).await;
    app.shutdown().await.unwrap();
    assert_eq!(rig.committed(), Some(1));
    rig.probe.release();
}

async fn handled_after_a_restart(rig: &Rig) -> Vec<String> {
    let before = rig.probe.calls().len();
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(5).await;
    rig.probe.calls().split_off(before)
}

#[tokio::test]
async fn work_finished_beyond_a_gap_is_not_repeated() {
    let rig = Rig::new(1);
    leave_gaps(&rig).await;
    assert_eq!(handled_after_a_restart(&rig).await, ["fail1", "fail3"]);
    let metadata = &rig.kafka.commits(&rig.group, &rig.topic)[&0].metadata;
    assert!(
        matches!(metadata.split(' ').collect::<Vec<_>>()[..], ["kl2", _, "5"]),
        "no map is left: {metadata}"
    );
}

#[tokio::test]
async fn a_reset_wins_even_if_it_carries_the_metadata_along() {
    let rig = Rig::new(1);
    leave_gaps(&rig).await;
    let metadata = rig.kafka.commits(&rig.group, &rig.topic)[&0].metadata.clone();
    assert_ne!(metadata, "");
    rig.kafka.commit(&rig.group, &rig.topic, 0, 0, &metadata);
    assert_eq!(handled_after_a_restart(&rig).await, ["0", "fail1", "2", "fail3", "4"]);
}

#[tokio::test]
async fn metadata_of_the_first_format_is_still_read() {
    let rig = Rig::new(1);
    rig.write(&["0", "1", "2", "3", "4"]);
    let epoch = rig.kafka.describe_topic(&rig.topic).unwrap().partitions[0].leader_epoch;
    rig.kafka.commit(&rig.group, &rig.topic, 0, 1, &format!("kl1 1 5 {epoch} I"));
    assert_eq!(handled_after_a_restart(&rig).await, ["1", "3"]);
}

#[tokio::test]
async fn metadata_of_another_tool_is_ignored() {
    let rig = Rig::new(1);
    leave_gaps(&rig).await;
    rig.kafka.commit(&rig.group, &rig.topic, 0, 1, "bgAAAAEAAAAB");
    assert_eq!(handled_after_a_restart(&rig).await, ["fail1", "2", "fail3", "4"]);
}

#[tokio::test]
async fn acknowledgments_in_any_order_never_commit_past_an_unsettled_record() {
    let rig = Rig::new(1);
    rig.write(&["0", "1", "2"]);
    let _app = rig.start(rig.listener().handler(keep_ack)).await;
    rig.probe.ack_of("2").await.commit().await.unwrap();
    let stored = rig.kafka.commits(&rig.group, &rig.topic).remove(&0).unwrap();
    assert_eq!(stored.offset, 0);
    assert!(stored.metadata.contains(" 0 3 "), "it describes offsets 0 to 2: {}", stored.metadata);
    assert!(stored.leader_epoch >= 0);

    rig.probe.ack_of("0").await.commit().await.unwrap();
    assert_eq!(rig.committed(), Some(1));
    let last = rig.probe.ack_of("1").await;
    std::thread::spawn(|| last.acknowledge());
    rig.commits(3).await;
}

#[tokio::test]
async fn an_acknowledgment_from_an_earlier_assignment_changes_nothing() {
    let rig = Rig::new(1);
    rig.write(&["0", "1"]);
    let app = rig
        .start_with(rig.kafka.config().set("drain_timeout", "10ms"), rig.listener().handler(keep_ack))
        .await;
    let (old_first, old_second) = (rig.probe.ack_of("0").await, rig.probe.ack_of("1").await);
    // That of the start. After the drain, it would have only a second.
    rig.commits(0).await;
    app.handle().stop(ID).await.unwrap();
    app.handle().start(ID).await.unwrap();

    let second = rig.probe.ack_of("1").await;
    assert_eq!(old_first.commit().await, Err(CommitError::Revoked));
    drop(old_second);
    second.commit().await.unwrap();
    assert_eq!(rig.committed(), Some(0));
    rig.probe.ack_of("0").await.commit().await.unwrap();
    assert_eq!(rig.committed(), Some(2));
    assert_eq!(rig.probe.calls(), ["0", "1", "0", "1"]);
}

#[tokio::test]
async fn no_more_is_handed_out_than_the_metadata_can_describe() {
    const RECORDS: usize = 40_000;
    let rig = Rig::new(1);
    for from in (0..RECORDS).step_by(5000) {
        rig.kafka.write(
            &rig.topic,
            0,
            (from..from + 5000).map(|n| Record::new(if n % 6 == 0 { "fail" } else { "ok" })),
        );
    }
    let listener = || rig.listener().ordering(Ordering::None).backoff(HOUR);
    let quietly = |value: String, State(probe): State<Probe>, ack: Acknowledgment| async move {
        probe.note(&value);
        if value == "ok" { ack.acknowledge() } else { ack.nack(HOUR) }
    };
    let app = rig.start(listener().handler(quietly)).await;
    rig.probe.sees_at_least(4000, "fail").await;
    rig.partition_where(&app, |partition| partition.window_full).await;
    app.shutdown().await.unwrap();
    assert!(rig.probe.calls().len() < RECORDS);

    rig.probe.release();
    let _app = rig.start(listener().handler(scripted)).await;
    rig.commits(RECORDS as i64).await;
    assert_eq!(rig.probe.count("ok"), RECORDS - RECORDS.div_ceil(6));
}

#[tokio::test]
async fn a_commit_beyond_the_end_of_the_log_skips_nothing() {
    let rig = Rig::new(1);
    rig.write(&["0", "1"]);
    rig.kafka.commit(&rig.group, &rig.topic, 0, 50, "");
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.probe.sees(&["0", "1"]).await;
    rig.commits(2).await;
    assert!(problem(&app, ProblemKind::Gap).await.contains("from offset 50"));
}

#[tokio::test]
async fn records_that_were_deleted_unread_are_reported() {
    let rig = Rig::new(1);
    rig.write(&["0", "1", "2", "3", "4"]);
    rig.kafka.commit(&rig.group, &rig.topic, 0, 1, "");
    rig.kafka.delete_records(&rig.topic, 0, 3);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(5).await;
    assert_eq!(rig.probe.calls(), ["3", "4"]);
    assert!(problem(&app, ProblemKind::Gap).await.contains("offsets 1 to 2 were deleted"));
}

#[tokio::test]
async fn records_that_were_deleted_after_a_commit_of_zero_are_reported() {
    let rig = Rig::new(1);
    rig.write(&["0", "1", "2"]);
    rig.kafka.commit(&rig.group, &rig.topic, 0, 0, "");
    rig.kafka.delete_records(&rig.topic, 0, 2);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(3).await;
    let gap = health(&app).problem(ProblemKind::Gap).unwrap().to_string();
    assert!(gap.contains("offsets 0 to 1 were deleted"), "{gap}");
}

#[tokio::test]
async fn records_that_were_deleted_up_to_a_marker_are_reported() {
    let rig = Rig::new(1);
    let mut writer = rig.kafka.transactional(&unique("writer"));
    writer.write(&rig.topic, 0, ["0", "1", "2"]);
    writer.end(true);
    wait::equal("the end after the marker", 4, || rig.kafka.end_offset(&rig.topic, 0));
    rig.write(&["4"]);
    rig.kafka.commit(&rig.group, &rig.topic, 0, 1, "");
    rig.kafka.delete_records(&rig.topic, 0, 3);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(5).await;
    let gap = health(&app).problem(ProblemKind::Gap).unwrap().to_string();
    assert!(gap.contains("offsets 1 to 2 were deleted"), "{gap}");
}

#[tokio::test]
async fn a_new_group_on_a_trimmed_log_has_missed_nothing() {
    let rig = Rig::new(1);
    rig.write(&["0", "1"]);
    rig.kafka.delete_records(&rig.topic, 0, 2);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(2).await;
    rig.partition_where(&app, |partition| partition.lag == Some(0)).await;
    assert_eq!(health(&app).problems, []);
}

#[tokio::test]
async fn from_latest_applies_only_to_a_group_with_no_commits() {
    let rig = Rig::new(2);
    rig.write(&["old"]);
    let listener = || rig.listener().from(StartFrom::Latest).handler(scripted);
    rig.start(listener()).await.shutdown().await.unwrap();
    assert_eq!(rig.committed(), Some(1));

    rig.kafka.grow_topic(&rig.topic, 3);
    (0..3).for_each(|partition| rig.kafka.write(&rig.topic, partition, ["new"]));
    let _app = rig.start(listener()).await;
    rig.probe.sees(&["new"; 3]).await;
}

#[tokio::test]
async fn markers_and_aborted_records_leave_no_lag() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    let rig = Rig::new(1);
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", rig.kafka.bootstrap_servers()).set("transactional.id", unique("writer"));
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(wait::DEADLINE).unwrap();
    for value in ["first", "aborted", "second", "aborted"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&rig.topic).payload(value)).unwrap();
        producer.flush(wait::DEADLINE).unwrap();
        match value {
            "aborted" => producer.abort_transaction(wait::DEADLINE).unwrap(),
            _ => producer.commit_transaction(wait::DEADLINE).unwrap(),
        }
    }

    let app = rig.start(rig.listener().ordering(Ordering::Key).handler(scripted)).await;
    rig.commits(8).await;
    rig.partition_where(&app, |partition| partition.lag == Some(0)).await;
    assert_eq!(rig.probe.calls(), ["first", "second"]);
    assert_eq!(health(&app).problems, []);
}
