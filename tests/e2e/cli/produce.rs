use serde_json::json;
use support::{Record, wait};

use super::{interrupt, numbers, start};

fn values(records: Vec<Record>) -> Vec<Vec<u8>> {
    records.into_iter().map(|record| record.value.unwrap().to_vec()).collect()
}

#[test]
fn typed_lines_are_sent_as_they_come() {
    let (kafka, shell) = start();
    let topic = kafka.topic("typed", 1);
    let mut producer = support::Process::spawn(
        &mut shell.bare(&format!("produce --broker-list {} --topic {topic}", kafka.bootstrap_servers())),
    );
    for (line, count) in ["hello", "world"].into_iter().zip(1..) {
        producer.type_line(line);
        wait::equal("the end of the log", count, || kafka.end_offset(&topic, 0));
    }
    assert_eq!(producer.succeed(), "");
    assert_eq!(values(kafka.read(&topic)), [b"hello", b"world"]);
}

#[test]
fn a_file_from_windows_loses_its_mark_and_line_ends_and_no_other_byte() {
    let (kafka, shell) = start();
    let topic = kafka.topic("bytes", 1);
    let produce = format!("produce --topic {topic}");
    let sent = shell
        .feed(
            &format!("{produce} --json --compression-codec"),
            b"\xef\xbb\xbfone\r\n\r\n\xff\0\r\x1b\r\nlast",
        )
        .ok();
    assert_eq!(
        sent.parse::<serde_json::Value>().unwrap(),
        json!({ "topic": topic, "confirmed": 4, "failed": 0 })
    );
    shell.feed(&produce, b"\xff\xfea\0\r\n").fails("UTF-16");
    shell.feed(&format!("{produce} --raw"), b"\xff\xfea\0\r\n").ok();
    assert_eq!(values(kafka.read(&topic)), [&b"one"[..], b"", b"\xff\0\r\x1b", b"last", b"\xff\xfea\0\r"]);
}

#[test]
fn keys_headers_and_nulls_are_read_from_the_line_or_the_options() {
    let (kafka, shell) = start();
    let topic = kafka.topic("parsed", 1);
    let properties = "--property parse.key=true --property key.separator=: --property parse.headers=true";
    let produce = format!(
        "produce --topic {topic} {properties} --reader-property null.marker=NULL --header from=shell"
    );
    shell
        .feed(&produce, "a:1,b:2\tk:v:w\nNULL\tgone:NULL\nNULL\tno key\nNULL\tk:never\n")
        .fails("line 3: it lacks the key.separator");
    shell.feed(&format!("produce --topic {topic} --key fixed"), "v").ok();
    let [full, tombstone, fixed] = &kafka.read(&topic)[..] else { panic!("three records") };
    assert_eq!(
        full.headers,
        Record::tombstone().with_header("from", "shell").with_header("a", "1").with_header("b", "2").headers
    );
    assert_eq!(
        [full.key_text(), full.text(), tombstone.key_text(), fixed.key_text()],
        ["k", "v:w", "gone", "fixed"]
    );
    assert_eq!((&tombstone.value, tombstone.headers.len()), (&None, 1));
}

#[test]
fn a_record_that_is_not_confirmed_fails_the_command_and_names_its_line() {
    let (kafka, shell) = start();
    let topic = kafka.topic_with("small", 1, &[("max.message.bytes", "2000")]);
    // Many small records, which in one batch would be over the limit too.
    let mut lines = numbers(0..2000);
    lines.splice(1..1, ["x".repeat(5000), "y".repeat(3 << 20)]);
    let outcome = shell.feed(&format!("produce --topic {topic}"), lines.join("\n"));
    assert!(
        outcome.stderr.contains("line 2: cannot send 5000 bytes")
            && outcome.stderr.contains("line 3: it is too long"),
        "{outcome:?}"
    );
    outcome.fails("2 of 2002 records were not confirmed");
    assert_eq!(Vec::from_iter(kafka.read(&topic).iter().map(Record::text)), numbers(0..2000));

    shell
        .feed(&format!("produce --topic {topic} --sync"), lines.join("\n"))
        .fails("line 3 and those after it were not sent");
    assert_eq!(kafka.end_offset(&topic, 0), 2001);
    shell.feed(&format!("produce --topic {topic} --partition 1"), "v").fails("has no partition 1");
}

#[test]
fn an_interrupt_in_the_middle_of_piped_input_is_a_failure() {
    let (kafka, shell) = start();
    let topic = kafka.topic("cut", 1);
    let mut producer = shell.spawn(&format!("produce --topic {topic}"));
    producer.type_line("first");
    wait::equal("the end of the log", 1, || kafka.end_offset(&topic, 0));
    interrupt(&producer);
    wait::until("the producer to end", || producer.status().is_some());
    assert_eq!(producer.wait().code(), Some(1));
    assert!(producer.stderr().concat().contains("interrupted before the end of the input"));
}
