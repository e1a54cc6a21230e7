//! Kafka's tools read broker-sim's files.

use std::fs;
use std::time::Duration;

use broker_sim::Cluster;
use wire::{Batch, Client, Codec, Record, tools, wait};

const TOPICS: [(&str, (&str, &str)); 4] = [
    ("plain", ("cleanup.policy", "delete")),
    ("compacted", ("cleanup.policy", "compact")),
    ("stamped", ("message.timestamp.type", "LogAppendTime")),
    ("recompressed", ("compression.type", "lz4")),
];
const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Every batch has a record that compaction keeps or one that it drops, or both. Some are tombstones.
fn fill(client: &Client, topic: &str) {
    let producer_id = client.new_producer_id();
    for (number, codec) in (0..60).zip(CODECS.into_iter().cycle()) {
        let first =
            if number % 7 == 0 { Record::tombstone() } else { Record::new(format!("value {number}")) };
        let first = first.with_key(if number % 4 == 0 { "hot".to_owned() } else { format!("key {number}") });
        let second = Record::new("again").with_key("hot").with_header("name", "value");
        let earlier = second.timestamp - 1000 * i64::from(number % 3);
        let batch = Batch::new([first, second.with_timestamp(earlier)]).with_codec(codec);
        client.write_batch(topic, 0, &batch.with_producer(producer_id, 0, 2 * number));
    }
}

#[test]
fn dump_log_segments_reads_every_file_without_complaint() {
    let cluster = Cluster::builder().brokers(1).start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    for (topic, config) in TOPICS {
        client.create_topic(
            topic,
            1,
            1,
            &[config, ("internal.segment.bytes", "1500"), ("index.interval.bytes", "100")],
        );
        fill(&client, topic);
    }
    cluster.advance_time(Duration::from_secs(60)).unwrap();
    wait::until("compaction", || client.read("compacted").len() < 100);
    let record_count: usize = TOPICS.iter().map(|(topic, _)| client.read(topic).len()).sum();
    let folders = TOPICS.map(|(topic, _)| cluster.replica(topic, 0, 0).unwrap().path);
    cluster.stop(0).unwrap();

    let paths =
        folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path());
    let files: Vec<_> = paths
        .map(|path| path.to_str().unwrap().to_owned())
        .filter(|path| [".log", ".index", ".timeindex"].iter().any(|extension| path.ends_with(extension)))
        .collect();
    let dump = |options: &[&str]| {
        let mut tool = tools::spawn("dump-log", &[&["--files", &files.join(",")], options].concat());
        assert!(tool.wait().success());
        // Mismatches between an index and its log go here, and do not fail the tool.
        assert_eq!(unexplained(&tool.stderr()), [] as [&String; 0]);
        tool.stdout()
    };
    let count = |lines: &[String], part: &str| lines.iter().filter(|line| line.contains(part)).count();

    let lines = dump(&["--print-data-log"]);
    assert_eq!(count(&lines, "Dumping "), files.len());
    assert_eq!(count(&lines, "| offset: "), record_count);
    assert_eq!(count(&lines, "isvalid: true"), count(&lines, "baseOffset: "));
    assert_eq!(count(&lines, "invalid bytes"), 0);
    assert!(count(&lines, "deleteHorizonMs: OptionalLong[") > 0 && count(&lines, "LogAppendTime: ") > 0);
    for entry in ["offset: ", "timestamp: "] {
        assert!(lines.iter().any(|line| line.starts_with(entry)), "no index entry starts with {entry:?}");
    }

    let lines = dump(&["--index-sanity-check"]);
    assert_eq!(count(&lines, "passed sanity check") + count(&lines, "is empty"), files.len() / 3 * 2);
}

/// The tool remarks on each segment that starts above 0, and on each gap that compaction leaves. It does so
/// for Kafka's own logs too.
fn unexplained(remarks: &[String]) -> Vec<&String> {
    let mut is_compacted = false;
    let is_explained = |line: &&String| {
        if line.starts_with("Non-consecutive offsets in ") {
            is_compacted = line.contains("/compacted-0/");
            return true;
        }
        line.starts_with("  -1 is followed by ") || (is_compacted && line.contains(" is followed by "))
    };
    remarks.iter().partition::<Vec<_>, _>(is_explained).1
}
