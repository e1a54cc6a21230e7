use super::*;

#[tokio::test]
async fn a_missing_topic_is_named_and_read_once_it_exists() {
    let mut rig = Rig::new(1);
    rig.topic = unique("late");
    let app = rig.start(rig.listener().from(StartFrom::Latest).handler(scripted)).await;
    assert!(problem(&app, ProblemKind::MissingTopic).await.contains(&rig.topic));
    assert_eq!(logs::containing(&["WARN", &rig.topic, "does not exist"]).len(), 1);
    assert!(rig.kafka.describe_topic(&rig.topic).is_none(), "listening must not create it");

    rig.kafka.create_topic(&rig.topic, 1, -1, &[]);
    rig.write(&["0"]);
    rig.probe.sees(&["0"]).await;
    heals(&app).await;
}

#[tokio::test]
async fn added_partitions_are_read_from_their_start() {
    let rig = Rig::new(1);
    let _app = rig.start(rig.listener().from(StartFrom::Latest).handler(scripted)).await;
    rig.kafka.grow_topic(&rig.topic, 2);
    rig.kafka.write(&rig.topic, 1, ["0"]);
    rig.probe.sees(&["0"]).await;
}

#[tokio::test]
async fn a_fixed_assignment_reads_its_partitions_and_waits_for_those_to_come() {
    let rig = Rig::new(2);
    (0..2).for_each(|partition| rig.kafka.write(&rig.topic, partition, [Record::new(partition.to_string())]));
    let app = rig.start(rig.listener().partitions([0, 2]).consumers(2).handler(scripted)).await;
    rig.commits(1).await;
    assert!(problem(&app, ProblemKind::MissingTopic).await.contains("no partition 2"));

    rig.kafka.grow_topic(&rig.topic, 3);
    rig.kafka.write(&rig.topic, 2, ["2"]);
    rig.probe.sees(&["0", "2"]).await;
    app.shutdown().await.unwrap();
    assert_eq!(Vec::from_iter(rig.kafka.commits(&rig.group, &rig.topic).into_keys()), [0, 2]);
}

#[tokio::test]
async fn a_pattern_does_not_match_the_internal_topics() {
    let rig = Rig::new(1);
    rig.kafka.transactional(&unique("writer"));
    rig.kafka.commit(&rig.group, &rig.topic, 0, 0, "");
    // Other tests may share the cluster, so this stands in for `.*`.
    let pattern = format!("__consumer_.*|__transaction_.*|{}", rig.topic);
    let listener = Listener::builder(ID).pattern(pattern).group(&rig.group).on_failure(OnFailure::Skip);
    let app = rig.start(listener.handler(async || {})).await;
    assert_eq!(Vec::from_iter(health(&app).partitions.iter().map(|it| &*it.topic)), [&*rig.topic]);
}
