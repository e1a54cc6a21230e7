use serde_json::json;
use support::{Kafka, Process, Record, unique, wait};

use super::{interrupt, numbers, start};

/// Writes to partition 0 until each consumer has printed something, and so has found its start.
fn await_start(kafka: &Kafka, topic: &str, consumers: &[&Process]) {
    wait::until("the consumers to start", || {
        kafka.write(topic, 0, ["probe"]);
        consumers.iter().all(|consumer| !consumer.stdout().is_empty())
    });
}

fn printed(consumer: &Process) -> Vec<String> {
    consumer.stdout().into_iter().filter(|line| line != "probe").collect()
}

#[test]
fn two_without_a_group_each_get_every_new_record_and_no_old_one() {
    let (kafka, shell) = start();
    let topic = kafka.topic("news", 2);
    (0..2).for_each(|partition| kafka.write(&topic, partition, ["old"]));
    let mut consumers = [(); 2].map(|()| shell.spawn(&format!("consume --topic {topic}")));
    await_start(&kafka, &topic, &consumers.each_ref());
    kafka.write(&topic, 1, ["new"]);
    consumers.iter().for_each(|consumer| wait::equal("the output", ["new"], || printed(consumer)));

    kafka.grow_topic(&topic, 3);
    kafka.write(&topic, 2, ["added"]);
    for consumer in &mut consumers {
        wait::equal("the output", ["new", "added"], || printed(consumer));
        interrupt(consumer);
        assert!(consumer.wait().success());
    }
}

#[test]
fn it_starts_and_ends_where_it_is_told_to() {
    let (kafka, shell) = start();
    let topic = kafka.topic("numbers", 2);
    kafka.write(&topic, 1, numbers(0..100));
    let consume = |options: &str| format!("consume --topic {topic} {options}");
    assert_eq!(shell.rows(&consume("--from-beginning --exit-at-end")), numbers(0..100));
    assert_eq!(shell.rows(&consume("--from-beginning --timeout-ms 1")), numbers(0..100));
    assert_eq!(
        shell.rows(&consume("--consumer-property auto.offset.reset=earliest --max-messages 7")),
        numbers(0..7)
    );
    assert_eq!(shell.rows(&consume("--partition 1 --offset 80 --max-messages 3")), numbers(80..83));
    assert_eq!(shell.ok(&consume("--partition 0 --offset earliest --exit-at-end")), "");
    assert_eq!(shell.ok(&consume("--timeout-ms 1")), "");
    shell.run(&consume("--partition 1 --offset 101")).fails("beyond the end");
    shell.run(&consume("--partition 2")).fails("has no partition 2");
}

#[test]
fn a_topic_that_is_missing_is_waited_for_and_not_created() {
    let (kafka, shell) = start();
    let topic = unique("later");
    shell.run(&format!("consume --topic {topic} --timeout-ms 1")).fails("does not exist");
    let consumer = shell.spawn(&format!("consume --include {topic}.* --max-messages 1"));
    wait::until("the warning", || consumer.stderr().concat().contains("waiting for it"));
    assert!(kafka.describe_topic(&topic).is_none());
    kafka.create_topic(&topic, 1, -1, &[]);
    kafka.write(&topic, 0, ["first"]);
    assert_eq!(consumer.succeed(), "first");
}

#[test]
fn a_group_goes_on_from_the_last_record_printed_however_it_is_named() {
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic("shared", 1), unique("console"));
    kafka.write(&topic, 0, numbers(0..100));
    shell.file("group.properties", format!("group.id={group}"));
    shell.file("peek.properties", format!("group.id={group}\nenable.auto.commit=false"));
    let consume = |options: &str| {
        shell.rows(&format!("consume --topic {topic} --from-beginning --max-messages 10 {options}"))
    };
    assert_eq!(consume(&format!("--group {group}")), numbers(0..10));
    assert_eq!(consume(&format!("--consumer-property group.id={group}")), numbers(10..20));
    assert_eq!(consume("--consumer.config peek.properties"), numbers(20..30));
    assert_eq!(
        consume(&format!("--group {group} --command-property enable.auto.commit=false")),
        numbers(20..30)
    );
    assert_eq!(consume("--command-config group.properties"), numbers(20..30));

    // The group of the service whose folder this is stays out of it.
    shell.file("kafka.toml", format!("group.id = '{group}'"));
    assert_eq!(consume(""), numbers(0..10));
    assert_eq!(
        (kafka.committed(&group, &topic, 0), kafka.describe_group(&group).members.len()),
        (Some(30), 0)
    );
}

#[test]
fn a_new_group_starts_at_the_end_and_misses_nothing_from_then_on() {
    let (kafka, shell) = start();
    let topic = kafka.topic("late", 1);
    kafka.write(&topic, 0, ["old"]);
    let consume = format!("consume --topic {topic} --group {} --exit-at-end", unique("console"));
    assert_eq!(shell.ok(&consume), "");
    kafka.write(&topic, 0, ["between"]);
    kafka.grow_topic(&topic, 2);
    kafka.write(&topic, 1, ["between"]);
    assert_eq!(shell.rows(&consume), ["between"; 2]);
}

#[test]
fn members_of_a_group_share_the_records_and_repeat_none_as_they_come_and_go() {
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic("work", 2), unique("console"));
    let join = || {
        shell.spawn(&format!("consume --topic {topic} --group {group} --from-beginning --consumer-property heartbeat.interval.ms=100"))
    };
    let mut written = 0;
    let mut write = || {
        for partition in 0..2 {
            kafka.write(&topic, partition, numbers(written..written + 5));
            written += 5;
        }
    };
    let mut members = vec![join()];
    for index in 0..2 {
        wait::until("the member to get records", || {
            write();
            !members[index].stdout().is_empty()
        });
        members.extend((index == 0).then(join));
    }
    interrupt(&members[0]);
    write();
    assert!(members[0].wait().success(), "{:?}", members[0].stderr());
    wait::equal("the lag", 0, || kafka.lag(&group, &topic));
    interrupt(&members[1]);
    assert!(members[1].wait().success());
    let mut all: Vec<usize> =
        members.iter().flat_map(Process::stdout).map(|line| line.parse().unwrap()).collect();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..written));
}

#[test]
fn records_print_as_kafkas_formatter_has_them_or_as_json() {
    let (kafka, shell) = start();
    let topic = kafka.topic("formats", 1);
    let full =
        Record::new(7_i64.to_be_bytes()).with_key(b"k\xff").with_header("a", "1").with_header("a", "2");
    let time = full.timestamp;
    kafka.write(&topic, 0, [full, Record::tombstone().with_timestamp(time)]);
    let consume = format!("consume --topic {topic} --from-beginning --exit-at-end");
    let all = ["timestamp", "key", "headers", "offset", "partition"]
        .map(|field| format!("--property print.{field}=true"))
        .join(" ");
    let long = "org.apache.kafka.common.serialization.LongDeserializer";
    assert_eq!(
        String::from_utf8_lossy(&shell.run(&format!("{consume} {all} --value-deserializer {long}")).stdout),
        format!(
            "CreateTime:{time}\tPartition:0\tOffset:0\ta:1,a:2\tk\u{fffd}\t7\nCreateTime:{time}\tPartition:0\tOffset:1\tNO_HEADERS\tnull\tnull\n"
        )
    );
    let headers = json!([{ "name": "a", "value": "1" }, { "name": "a", "value": "2" }]);
    assert_eq!(
        shell.json(&consume),
        [
            json!({ "topic": topic, "partition": 0, "offset": 0, "timestamp": time, "key": { "base64": "a/8=" }, "value": "\0\0\0\0\0\0\0\x07", "headers": headers }),
            json!({ "topic": topic, "partition": 0, "offset": 1, "timestamp": time, "key": null, "value": null, "headers": [] }),
        ]
    );
    let wrong = format!("{consume} --property print.key=true --key-deserializer {long}");
    assert_eq!(shell.run(&wrong).fails("offset 0 of"), "");
    assert_eq!(shell.rows(&format!("{wrong} --skip-message-on-error")), ["null null"]);
    shell
        .run(&format!("{consume} --property print.keys=true"))
        .fails("`print.keys` is not a formatter property");
}
