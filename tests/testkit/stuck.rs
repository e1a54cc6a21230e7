//! A wait that gives up says who is stuck, where and why.

use anyhow::Result;
use kafka_listen::prelude::*;
use kafka_listen::testing::WaitError;

use crate::{Gate, assert_stuck, note, start};

const WHERE: &str = "group `g`, listener `picky`, in-0: at offset 1 of 2";

#[kafka_listener(topic = "in", group = "g", backoff = "1h")]
async fn picky(value: String, State(gate): State<Gate>) -> Result<()> {
    match value.as_str() {
        "good" => {}
        "slow" => gate.pass().await,
        _ => anyhow::bail!("cannot use {value}"),
    }
    Ok(())
}

async fn feed(config: KafkaConfig, second: &str) -> RunningApp {
    let (app, ..) = start(config, listeners![picky]).await;
    app.template().send("in", "good");
    app.template().send("in", second);
    app
}

#[kafka_listen::test(topics = ["in"])]
async fn a_retry_in_place_shows_its_attempts_and_its_error_as_text(kafka: TestKafka) {
    let _app = feed(kafka.config(), "bad\x1b[2J").await;
    assert_stuck(
        &kafka,
        &[WHERE, "to be tried again; 1 failed attempt(s), the last with: cannot use bad [2J"],
    )
    .await;
}

#[kafka_listen::test(topics = ["in"])]
async fn a_retry_topic_shows_when_the_record_is_due(kafka: TestKafka) {
    let config = kafka.config().set("listeners.picky.attempts", 1).set("listeners.picky.retry_topics", "1h");
    let _app = feed(config, "bad").await;
    let parts = [
        "in-g-retry-3600000-0: at offset 0 of 1, due in",
        "1 failed attempt(s), the last with: cannot use bad",
    ];
    assert_stuck(&kafka, &parts).await;
}

#[kafka_listen::test(topics = ["in"])]
async fn a_handler_that_hangs_is_named(kafka: TestKafka) {
    let _app = feed(kafka.config(), "slow").await;
    assert_stuck(&kafka, &[WHERE, "the handler is running"]).await;
}

#[kafka_listen::test(topics = ["in"])]
async fn a_listener_that_has_failed_ends_the_wait_at_once(kafka: TestKafka) {
    let config = kafka.config().set("listeners.picky.attempts", 1).set("listeners.picky.on_failure", "stop");
    let _app = feed(config, "bad").await;
    let error = kafka.settled().await.unwrap_err();
    assert!(matches!(error, WaitError::ListenerFailed { .. }), "{error}");
    assert!(error.to_string().contains("stopped at offset 1 of in-0: cannot use bad"), "{error}");
}

#[kafka_listener(topic = "in", group = "g")]
async fn ack_later(ack: Acknowledgment, State(gate): State<Gate>) {
    tokio::spawn(async move {
        gate.pass().await;
        ack.acknowledge();
    });
}

#[kafka_listen::test(topics = ["in"])]
async fn an_acknowledgment_that_is_kept_is_named(kafka: TestKafka) -> Result<()> {
    let (app, _, gate) = start(kafka.config(), listeners![ack_later]).await;
    app.template().send("in", "a");
    assert_stuck(&kafka, &["at offset 0 of 1", "its acknowledgment"]).await;
    gate.open();
    Ok(kafka.settled().await?)
}

#[kafka_listen::test(topics = ["in"])]
async fn a_pause_and_a_commit_that_fails_are_named(kafka: TestKafka) -> Result<()> {
    let (app, ..) = start(kafka.config(), listeners![note]).await;
    app.handle().pause("note")?;
    app.template().send("in", "a");
    assert_stuck(&kafka, &["at offset 0 of 1, the listener is paused"]).await;

    kafka.cluster().fail_next("OffsetCommit", usize::MAX, "UNKNOWN_SERVER_ERROR")?;
    app.handle().resume("note")?;
    assert_stuck(&kafka, &["offset 1 is not committed yet", "cannot commit in-0"]).await;
    kafka.cluster().clear_request_faults();
    Ok(kafka.settled().await?)
}

#[kafka_listen::test(brokers = 3, topics = [NewTopic::new("in").replicas(1)])]
async fn a_partition_with_no_leader_is_named(kafka: TestKafka) -> Result<()> {
    let (_app, ..) = start(kafka.config(), listeners![note]).await;
    let broker = kafka.kill_leader("in", 0)?;
    assert_stuck(&kafka, &["in-0: it has no leader"]).await;
    kafka.cluster().restart(broker)?;
    Ok(kafka.settled().await?)
}
