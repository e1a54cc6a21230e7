//! The `kafka-listen` binary on a cluster that is failing, or that allows it little.

use broker_sim::Operation::{Read, Write};
use broker_sim::{Acl, Cluster, Resource};
use support::{Kafka, Record, shell, wait};

#[test]
fn with_a_broker_down_it_shows_what_is_lost_and_goes_on_with_the_rest() {
    let cluster = Cluster::builder().brokers(3).topic("safe", 1, 3).topic("single", 3, 1);
    let kafka = Kafka::embedded(cluster.config("min.insync.replicas", "2").start().unwrap());
    let shell = shell!(kafka.bootstrap_servers());
    (0..3).for_each(|partition| kafka.commit("shop", "single", partition, 0, ""));
    let consumer = shell.spawn("consume --topic safe --group console --from-beginning --max-messages 2");
    shell.feed("produce --topic safe", "before").ok();
    wait::equal("the output", ["before"], || consumer.stdout());

    let dead = kafka.cluster().partition("safe", 0).unwrap().leader.unwrap();
    kafka.cluster().kill(dead).unwrap();
    shell.feed("produce --topic safe", "after").ok();
    assert_eq!(
        (consumer.succeed().as_str(), kafka.committed("console", "safe", 0)),
        ("before\nafter", Some(2))
    );

    assert_eq!(shell.rows("brokers").len(), 3);
    let only = |kind: &str| shell.rows(&format!("topics --describe --exclude-internal --{kind}-partitions"));
    let [lost] = &only("unavailable")[..] else { panic!("one partition has no leader") };
    assert!(
        lost.starts_with("Topic: single") && lost.contains(&format!("Leader: none Replicas: {dead} ")),
        "{lost}"
    );
    assert!(
        only("under-replicated")[0].starts_with("Topic: safe")
            && only("at-min-isr")[0].starts_with("Topic: safe")
    );
    assert!(only("under-min-isr").contains(lost));
    let mut lags: Vec<_> =
        shell.rows("groups --describe --group shop")[1..].iter().map(|row| row[14..].to_owned()).collect();
    lags.sort();
    assert_eq!(lags, ["0 - - - - -", "0 0 0 - - -", "0 0 0 - - -"]);
    shell
        .run("groups --reset-offsets --group shop --all-topics --to-latest --execute")
        .fails("has no leader");
}

#[test]
fn on_a_secured_cluster_it_needs_only_the_rights_for_the_job() {
    let cluster =
        Cluster::builder().topic("orders", 1, 1).user("ann", "ann-secret").enforce_acls().start().unwrap();
    let shell = shell!(cluster.bootstrap_servers());
    let login = "org.apache.kafka.common.security.plain.PlainLoginModule required username='ann' password='ann-secret';";
    shell.file(
        "ann.properties",
        format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={}",
            login.replace('\'', "\"")
        ),
    );
    let as_ann = |line: &str| format!("{line} --command-config ann.properties");

    let refused =
        shell.run(&as_ann("brokers --command-property sasl.password=a-wrong-one --log-level debug"));
    assert!(!refused.stderr.contains("a-wrong-one"));
    refused.fails("cannot make a secure connection");
    shell.feed(&as_ann("produce --topic orders"), "tea").fails("authorization");
    shell.run(&as_ann("topics --create --topic more")).fails("uthorization");

    cluster.add_acl(Acl::allow("ann", Write, Resource::Topic("orders"))).unwrap();
    shell.feed(&as_ann("produce --topic orders"), "tea").ok();
    assert!(shell.ok(&as_ann("topics --describe")).contains("PartitionCount: 1"));
    let consume = as_ann("consume --topic orders --from-beginning --exit-at-end");
    shell.run(&consume).fails("authorization");

    cluster.add_acl(Acl::allow("ann", Read, Resource::Topic("orders"))).unwrap();
    assert_eq!(shell.ok(&consume), "tea\n");
    assert_eq!(shell.rows(&as_ann("dlt list --topic orders")).len(), 2);
    shell.run(&as_ann("dlt replay --topic orders --execute")).fails("journal");
    shell.run(&format!("{consume} --group shop")).fails("cannot use the group");
}

#[test]
fn a_replay_sends_nothing_that_it_cannot_record_and_records_nothing_that_it_could_not_send() {
    let cluster = Cluster::builder().topic("orders", 1, 1).topic("orders-dlt", 1, 1);
    let kafka =
        Kafka::embedded(cluster.topic_with("prices", 1, 1, [("cleanup.policy", "compact")]).start().unwrap());
    let shell = shell!(kafka.bootstrap_servers());
    let letter = |topic: &str| Record::new("tea").with_header("kafka_dlt-original-topic", topic);
    // A compacted topic refuses a record that has no key.
    kafka.write("orders-dlt", 0, [letter("prices"), letter("orders")]);
    let replay = "dlt replay --topic orders-dlt --execute --for-all-groups --allow-compacted";

    kafka.cluster().fail_next("Produce", 1, "TOPIC_AUTHORIZATION_FAILED").unwrap();
    shell.run(replay).fails("cannot keep the journal");
    assert_eq!(kafka.end_offset("orders", 0), 0);

    shell.run(replay).fails("cannot send to `prices`");
    assert_eq!(shell.rows("dlt list"), ["TOPIC PARTITIONS LETTERS WAITING", "orders-dlt 1 2 1"]);
    let states =
        shell.json("dlt list --topic orders-dlt").into_iter().map(|mut letter| letter["state"].take());
    assert_eq!(
        (Vec::from_iter(states), kafka.end_offset("orders", 0)),
        (vec!["waiting".into(), "replayed".into()], 1)
    );
}

#[test]
fn a_commit_that_is_refused_fails_the_consumer() {
    let kafka = Kafka::embedded(Cluster::builder().topic("orders", 1, 1).start().unwrap());
    kafka.write("orders", 0, ["tea"]);
    kafka.commit("shop", "orders", 0, 0, "");
    kafka.cluster().fail_next("OffsetCommit", 1, "GROUP_AUTHORIZATION_FAILED").unwrap();
    let outcome =
        shell!(kafka.bootstrap_servers()).run("consume --topic orders --group shop --max-messages 1");
    assert_eq!(
        (outcome.fails("authorization").as_str(), kafka.committed("shop", "orders", 0)),
        ("tea\n", Some(0))
    );
}
