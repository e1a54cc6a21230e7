mod files;

use super::*;

const SERVERS: &str = "127.0.0.1:9092";

fn from_text(name: &str, text: impl AsRef<[u8]>) -> Result<KafkaConfig, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    KafkaConfig::new(SERVERS).with_file(folder.path().join(name))
}

fn with_variables(mut config: KafkaConfig, variables: &[(&str, &str)]) -> Result<KafkaConfig, ConfigError> {
    config.apply_variables(
        "KAFKA",
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())),
    )?;
    Ok(config)
}

/// The settings of listener `on_order`, whose attribute has a topic, a group and `written`.
fn listener(config: &KafkaConfig, written: &[(&str, &str)]) -> Result<ListenerSettings, Error> {
    let mut options = ListenerOptions::default();
    for (name, text) in [("topic", "orders"), ("group", "shop")].iter().chain(written) {
        options.set(name, text).unwrap();
    }
    config.listener_settings("on_order", &options, true)
}

fn consumer(config: &KafkaConfig, index: usize) -> Properties {
    listener(config, &[]).unwrap().consumer_properties(index)
}

fn producer(config: &KafkaConfig) -> Properties {
    config.producer_settings().unwrap().properties
}

#[track_caller]
fn assert_says<T: fmt::Debug>(result: Result<T, impl ToString>, parts: &[&str]) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn the_defaults_are_the_safe_ones() {
    let config = KafkaConfig::new(SERVERS);
    let (producer, consumer) = (producer(&config), consumer(&config, 0));
    let wanted = [
        ("acks", "all"),
        ("enable.idempotence", "true"),
        ("partitioner", "murmur2_random"),
        ("linger.ms", "0"),
    ];
    assert_eq!(wanted.map(|(name, _)| (name, producer.get(name).unwrap())), wanted);
    let wanted = [
        ("enable.auto.commit", "false"),
        ("check.crcs", "true"),
        ("partition.assignment.strategy", "cooperative-sticky"),
    ];
    assert_eq!(wanted.map(|(name, _)| (name, consumer.get(name).unwrap())), wanted);
}

#[test]
fn options_go_from_defaults_to_the_attribute_to_the_file_to_the_environment() {
    let text = "[listener]\nattempts = 2\nbackoff = '1s'\nconcurrency = 2\nconsumers = 2\n\
                [listeners.on_order]\nconcurrency = 4\nconsumers = 4\nbatch.max = 9\nretry_topics = ['10s', '5m']\n\
                consumer.fetch.min.bytes = 77\n[listeners.other]\nattempts = 99";
    let variables =
        [("KAFKA_LISTENERS_ON_ORDER_CONSUMERS", "5"), ("KAFKA_LISTENERS_ON_ORDER_MAX_BACKOFF", "1m")];
    let config = with_variables(from_text("kafka.toml", text).unwrap(), &variables).unwrap();
    let settings = listener(&config, &[("backoff", "3s"), ("concurrency", "3")]).unwrap();

    assert_eq!(
        (settings.attempts, settings.backoff.as_secs(), settings.concurrency, settings.consumers),
        (2, 3, Some(4), 5)
    );
    assert_eq!((settings.batch_max, settings.max_backoff.as_secs()), (9, 60));
    assert_eq!(settings.retry_topic("orders", 1), "orders-shop-retry-300000");
    assert_eq!(settings.consumer_properties(0).get("fetch.min.bytes"), Some("77"));
    assert_says(
        config.check_overrides(&["on_order", "others"].into()),
        &["kafka.toml", "`listeners.other`", "`others`?"],
    );
    assert_says(config.check_overrides(&["on_order"].into()), &["a file of its own"]);
    assert!(config.check_overrides(&["on_order", "other"].into()).is_ok());
}

#[test]
fn a_property_that_would_do_harm_is_refused_by_name() {
    let refused = [
        ("enable.auto.commit", "true"),
        ("consumer.enable.auto.offset.store", "true"),
        ("delivery.report.only.error", "true"),
        ("request.required.acks", "0"),
        ("auto.offset.reset", "error"),
        ("transactional.id", "t"),
        ("consumer.linger.ms", "5"),
        ("bootstrap.servers", "localhost:90920"),
        ("bootstrap.servers", "a:1;b:2"),
        ("drain_timeout", "10"),
        ("listener.topic", "orders"),
    ];
    for (key, value) in refused {
        assert_says(KafkaConfig::new(SERVERS).set(key, value).validate(), &[&format!("`{key}`")]);
    }
    assert_says(from_text("p.properties", "partitioner.class=a.B"), &["p.properties", "with_partitioner"]);
    assert_says(KafkaConfig::new("").validate(), &["`bootstrap.servers` is not set"]);
}

#[test]
fn variables_overrule_the_file_and_strangers_are_left_alone() {
    let variables = [
        ("KAFKA_CONSUMER_CLIENT_ID", "reader"),
        ("KAFKA_CLIENT_ID", "all"),
        ("KAFKA_BOOTSTRAP_SERVERS", "b:2"),
        ("KAFKA_DRAIN_TIMEOUT", "3s"),
        ("KAFKA_LISTENER_MAX_UNSETTLED_BYTES", "2 MiB"),
        ("KAFKA_PORT", "tcp://kafka:9092"),
        ("KAFKA_SERVICE_HOST", "kafka"),
        ("KAFKA_LISTENERS", "PLAINTEXT://:9092"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "A:PLAINTEXT"),
        ("KAFKA_DEBUG", "y"),
    ];
    let config =
        with_variables(from_text("kafka.toml", "producer.client.id = 'file'").unwrap(), &variables).unwrap();
    let (producer, consumer) = (producer(&config), consumer(&config, 0));
    assert_eq!([producer.get("client.id"), consumer.get("client.id")], [Some("all"), Some("reader")]);
    assert_eq!([producer.get("bootstrap.servers"), producer.get("debug")], [Some("b:2"), None]);
    assert_eq!(
        (config.drain_timeout().as_secs(), listener(&config, &[]).unwrap().max_unsettled_bytes),
        (3, 2 << 20)
    );
    assert_says(
        with_variables(config.clone(), &[("KAFKA_GROUP_ID", "\"shop\"")]),
        &["KAFKA_GROUP_ID", "quotes"],
    );
    assert_says(with_variables(config, &[("KAFKA_ACKS", "0")]), &["KAFKA_ACKS: `acks`"]);
}

#[test]
fn secrets_stay_out_of_debug_output_and_errors() {
    let config = KafkaConfig::new(SERVERS)
        .set("sasl.password", "hunter2")
        .set("listeners.a.consumer.ssl.key.pem", "hunter2");
    let shown = [
        format!("{config:?} {:?}", listener(&config, &[])),
        format!("{:?}", from_text("kafka.toml", "sasl.password = hunter2")),
        format!("{:?}", from_text("a.properties", "sasl.pasword=hunter2")),
        format!("{:?}", from_text("a.properties", "sasl.jaas.config=Plain required password=\"hunter2\";")),
    ];
    assert!(
        shown[0].contains("sasl.password") && shown.iter().all(|text| !text.contains("hunter2")),
        "{shown:#?}"
    );
}

#[test]
fn placeholders_read_the_environment_then_values_then_their_default() {
    let config = KafkaConfig::new(SERVERS).set("values.shop.topics", "b, a");
    let settings = listener(&config, &[("topic", "${shop.topics}"), ("group", "${no.such:x:y}-z")]).unwrap();
    assert!(matches!(&settings.subscription, Subscription::Topics(topics) if topics == &["a", "b"]));
    assert_eq!(settings.group, "x:y-z");
    let path = std::env::var("PATH").unwrap();
    assert_eq!(config.clone().set("values.path", "overruled").expand("${path}"), Ok(path));
    assert_says(listener(&config, &[("group", "${no.such}")]), &["on_order", "NO_SUCH", "values.no.such"]);
    assert_says(config.expand("${open"), &["no `}`"]);
}

#[test]
fn a_listener_that_cannot_work_is_refused() {
    let config = KafkaConfig::new(SERVERS);
    let mistakes = [
        ("concurrency", "0", "more than 0"),
        ("topic", "a b", "not a topic name"),
        ("topics", "a,a-dlt", "its own dead letters"),
        ("dead_letter", "orders", "its own dead letters"),
        ("pattern", "a)|(b", "`pattern`"),
        ("retry_topics", "1s,1000ms", "must differ"),
        ("partitions", "-1", "from 0"),
    ];
    for (name, text, reason) in mistakes {
        assert_says(listener(&config, &[(name, text)]), &["`on_order`", reason]);
    }
}

#[test]
fn only_a_timeout_that_is_meant_for_a_plain_fn_is_refused() {
    let config = KafkaConfig::new(SERVERS)
        .set("group.id", "g")
        .set("listener.timeout", "1s")
        .set("listeners.f.topic", "t");
    assert_eq!(config.listener_settings("f", &ListenerOptions::default(), false).unwrap().timeout, None);
    let config = config.set("listeners.f.timeout", "1s");
    assert_says(config.listener_settings("f", &ListenerOptions::default(), false), &["plain `fn`"]);
}

#[test]
fn each_group_protocol_gets_its_own_defaults_and_each_static_member_its_own_id() {
    let config = KafkaConfig::new(SERVERS).set("group.protocol", "CONSUMER").set("group.instance.id", "pod");
    assert_eq!(consumer(&config, 0).get("partition.assignment.strategy"), None);
    assert_eq!(consumer(&config, 0).get("group.instance.id"), Some("pod-on_order"));
    assert_eq!(consumer(&config, 1).get("group.instance.id"), Some("pod-on_order-1"));
    assert_says(
        listener(&config.set("session.timeout.ms", 6000), &[]),
        &["`session.timeout.ms`", "remove it"],
    );
}

#[test]
fn a_pattern_leaves_out_the_failures_of_what_it_matches() {
    let config = KafkaConfig::new(SERVERS);
    let topics =
        ["orders", "orders-eu", "orders-dlt", "orders-any-group-retry-500", "orders-dlt-dlt", "my-orders"];
    let matched = |pattern| {
        let settings = listener(&config, &[("pattern", pattern)]).unwrap();
        topics.into_iter().filter(|topic| settings.is_source(topic)).collect::<Vec<_>>()
    };
    assert_eq!(matched("orders.*"), ["orders", "orders-eu"]);
    assert_eq!(matched(".*-dlt"), ["orders-dlt"]);
}

#[test]
fn derived_topic_names_are_legal_and_stay_apart() {
    let settings = listener(&KafkaConfig::new(SERVERS), &[("group", "a/b"), ("retry_topics", "1s")]).unwrap();
    assert_eq!(settings.retry_topic("t", 0), "t-a_b-retry-1000");
    let [one, two] = ["1", "2"].map(|end| settings.dead_letter_topic(&("t".repeat(248) + end)));
    assert!(one != two && one.ends_with("-dlt") && check_topic_name(&one).is_ok());
}

#[test]
fn a_transactional_producer_is_idempotent_and_fits_its_timeouts_to_the_transaction() {
    let config =
        KafkaConfig::new(SERVERS).set("acks", 1).set("client.id", "shop").set("socket.timeout.ms", 1_000);
    let settings = config.producer_settings().unwrap().transactional("shop-1").unwrap();
    let read = ["acks", "enable.idempotence", "delivery.timeout.ms", "socket.timeout.ms"]
        .map(|name| settings.properties.get(name));
    assert_eq!(
        (read, &*settings.transaction_id_prefix),
        ([Some("all"), Some("true"), None, Some("1000")], "shop")
    );

    assert_says(
        listener(&config, &[("transactional", "true"), ("ordering", "key")]),
        &["`ordering = partition`"],
    );
    assert_says(
        listener(&config.set("isolation.level", "read_uncommitted"), &[("transactional", "true")]),
        &["read_committed"],
    );
}

#[test]
fn no_count_size_or_time_limit_may_be_zero() {
    let names = "concurrency consumers attempts timeout batch_max max_unsettled max_unsettled_bytes prefetch_bytes stuck_after";
    let config = KafkaConfig::new(SERVERS);
    for name in names.split(' ') {
        assert_says(listener(&config, &[(name, "0")]), &[&format!("`{name}` must be more than 0")]);
    }
    assert!(listener(&config, &[("backoff", "0"), ("batch_wait", "0"), ("max_retry_delay", "0")]).is_ok());
}

#[test]
fn a_long_backoff_raises_the_default_limit_and_max_retry_delay_caps_both() {
    let waits = |written| {
        let settings = listener(&KafkaConfig::new(SERVERS), written).unwrap();
        (settings.backoff.as_millis(), settings.max_backoff.as_millis())
    };
    assert_eq!(waits(&[]), (200, 30_000));
    assert_eq!(waits(&[("backoff", "1m")]), (60_000, 60_000));
    assert_eq!(waits(&[("max_retry_delay", "5ms")]), (5, 5));
}
