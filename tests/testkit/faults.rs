//! Reruns under seeded faults catch handlers that are not idempotent, and only those.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_listen::prelude::*;
use kafka_listen::testing::{FaultError, FaultRun, TestKafkaBuilder};

use crate::{Seen, in_its_own_process, note, start};

const RECORDS: usize = 12;

/// Seeds 0 to 3 are the four faults in turn.
fn builder() -> TestKafkaBuilder {
    TestKafka::builder().partitions(2).topic("in").topic("out").seed(0).runs(4)
}

/// Returns what the handlers got. With one attempt each, a fault that cost one would leave a dead letter.
async fn scenario(kafka: &TestKafka, config: KafkaConfig, listeners: Vec<Listener>) -> Result<Vec<String>> {
    let (app, seen, _) = start(config.set("listener.attempts", 1), listeners).await;
    for number in 0..RECORDS {
        app.template().send_keyed("in", Text(number), Text(number)).await?;
    }
    kafka.settled().await?;
    app.shutdown().await?;
    ensure!(kafka.records("in").len() == RECORDS && kafka.records("in-dlt").is_empty());
    ensure!(BTreeSet::from_iter(seen.all()).len() == RECORDS, "a record was lost");
    Ok(seen.all())
}

#[kafka_listener(topic = "in", group = "g", ordering = key)]
async fn manual(value: String, ack: Acknowledgment, State(seen): State<Seen>) {
    tokio::spawn(async move {
        seen.push(value);
        ack.acknowledge();
    });
}

#[kafka_listener(topic = "in", group = "g", consumers = 2)]
fn blocking_batch(batch: Batch<String>, State(seen): State<Seen>) {
    batch.into_iter().for_each(|record| seen.push(record.into_value()));
}

#[kafka_listener(topic = "in", group = "g", timeout = "1m")]
async fn timed(value: String, State(seen): State<Seen>) {
    seen.push(value);
}

#[kafka_listener(topic = "in", group = "g", send_to = "out", transactional)]
async fn exactly_once(value: String, State(seen): State<Seen>) -> String {
    seen.push(&value);
    value
}

fn kinds_of_listener() -> Vec<Listener> {
    listeners![note, manual, blocking_batch, timed, exactly_once]
}

fn count_repeats(builder: TestKafkaBuilder, listener: &Listener) -> Result<Vec<FaultRun>, FaultError> {
    builder.run_under_faults(async |kafka| {
        let handled = scenario(&kafka, kafka.config(), vec![listener.clone()]).await?.len();
        ensure!(handled == RECORDS, "handled {handled}");
        Ok(())
    })
}

fn tolerate_repeats(builder: TestKafkaBuilder, listener: &Listener, protocol: &str) -> Vec<FaultRun> {
    let runs = builder.run_under_faults(async |kafka| {
        scenario(&kafka, kafka.config().set("group.protocol", protocol), vec![listener.clone()]).await?;
        let sent = kafka.records("out").len();
        ensure!(listener.id() != "exactly_once" || sent == RECORDS, "sent {sent}");
        Ok(())
    });
    runs.unwrap_or_else(|error| panic!("{}, {protocol}: {error}", listener.id()))
}

#[test]
fn every_kind_of_listener_is_caught_counting_repeats() {
    for listener in kinds_of_listener() {
        let error = count_repeats(builder(), &listener).unwrap_err();
        let FaultError::Caught { run, failure } = &error else { panic!("{}: {error}", listener.id()) };
        assert_eq!((run.seed, run.fault), (0, "redelivery"), "{error}");
        assert!(run.repeats >= RECORDS && failure.starts_with("handled "), "{error}");
    }
}

#[test]
fn every_kind_of_listener_passes_if_it_tolerates_repeats() {
    for listener in kinds_of_listener() {
        let runs = tolerate_repeats(builder(), &listener, "classic");
        let expected = [(1, "evicted"), (2, "lost the next replies"), (3, "killed and restarted broker")];
        for (seed, what) in expected {
            assert!(runs[seed].events.iter().any(|event| event.contains(what)), "{:?}", runs[seed]);
        }
    }
}

#[test]
#[ignore = "takes minutes: cargo test --workspace --test testkit many_seeds -- --ignored"]
fn no_listener_fails_under_many_seeds() {
    for listener in kinds_of_listener() {
        for protocol in ["classic", "consumer"] {
            tolerate_repeats(builder().seed(fastrand::u32(..).into()).runs(24), &listener, protocol);
        }
    }
}

#[test]
fn a_rebalance_in_mid_handler_repeats_a_record() {
    let error = count_repeats(builder().seed(1).runs(1), &listener!(note)).unwrap_err();
    assert!(matches!(&error, FaultError::Caught { run, .. } if run.fault == "rebalance"), "{error}");
}

#[kafka_listen::test(faults(seed = 0, runs = 1), topics = ["in"])]
async fn a_filter_may_be_what_drops_repeats(kafka: TestKafka) -> Result<()> {
    let seen = Seen::default();
    let known = seen.clone();
    let listener = listener!(note).filter(move |_| known.all().is_empty());
    let app = KafkaApp::new(kafka.config()).state(seen.clone()).listener(listener).start().await?;
    app.template().send("in", "a");
    kafka.settled().await?;
    assert_eq!(seen.all(), ["a"]);
    Ok(())
}

#[test]
fn a_scenario_that_proves_nothing_does_not_pass() {
    let broken = builder().run_under_faults(async |_| assert_eq!(1 + 1, 3, "broken"));
    assert!(matches!(&broken, Err(FaultError::FailsAnyway(why)) if why.contains("broken")), "{broken:?}");

    let idle = builder().run_under_faults(async |_| ());
    assert!(matches!(&idle, Err(FaultError::Untested(why)) if why.contains("no listener")), "{idle:?}");

    let hasty = builder().timeout(Duration::from_secs(60)).run_under_faults(async |kafka| {
        let (app, seen, _) = start(kafka.config(), listeners![manual]).await;
        app.template().send("in", "a");
        kafka.wait_until("the record", || !seen.all().is_empty()).await
    });
    assert!(matches!(&hasty, Err(FaultError::Untested(why)) if why.contains("settled()")), "{hasty:?}");
}

#[test]
#[ignore = "the next test runs it"]
fn counts_repeats_from_a_random_seed() {
    eprintln!("{}", count_repeats(TestKafka::builder().topic("in"), &listener!(note)).unwrap_err());
}

#[test]
fn the_seed_that_is_printed_replays_the_same_faults() {
    let run = |seed: &str| {
        let mut test = in_its_own_process("true", "faults::counts_repeats_from_a_random_seed");
        String::from_utf8(test.env("FAULT_SEED", seed).output().unwrap().stderr).unwrap()
    };
    let done = |output: &str| -> Vec<_> {
        output.lines().filter(|it| it.starts_with("  - ")).map(String::from).collect()
    };
    let (first, again, other) = (run("40"), run("40"), run("44"));
    assert!(first.contains("to replay it, run this test with FAULT_SEED=40"), "{first}");
    assert_eq!(first.matches("running under faults").count(), 1, "{first}");
    assert_eq!(done(&first), done(&again));
    assert_ne!(done(&first), done(&other));
    assert!(run("soon").contains("FAULT_SEED takes a number"));
}
