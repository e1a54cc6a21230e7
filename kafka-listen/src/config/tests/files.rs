//! Files as people write and save them, for this library or for another client.

use super::*;

#[test]
fn toml_and_properties_say_the_same_however_they_were_saved() {
    let toml = "bootstrap.servers = ['a:1', 'b:2']\n'linger.ms' = 5\nclient.id = 'caf\u{e9}'\n[topics.'a.b']\n\
                [topics.c]\npartitions = 3\nconfig.retention.ms = 1\n";
    let properties = "# note\nbootstrap.servers = a:1, \\\n  b:2 \nqueue.buffering.max.ms:5\nclient.id caf\\u00e9\n\
                      topics.a.b.partitions=default\ntopics.c.partitions=3\ntopics.c.config.retention.ms=1";
    for (name, text) in [("kafka.toml", toml), ("client.properties", properties)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into(), windows.into_bytes(), utf16] {
            let config = from_text(name, bytes).unwrap();
            let read = ["bootstrap.servers", "linger.ms", "client.id"].map(|name| config.get(name).unwrap());
            assert_eq!(read, ["a:1,b:2", "5", "caf\u{e9}"], "{name}");
            let topics = [NewTopic::new("a.b"), NewTopic::new("c").partitions(3).config("retention.ms", 1)];
            assert_eq!(config.declared_topics(), topics, "{name}");
        }
    }
}

#[test]
fn files_written_for_java_load() {
    let text = "zookeeper.connect=z:2181\nenable.auto.commit=true\nauto.commit.interval.ms=1000\nmax.poll.records=5\n\
                key.deserializer=org.apache.kafka.common.serialization.StringDeserializer\nauto.offset.reset=latest\n\
                group.id=from-file\nbuffer.memory=2048\nmax.request.size=5000\nacks=1\nretries=3\nclient.id=\n\
                partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor,\
                org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    let config = from_text("java.properties", text).unwrap();
    let mut options = ListenerOptions::default();
    options.set("topic", "orders").unwrap();
    let settings = config.listener_settings("on_order", &options, true).unwrap();
    let (consumer, producer) = (settings.consumer_properties(0), config.producer_settings().unwrap());

    assert_eq!((&*settings.group, settings.from), ("from-file", StartFrom::Latest));
    let read = ["enable.auto.commit", "auto.offset.reset", "partition.assignment.strategy", "acks"]
        .map(|name| consumer.get(name));
    assert_eq!(read, [Some("false"), Some("earliest"), Some("range"), None]);
    assert_eq!((producer.queue.bytes, producer.max_record_bytes), (2048, 5000));
    assert_eq!(producer.properties.get("enable.idempotence"), Some("false"));
}

#[test]
fn a_misspelt_key_is_named_with_its_file_and_the_nearest_right_one() {
    let cases = [
        ("bootstrap_servers = 'a:1'", "`bootstrap.servers`?"),
        ("[producer]\nlinger = 1", "`linger.ms`?"),
        ("[listener]\natempts = 1", "`attempts`?"),
        ("[listners.a]\nattempts = 1", "`listeners`?"),
        ("consumer.sesion.timeout.ms = 1", "`session.timeout.ms`?"),
        ("topic.metadata.refresh.intervall.ms = 1", "`topic.metadata.refresh.interval.ms`?"),
        ("topic.orders.partitions = 1", "`topics`?"),
        ("value.serialiser = 'a.B'", "`value.serializer`?"),
        ("attempts = 1", "`listener.attempts`"),
        ("a = 1\nb = ", "line 2"),
    ];
    for (text, hint) in cases {
        assert_says(from_text("kafka.toml", text), &["kafka.toml: ", hint]);
    }
    assert_says(from_text("big.properties", vec![b'#'; 2 << 20]), &["over 1 MiB"]);
    assert_says(from_text("latin.properties", b"client.id=caf\xe9"), &["client.id", "UTF-8"]);
    from_text("comment.properties", b"# caf\xe9\nbootstrap.servers=localhost:9092").unwrap();
}

#[test]
fn a_jaas_entry_gives_the_user_name_and_the_password() {
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule required";
    let read =
        |options: &str| KafkaConfig::new(SERVERS).set("sasl.jaas.config", format!("{module} {options};"));
    for options in
        [r#"username="ann" password="a \"b\" username=c;""#, r#"password = 'a "b" username=c;' username=ann"#]
    {
        let config = read(options);
        assert_eq!(
            ["sasl.username", "sasl.password"].map(|name| config.get(name)),
            [Some("ann"), Some(r#"a "b" username=c;"#)]
        );
    }
    assert_says(
        read("username=a password=b tokenauth=true").validate(),
        &["`sasl.jaas.config`", "`sasl.username`"],
    );
}

#[test]
fn a_key_that_lacks_its_line_continuations_is_not_echoed() {
    let error = from_text(
        "a.properties",
        "ssl.key.pem=-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----",
    )
    .unwrap_err();
    assert!(
        error.to_string().contains("`ssl.key.pem` is cut short") && !format!("{error:?}").contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_file_that_would_be_misread_gets_a_message_that_names_the_cause() {
    let login = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";
    let cases = [
        ("group.id=shop # ours", "`group.id` has a comment after it"),
        ("group.id=\"shop\"", "`group.id` has quotes"),
        ("[producer]\nlinger.ms=5", "must end in `.toml`"),
        ("ssl.ca.location=C:\\certs\\ca.pem", "lost its backslashes"),
        ("linger.ms=5\nssl.ca.location=C:\\users\\ca.pem", "line 2 has a `\\u`"),
        ("l\0i\0n\0", "not UTF-8"),
        ("sasl.password=${env:SECRET}", "set KAFKA_SASL_PASSWORD"),
        ("group.instance.id=pod-${HOSTNAME}", "takes no placeholder"),
        ("sasl.username=<API_KEY>", "template's blank"),
        (&format!("{login} username='{{{{ API_KEY }}}}' password='p';"), "`sasl.jaas.config` still has"),
        (&format!("{login}\n  username='a' password='p';"), "must end in `\\`"),
        ("ssl.truststore.type=JKS\nssl.truststore.location=trust.jks", "export the certificates as PEM"),
        ("sasl.login.callback.handler.class=a.B", "token_provider"),
        ("consumer.bootstrap.servers=a:1;", "`host:port`"),
    ];
    for (text, cause) in cases {
        assert_says(from_text("client.properties", text), &["client.properties: ", cause]);
    }
    assert_says(from_text("application.yml", "spring:"), &["application.yml", "only TOML and properties"]);
    let consumers_only = KafkaConfig::new("").set("consumer.bootstrap.servers", SERVERS);
    assert_says(consumers_only.validate(), &["consumers alone"]);
}

#[test]
fn a_secret_is_taken_as_it_is_written() {
    for password in ["\"quoted\"", "a #b", "a${b}", "<1>"] {
        let config = from_text("a.properties", format!("sasl.password={password}")).unwrap();
        assert_eq!(config.get("sasl.password"), Some(password));
    }
}

#[test]
fn javas_pem_stores_become_pem_files() {
    let text = "ssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n\
                ssl.keystore.type=PEM\nssl.keystore.location=me.pem\nssl.enabled.protocols=TLSv1.3";
    let config = from_text("client.properties", text).unwrap();
    let names = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.keystore.location"];
    assert_eq!(names.map(|name| config.get(name)), [Some("ca.pem"), Some("me.pem"), Some("me.pem"), None]);
}

#[test]
fn a_spring_boot_file_gives_its_kafka_settings_and_its_placeholders() {
    let text = "server.port=8080\n\
                spring.datasource.password=${NO_SUCH_SECRET}\n\
                spring.kafka.consumer.client-id=reader\n\
                spring.kafka.client-id=${spring.application.name}\n\
                spring.kafka.bootstrapServers=${NO_SUCH_BROKERS:a:1,b:2}\n\
                spring.kafka.properties[sasl.mechanism]=PLAIN\n\
                spring.kafka.ssl.trust-store-location=file:/etc/ca.pem\n\
                spring.kafka.consumer.fetch-max-wait=2s\n\
                spring.kafka.consumer.heartbeat-interval=700\n\
                spring.kafka.consumer.isolation-level=read-uncommitted\n\
                spring.kafka.consumer.properties.spring.json.trusted.packages=*\n\
                spring.kafka.producer.batch-size=16KB\n\
                spring.kafka.producer.properties.linger.ms=5\n\
                spring.kafka.listener.ack-mode=manual\n\
                spring.kafka.listener.auto-startup=false\n\
                spring.kafka.retry.topic.enabled=false\n\
                topics.orders=${spring.application.name}-orders\n\
                spring.application.name=till";
    let config = from_text("application.properties", text).unwrap();
    let settings = listener(&config, &[("topic", "${topics.orders}")]).unwrap();
    assert!(settings.is_source("till-orders") && !settings.auto_start);

    let (producer, consumer) = (producer(&config), consumer(&config, 0));
    let wanted = [
        ("bootstrap.servers", "a:1,b:2"),
        ("client.id", "till"),
        ("sasl.mechanism", "PLAIN"),
        ("ssl.ca.location", "/etc/ca.pem"),
        ("batch.size", "16384"),
        ("linger.ms", "5"),
    ];
    assert_eq!(wanted.map(|(name, _)| (name, producer.get(name).unwrap())), wanted);
    let wanted = [
        ("client.id", "reader"),
        ("fetch.wait.max.ms", "2000"),
        ("heartbeat.interval.ms", "700"),
        ("isolation.level", "read_uncommitted"),
    ];
    assert_eq!(wanted.map(|(name, _)| (name, consumer.get(name).unwrap())), wanted);
}

#[test]
fn what_a_spring_boot_file_cannot_have_here_is_named_as_it_was_written() {
    let cases = [
        ("spring.kafka.consumer.grop-id", "shop", "`group-id`?"),
        ("spring.kafka.properties.lingr.ms", "5", "`linger.ms`?"),
        ("spring.kafka.producer.transaction-id-prefix", "tx-", "`transactional`"),
        ("spring.kafka.retry.topic.enabled", "true", "`retry_topics`"),
        ("spring.kafka.ssl.trust-store-location", "classpath:ca.pem", "class path"),
        ("spring.kafka.properties.sasl.password", "${NO_SUCH_SECRET}", "set NO_SUCH_SECRET"),
        ("spring.config.activate.on-profile", "prod", "a file of its own"),
    ];
    for (key, value, cause) in cases {
        let text = format!("spring.kafka.client-id=till\n{key}={value}");
        assert_says(from_text("application.properties", text), &[&format!("`{key}`"), cause]);
    }
}
