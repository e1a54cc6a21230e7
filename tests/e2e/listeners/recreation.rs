//! Topics that are deleted and created again under a listener.

use super::*;

fn recreate(rig: &Rig, partitions: i32) {
    rig.kafka.delete_topic(&rig.topic);
    rig.kafka.create_topic(&rig.topic, partitions, -1, &[]);
}

#[tokio::test]
async fn a_recreated_topic_is_read_from_its_start_however_long_it_is() {
    for (fixed, new_records) in [(false, 1), (false, 5), (true, 1), (true, 5)] {
        let rig = Rig::new(1);
        rig.write(&["old"; 3]);
        let listener = if fixed { rig.listener().partitions([0]) } else { rig.listener() };
        let app = rig.start(listener.handler(scripted)).await;
        rig.commits(3).await;

        recreate(&rig, 1);
        let values: Vec<String> = (0..new_records).map(|n| format!("new {n}")).collect();
        rig.kafka.write(&rig.topic, 0, values.iter().map(Record::new));
        for value in &values {
            rig.probe.sees_at_least(1, value).await;
        }
        rig.commits(new_records).await;
        assert!(problem(&app, ProblemKind::Gap).await.contains("created again"));
    }
}

#[tokio::test]
async fn a_listener_that_stops_before_it_notices_leaves_no_commit_that_skips_records() {
    let rig = Rig::new(1);
    rig.write(&["old"; 100]);
    // With its window and its queue full, it fetches nothing that would show it the new topic.
    let config = rig.kafka.config().set("listener.max_unsettled", 4).set("queued.min.messages", 1);
    let app = rig.start_with(config.set("drain_timeout", "10ms"), rig.listener().handler(keep_ack)).await;
    let ack = rig.probe.ack_of("old").await;
    rig.commits(0).await;

    recreate(&rig, 1);
    rig.write(&["new"; 5]);
    // The commit is refused only if the listener has noticed.
    let _ = wait::within("the commit", ack.commit()).await;
    let _ = app.shutdown().await;

    let rig = Rig { probe: Probe::default(), ..rig };
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(5).await;
    assert_eq!(rig.probe.calls(), ["new"; 5]);
}

#[tokio::test]
async fn a_commit_for_the_deleted_topic_is_refused_and_reported() {
    for transactional in [false, true] {
        let rig = Rig::new(1);
        let listener = || rig.listener().transactional(transactional).handler(scripted);
        rig.write(&["old"; 3]);
        let app = rig.start(listener()).await;
        rig.commits(3).await;
        let late = rig.kafka.commits(&rig.group, &rig.topic).remove(&0).unwrap();
        app.shutdown().await.unwrap();

        recreate(&rig, 1);
        rig.write(&["new"; 5]);
        wait::equal("the commit of the deleted topic", None, || rig.committed());
        rig.kafka.commit(&rig.group, &rig.topic, 0, late.offset, &late.metadata);
        let app = rig.start(listener()).await;
        rig.commits(5).await;
        assert_eq!(rig.probe.count("new"), 5);
        assert!(problem(&app, ProblemKind::Gap).await.contains("created again"));
    }
}

#[tokio::test]
async fn from_latest_does_not_skip_what_is_in_a_recreated_topic() {
    let rig = Rig::new(1);
    let app = rig.start(rig.listener().from(StartFrom::Latest).handler(scripted)).await;
    rig.commits(0).await;
    rig.kafka.delete_topic(&rig.topic);
    problem(&app, ProblemKind::MissingTopic).await;
    holds(&app, 0).await;

    rig.kafka.create_topic(&rig.topic, 1, -1, &[]);
    rig.write(&["new"; 2]);
    rig.probe.sees(&["new"; 2]).await;
    assert!(problem(&app, ProblemKind::Gap).await.contains("created again"));
}

#[tokio::test]
async fn partitions_that_the_new_topic_lacks_are_given_up_and_hold_no_commit_back() {
    for (protocol, transactional, fixed) in [
        ("classic", true, false),
        ("classic", false, false),
        ("consumer", true, false),
        ("classic", true, true),
    ] {
        let rig = Rig::new(4);
        let listener = rig.listener_without_classic_settings().property("group.protocol", protocol);
        let listener = if fixed { listener.partitions([0, 1, 2, 3]) } else { listener };
        let app = rig.start(listener.transactional(transactional).handler(scripted)).await;
        (0..4).for_each(|partition| rig.kafka.write(&rig.topic, partition, ["old"]));
        rig.probe.sees(&["old"; 4]).await;

        recreate(&rig, 2);
        (0..2).for_each(|partition| rig.kafka.write(&rig.topic, partition, ["new"; 3]));
        rig.probe.sees_at_least(6, "new").await;
        rig.catches_up().await;
        holds(&app, 2).await;
        wait::until_async("commits to succeed", || health(&app).problem(ProblemKind::Commit).is_none()).await;
        app.shutdown().await.unwrap();
    }
}
