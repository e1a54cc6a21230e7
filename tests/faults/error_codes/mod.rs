//! Every error code that a broker might send, whether librdkafka knows it or not.

mod bindings;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use broker_sim::Cluster;
use kafka_listen::ProblemKind;
use kafka_listen::prelude::*;
use support::listening::*;
use support::{Kafka, wait};
use tokio::task::JoinSet;

const CODES: RangeInclusive<i16> = -1..=200;

/// librdkafka 2.16 knows no code from this one on.
const FIRST_UNKNOWN: i16 = 134;

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const GROUP_AUTHORIZATION_FAILED: i16 = 30;
const TOPIC_ALREADY_EXISTS: i16 = 36;

/// With this code a broker says that it has the record already, which is untrue of an injected error.
const DUPLICATE_SEQUENCE_NUMBER: i16 = 46;

/// The codes are shared out among this many clusters, because most of a code's time is spent in back-offs.
const CLUSTERS: usize = 8;

fn rig() -> Rig {
    let cluster = Cluster::builder().config("group.min.session.timeout.ms", "1000").start().unwrap();
    Rig::on(Kafka::embedded(cluster), 1)
}

/// Short back-offs, which change no decision.
fn config(rig: &Rig) -> KafkaConfig {
    let waits = ["fetch.wait.max.ms", "fetch.error.backoff.ms", "retry.backoff.ms", "reconnect.backoff.ms"];
    waits.iter().fold(rig.kafka.config(), |config, name| config.set(name, 25))
}

fn fail_once(rig: &Rig, api: &str, code: i16) {
    rig.kafka.cluster().fail_next(api, 1, &code.to_string()).unwrap();
}

/// Runs `test` on each cluster with that cluster's share of the codes, and gathers the codes that it returns.
async fn share_codes<F>(test: impl Fn(Rig, Vec<i16>) -> F) -> BTreeSet<i16>
where
    F: Future<Output = Vec<i16>> + Send + 'static,
{
    let share = |first| CODES.filter(|code| *code != 0).skip(first).step_by(CLUSTERS).collect();
    let tasks: JoinSet<_> = (0..CLUSTERS).map(|first| test(rig(), share(first))).collect();
    tasks.join_all().await.into_iter().flatten().collect()
}

async fn commit_at_once(value: String, State(probe): State<Probe>, ack: Acknowledgment) {
    probe.note(value);
    // It fails if the partition is taken away first. The test looks at what the broker has stored.
    drop(ack.commit().await);
}

/// Has `api` fail once with each code, and sees a record handled and committed after each. Returns the codes that
/// ended the app, which is then started again.
async fn listen_through(rig: Rig, api: &str, codes: Vec<i16>) -> Vec<i16> {
    let start = || {
        // A member that is told that it is no member does not leave, and the group waits out its session.
        let listener = rig.listener().property("session.timeout.ms", 2_000);
        rig.start_with(config(&rig), listener.handler(commit_at_once))
    };
    let (mut app, mut fatal) = (start().await, Vec::new());
    for (code, end) in codes.into_iter().zip((2..).step_by(2)) {
        fail_once(&rig, api, code);
        // The first record brings on the request that fails, and the second comes after the failure.
        let values = [format!("before {code}"), format!("after {code}")];
        rig.write(&[&values[0]]);
        let pending = || rig.kafka.cluster().pending_request_faults();
        wait::equal_async(&format!("the requests to fail with {code}"), 0, pending).await;
        rig.write(&[&values[1]]);

        let has_ended = || !app.handle().health().live;
        let is_committed = || rig.committed() == Some(end);
        wait::until_async(&format!("a commit after {code}"), || is_committed() || has_ended()).await;
        if has_ended() {
            fatal.push(code);
            wait::within(&format!("the app to end of {code}"), app.run_until_signal()).await.unwrap_err();
            app = start().await;
            rig.commits(end).await;
        }
        assert!(values.iter().all(|value| rig.probe.count(value) > 0), "{code} lost a record");
    }
    fatal
}

#[tokio::test(flavor = "multi_thread")]
async fn no_error_of_a_fetch_loses_a_record() {
    let fatal = share_codes(|rig, codes| listen_through(rig, "Fetch", codes)).await;
    assert!(fatal.contains(&TOPIC_AUTHORIZATION_FAILED) && fatal.last() < Some(&FIRST_UNKNOWN), "{fatal:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_error_of_a_commit_loses_a_record() {
    let fatal = share_codes(|rig, codes| listen_through(rig, "OffsetCommit", codes)).await;
    assert!(fatal.contains(&GROUP_AUTHORIZATION_FAILED) && fatal.last() < Some(&FIRST_UNKNOWN), "{fatal:?}");
}

/// Has a send meet each code. Returns the codes whose sends succeeded although their records are not in the log.
async fn send_through(rig: Rig, codes: Vec<i16>) -> Vec<i16> {
    let template = KafkaTemplate::new(&config(&rig)).await.unwrap();
    let mut missing = Vec::new();
    for code in codes {
        fail_once(&rig, "Produce", code);
        let values = [format!("with {code}"), format!("after {code}")];
        let first = wait::within(&values[0], template.send(&rig.topic, values[0].clone())).await;
        let mut second = wait::within(&values[1], template.send(&rig.topic, values[1].clone())).await;
        // After the one, librdkafka refuses the topic until it has fresh metadata. After the other, the broker finds a
        // gap in the sequence numbers.
        if matches!(code, TOPIC_AUTHORIZATION_FAILED | DUPLICATE_SEQUENCE_NUMBER) {
            let resend = async {
                while second.is_err() {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    second = template.send(&rig.topic, values[1].clone()).await;
                }
            };
            wait::within("a send to succeed again", resend).await;
        }

        let log = rig.kafka.read(&rig.topic);
        let copies = values.map(|value| log.iter().filter(|record| record.text() == value).count());
        assert!(second.is_ok() && copies[1] == 1, "after {code}: {second:?}, {copies:?}");
        match (&first, copies[0]) {
            (Ok(_), 1) | (Err(_), 0) => {}
            (Ok(_), 0) => missing.push(code),
            _ => panic!("with {code}: {first:?}, {copies:?}"),
        }
        if code >= FIRST_UNKNOWN {
            let message = first.unwrap_err().to_string();
            assert!(message.contains(&format!("unknown error code {code}")), "{message}");
        }
    }
    missing
}

#[tokio::test(flavor = "multi_thread")]
async fn every_error_of_a_produce_request_resolves_its_send_and_spares_the_next() {
    assert_eq!(share_codes(send_through).await, [DUPLICATE_SEQUENCE_NUMBER].into());
}

/// Has the creation of a topic meet each code. Returns the codes that failed the start of the app.
async fn declare_through(rig: Rig, codes: Vec<i16>) -> Vec<i16> {
    let mut refused = Vec::new();
    for code in codes {
        fail_once(&rig, "CreateTopics", code);
        let name = format!("declared{code}");
        let start = KafkaApp::new(config(&rig)).topic(NewTopic::new(&name)).start();
        let (start, pending) = (tokio::spawn(start), || rig.kafka.cluster().pending_request_faults());
        wait::equal_async(&format!("the requests to fail with {code}"), 0, pending).await;
        if code == TOPIC_ALREADY_EXISTS {
            // The app believes the broker, and waits to see the topic.
            rig.kafka.create_topic(&name, 1, 1, &[]);
        }
        match wait::within(&format!("the app to start through {code}"), start).await.unwrap() {
            Ok(_) => assert_eq!(rig.kafka.partition_count(&name), 1, "{code}"),
            Err(_) => refused.push(code),
        }
    }
    refused
}

#[tokio::test(flavor = "multi_thread")]
async fn every_error_of_an_admin_request_is_retried_or_reported() {
    let refused = share_codes(declare_through).await;
    assert!(
        refused.contains(&TOPIC_AUTHORIZATION_FAILED) && refused.last() < Some(&FIRST_UNKNOWN),
        "{refused:?}"
    );
}

#[tokio::test]
async fn health_names_an_unknown_code_by_its_number() {
    for (api, kind) in [("Fetch", ProblemKind::Fetch), ("OffsetCommit", ProblemKind::Commit)] {
        let rig = rig();
        let app = rig.start_with(config(&rig), rig.listener().handler(scripted)).await;
        rig.kafka.cluster().fail_next(api, usize::MAX, "135").unwrap();
        rig.write(&["0"]);
        let message = problem(&app, kind).await;
        assert!(message.contains("unknown error code 135"), "{message}");
        rig.kafka.cluster().clear_request_faults();
        rig.commits(1).await;
    }
}
