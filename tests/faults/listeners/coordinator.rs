//! A commit that meets a change of coordinator. Left alone, librdkafka would retry it for ever.

use super::*;

/// Has a commit refused as if the coordinator had moved, just as an idle fetch has begun, and waits for it to be stored.
async fn commits_after_a_move(rig: &Rig, fetch_wait_ms: u32) {
    let listener = rig.listener().property("fetch.wait.max.ms", fetch_wait_ms).handler(keep_ack);
    let _app = rig.start(listener).await;
    rig.commits(0).await;
    rig.write(&["0"]);
    let ack = rig.probe.ack_of("0").await;
    rig.kafka.cluster().fail_next("OffsetCommit", 2, "NOT_COORDINATOR").unwrap();
    wait::within("the commit", ack.commit()).await.unwrap();
    assert_eq!((rig.committed(), rig.kafka.cluster().pending_request_faults()), (Some(1), 0));
    assert_eq!(rig.probe.calls(), ["0"]);
}

#[tokio::test]
async fn a_commit_gets_through_though_the_lookup_waits_behind_an_idle_fetch() {
    commits_after_a_move(&rig_on(1, &[]), 2_000).await;
}

#[tokio::test]
async fn a_commit_gets_through_though_the_broker_is_far_away() {
    let rig = rig_on(1, &[]);
    rig.kafka.cluster().latency(0, Duration::from_millis(150)).unwrap();
    commits_after_a_move(&rig, 10).await;
}

#[tokio::test]
async fn a_commit_gets_through_though_a_lookup_takes_longer_than_any_usual_back_off() {
    let rig = rig_on(1, &[]);
    // This is Java's default, which many files spell out.
    let config = rig.kafka.config().set("retry.backoff.max.ms", 1_000);
    let _app = rig.start_with(config, rig.listener_without_classic_settings().handler(keep_ack)).await;
    rig.commits(0).await;
    rig.write(&["0"]);
    let ack = rig.probe.ack_of("0").await;
    rig.kafka.cluster().latency(0, Duration::from_millis(1_100)).unwrap();
    rig.kafka.cluster().fail_next("OffsetCommit", 1, "NOT_COORDINATOR").unwrap();
    wait::within("the commit", ack.commit()).await.unwrap();
    rig.kafka.cluster().heal(0).unwrap();
    assert_eq!((rig.committed(), rig.kafka.cluster().pending_request_faults()), (Some(1), 0));
}

#[tokio::test]
async fn a_commit_that_gets_no_answer_shows_in_health() {
    let rig = rig_on(1, &[]);
    let config = rig.kafka.config().set("listener.stuck_after", "1s");
    let app = rig.start_with(config, rig.listener().handler(keep_ack)).await;
    rig.commits(0).await;
    rig.write(&["0"]);
    let ack = rig.probe.ack_of("0").await;
    rig.kafka.cluster().latency(0, wait::DEADLINE).unwrap();
    ack.acknowledge();
    let reason = problem(&app, ProblemKind::Commit).await;
    assert!(reason.contains("no answer") && reason.contains(&rig.group), "{reason}");

    rig.kafka.cluster().heal(0).unwrap();
    rig.commits(1).await;
    heals(&app).await;
}
