use support::Record;

use super::*;

/// Has the listener read four records that only the leader has, then gives the lead to a replica with one of them.
async fn truncate_under(rig: &Rig, restart: bool) -> RunningApp {
    let cluster = rig.kafka.cluster();
    rig.write(&["kept"]);
    let leader = cluster.partition(&rig.topic, 0).unwrap().leader.unwrap();
    let listener = || rig.listener().partitions([0]).handler(scripted);
    let mut app = rig.start(listener()).await;
    rig.commits(1).await;
    cluster.wait_in_sync(wait::DEADLINE).unwrap();

    // The group's offsets stay on the third broker, which holds no replica of the topic.
    let follower =
        *cluster.partition(&rig.topic, 0).unwrap().replicas.iter().find(|id| **id != leader).unwrap();
    cluster.kill(follower).unwrap();
    rig.write(&["lost"; 3]);
    rig.commits(4).await;
    if restart {
        app.handle().stop(ID).await.unwrap();
    }
    cluster.kill(leader).unwrap();
    cluster.restart(follower).unwrap();
    rig.write(&["new"; 5]);
    if restart {
        app = rig.start(listener()).await;
    }
    app
}

#[tokio::test]
async fn a_log_that_was_truncated_and_has_grown_again_skips_nothing() {
    for restart in [false, true] {
        let mut rig = rig_on(3, &[]);
        rig.topic = "unclean".to_owned();
        rig.kafka.create_topic(&rig.topic, 1, 2, &[("unclean.leader.election.enable", "true")]);
        let app = truncate_under(&rig, restart).await;
        rig.commits(6).await;
        assert_eq!(["kept", "lost", "new"].map(|value| rig.probe.count(value)), [1, 3, 5]);
        assert!(problem(&app, ProblemKind::Gap).await.contains("truncated"));
    }
}

#[tokio::test]
async fn the_gaps_that_compaction_leaves_stall_no_commit() {
    let mut rig = rig_on(1, &[]);
    rig.topic =
        rig.kafka.topic_with("compacted", 1, &[("cleanup.policy", "compact"), ("segment.ms", "1000")]);
    rig.write_keyed(&[("a", "old"), ("b", "b"), ("a", "old"), ("a", "old"), ("a", "a")]);
    rig.kafka.cluster().advance_time(Duration::from_secs(600)).unwrap();
    let later = rig.kafka.read(&rig.topic)[0].timestamp + 600_000;
    rig.kafka.write(&rig.topic, 0, [Record::new("c").with_key("c").with_timestamp(later)]);
    wait::equal("the records after compaction", 3, || {
        rig.kafka.cluster().advance_time(Duration::from_secs(60)).unwrap();
        rig.kafka.read(&rig.topic).len()
    });

    let app = rig.start(rig.listener().ordering(Ordering::Key).handler(scripted)).await;
    rig.commits(6).await;
    rig.partition_where(&app, |partition| partition.lag == Some(0)).await;
    assert_eq!((rig.probe.calls().len(), health(&app).problems), (3, vec![]));
}
