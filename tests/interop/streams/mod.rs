//! Kafka Streams with `exactly_once_v2`: transactions, repartitioning and a changelog, all at once.

use std::collections::BTreeMap;

use broker_sim::Cluster;
use support::{Kafka, tools, wait};

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/streams/WordCount.java");
const PARTITIONS: i32 = 3;
const LINES_A_ROUND: usize = 300;

#[test]
fn counts_each_word_once_though_a_broker_and_the_application_are_killed() {
    let builder = Cluster::builder().brokers(3).topic("lines", PARTITIONS, 3).topic("counts", PARTITIONS, 3);
    let kafka = Kafka::embedded(builder.config("min.insync.replicas", "2").start().unwrap());
    let state = tempfile::tempdir().unwrap();
    let start = || tools::spawn(PROGRAM, &[kafka.bootstrap_servers(), state.path().to_str().unwrap()]);

    let mut totals = BTreeMap::<String, usize>::new();
    let mut write_round = || {
        for partition in 0..PARTITIONS {
            let lines: Vec<String> =
                (0..LINES_A_ROUND).map(|n| format!("all of{} and{}", n % 7, n % 31)).collect();
            lines
                .iter()
                .flat_map(|line| line.split(' '))
                .for_each(|word| *totals.entry(word.into()).or_default() += 1);
            kafka.write("lines", partition, lines);
        }
        totals.values().sum::<usize>()
    };
    let published = || (0..PARTITIONS).map(|partition| kafka.end_offset("counts", partition)).sum::<i64>();

    let application = start();
    let words = write_round();
    wait::equal("the counts committed", words, || kafka.read_committed("counts").len());

    write_round();
    kafka.cluster().kill(0).unwrap();
    let before = published();
    write_round();
    wait::until("the application to be at work again", || published() > before);
    drop(application);
    kafka.cluster().restart(0).unwrap();

    let _application = start();
    let words = write_round();
    wait::until("every count to be committed", || kafka.read_committed("counts").len() >= words);
    let mut counts = BTreeMap::<String, Vec<usize>>::new();
    for record in kafka.read_committed("counts") {
        counts.entry(record.key_text().into()).or_default().push(record.text().parse().unwrap());
    }
    assert!(counts.keys().eq(totals.keys()));
    for (word, total) in totals {
        assert_eq!(counts[&word], (1..=total).collect::<Vec<_>>(), "the counts of {word}");
    }
}
