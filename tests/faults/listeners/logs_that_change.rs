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

/// A rig whose topic has two replicas, of which only the leader is up. The third broker keeps the group's offsets.
struct Diverging {
    rig: Rig,
    leader: i32,
    follower: i32,
}

impl Diverging {
    /// Both replicas get `kept` records, and then only the leader gets `lost` more.
    fn new(kept: usize, lost: usize) -> Self {
        let mut rig = rig_on(3, &[]);
        rig.topic = "unclean".to_owned();
        rig.kafka.create_topic(&rig.topic, 1, 2, &[("unclean.leader.election.enable", "true")]);
        rig.write(&vec!["kept"; kept]);
        rig.kafka.coordinator(&rig.group);
        let cluster = rig.kafka.cluster();
        cluster.wait_in_sync(wait::DEADLINE).unwrap();
        let partition = cluster.partition(&rig.topic, 0).unwrap();
        let leader = partition.leader.unwrap();
        let follower = partition.replicas.into_iter().find(|id| *id != leader).unwrap();
        cluster.kill(follower).unwrap();
        rig.write(&vec!["lost"; lost]);
        Self { rig, leader, follower }
    }

    fn truncate(&self) {
        self.rig.kafka.cluster().kill(self.leader).unwrap();
        self.rig.kafka.cluster().restart(self.follower).unwrap();
    }
}

#[tokio::test]
async fn a_log_that_was_truncated_while_the_service_was_stopped_skips_nothing() {
    for (from, new) in [(StartFrom::Earliest, 30), (StartFrom::Earliest, 10), (StartFrom::Latest, 30)] {
        let diverging = Diverging::new(10, 10);
        let rig = &diverging.rig;
        let app = rig.start(rig.listener().from(from).handler(scripted)).await;
        rig.commits(20).await;
        app.shutdown().await.unwrap();

        diverging.truncate();
        rig.write(&vec!["new"; new]);
        let app = rig.start(rig.listener().from(from).handler(scripted)).await;
        assert!(problem(&app, ProblemKind::Gap).await.contains("truncated"));
        rig.commits(10 + new as i64).await;
        rig.probe.sees_at_least(new, "new").await;
    }
}

#[tokio::test]
async fn a_truncation_beyond_the_listeners_position_skips_nothing_that_was_prefetched() {
    for new in [0, 5] {
        let diverging = Diverging::new(50, 50);
        let rig = &diverging.rig;
        let config = rig.kafka.config().set("listener.max_unsettled", 4);
        let app = rig.start_with(config, rig.listener().handler(keep_ack)).await;
        rig.partition_where(&app, |partition| partition.window_full && partition.lag == Some(100)).await;

        diverging.truncate();
        rig.write(&vec!["new"; new]);
        // The lag shows that librdkafka has gone back to where the logs diverge, and fetched from there.
        rig.partition_where(&app, |partition| partition.lag == Some(50 + new as i64)).await;
        let acknowledge_all = async {
            loop {
                tokio::select! {
                    ack = rig.probe.ack_of("kept") => ack.acknowledge(),
                    ack = rig.probe.ack_of("new") => ack.acknowledge(),
                }
            }
        };
        tokio::select! {
            () = acknowledge_all => {}
            () = rig.commits(50 + new as i64) => {}
        }
        assert_eq!(["kept", "new"].map(|value| rig.probe.count(value)), [50, new]);
    }
}

#[tokio::test]
async fn a_truncation_of_work_that_was_finished_beyond_the_commit_is_reported() {
    let diverging = Diverging::new(2, 3);
    let rig = &diverging.rig;
    let config = rig.kafka.config().set("drain_timeout", "10ms");
    let app = rig.start_with(config, rig.listener().handler(keep_ack)).await;
    for _ in 0..3 {
        rig.probe.ack_of("lost").await.commit().await.unwrap();
    }
    app.shutdown().await.unwrap();

    diverging.truncate();
    rig.write(&["new"; 5]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(7).await;
    assert_eq!(rig.probe.count("new"), 5);
    assert!(problem(&app, ProblemKind::Gap).await.contains("truncated"));
}

#[tokio::test]
async fn a_recreated_topic_is_read_though_its_leader_epoch_is_lower_than_the_old_ones() {
    let mut rig = rig_on(3, &[]);
    rig.topic = "moved".to_owned();
    let cluster = rig.kafka.cluster();
    rig.kafka.create_topic(&rig.topic, 1, 3, &[]);
    cluster.wait_in_sync(wait::DEADLINE).unwrap();
    (0..3).for_each(|broker| cluster.move_leader(&rig.topic, 0, broker).unwrap());
    rig.write(&["old"]);
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(1).await;

    rig.kafka.delete_topic(&rig.topic);
    rig.kafka.create_topic(&rig.topic, 1, 3, &[]);
    rig.write(&["new"; 2]);
    rig.probe.sees(&["old", "new", "new"]).await;
}
