//! Dead-letter topics on a cluster whose defaults are weak, or that refuses or hides settings.

use std::collections::BTreeMap;
use std::time::Duration;

use broker_sim::Operation::DescribeConfigs;
use broker_sim::{Acl, Cluster, Resource};
use kafka_listen::ProblemKind;
use support::listening::{Probe, Rig, heals, problem, scripted};
use support::{Kafka, logs, unique};

const STRICT: [(&str, &str); 5] = [
    ("max.message.bytes", "2000000"),
    ("min.insync.replicas", "2"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
    ("unclean.leader.election.enable", "false"),
];

/// A source with three replicas and these settings, on a cluster whose own are weak.
fn rig_with(settings: &[(&str, &str)]) -> Rig {
    let cluster = Cluster::builder()
        .brokers(3)
        .config("default.replication.factor", "1")
        .config("min.insync.replicas", "1")
        .config("log.retention.ms", "3600000")
        .config("log.retention.bytes", "1000000")
        .config("unclean.leader.election.enable", "true")
        .enforce_acls()
        .config("allow.everyone.if.no.acl.found", "true");
    let (kafka, topic) = (Kafka::embedded(cluster.start().unwrap()), unique("source"));
    kafka.create_topic(&topic, 1, 3, settings);
    Rig { kafka, topic, group: unique("group"), probe: Probe::default() }
}

/// Checks that the dead-letter topic has three replicas, and overrides exactly these settings and the cleanup policy.
#[track_caller]
fn assert_overrides(rig: &Rig, settings: &[(&str, &str)]) {
    let topic = rig.kafka.cluster().topic(&format!("{}-dlt", rig.topic)).unwrap();
    let found: BTreeMap<_, _> = topic.configs.iter().map(|(name, value)| (&**name, &**value)).collect();
    let expected = settings.iter().copied().chain([("cleanup.policy", "delete")]).collect();
    assert_eq!((topic.partitions[0].replicas.len(), found), (3, expected));
}

async fn dead_letter_after_one_refusal(settings: &[(&str, &str)]) -> Rig {
    let rig = rig_with(settings);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.kafka.cluster().fail_next("CreateTopics", 1, "POLICY_VIOLATION").unwrap();
    rig.write(&["bad"]);
    rig.commits(1).await;
    app.shutdown().await.unwrap();
    rig
}

#[tokio::test]
async fn after_a_refusal_the_topic_has_just_the_overrides_of_its_source() {
    for settings in [&STRICT[..], &[]] {
        assert_overrides(&dead_letter_after_one_refusal(settings).await, settings);
    }
}

#[tokio::test]
async fn while_nothing_as_durable_is_allowed_the_record_waits_and_health_names_the_remedy() {
    let rig = rig_with(&STRICT);
    let (cluster, letters) = (rig.kafka.cluster(), format!("{}-dlt", rig.topic));
    let app = rig.start(rig.listener().max_backoff(Duration::from_millis(20)).handler(scripted)).await;
    cluster.fail_next("CreateTopics", usize::MAX, "POLICY_VIOLATION").unwrap();
    rig.write(&["bad"]);
    let message = problem(&app, ProblemKind::Recovery).await;
    for part in [&letters, "olicy", "create it with 3 replica(s)", "min.insync.replicas=2", "retention.ms=-1"]
    {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!((rig.committed().unwrap_or(0), cluster.topic(&letters).is_ok()), (0, false));

    cluster.create_topic(&letters, 1, 3).unwrap();
    rig.commits(1).await;
    heals(&app).await;
}

#[tokio::test]
async fn a_source_whose_settings_are_hidden_is_taken_to_have_the_strictest() {
    let rig = rig_with(&STRICT);
    let (cluster, source) = (rig.kafka.cluster(), Resource::Topic(&rig.topic));
    rig.write(&["bad"]);
    cluster.add_acl(Acl::allow("ANONYMOUS", broker_sim::Operation::Read, source)).unwrap();
    cluster.add_acl(Acl::deny("ANONYMOUS", DescribeConfigs, source)).unwrap();
    cluster.fail_next("CreateTopics", usize::MAX, "POLICY_VIOLATION").unwrap();
    let app = rig.start(rig.listener().max_backoff(Duration::from_millis(20)).handler(scripted)).await;
    let message = problem(&app, ProblemKind::Recovery).await;
    assert!(message.contains("DescribeConfigs"), "{message}");

    // Each try makes two requests, and the fault may end between them.
    app.shutdown().await.unwrap();
    cluster.clear_request_faults();
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(1).await;
    let strictest = [("max.message.bytes", "1000000000"), ("min.insync.replicas", "3")];
    assert_overrides(&rig, &[&strictest[..], &STRICT[2..]].concat());
    assert_eq!(logs::containing(&["WARN", "DescribeConfigs", "strictest", "created", &rig.topic]).len(), 1);
}
