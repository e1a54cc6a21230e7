use serde_json::{Value, json};
use support::member::{Member, Protocol};
use support::{Record, unique, wait};

use super::{numbers, start};

#[test]
fn a_group_is_listed_described_with_its_lag_and_reset_to_offset_80() {
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic("invoices", 1), unique("lottery"));
    shell.feed(&format!("produce --topic {topic}"), numbers(0..100).join("\n")).ok();
    let consume = format!("consume --topic {topic} --group {group} --from-beginning");
    assert_eq!(shell.rows(&format!("{consume} --max-messages 95")), numbers(0..95));

    assert!(shell.rows("groups --list").contains(&group));
    assert!(shell.rows("groups --list --state empty --type").contains(&format!("{group} Classic Empty")));
    assert!(!shell.ok("groups --list --state stable").contains(&group));
    let heading = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID";
    let row = format!("{group} {topic} 0 95 100 5 - - -");
    assert_eq!(shell.rows(&format!("groups --describe --group {group}")), [heading, &row]);
    assert!(shell.rows("groups --describe --all-groups").contains(&row));

    let reset = format!("groups --reset-offsets --group {group} --topic {topic} --to-offset 80");
    let plan = ["GROUP TOPIC PARTITION NEW-OFFSET", &format!("{group} {topic} 0 80")];
    assert_eq!(shell.rows(&reset), plan);
    assert_eq!(kafka.committed(&group, &topic, 0), Some(95));
    assert_eq!(shell.rows(&format!("{reset} --execute")), plan);
    assert_eq!(shell.rows(&format!("{consume} --exit-at-end")), numbers(80..100));

    let formatter = "org.apache.kafka.tools.consumer.OffsetsMessageFormatter";
    // On a shared cluster, another test's open transaction would hide the commits that follow it.
    let everything = "--from-beginning --exit-at-end --isolation-level read_uncommitted";
    let commits =
        shell.json(&format!("consume --topic __consumer_offsets {everything} --formatter {formatter}"));
    let ours = commits
        .iter()
        .filter(|it| it["key"]["data"] == json!({ "group": group, "topic": topic, "partition": 0 }));
    let offsets: Vec<_> = ours.map(|it| it["value"]["data"]["offset"].as_i64().unwrap()).collect();
    assert!(offsets.contains(&95) && offsets.contains(&80) && offsets.ends_with(&[100]), "{offsets:?}");
}

#[test]
fn an_active_group_shows_its_members_and_cannot_be_reset_or_deleted() {
    for (protocol, kind) in [(Protocol::Cooperative, "Classic"), (Protocol::Consumer, "Consumer")] {
        let (kafka, shell) = start();
        let (topic, group) = (kafka.topic("busy", 2), unique("busy"));
        (0..2).for_each(|partition| kafka.write(&topic, partition, ["a", "b", "c"]));
        let member =
            Member::join(kafka.bootstrap_servers(), &group, &topic, protocol, &[("client.id", "till")]);
        wait::equal("the number of records read", 6, || member.seen().records.len());
        member.commit(0, 2, "").unwrap();

        let describe = format!("groups --describe --group {group}");
        let json = wait::ok("a stable group", || {
            let json = shell.json(&describe).remove(0)[0].take();
            if json["state"] == "Stable" { Ok(json) } else { Err(json) }
        });
        assert_eq!(
            (&json["type"], &json["offsets"][0]["lag"], &json["offsets"][1]["lag"]),
            (&json!(kind), &json!(1), &Value::Null)
        );
        let who = format!("{} /127.0.0.1 till", json["members"][0]["consumer_id"].as_str().unwrap());
        assert_eq!(
            shell.rows(&describe)[1..],
            [format!("{group} {topic} 0 2 3 1 {who}"), format!("{group} {topic} 1 - 3 - {who}")]
        );
        assert_eq!(
            shell.rows(&format!("{describe} --members")),
            ["GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS", &format!("{group} {who} 2")]
        );
        assert!(
            shell.rows(&format!("{describe} --members --verbose"))[1].contains(&format!("2 - {topic}:0,1 -"))
        );
        let state = shell.rows(&format!("{describe} --state"));
        assert_eq!(state[0], "GROUP COORDINATOR (ID) ASSIGNMENT-STRATEGY STATE #MEMBERS");
        assert!(state[1].ends_with(&format!(
            "({}) {} Stable 1",
            json["coordinator"]["id"],
            json["assignment_strategy"].as_str().unwrap()
        )));

        let reset = format!("groups --reset-offsets --group {group} --all-topics --to-earliest");
        assert_eq!(shell.run(&reset).fails("while it is active"), "");
        shell.run(&format!("{reset} --execute")).fails("while it is active");
        shell.run(&format!("groups --delete --group {group}")).fails("not empty");
        shell.run(&format!("groups --delete-offsets --group {group} --topic {topic}")).fails("subscribed");
        assert_eq!(kafka.committed(&group, &topic, 0), Some(2));
    }
}

#[test]
fn each_kind_of_reset_finds_its_offset() {
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic_with("timed", 2, &[("retention.ms", "-1")]), unique("timed"));
    // A minute apart, from 2023-11-14T22:13:20Z. The last ten are from now.
    let old = (0..90).map(|minute| Record::new("old").with_timestamp(1_700_000_000_000 + minute * 60_000));
    kafka.write(&topic, 0, old.chain(vec![Record::new("new"); 10]));
    kafka.delete_records(&topic, 0, 5);
    kafka.commit(&group, &topic, 0, 50, "kl1 50 60 0 @");
    let reset = |options: &str| format!("groups --reset-offsets --group {group} {options}");
    for (target, offset) in [
        ("--to-earliest", 5),
        ("--to-latest", 100),
        ("--to-current", 50),
        ("--to-offset 2", 5),
        ("--to-offset 200", 100),
        ("--shift-by -7", 43),
        ("--to-datetime 2023-11-14T22:33:00.000", 20),
        ("--to-datetime 2023-11-14T23:33:30.000+01:00", 21),
        ("--to-datetime 2999-01-01T00:00:00.000", 100),
        ("--by-duration PT1H", 90),
    ] {
        let expected = json!([{ "group": group, "topic": topic, "partition": 0, "new_offset": offset }]);
        assert_eq!(shell.json(&reset(&format!("--all-topics {target}"))), [expected], "{target}");
    }
    shell.run(&reset(&format!("--topic {topic} --shift-by 1 --execute"))).fails("has no commit");
    shell.run(&reset(&format!("--topic {topic}:2 --to-earliest"))).fails("has no partition 2");
    shell.run(&reset("--to-earliest")).fails("needs --topic or --all-topics");

    let exported = shell.ok(&reset(&format!("--topic {topic}:0 --to-current --export")));
    assert_eq!(exported, format!("{topic},0,50\n"));
    shell.file(
        "offsets.csv",
        format!("\u{feff}{}\r\n{group},{topic},1,0\r\nother,{topic},0,9\r\n", exported.trim_end()),
    );
    shell.ok(&reset("--from-file offsets.csv --execute"));
    // A listener would take what the old metadata lists for done.
    let commits = kafka.commits(&group, &topic);
    assert_eq!(
        [0, 1].map(|partition| (commits[&partition].offset, &*commits[&partition].metadata)),
        [(50, ""), (0, "")]
    );
}

#[test]
fn lag_counts_the_records_of_an_open_transaction() {
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic("open", 1), unique("open"));
    kafka.commit(&group, &topic, 0, 0, "");
    let mut producer = kafka.transactional(&unique("open"));
    producer.write(&topic, 0, ["a", "b"]);
    assert_eq!(shell.json(&format!("groups --describe --group {group}"))[0][0]["offsets"][0]["lag"], 2);
    producer.end(false);
    let consume = format!("consume --topic {topic} --from-beginning --exit-at-end");
    assert_eq!(shell.ok(&consume), "");
    assert_eq!(shell.rows(&format!("{consume} --isolation-level read_uncommitted")), ["a", "b"]);
}

#[test]
fn offsets_and_groups_are_deleted() {
    let (kafka, shell) = start();
    let (topic, group, unknown) = (kafka.topic("done", 2), unique("done"), unique("unknown"));
    (0..2).for_each(|partition| kafka.commit(&group, &topic, partition, 0, ""));
    let deleted = shell.rows(&format!("groups --delete-offsets --group {group} --topic {topic}:1"));
    assert_eq!(deleted, ["TOPIC PARTITION STATUS", &format!("{topic} 1 Successful")]);
    assert_eq!(Vec::from_iter(kafka.commits(&group, &topic).into_keys()), [0]);
    assert!(
        shell
            .run(&format!("groups --delete --group {unknown} --group {group}"))
            .fails(&unknown)
            .contains(&group)
    );
    shell.run(&format!("groups --describe --group {group}")).fails("does not exist");
}
