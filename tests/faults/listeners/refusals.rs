use super::*;

#[tokio::test]
async fn being_denied_ends_the_app_with_the_reason() {
    for (api, error) in
        [("Fetch", "TOPIC_AUTHORIZATION_FAILED"), ("OffsetCommit", "GROUP_AUTHORIZATION_FAILED")]
    {
        let rig = rig_on(1, &[]);
        let app = rig.start(rig.listener().handler(scripted)).await;
        rig.kafka.cluster().fail_next(api, usize::MAX, error).unwrap();
        rig.write(&["0"]);
        let reason = fatal_end(app).await;
        assert!(reason.contains("authorization failed"), "{reason}");
    }
}

#[tokio::test]
async fn being_denied_the_group_fails_start() {
    for api in ["FindCoordinator", "JoinGroup", "OffsetFetch"] {
        let rig = rig_on(1, &[]);
        rig.kafka.cluster().fail_next(api, usize::MAX, "GROUP_AUTHORIZATION_FAILED").unwrap();
        let app = KafkaApp::new(rig.kafka.config())
            .state(rig.probe.clone())
            .listener(rig.listener().handler(scripted));
        let message = app.start().await.unwrap_err().to_string();
        assert!(message.contains("authorization failed"), "{api}: {message}");
    }
}

#[tokio::test]
async fn failing_commits_show_in_health_and_are_made_good() {
    let rig = rig_on(1, &[]);
    let app = rig.start(rig.listener().handler(keep_ack)).await;
    rig.kafka.cluster().fail_next("OffsetCommit", usize::MAX, "UNKNOWN_SERVER_ERROR").unwrap();
    rig.write(&["0"]);
    let stored = tokio::spawn(rig.probe.ack_of("0").await.commit());
    problem(&app, ProblemKind::Commit).await;
    assert!(!stored.is_finished());

    rig.kafka.cluster().clear_request_faults();
    stored.await.unwrap().unwrap();
    assert_eq!(rig.committed(), Some(1));
    heals(&app).await;
}

#[tokio::test]
async fn failing_fetches_show_in_health() {
    let rig = rig_on(1, &[]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.kafka.cluster().fail_next("Fetch", usize::MAX, "UNKNOWN_SERVER_ERROR").unwrap();
    assert!(problem(&app, ProblemKind::Fetch).await.contains(&rig.topic));
    rig.kafka.cluster().clear_request_faults();
    rig.write(&["0"]);
    rig.probe.sees(&["0"]).await;
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_written_keeps_its_record_unsettled() {
    let rig = rig_on(1, &[]);
    rig.write(&["bad", "1"]);
    rig.kafka.cluster().fail_next("CreateTopics", usize::MAX, "TOPIC_AUTHORIZATION_FAILED").unwrap();
    let app = rig.start(rig.listener().max_backoff(Duration::from_millis(20)).handler(scripted)).await;
    let reason = problem(&app, ProblemKind::Recovery).await;
    assert!(reason.contains("offset 0") && reason.contains("-dlt"), "{reason}");
    assert_eq!(
        (rig.committed().unwrap_or(0), rig.probe.count("1"), app.handle().health().ready),
        (0, 0, false)
    );

    rig.kafka.cluster().clear_request_faults();
    rig.commits(2).await;
    heals(&app).await;
    assert_eq!((rig.dead_values(), rig.probe.calls().len()), (vec!["bad".to_owned()], 2));
}

#[tokio::test]
async fn a_broker_that_allows_little_metadata_still_gets_commits() {
    let rig = rig_on(1, &[("offset.metadata.max.bytes", "4")]);
    rig.write(&["0", "hold", "2"]);
    let _app = rig.start(rig.listener().ordering(Ordering::None).handler(scripted)).await;
    rig.commits(1).await;
    rig.probe.release();
    rig.commits(3).await;
}

#[tokio::test]
async fn a_shutdown_leaves_the_group_though_its_last_commit_fails() {
    for error in ["UNKNOWN_SERVER_ERROR", "COORDINATOR_LOAD_IN_PROGRESS"] {
        let rig = rig_on(1, &[]);
        let config = rig.kafka.config().set("drain_timeout", "1s");
        let app = rig.start_with(config, rig.listener().handler(scripted)).await;
        rig.commits(0).await;
        rig.kafka.cluster().fail_next("OffsetCommit", usize::MAX, error).unwrap();
        rig.write(&["0"]);
        rig.probe.sees(&["0"]).await;
        assert!(matches!(app.shutdown().await, Err(Error::Unfinished(_))));
        assert_eq!(rig.kafka.describe_group(&rig.group).members, [], "{error}");
    }
}
