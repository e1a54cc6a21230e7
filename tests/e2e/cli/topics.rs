use serde_json::json;
use support::listening::{Rig, scripted};
use support::{shell, unique, wait};

use super::start;

#[test]
fn the_brokers_are_listed() {
    let (kafka, shell) = start();
    let mut ids = kafka.brokers();
    ids.sort_unstable();
    let (rows, json) = (shell.rows("brokers"), &shell.json("brokers")[0]);
    assert_eq!((&*rows[0], rows.len()), ("ID HOST PORT RACK STATE ENDPOINT_TYPE", 1 + ids.len()));
    for (index, id) in ids.iter().enumerate() {
        let (host, port) =
            (json["brokers"][index]["host"].as_str().unwrap(), &json["brokers"][index]["port"]);
        assert!(kafka.bootstrap_servers().contains(&format!("{host}:{port}")), "{json}");
        assert_eq!(rows[1 + index], format!("{id} {host} {port} - unfenced broker"));
    }
}

#[test]
fn a_topic_is_created_listed_described_grown_and_deleted() {
    let (kafka, shell) = start();
    let topic = unique("test");
    let create = format!(
        "topics --create --topic {topic} --partitions 2 --replication-factor 1 --config retention.ms=7200000"
    );
    assert_eq!(shell.ok(&create), format!("Created topic {topic}.\n"));
    shell.run(&create).fails("already exists");
    assert_eq!(shell.ok(&format!("{create} --if-not-exists")), "");
    kafka.await_partitions(&topic, 2);
    assert_eq!(kafka.topic_config(&topic)["retention.ms"], "7200000");
    assert!(shell.rows("topics --list").contains(&topic));

    let described = shell.ok(&format!("topics --describe --topic {topic}"));
    let lines: Vec<Vec<&str>> = described.lines().map(|line| line.split('\t').collect()).collect();
    let [name, id, partitions, replicas, configs] = lines[0][..] else { panic!("{described}") };
    assert_eq!(
        [name, partitions, replicas],
        [&format!("Topic: {topic}"), "PartitionCount: 2", "ReplicationFactor: 1"]
    );
    assert!(
        configs.starts_with("Configs: ")
            && configs.contains("retention.ms=7200000")
            && !configs.contains("flush")
    );
    for partition in kafka.describe_topic(&topic).unwrap().partitions {
        let (index, id) = (partition.partition_index, partition.leader_id.0);
        let expected = format!(
            "\t{name}\tPartition: {index}\tLeader: {id}\tReplicas: {id}\tIsr: {id}\tElr: N/A\tLastKnownElr: N/A"
        );
        assert_eq!(lines[1 + index as usize].join("\t"), expected);
    }
    assert!(shell.ok("topics --describe").contains(&described));
    assert_eq!(shell.ok(&format!("topics --describe --topic-id {}", &id["TopicId: ".len()..])), described);

    shell.ok(&format!("topics --alter --topic {topic} --partitions 5"));
    kafka.await_partitions(&topic, 5);
    shell.run(&format!("topics --alter --topic {topic} --partitions 3")).fails("already has 5 partitions");
    let json = &shell.json(&format!("topics --describe --topic {topic}"))[0][0];
    assert_eq!((&json["partition_count"], &json["configs"]["retention.ms"]), (&json!(5), &json!("7200000")));

    shell.ok(&format!("topics --delete --topic {topic}"));
    wait::until("the topic to go", || kafka.describe_topic(&topic).is_none());
    for action in ["--describe", "--delete", "--alter --partitions 9"] {
        shell.run(&format!("topics {action} --topic {topic}")).fails("does not exist");
        assert_eq!(shell.ok(&format!("topics {action} --topic {topic} --if-exists")), "");
    }
}

#[test]
fn what_a_broker_refuses_is_an_error_with_its_reason() {
    let (_kafka, shell) = start();
    let create = format!("topics --create --topic {}", unique("refused"));
    shell.run(&format!("{create} --replication-factor 9")).fails("replication factor");
    shell.run(&format!("{create} --config retension.ms=1")).fails("retension.ms");
    shell.run("topics --create --topic a/b").fails("is not a topic name");
}

#[test]
fn replicas_go_where_they_are_told_to() {
    let (kafka, shell) = start();
    let (topic, ids) = (unique("placed"), kafka.brokers());
    let (first, last) = (ids[0], ids[ids.len() - 1]);
    shell.ok(&format!("topics --create --topic {topic} --replica-assignment {last},{last}"));
    kafka.await_partitions(&topic, 2);
    shell.ok(&format!(
        "topics --alter --topic {topic} --partitions 3 --replica-assignment {last},{last},{first}"
    ));
    kafka.await_partitions(&topic, 3);
    let json = &shell.json(&format!("topics --describe --topic {topic}"))[0][0];
    assert_eq!(
        [0, 1, 2].map(|index| json["partitions"][index]["replicas"].clone()),
        [last, last, first].map(|id| json!([id]))
    );
}

#[test]
fn a_pattern_selects_topics_and_a_dot_in_a_name_is_only_a_dot() {
    let (kafka, shell) = start();
    let stem = unique("pattern");
    let names = ["-a", "-b"].map(|end| format!("{stem}{end}"));
    names.iter().for_each(|name| kafka.create_topic(name, 1, -1, &[]));
    shell.run(&format!("topics --delete --topic {stem}.a")).fails("does not exist");
    assert_eq!(shell.rows(&format!("topics --list --topic {stem}.*")), names);
    assert_eq!(shell.json(&format!("topics --delete --topic {stem}-[ab]")), [json!({ "deleted": names })]);

    kafka.commit(&unique("group"), &kafka.topic("read", 1), 0, 0, "");
    assert_eq!(shell.rows("topics --list --topic __consumer.*"), ["__consumer_offsets"]);
    assert_eq!(shell.ok("topics --list --topic __consumer.* --exclude-internal"), "");
    shell.run("topics --delete --topic __consumer.*").fails("no topic matches");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_listener_picks_up_added_partitions() {
    let rig = Rig::new(1);
    let (shell, topic) = (shell!(rig.kafka.bootstrap_servers()), &rig.topic);
    let _app = rig.start(rig.listener().handler(scripted)).await;
    shell.ok(&format!("topics --alter --topic {topic} --partitions 2"));
    rig.kafka.await_partitions(topic, 2);
    shell.feed(&format!("produce --topic {topic} --partition 1"), "added").ok();
    rig.probe.sees(&["added"]).await;
}
