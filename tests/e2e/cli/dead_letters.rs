use std::time::Duration;

use kafka_listen::prelude::*;
use serde_json::json;
use support::listening::{ID, Probe, Rig, scripted};
use support::{Kafka, Record, shell, unique, wait};

use super::{interrupt, numbers, start};

/// As Spring's `DeadLetterPublishingRecoverer` writes it, and as we do.
fn letter(value: &str, topic: &str, group: &str) -> Record {
    Record::new(value)
        .with_header("kafka_dlt-original-topic", topic)
        .with_header("kafka_dlt-original-partition", 0_i32.to_be_bytes())
        .with_header("kafka_dlt-original-consumer-group", group)
}

/// A topic, and its dead-letter topic.
fn topics(kafka: &Kafka, partitions: i32) -> (String, String) {
    let topic = kafka.topic("orders", partitions);
    let dlt = format!("{topic}-dlt");
    kafka.create_topic(&dlt, partitions, -1, &[]);
    (topic, dlt)
}

fn texts(kafka: &Kafka, topic: &str) -> Vec<String> {
    kafka.read(topic).iter().map(|record| record.text().to_owned()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_from_retry_topics_is_shown_and_replayed_for_its_group_alone() {
    let rig = Rig::new(2);
    let (shell, topic, group) = (shell!(rig.kafka.bootstrap_servers()), &rig.topic, &rig.group);
    let (dlt, other) = (format!("{topic}-dlt"), Probe::default());
    other.release();
    let content = Listener::builder(ID).topic(topic).group(unique("content")).handler(scripted);
    let _content =
        KafkaApp::new(rig.kafka.config()).state(other.clone()).listener(content).start().await.unwrap();
    let _app = rig
        .start(rig.listener().attempts(1).retry_topics([Duration::from_millis(1)]).handler(scripted))
        .await;
    let original = Record::new("fail").with_key("ann").with_header("trace", "7");
    rig.kafka.write(topic, 1, [original.clone()]);
    wait::equal_async("the dead letters", ["fail"], || rig.dead_values()).await;

    let rows = shell.rows(&format!("dlt list --topic {dlt}"));
    assert_eq!(rows[0], "PARTITION OFFSET TIME STATE ORIGIN GROUP KEY ERROR");
    assert!(
        rows[1].starts_with("1 0 2")
            && rows[1].ends_with(&format!("waiting {topic}-1@0 {group} ann fail is down")),
        "{rows:?}"
    );
    let shown = shell.rows(&format!("dlt show --topic {dlt} --partition 1 --offset 0"));
    assert!(shown.ends_with(&["Header: trace=7", "Key: ann", "Value: fail"].map(String::from)), "{shown:?}");

    let warnings = shell.run(&format!("dlt list --topic {topic}")).stderr;
    assert!(
        warnings.contains(&format!("letters are in `{dlt}`")) && warnings.contains("none of these"),
        "{warnings}"
    );

    let replay = format!("dlt replay --topic {dlt}");
    assert_eq!(shell.ok(&replay), format!("Would replay 1 letter to {topic} for group {group}.\n"));
    assert_eq!(rig.kafka.end_offset(topic, 1), 1);
    rig.probe.release();
    assert_eq!(
        shell.ok(&format!("{replay} --execute")),
        format!("Replayed 1 letter to {topic} for group {group}.\n")
    );
    assert_eq!(
        shell.ok(&format!("{replay} --execute")),
        "Replayed no letters.\nPassed over 1 letter replayed before.\n"
    );
    assert_eq!(shell.json(&format!("dlt list --topic {dlt}"))[0]["state"], "replayed");

    rig.kafka.write(topic, 1, ["next"]);
    rig.probe.sees(&["fail", "fail", "fail", "next"]).await;
    other.sees(&["fail", "next"]).await;
    let copy = &rig.kafka.read_partition(topic, 1)[1];
    let marked = original
        .with_header("kafka_listen-replays", "1")
        .with_header("kafka_listen-replay-for", format!("{topic}/{group}"));
    assert_eq!((&copy.key, &copy.value, &copy.headers), (&marked.key, &marked.value, &marked.headers));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_always_fails_does_not_go_round_for_ever() {
    let rig = Rig::new(1);
    let shell = shell!(rig.kafka.bootstrap_servers());
    let _app = rig.start(rig.listener().handler(scripted)).await;
    rig.write(&["bad"]);
    let replay = format!("dlt replay --topic {}-dlt --execute", rig.topic);
    for round in 1..=3 {
        wait::equal_async("the dead letters", round, || rig.dead_values().len()).await;
        assert_eq!(shell.json(&replay)[0]["replayed"], 1);
    }
    wait::equal_async("the dead letters", 4, || rig.dead_values().len()).await;
    assert!(shell.run(&replay).fails("1 letter held back").contains("--max-replays"));
    assert_eq!(rig.kafka.end_offset(&rig.topic, 0), 4);
    assert_eq!(shell.json(&format!("{replay} --max-replays 4"))[0]["replayed"], 1);
}

#[test]
fn a_filtered_replay_leaves_the_other_letters_for_a_later_one() {
    let (kafka, shell) = start();
    let (topic, dlt) = topics(&kafka, 1);
    let letters = (0..9000).map(|n| {
        let letter =
            letter(&n.to_string(), &topic, ["even", "odd"][n % 2]).with_key(format!("key-{}", n % 1000));
        letter.with_header("kafka_dlt-exception-message", if n == 7 { "out of stock" } else { "timed out" })
    });
    kafka.write(&dlt, 0, letters);
    let replay = |filter: &str| {
        shell.json(&format!("dlt replay --topic {dlt} --execute {filter}"))[0]["replayed"].take()
    };
    for (filter, count) in [
        ("--until 1h", 0),
        ("--original-topic other", 0),
        ("--error stock --since 1h", 1),
        ("--offset 5-8", 3),
        ("--key key-999", 9),
        ("--group even --max-messages 10", 10),
        ("--group even", 4488),
    ] {
        assert_eq!(replay(filter), count, "{filter}");
    }
    assert_eq!(
        shell
            .json(&format!("dlt list --topic {dlt} --waiting --max-messages 3"))
            .iter()
            .map(|it| &it["offset"])
            .collect::<Vec<_>>(),
        [1, 3, 9]
    );
    assert_eq!([replay(""), replay("")], [4489, 0]);
    let mut replayed = texts(&kafka, &topic);
    replayed.sort_by_key(|text| text.parse::<usize>().unwrap());
    assert_eq!(replayed, numbers(0..9000));
    assert_eq!(replay("--again --offset 7"), 1);

    kafka.delete_topic(&dlt);
    kafka.create_topic(&dlt, 1, -1, &[]);
    kafka.write(&dlt, 0, [letter("anew", &topic, "even")]);
    assert_eq!(replay(""), 1);
}

#[test]
fn a_replay_goes_on_after_an_interrupt_and_after_a_kill() {
    let (kafka, shell) = start();
    let (topic, dlt) = topics(&kafka, 1);
    kafka.write(&dlt, 0, numbers(0..3000).iter().map(|value| letter(value, &topic, "shop")));
    let replay = format!("dlt replay --topic {dlt} --execute");
    let begin = || {
        let (before, process) = (kafka.end_offset(&topic, 0), shell.spawn(&format!("{replay} --rate 20")));
        wait::until("some letters to be sent", || kafka.end_offset(&topic, 0) >= before + 6);
        process
    };
    let mut interrupted = begin();
    interrupt(&interrupted);
    assert_eq!(interrupted.wait().code(), Some(1));
    let sent = texts(&kafka, &topic).len();
    assert_eq!(shell.json(&format!("dlt replay --topic {dlt}"))[0]["replayed_before"], sent);

    drop(begin());
    shell.ok(&replay);
    let mut replayed = texts(&kafka, &topic);
    // At this rate a lot is two letters.
    assert!(replayed.len() <= 3002, "{}", replayed.len());
    let mut seen = std::collections::HashSet::new();
    replayed.retain(|text| seen.insert(text.clone()));
    assert_eq!(replayed, numbers(0..3000));
}

#[test]
fn letters_from_the_end_of_springs_retry_topics_go_back_without_their_retry_state() {
    let (kafka, shell) = start();
    let (topic, dlt) = topics(&kafka, 2);
    let own = Record::tombstone().with_key("ann").with_header("__TypeId__", "order");
    let mut letter = own.clone();
    for (hop, partition) in [("", 1_i32), ("-retry-1000", 0)] {
        letter = letter
            .with_header("kafka_original-topic", format!("{topic}{hop}"))
            .with_header("kafka_original-partition", partition.to_be_bytes())
            .with_header("kafka_dlt-original-consumer-group", format!("kitchen{hop}"))
            .with_header("retry_topic-attempts", 3_i32.to_be_bytes());
    }
    let letter = letter
        .with_header(
            "kafka_exception-fqcn",
            "org.springframework.kafka.listener.ListenerExecutionFailedException",
        )
        .with_header("kafka_exception-cause-fqcn", "java.io.IOException")
        .with_header("springDeserializerExceptionValue", b"\xac\xed");
    kafka.write(&dlt, 0, [letter]);
    let listed = &shell.json(&format!("dlt list --topic {dlt}"))[0];
    assert_eq!(
        [&listed["original_topic"], &listed["group"], &listed["error_type"]],
        [&*topic, "kitchen", "java.io.IOException"]
    );
    shell.ok(&format!("dlt replay --topic {dlt} --execute"));
    let [copy] = &kafka.read_partition(&topic, 1)[..] else { panic!("one copy, where the original was") };
    let marked = own
        .with_header("kafka_listen-replays", "1")
        .with_header("kafka_listen-replay-for", format!("{topic}/kitchen"));
    assert_eq!((&copy.value, &copy.headers), (&None, &marked.headers));
}

#[test]
fn a_letter_that_cannot_go_back_safely_is_held_until_told_how() {
    let (kafka, shell) = start();
    let (topic, dlt) = topics(&kafka, 1);
    let compacted = kafka.topic_with("prices", 1, &[("cleanup.policy", "compact")]);
    let (small, missing) =
        (kafka.topic_with("small", 1, &[("max.message.bytes", "2000")]), unique("missing"));
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(5000));
    kafka.write(
        &dlt,
        0,
        [
            Record::new("stray"),
            Record::new("nobody's").with_header("kafka_dlt-original-topic", &topic),
            letter("circular", &dlt, "shop"),
            letter("stale", &compacted, "shop").with_key("tea"),
            letter("homeless", &missing, "shop"),
            letter(&noise, &small, "shop"),
            letter(&"came compressed".repeat(1000), &small, "shop"),
        ],
    );
    let replay = |options: &str| format!("dlt replay --topic {dlt} --execute {options}");
    let summary = shell.run(&replay("")).fails("6 letters held back");
    for reason in
        ["give --to", "--for-group", "topic itself", "--allow-compacted", "does not exist", "too large"]
    {
        assert!(summary.contains(reason), "{reason}: {summary}");
    }
    assert_eq!((kafka.end_offset(&small, 0), kafka.describe_topic(&missing).is_none()), (1, true));

    let target = |options: &str| shell.json(&replay(options))[0]["targets"].take();
    let expected =
        |topic: &str, group: Option<&str>| json!([{ "topic": topic, "group": group, "letters": 1 }]);
    assert_eq!(target(&format!("--offset 0 --to {topic} --for-all-groups")), expected(&topic, None));
    assert_eq!(target("--offset 1 --for-group shop"), expected(&topic, Some("shop")));
    assert_eq!(target("--offset 3 --allow-compacted"), expected(&compacted, Some("shop")));
    assert_eq!(target(&format!("--offset 4 --to {topic}")), expected(&topic, None));
    assert_eq!(texts(&kafka, &topic), ["stray", "nobody's", "homeless"]);
    shell.run(&replay(&format!("--offset 4 --to {topic} --journal {small}"))).fails("is not `compact`");
}

#[test]
fn only_letters_of_committed_transactions_count() {
    let (kafka, shell) = start();
    let (topic, dlt) = topics(&kafka, 1);
    let mut producer = kafka.transactional(&unique("letters"));
    for (value, commit) in [("aborted", false), ("committed", true), ("aborted", false)] {
        producer.write(&dlt, 0, [letter(value, &topic, "shop")]);
        producer.end(commit);
    }
    wait::equal("the letters", 1, || shell.json(&format!("dlt list --topic {dlt}")).len());
    shell.ok(&format!(
        "dlt replay --topic {dlt} --execute --command-property isolation.level=read_uncommitted"
    ));
    assert_eq!(texts(&kafka, &topic), ["committed"]);
}
