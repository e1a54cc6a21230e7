//! Kafka's tools on groups and their offsets.

use broker_sim::{Cluster, GroupProtocol};
use support::member::{Member, Protocol};
use support::{Kafka, tools, wait};

const TOPIC: &str = "invoices";
const GROUP: &str = "lottery";

/// One broker, with 100 records.
fn start() -> Kafka {
    let cluster = Cluster::builder().topic(TOPIC, 1, 1).config("offsets.topic.num.partitions", "1");
    let kafka = Kafka::embedded(cluster.start().unwrap());
    kafka.write(TOPIC, 0, (0..100).map(|number| number.to_string()));
    kafka
}

/// Runs a tool, and gives its lines with single spaces between their words.
fn run(kafka: &Kafka, tool: &str, arguments: &str) -> Vec<String> {
    let line = format!("--bootstrap-server {} {arguments}", kafka.bootstrap_servers());
    let output = tools::run(tool, &Vec::from_iter(line.split(' ')));
    output.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[track_caller]
fn assert_has_line(lines: &[String], start: &str) {
    assert!(lines.iter().any(|line| line.starts_with(start)), "no line starts with {start:?}: {lines:#?}");
}

#[test]
fn a_group_is_listed_described_with_its_lag_reset_and_deleted() {
    let kafka = start();
    let groups = |arguments| run(&kafka, "consumer-groups", arguments);
    let consume = |count| {
        run(
            &kafka,
            "console-consumer",
            &format!("--topic {TOPIC} --group {GROUP} --from-beginning --max-messages {count}"),
        )
    };
    assert_eq!(consume(95).last().unwrap(), "94");
    assert_eq!(groups("--list"), [GROUP]);
    assert_has_line(&groups("--describe --group lottery"), "lottery invoices 0 95 100 5");

    groups("--reset-offsets --group lottery --topic invoices --to-offset 80 --execute");
    assert_eq!(consume(2), ["80", "81"]);
    assert_has_line(
        &groups("--delete --group lottery"),
        "Deletion of requested consumer groups ('lottery') was successful",
    );
    assert_eq!(kafka.cluster().groups().unwrap(), []);
}

#[test]
fn the_java_client_and_the_group_tool_speak_the_consumer_protocol() {
    let kafka = start();
    let arguments = ["--bootstrap-server", kafka.bootstrap_servers(), "--topic", TOPIC, "--group", GROUP];
    let settings = ["--from-beginning", "--command-property", "group.protocol=consumer"];
    let consumer = tools::spawn("console-consumer", &[&arguments[..], &settings].concat());
    wait::equal("the group's commit", Some(100), || kafka.committed(GROUP, TOPIC, 0));
    wait::equal("the records printed", 100, || consumer.stdout().len());

    let group = kafka.cluster().group(GROUP).unwrap();
    assert_eq!(group.protocol, GroupProtocol::Consumer);
    let described = run(&kafka, "consumer-groups", "--describe --group lottery");
    assert_has_line(&described, &format!("lottery invoices 0 100 100 0 {} /127.0.0.1", group.members[0].id));
    assert_has_line(&run(&kafka, "consumer-groups", "--list --type --state"), "lottery Consumer Stable");
}

#[test]
fn kafka_decodes_every_kind_of_record_in_the_offsets_topic() {
    let kafka = start();
    let join = |topic, protocol, client| {
        Member::join(kafka.bootstrap_servers(), GROUP, topic, protocol, &[("client.id", client)])
    };
    let old = join(TOPIC, Protocol::Cooperative, "old-client");
    Member::await_shares(&[&old], &[1]);
    old.commit(0, 80, "a note").unwrap();
    let _new = join("^inv.*", Protocol::Consumer, "new-client");
    wait::equal("the number of members", 2, || kafka.cluster().group(GROUP).unwrap().members.len());

    let folder = kafka.cluster().replica("__consumer_offsets", 0, 0).unwrap().path;
    let segment = folder.join("00000000000000000000.log");
    let fields = [
        r#""offset":80,"leaderEpoch":-1,"metadata":"a note""#,
        r#""protocol":"cooperative-sticky""#,
        r#""clientId":"new-client""#,
        r#""classicMemberMetadata":{"sessionTimeoutMs":45000"#,
        r#""topics":["invoices"]"#,
        r#""assignmentEpochs":["#,
        r#""assignmentTimestamp":"#,
        r#""metadataHash":"#,
    ];
    // Some of the records follow only with the members' next heartbeats.
    wait::ok("every field to be in the dump", || {
        let dump = tools::run("dump-log", &["--offsets-decoder", "--files", segment.to_str().unwrap()]);
        assert!(!dump.contains("Error") && !dump.contains("Unknown"), "{dump}");
        let missing = fields.iter().find(|field| !dump.contains(**field));
        missing.map_or(Ok(()), |field| Err(format!("{field} is not in {dump}")))
    });
}
