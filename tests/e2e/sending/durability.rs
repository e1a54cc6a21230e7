//! A dead-letter or retry topic is at least as durable as its source.

use std::time::Duration;

use kafka_listen::prelude::*;
use support::listening::{Probe, Rig, scripted};
use support::{Kafka, Record, logs, unique, wait};

const DAY_MS: i64 = 24 * 3600 * 1000;

const DELAY: Duration = Duration::from_millis(5);

const STRICT: [(&str, &str); 5] = [
    ("min.insync.replicas", "3"),
    ("retention.ms", "-1"),
    ("retention.bytes", "5000000000"),
    ("flush.messages", "1"),
    ("unclean.leader.election.enable", "false"),
];

fn rig_with(replicas: i16, settings: &[(&str, &str)]) -> Rig {
    let (kafka, topic) = (Kafka::start(), unique("source"));
    kafka.create_topic(&topic, 1, replicas, settings);
    Rig { kafka, topic, group: unique("group"), probe: Probe::default() }
}

/// Sends one record through a retry topic to the dead-letter topic, and returns their names in that order.
async fn fail_one(rig: &Rig) -> [String; 2] {
    let end = rig.kafka.end_offset(&rig.topic, 0);
    rig.kafka.write(&rig.topic, 0, [Record::new("fail").with_key("k")]);
    let app = rig.start(rig.listener().attempts(1).retry_topics([DELAY]).handler(scripted)).await;
    wait::equal_async("the dead letters", end as usize + 1, || rig.dead_letters().len()).await;
    app.shutdown().await.unwrap();
    [format!("{}-{}-retry-5", rig.topic, rig.group), format!("{}-dlt", rig.topic)]
}

#[track_caller]
fn assert_has(kafka: &Kafka, topic: &str, settings: &[(&str, &str)]) {
    let found = kafka.topic_config(topic);
    let found: Vec<_> = settings.iter().map(|(name, _)| (*name, found[*name].as_str())).collect();
    assert_eq!(found, settings, "{topic}");
}

#[tokio::test]
async fn the_topics_take_the_replicas_and_the_settings_of_their_source() {
    let rig = rig_with(3, &STRICT);
    for topic in fail_one(&rig).await {
        assert_has(&rig.kafka, &topic, &STRICT);
        assert_eq!(rig.kafka.describe_topic(&topic).unwrap().partitions[0].replica_nodes.len(), 3);
    }
    assert_eq!(logs::containing(&["less durable", &rig.topic]), [""; 0]);
}

#[tokio::test]
async fn the_failures_of_a_compacted_source_never_expire() {
    let rig = rig_with(-1, &[("cleanup.policy", "compact"), ("retention.bytes", "1000000")]);
    for topic in fail_one(&rig).await {
        let for_ever = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
        assert_has(&rig.kafka, &topic, &for_ever);
    }
}

#[tokio::test]
async fn failures_are_kept_as_long_as_the_source_keeps_records_and_at_least_a_week() {
    for (source_days, days) in [(90, 90), (1, 7)] {
        let retention = (source_days * DAY_MS).to_string();
        let rig = rig_with(-1, &[("cleanup.policy", "compact,delete"), ("retention.ms", &retention)]);
        let [retries, letters] = fail_one(&rig).await;
        assert_has(&rig.kafka, &retries, &[("retention.ms", &(days * DAY_MS + 5).to_string())]);
        assert_has(&rig.kafka, &letters, &[("retention.ms", &(days * DAY_MS).to_string())]);
    }
}

#[tokio::test]
async fn a_dead_letter_topic_of_two_sources_is_as_durable_as_each() {
    let rig = rig_with(1, &[("min.insync.replicas", "1"), ("retention.ms", "-1")]);
    let (other, letters) = (unique("other"), format!("{}-dlt", rig.topic));
    rig.kafka.create_topic(&other, 1, 3, &[("min.insync.replicas", "3")]);
    let _app = rig.start(rig.listener().topic(&other).dead_letter(&letters).handler(scripted)).await;
    rig.write(&["bad"]);
    rig.commits(1).await;
    assert_has(&rig.kafka, &letters, &[("min.insync.replicas", "3"), ("retention.ms", "-1")]);
    assert_eq!(rig.kafka.describe_topic(&letters).unwrap().partitions[0].replica_nodes.len(), 3);
}

#[tokio::test]
async fn once_the_source_is_deleted_its_retry_topic_stands_in_for_it() {
    let rig = rig_with(3, &STRICT);
    let handler = async |Attempt(attempt): Attempt, State(probe): State<Probe>, _: Bytes| {
        if attempt > 1 {
            probe.note("retry");
            probe.released().await;
        }
        Err::<(), _>("no")
    };
    let _app = rig.start(rig.listener().attempts(1).retry_topics([DELAY]).handler(handler)).await;
    rig.write(&["v"]);
    rig.probe.sees_at_least(1, "retry").await;
    rig.commits(1).await;
    rig.kafka.delete_topic(&rig.topic);
    rig.probe.release();
    wait::until_async("the dead letter", || !rig.dead_letters().is_empty()).await;
    assert_has(&rig.kafka, &format!("{}-dlt", rig.topic), &STRICT);
}

#[tokio::test]
async fn a_weaker_topic_that_exists_is_used_as_it_is_with_one_warning() {
    let rig = rig_with(3, &STRICT);
    let letters = format!("{}-dlt", rig.topic);
    let weak = [("min.insync.replicas", "1"), ("retention.ms", "60000"), ("retention.bytes", "-1")];
    rig.kafka.create_topic(&letters, 1, 1, &weak);
    rig.write(&["bad", "bad"]);
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(2).await;

    assert_has(&rig.kafka, &letters, &weak);
    let warnings = logs::containing(&["WARN", "less durable", &letters]);
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    for named in
        ["replicas=1 (the source has 3)", "min.insync.replicas=1", "retention.ms=60000 (the source has -1)"]
    {
        assert!(warning.contains(named), "{warning}");
    }
    assert!(!warning.contains("retention.bytes"), "{warning}");
}
