//! The size and the wait of fetches. These tests must not use the test kit's settings, which fix the wait.

use kafka_listen::Requester;
use support::backlog::{JsonBacklog, MB};
use support::shell;

use super::*;

const SMALL_QUEUES: [(&str, &str); 2] =
    [("queued.min.messages", "10"), ("max.partition.fetch.bytes", "16384")];

/// Partition 0 has 250 small fetches of records, and its leader also has an idle partition.
fn backlog_beside_an_idle_partition() -> Rig {
    // Each of up to three brokers leads at least two.
    let rig = Rig::new(6);
    for from in (0..20_000).step_by(80) {
        rig.kafka.write(&rig.topic, 0, (from..from + 80).map(|n| Record::new(format!("{n:0200}"))));
    }
    rig
}

/// At one fetch a second, this would take four times the deadline.
#[tokio::test(flavor = "multi_thread")]
async fn small_queues_do_not_make_a_backlog_look_like_idleness() {
    let rig = backlog_beside_an_idle_partition();
    let config =
        SMALL_QUEUES.iter().fold(rig.kafka.config(), |config, (name, value)| config.set(*name, value));
    let _app = rig.start_with(config, rig.listener().handler(scripted)).await;
    rig.commits(20_000).await;
}

#[test]
fn small_queues_do_not_hold_the_console_consumer_up() {
    let rig = backlog_beside_an_idle_partition();
    let properties =
        SMALL_QUEUES.map(|(name, value)| format!("--consumer-property {name}={value}")).join(" ");
    let line = format!("consume --topic {} --from-beginning --exit-at-end {properties}", rig.topic);
    assert_eq!(shell!(rig.kafka.bootstrap_servers()).ok(&line).lines().count(), 20_000);
}

/// Java takes any `fetch.max.bytes`, and a broker sends one batch even if that is larger.
#[tokio::test(flavor = "multi_thread")]
async fn every_reader_starts_with_fetches_smaller_than_a_record() {
    let rig = Rig::new(1);
    let large = "x".repeat(600_000);
    for (bytes, written) in [(524_288, 1), (0, 2)] {
        rig.write(&[&large]);
        let config = rig.kafka.config().set("fetch.max.bytes", bytes);
        let app = rig.start_with(config.clone(), rig.listener().handler(scripted)).await;
        rig.commits(written).await;
        app.shutdown().await.unwrap();

        Requester::new(&config, &rig.topic).await.unwrap();
        let line = format!(
            "consume -t {} --from-beginning -e --consumer-property fetch.max.bytes={bytes}",
            rig.topic
        );
        assert_eq!(shell!(rig.kafka.bootstrap_servers()).ok(&line).lines().count(), written as usize);
    }
}

/// The rest of a response that swells is dropped and fetched again.
#[tokio::test(flavor = "multi_thread")]
async fn records_that_suddenly_compress_well_are_handled_once_and_in_order() {
    let rig = Rig::new(4);
    let backlog =
        JsonBacklog { partitions: 4, value_bytes: 30_000, random_bytes: 15 * MB, json_bytes: 200 * MB };
    let records = backlog.write(&rig.kafka, &rig.topic);
    let listener =
        rig.listener().handler(async |record: ConsumerRecord<Bytes>, State(probe): State<Probe>| {
            probe.note(format!("{} {}", record.partition(), record.offset()));
        });
    let app = rig.start(listener).await;
    rig.catches_up().await;
    for partition in 0..4 {
        let calls = rig.probe.calls();
        let offsets =
            calls.iter().filter_map(|call| call.strip_prefix(&format!("{partition} "))?.parse().ok());
        assert_eq!(Vec::<usize>::from_iter(offsets), Vec::from_iter(0..records));
    }
    assert_eq!(health(&app).problems, []);
}
