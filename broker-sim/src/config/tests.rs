use std::path::PathBuf;

use kafka_protocol::ResponseError;

use super::*;

fn overrides(values: &[(&str, &str)]) -> Overrides {
    values.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn given(values: &[(&str, &str)]) -> StartupSettings {
    let mut given = StartupSettings::default();
    for &(name, value) in values {
        given.set(name, value);
    }
    given
}

fn broker(values: &[(&str, &str)]) -> Settings {
    given(values).resolve(None).unwrap().brokers.pop_first().unwrap().1
}

#[track_caller]
fn assert_refused(values: &[(&str, &str)], words: &[&str]) {
    let message = given(values).resolve(None).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

fn with_files(texts: &[&[u8]], brokers: Option<usize>) -> Result<ResolvedSettings, String> {
    let (folder, mut given) = (tempfile::tempdir().unwrap(), StartupSettings::default());
    for (number, text) in texts.iter().enumerate() {
        let path = folder.path().join(format!("server-{number}.properties"));
        std::fs::write(&path, text).unwrap();
        given.add_file(path);
    }
    given.resolve(brokers).map_err(|error| error.to_string())
}

#[test]
fn the_table_agrees_with_itself() {
    let settings = Settings::default();
    for level in [Level::Broker, Level::Topic, Level::Group] {
        for row in level.definitions() {
            assert!(std::ptr::eq(level.find(row.name).unwrap(), row), "{} has two rows", row.name);
            assert_eq!(row.default.map_or(Ok(()), |default| row.check(default)), Ok(()), "{}", row.name);
            let inherited = match level {
                Level::Broker => settings.reported(row),
                Level::Topic => settings.topic(&Overrides::new()).reported(row),
                Level::Group => settings.group(&Overrides::new()).reported(row),
            };
            assert_eq!(inherited.as_deref(), row.default, "{}", row.name);
        }
    }
    for row in Level::Broker.definitions() {
        let is_in_a_family = table::support_of_other(&format!("{}.sibling", row.name)).is_some();
        let is_named_again = table::support_of_other(row.name).is_some() && !is_in_a_family;
        assert!(!is_named_again, "{}", row.name);
    }
}

#[test]
fn a_topic_inherits_across_units() {
    let retention = |values: &[(&str, &str)]| broker(values).topic(&Overrides::new()).long("retention.ms");
    assert_eq!(retention(&[]), 168 * 3_600_000);
    assert_eq!(retention(&[("log.retention.hours", "2")]), 7_200_000);
    assert_eq!(retention(&[("log.retention.hours", "2"), ("log.retention.minutes", "3")]), 180_000);
    assert_eq!(retention(&[("log.retention.minutes", "3"), ("log.retention.ms", "5")]), 5);
    assert_eq!(retention(&[("log.retention.hours", "-1")]), -1);
}

#[test]
fn the_nearest_value_wins() {
    let (cluster, own) = (overrides(&[("message.max.bytes", "2")]), overrides(&[("message.max.bytes", "3")]));
    let settings = broker(&[("message.max.bytes", "1")]).with_dynamic(Some(&cluster), Some(&own));
    let topic = settings.topic(&overrides(&[("max.message.bytes", "4")]));

    let candidates = topic.candidates(Level::Topic.find("max.message.bytes").unwrap());
    let found: Vec<_> = candidates.iter().map(|candidate| (candidate.value, candidate.source)).collect();
    use Source::*;
    assert_eq!(
        found,
        [("4", Topic), ("3", DynamicBroker), ("2", DynamicCluster), ("1", Static), ("1048588", Default)]
    );
    assert_eq!(topic.long("max.message.bytes"), 4);
    assert_eq!(settings.with_dynamic(None, None).long("message.max.bytes"), 1);
}

#[test]
fn replication_factors_follow_the_size_of_the_cluster() {
    for (brokers, factor) in [(1, 1), (2, 2), (3, 3), (5, 3)] {
        let cluster = StartupSettings::default().resolve(Some(brokers)).unwrap().cluster;
        assert_eq!(cluster.long("default.replication.factor"), factor);
        assert_eq!(cluster.long("offsets.topic.replication.factor"), factor);
    }
}

#[test]
fn a_bad_setting_is_named_with_what_would_do() {
    assert_refused(&[("num.partitons", "3")], &["num.partitons", "did you mean num.partitions?"]);
    assert_refused(&[("retention.ms", "3")], &["did you mean log.retention.ms?"]);
    assert_refused(&[("num.partitions", "three")], &["num.partitions", "whole number", "three"]);
    assert_refused(&[("num.partitions", "0")], &["at least 1"]);
    assert_refused(&[("num.partitions", "2147483648")], &["at most 2147483647"]);
    assert_refused(&[("delete.topic.enable", "yes")], &["true or false"]);
    assert_refused(&[("log.cleanup.policy", "delete,squash")], &["compact, delete"]);
    assert_refused(&[("log.cleaner.min.cleanable.ratio", "NaN")], &["from 0 to 1"]);
    assert_refused(
        &[("group.consumer.session.timeout.ms", "6000")],
        &["group.consumer.min.session.timeout.ms"],
    );
    assert_refused(&[("node.id", "1"), ("broker.id", "2")], &["node.id", "broker.id"]);
}

#[test]
fn what_would_not_be_honoured_is_refused() {
    assert_refused(
        &[("authorizer.class.name", "com.shop.Authorizer")],
        &["authorizer.class.name", STANDARD_AUTHORIZER],
    );
    assert_refused(&[("remote.log.storage.system.enable", "true")], &["tiered storage"]);
    assert_refused(&[("listener.security.protocol.map", "OUT:TLS")], &["OUT:TLS"]);
    assert_refused(&[("listeners", "SSL://:0"), ("ssl.keystore.type", "JKS")], &["ssl.keystore.type", "PEM"]);
    let handler = ("listener.name.sasl_ssl.plain.sasl.server.callback.handler.class", "com.shop.Ldap");
    assert_refused(&[("listeners", "SASL_SSL://:0"), handler], &["callback.handler.class", "SASL_SSL"]);
    assert_refused(
        &[("listeners", "SASL_SSL://:0"), ("sasl.enabled.mechanisms", "GSSAPI")],
        &["SCRAM-SHA-512"],
    );
    assert_refused(&[("super.users", "alice")], &["super.users", "User:alice"]);
    // No listener uses these settings, so they are accepted.
    broker(&[("ssl.keystore.type", "JKS"), handler]);
    assert_refused(&[("group.coordinator.rebalance.protocols", "classic")], &["leave out consumer"]);
    assert_refused(&[("listener.name.out.max.connections", "5")], &["listener.name.out.max.connections"]);
    // Values that turn an unsupported feature off are accepted.
    broker(&[("authorizer.class.name", ""), ("remote.log.storage.system.enable", "FALSE")]);
}

#[test]
fn listeners_advertise_what_clients_can_reach() {
    let settings = broker(&[
        ("listeners", "in://0.0.0.0:0, OUT://[::1]:7001, BARE://:7002, CONTROLLER://:7003"),
        ("advertised.listeners", "OUT://kafka.test:8001,CONTROLLER://localhost:7003"),
        ("controller.listener.names", "CONTROLLER"),
    ]);
    let describe =
        |listener: &Listener| format!("{} {} {}", listener.name, listener.bind, listener.advertised(7000));
    assert_eq!(
        settings.listeners(9092).iter().map(describe).collect::<Vec<_>>(),
        [
            "IN 0.0.0.0:0 127.0.0.1:7000",
            "OUT [::1]:7001 kafka.test:8001",
            "BARE 127.0.0.1:7002 127.0.0.1:7002"
        ]
    );
    assert_eq!(broker(&[]).listeners(9092)[0].bind.to_string(), "127.0.0.1:9092");

    assert_refused(&[("listeners", "localhost:9092")], &["NAME://HOST:PORT"]);
    assert_refused(&[("listeners", "A://:1,a://:2")], &["A twice"]);
    assert_refused(&[("advertised.listeners", "OUT://host:1")], &["OUT", "not in listeners"]);
    assert_refused(&[("advertised.listeners", "PLAINTEXT://0.0.0.0:1")], &["no client can connect"]);
}

#[test]
fn a_listener_has_security_settings_of_its_own() {
    let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
        username="admin" password="user_eve=x" user_alice = "a \"b\"; c" user_bob=plain;"#;
    let settings = broker(&[
        ("listeners", "SSL://:0,IN://:0,OUT://:0"),
        ("listener.security.protocol.map", "IN:SASL_SSL,OUT:sasl_ssl"),
        ("ssl.client.auth", "required"),
        ("listener.name.out.ssl.client.auth", "requested"),
        ("listener.name.out.plain.sasl.jaas.config", jaas),
    ]);
    let listeners = settings.listeners(0);
    assert_eq!(listeners.iter().map(|it| it.protocol.has_sasl()).collect::<Vec<_>>(), [false, true, true]);
    let client_auth = |name| settings.of_listener(name).text("ssl.client.auth").to_owned();
    assert_eq!(["SSL", "IN", "OUT"].map(client_auth), ["required", "none", "requested"]);
    assert_eq!(settings.plain_users("IN"), []);
    assert_eq!(
        settings.plain_users("OUT"),
        [("alice".into(), r#"a "b"; c"#.into()), ("bob".into(), "plain".into())]
    );
}

#[test]
fn debug_output_has_no_values() {
    let mut secrets = given(&[("sasl.jaas.config", "hush")]);
    secrets.set_for(0, "ssl.keystore.key", "hush");
    let shown = format!("{secrets:?}");
    assert!(shown.contains("ssl.keystore.key") && !shown.contains("hush"), "{shown}");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "broker.id=4\nlog.dirs=/dätä/a,/data/b\nnum.partitions=7\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        clean.as_bytes().to_vec(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        utf16,
        "# a comment\n\n  broker.id : 4  \nlog.dirs = /dätä/a, \\\n   /data/b\t\n! another\nnum.partitions 7"
            .into(),
    ];
    for text in saved {
        let settings = &with_files(&[&text], None).unwrap().brokers[&4];
        assert_eq!(settings.log_dirs(), [PathBuf::from("/dätä/a"), PathBuf::from("/data/b")]);
        assert_eq!(settings.long("num.partitions"), 7);
    }
}

#[test]
fn keys_for_the_jvm_kraft_and_zookeeper_are_ignored() {
    let combined = b"process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@localhost:9093\n\
        listeners=PLAINTEXT://:9092,CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER\nnum.io.threads=8\n\
        zookeeper.connect=localhost:2181\ntransaction.state.log.min.isr=1\nsocket.send.buffer.bytes=102400";
    let controller = b"process.roles=controller\nnode.id=9\nlisteners=CONTROLLER://:9093";
    let resolved = with_files(&[controller, combined], None).unwrap();
    assert_eq!(resolved.brokers.keys().collect::<Vec<_>>(), [&1]);
    assert_eq!(resolved.brokers[&1].listeners(0).len(), 1);
}

#[test]
fn files_that_do_not_fit_together_are_named() {
    let api_error = |texts: &[&[u8]], brokers| with_files(texts, brokers).unwrap_err();
    let message = api_error(&[b"broker.id=1", b"broker.id=2\nlog.retention.huors=1"], None);
    assert!(message.contains("log.retention.huors") && message.contains("server-1.properties"), "{message}");
    assert!(api_error(&[b"broker.id=1", b"node.id=1"], None).contains("two brokers"));
    assert!(api_error(&[b"log.dir=/a", b"log.dirs=/b,/a"], None).contains("folders of its own"));
    assert!(api_error(&[b"min.insync.replicas=2", b""], None).contains("must agree"));
    assert!(api_error(&[b"broker.id=1"], Some(3)).contains("3 broker(s)"));
    assert!(api_error(&[&vec![b'#'; 2 << 20]], None).contains("at most"));

    let shared = with_files(&[b"num.partitions=5"], Some(3)).unwrap();
    assert_eq!(
        shared.brokers.values().map(|broker| broker.long("num.partitions")).collect::<Vec<_>>(),
        [5; 3]
    );
}

#[test]
fn changes_at_run_time_fail_with_kafkas_codes() {
    let check = |resource: &ConfigResource, name, value| {
        check_overrides(resource, &overrides(&[(name, value)]), &Settings::default())
            .map_err(|api_error| api_error.error)
    };
    let (topic, group) = (ConfigResource::Topic("t".into()), ConfigResource::Group("g".into()));
    assert_eq!(check(&topic, "cleanup.policy", "compact, delete"), Ok(()));
    assert_eq!(check(&topic, "segment.bytes", "1000"), Err(ResponseError::InvalidConfig));
    assert_eq!(check(&topic, "log.retention.ms", "1"), Err(ResponseError::InvalidConfig));
    assert_eq!(check(&group, "consumer.session.timeout.ms", "50000"), Ok(()));
    assert_eq!(check(&group, "consumer.session.timeout.ms", "1000"), Err(ResponseError::InvalidConfig));
    assert_eq!(
        check(&ConfigResource::Broker(0), "min.insync.replicas", "2"),
        Err(ResponseError::InvalidConfig)
    );
    assert_eq!(check(&ConfigResource::Cluster, "log.retention.ms", "1"), Ok(()));
    assert_eq!(
        check(&ConfigResource::Cluster, "log.retention.hours", "1"),
        Err(ResponseError::InvalidRequest)
    );
    assert_eq!(
        check(&ConfigResource::Broker(0), "ssl.key.password", "x"),
        Err(ResponseError::InvalidRequest)
    );
}

#[test]
#[ignore = "reads the manual, which a package does not hold"]
fn the_manual_names_each_setting_that_is_honoured() {
    let page =
        |name| std::fs::read_to_string(format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let manual = page("broker-sim-settings") + &page("broker-sim-security");
    for level in [Level::Broker, Level::Topic, Level::Group] {
        for row in level.definitions().iter().filter(|row| row.support == definition::Support::Honoured) {
            let name = row.name.replace("consumer.min.", "consumer.").replace("consumer.max.", "consumer.");
            let mark = if row.is_dynamic { "**" } else { "" };
            let is_named = |name| manual.contains(&format!("{mark}`{name}`{mark}"));
            assert!(is_named(row.name) || is_named(&name), "{}", row.name);
        }
    }
}
