//! Operating a cluster with Kafka's tools.

use std::sync::Arc;
use std::time::{Duration, Instant};

use broker_sim::Cluster;
use kafka_listen::prelude::*;
use parking_lot::Mutex;
use support::{Kafka, Process, tools, wait};

struct Shell(Kafka);

impl Shell {
    fn start() -> Self {
        Shell(Kafka::embedded(Cluster::builder().brokers(3).start().unwrap()))
    }

    /// `line` is a tool's name without `kafka-`, and its arguments.
    fn spawn(&self, line: &str) -> Process {
        let mut words = line.split(' ');
        let tool = words.next().unwrap();
        let args = ["--bootstrap-server", self.0.bootstrap_servers()].into_iter().chain(words);
        tools::spawn(tool, &args.collect::<Vec<_>>())
    }

    /// The output, with each run of white space as one space.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.spawn(line).succeed().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn expect(&self, line: &str, parts: &[&str]) {
        let output = self.run(line);
        assert!(
            parts.iter().all(|part| output.contains(part)),
            "kafka-{line} should print {parts:?}:\n{output}"
        );
    }
}

#[test]
fn a_topic_is_created_described_grown_and_deleted() {
    let shell = Shell::start();
    let brokers = shell.run("org.apache.kafka.tools.BrokerApiVersionsCommand");
    for broker in shell.0.cluster().brokers() {
        assert!(brokers.contains(&format!("{} (id: {}", broker.address, broker.id)), "{brokers}");
    }
    shell.expect(
        "topics --create --topic orders --partitions 2 --replication-factor 3 --config retention.ms=9000",
        &["Created"],
    );
    shell.0.create_topic("other", 1, 1, &[]);
    assert_eq!(shell.run("topics --list"), "orders other");

    shell.run("topics --alter --topic orders --partitions 3");
    shell.0.cluster().kill(0).unwrap();
    shell.expect(
        "topics --describe --topic orders",
        &[
            "PartitionCount: 3 ReplicationFactor: 3",
            "retention.ms=9000",
            "Partition: 0 Leader: 1 Replicas: 0,1,2 Isr: 1,2",
        ],
    );
    shell.run("topics --delete --topic orders");
    let all = shell.run("topics --describe");
    assert!(all.contains("Topic: other") && !all.contains("orders"), "{all}");

    let mut refused = shell.spawn("topics --create --topic wide --replication-factor 4");
    assert!(!refused.wait().success());
    assert!(refused.stdout().concat().contains("replication factor of 4"), "{:?}", refused.stdout());
}

#[test]
fn settings_are_changed_and_described() {
    let shell = Shell::start();
    shell.0.create_topic("orders", 1, 3, &[("segment.ms", "7000")]);
    shell.run("configs --alter --topic orders --add-config cleanup.policy=[compact,delete] --delete-config segment.ms");
    shell.run("configs --alter --broker-defaults --add-config log.retention.ms=60000");
    shell.expect(
        "configs --describe --all --topic orders",
        &[
            "cleanup.policy=compact,delete sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:",
            " retention.ms=60000 sensitive=false synonyms={DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=60000",
            "segment.ms=604800000",
        ],
    );
    shell.run("configs --alter --broker 1 --add-config log.cleaner.threads=2");
    shell.expect("configs --describe --entity-type brokers", &["broker 1 are: log.cleaner.threads=2"]);
}

#[test]
fn console_consumers_get_what_a_console_producer_types() {
    let shell = Shell::start();
    let kafka = &shell.0;
    kafka.create_topic("chat", 1, 3, &[]);
    kafka.write("chat", 0, ["old"]);
    let consume = |options: &str| shell.spawn(&format!("console-consumer --topic chat {options}"));

    // A consumer has found the end of the log once it has committed there.
    let grouped = consume("--group readers --max-messages 2 --command-property auto.commit.interval.ms=100");
    wait::equal("the commit of readers", Some(1), || kafka.committed("readers", "chat", 0));
    let loners = [(); 2].map(|()| consume("--from-beginning --max-messages 3"));
    let mut producer = shell.spawn("console-producer --topic chat");
    producer.type_line("hello");
    producer.type_line("world");
    producer.succeed();

    assert_eq!(grouped.succeed(), "hello\nworld");
    assert_eq!(loners.map(Process::succeed), ["old\nhello\nworld"; 2]);

    kafka.write("chat", 0, ["later"]);
    shell.expect("consumer-groups --list", &["readers"]);
    shell.expect("consumer-groups --describe --group readers", &["readers chat 0 3 4 1"]);
    // The older option prints a notice first.
    let resumed = consume("--consumer-property group.id=readers --max-messages 1").succeed();
    assert_eq!(resumed.lines().last(), Some("later"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_listener_picks_up_added_partitions() {
    let shell = Shell::start();
    shell.0.create_topic("orders", 1, 3, &[]);
    let seen = Arc::new(Mutex::new(Vec::<String>::new()));
    let handler =
        |order: String, State(seen): State<Arc<Mutex<Vec<String>>>>| async move { seen.lock().push(order) };
    let listener = Listener::builder("orders").topic("orders").group("billing").handler(handler);
    let app =
        KafkaApp::new(shell.0.config()).state(seen.clone()).listeners([listener]).start().await.unwrap();

    shell.run("topics --alter --topic orders --partitions 2");
    let added = Instant::now();
    shell.0.write("orders", 1, ["on the new partition"]);
    wait::equal_async("the records handled", ["on the new partition"], || seen.lock().clone()).await;
    assert!(added.elapsed() < Duration::from_secs(30), "it took {:?}", added.elapsed());
    app.shutdown().await.unwrap();
}
