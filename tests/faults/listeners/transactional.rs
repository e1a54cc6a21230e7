use super::*;

fn pipeline() -> Pipeline {
    Pipeline::on(Kafka::embedded(Cluster::builder().start().unwrap()))
}

#[tokio::test]
async fn a_member_that_has_been_replaced_cannot_commit() {
    let pipeline @ Pipeline { rig, .. } = &pipeline();
    let cluster = rig.kafka.cluster();
    rig.write(&["hold"]);
    // It sends no heartbeat for the length of the test, and so does not learn of its eviction.
    let zombie =
        rig.listener().property("heartbeat.interval.ms", 120_000).property("session.timeout.ms", 300_000);
    let _zombie = rig.start(pipeline.listener(zombie)).await;
    rig.probe.sees(&["hold"]).await;
    cluster.evict_member(&rig.group, &cluster.group(&rig.group).unwrap().members[0].id).unwrap();
    let _successor = rig.start(pipeline.listener(rig.listener())).await;
    rig.probe.sees(&["hold"; 2]).await;

    rig.probe.release();
    rig.commits(1).await;
    wait::until_async("both transactions to end", || rig.kafka.end_offset(&pipeline.output, 0) >= 4).await;
    assert_eq!(pipeline.outputs().await, ["hold"]);
}

#[tokio::test]
async fn lost_replies_repeat_no_output() {
    let pipeline @ Pipeline { rig, .. } = &pipeline();
    let _app = rig.start(pipeline.listener(rig.listener())).await;
    let apis = ["InitProducerId", "AddPartitionsToTxn", "AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn"];
    for (offset, api) in (1..).zip(apis) {
        rig.kafka.cluster().lose_next_replies(api, 1).unwrap();
        rig.write(&[api]);
        rig.commits(offset).await;
        assert_eq!(rig.kafka.cluster().pending_request_faults(), 0, "{api}");
    }
    assert_eq!(pipeline.outputs().await, apis);
}

#[tokio::test]
async fn a_commit_that_is_never_answered_is_looked_up() {
    let pipeline @ Pipeline { rig, .. } = &pipeline();
    let config = rig.kafka.config().set("transaction.timeout.ms", 3000);
    let app = rig.start_with(config, pipeline.listener(rig.listener())).await;
    rig.kafka.cluster().lose_next_replies("EndTxn", usize::MAX).unwrap();
    rig.write(&["0"]);
    problem(&app, ProblemKind::Commit).await;

    rig.kafka.cluster().clear_request_faults();
    rig.write(&["1"]);
    rig.commits(2).await;
    heals(&app).await;
    assert_eq!(pipeline.outputs().await, ["0", "1"]);
}

#[tokio::test]
async fn failed_commits_cost_no_attempt() {
    let pipeline @ Pipeline { rig, .. } = &pipeline();
    let _app = rig.start(pipeline.listener(rig.listener().attempts(1))).await;
    rig.kafka.cluster().fail_next("TxnOffsetCommit", 3, "ILLEGAL_GENERATION").unwrap();
    rig.write(&["0"]);
    rig.commits(1).await;
    assert_eq!((rig.probe.count("0"), rig.dead_values().len()), (4, 0));
    assert_eq!(pipeline.outputs().await, ["0"]);
}

#[tokio::test]
async fn being_denied_transactions_ends_the_app() {
    let pipeline @ Pipeline { rig, .. } = &pipeline();
    let app = rig.start(pipeline.listener(rig.listener())).await;
    app.handle().pause(ID).unwrap();
    rig.write(&["0"]);
    rig.kafka
        .cluster()
        .fail_next("InitProducerId", usize::MAX, "TRANSACTIONAL_ID_AUTHORIZATION_FAILED")
        .unwrap();
    app.handle().resume(ID).unwrap();
    let reason = fatal_end(app).await;
    assert!(reason.contains("authorization failed"), "{reason}");
}

#[tokio::test]
async fn transactions_go_on_after_the_groups_coordinator_has_left_the_cluster() {
    let pipeline @ Pipeline { rig, .. } =
        &Pipeline::on(Kafka::embedded(Cluster::builder().brokers(3).start().unwrap()));
    // Longer than the test waits, so the output is read only if the stalled transaction is aborted.
    let config = rig.kafka.config().set("transaction.timeout.ms", 300_000);
    let _app = rig.start_with(config, pipeline.listener(rig.listener())).await;
    rig.write(&["0"]);
    rig.commits(1).await;

    let cluster = rig.kafka.cluster();
    cluster.kill(cluster.group(&rig.group).unwrap().coordinator).unwrap();
    rig.write(&["1"]);
    rig.commits(2).await;
    assert_eq!(pipeline.outputs().await, ["0", "1"]);
}
