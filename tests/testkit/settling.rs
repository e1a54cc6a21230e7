//! `settled()` returns only when all is done.

use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_listen::prelude::*;

use crate::{Gate, Seen, assert_stuck, note, start};

/// Passes a number on, less one, through the app's own template, which no record waits for.
#[kafka_listener(topics = ["ping", "pong"], group = "table")]
async fn count_down(Text(left): Text<u32>, Topic(from): Topic, State(template): State<KafkaTemplate>) {
    if left > 0 {
        template.send(if from == "ping" { "pong" } else { "ping" }, Text(left - 1));
    }
}

#[kafka_listen::test(brokers = 3, topics = ["ping", "pong"], partitions = 2, worker_threads = 2)]
async fn it_follows_a_chain_of_sends_that_nobody_awaits(kafka: TestKafka) -> Result<()> {
    let template = KafkaTemplate::new(&kafka.config().set("linger.ms", 3)).await?;
    let app = KafkaApp::new(kafka.config()).state(template).listeners(listeners![count_down]).start().await?;
    for round in 1..=10 {
        app.template().send("ping", Text(9));
        kafka.settled().await?;
        assert_eq!(kafka.records("ping").len() + kafka.records("pong").len(), 10 * round);
    }
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn it_waits_for_a_producer_that_was_configured_by_hand(kafka: TestKafka) -> Result<()> {
    let servers = kafka.bootstrap_servers().replace("127.0.0.1", "localhost");
    let config = KafkaConfig::new(servers).set("broker.address.family", "v4").set("linger.ms", 100_000);
    let template = KafkaTemplate::new(&config).await?;
    template.send("in", "a");
    assert_stuck(&kafka, &["1 send(s) to `in` are not confirmed"]).await;
    tokio::spawn(template.flush());
    kafka.settled().await?;
    assert_eq!(kafka.records("in").len(), 1);
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn it_waits_for_a_callback(kafka: TestKafka) -> Result<()> {
    let (template, (open, gate)) =
        (KafkaTemplate::new(&kafka.config()).await?, std::sync::mpsc::channel::<()>());
    let again = template.clone();
    let send_again = move |_| {
        gate.recv().unwrap_err();
        again.send("in", "b");
    };
    template.send("in", "a").add_callback(send_again, drop).await;
    assert_stuck(&kafka, &["callback has not returned"]).await;
    drop(open);
    kafka.settled().await?;
    assert_eq!(kafka.values::<String>("in").await?, ["a", "b"]);
    Ok(())
}

#[kafka_listener(topic = "in", group = "g", attempts = 3, backoff = "1h", retry_topics = ["10s", "5m"])]
async fn always_fail(Attempt(attempt): Attempt, Topic(topic): Topic, State(seen): State<Seen>) -> Result<()> {
    seen.push(format!("{attempt} {topic}"));
    anyhow::bail!("no")
}

#[kafka_listen::test(max_retry_delay = "5ms")]
async fn it_follows_shortened_retries_to_the_dead_letter(kafka: TestKafka) -> Result<()> {
    let (app, seen, _) = start(kafka.config(), listeners![always_fail]).await;
    app.template().send("in", "a");
    kafka.settled().await?;
    assert_eq!(seen.all(), ["1 in", "2 in", "3 in", "4 in-g-retry-10000", "5 in-g-retry-300000"]);
    assert_eq!(kafka.values::<String>("in-dlt").await?, ["a"]);
    Ok(())
}

#[kafka_listener(topic = "in", group = "g")]
async fn nack_once(Attempt(attempt): Attempt, ack: Acknowledgment, State(seen): State<Seen>) {
    seen.push(attempt.to_string());
    if attempt == 1 { ack.nack(Duration::from_secs(3600)) } else { ack.acknowledge() }
}

#[kafka_listen::test(topics = ["in"], max_retry_delay = "0ms")]
async fn a_nack_is_shortened_too(kafka: TestKafka) -> Result<()> {
    let (app, seen, _) = start(kafka.config(), listeners![nack_once]).await;
    app.template().send("in", "a");
    kafka.settled().await?;
    assert_eq!(seen.all(), ["1", "2"]);
    Ok(())
}

#[kafka_listener(topic = "in", group = "g")]
async fn ack_first(ack: Acknowledgment, State(gate): State<Gate>, State(seen): State<Seen>) -> Result<()> {
    ack.commit().await?;
    gate.pass().await;
    seen.push("done");
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn it_waits_for_a_handler_that_goes_on_after_its_commit(kafka: TestKafka) -> Result<()> {
    let (app, seen, gate) = start(kafka.config(), listeners![ack_first]).await;
    app.template().send("in", "a");
    assert_stuck(&kafka, &["the handler has not returned"]).await;
    gate.open();
    kafka.settled().await?;
    assert_eq!(seen.all(), ["done"]);
    Ok(())
}

#[kafka_listen::test]
async fn it_waits_for_topics_that_a_pattern_has_yet_to_find(kafka: TestKafka) -> Result<()> {
    let listener = Listener::builder("all").pattern("in-.*").group("g").handler(note);
    let (app, seen, _) = start(kafka.config(), vec![listener]).await;
    kafka.settled().await?;
    for (count, topic) in (1..).zip(["in-a", "in-b"]) {
        app.template().send(topic, topic);
        kafka.settled().await?;
        assert_eq!(seen.all().len(), count);
    }
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn it_waits_for_an_app_that_is_starting_in_another_task(kafka: TestKafka) -> Result<()> {
    KafkaTemplate::new(&kafka.config()).await?.send("in", "a").await?;
    let seen = Seen::default();
    let app = KafkaApp::new(kafka.config()).state(seen.clone()).listeners(listeners![note]);
    tokio::spawn(async { app.start().await?.run_until(std::future::pending::<()>()).await });
    kafka.settled().await?;
    assert_eq!(seen.all(), ["a"]);
    Ok(())
}

async fn rebalances_are_waited_out(kafka: TestKafka, protocol: &str) -> Result<()> {
    let config = kafka.config().set("group.protocol", protocol);
    let shares = || -> Vec<_> {
        kafka.cluster().group("g").unwrap().members.iter().map(|member| member.partitions.len()).collect()
    };
    let (first, seen_first, _) = start(config.clone(), listeners![note]).await;
    let (_second, seen_second, _) = start(config, listeners![note]).await;
    kafka.settled().await?;
    assert_eq!(shares(), [2, 2]);

    assert_eq!(kafka.rebalance("g")?, 2);
    kafka.settled().await?;
    assert_eq!(shares(), [2, 2]);

    drop(first);
    let template = KafkaTemplate::new(&kafka.config()).await?;
    (0..4).for_each(|partition| {
        drop(template.send_record(ProducerRecord::new("in", "a").partition(partition)))
    });
    kafka.settled().await?;
    assert_eq!((shares(), seen_first.all().len(), seen_second.all().len()), (vec![4], 0, 4));
    Ok(())
}

#[kafka_listen::test(topics = [("in", 4)])]
async fn it_waits_out_classic_rebalances(kafka: TestKafka) -> Result<()> {
    rebalances_are_waited_out(kafka, "classic").await
}

#[kafka_listen::test(topics = [("in", 4)])]
async fn it_waits_out_rebalances_of_the_consumer_protocol(kafka: TestKafka) -> Result<()> {
    rebalances_are_waited_out(kafka, "consumer").await
}

#[kafka_listen::test(topics = [("in", 2)])]
async fn it_knows_fixed_partitions_seeks_and_stopped_listeners(kafka: TestKafka) -> Result<()> {
    let (app, seen, _) = start(kafka.config().set("listeners.note.partitions", 1), listeners![note]).await;
    let send = |partition, value| {
        drop(app.template().send_record(ProducerRecord::new("in", value).partition(partition)))
    };
    send(0, "not ours");
    send(1, "a");
    kafka.settled().await?;
    app.handle().seek("note", "in", 1, 0).await?;
    kafka.settled().await?;
    app.handle().stop("note").await?;
    send(1, "after the stop");
    kafka.settled().await?;
    assert_eq!(seen.all(), ["a", "a"]);
    Ok(())
}

#[kafka_listener(topic = "first", group = "exact", send_to = "in", transactional)]
async fn forward(value: String, Attempt(attempt): Attempt, template: KafkaTemplate) -> Result<String> {
    template.send("in", format!("attempt {attempt}")).await?;
    ensure!(attempt > 1);
    Ok(value)
}

#[kafka_listen::test(brokers = 3, topics = ["first", "in"], max_retry_delay = "1ms")]
async fn it_follows_transactions(kafka: TestKafka) -> Result<()> {
    let (app, seen, _) = start(kafka.config(), listeners![forward, note]).await;
    let open = app
        .template()
        .transaction(async |tx| {
            tx.send("first", "a").await?;
            assert_stuck(&kafka, &["first-0 has a transaction open from offset 0"]).await;
            anyhow::Ok(())
        })
        .await;
    open?;
    kafka.settled().await?;
    assert_eq!(seen.all(), ["attempt 2", "a"]);
    assert_eq!(kafka.values::<String>("in").await?, seen.all());
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn it_waits_for_the_group_of_another_client(kafka: TestKafka) -> Result<()> {
    use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
    let template = KafkaTemplate::new(&kafka.config()).await?;
    template.transaction(async |tx| anyhow::Ok(tx.send("in", "a").await?)).await?;
    let other: BaseConsumer = rdkafka::ClientConfig::new()
        .set("bootstrap.servers", kafka.bootstrap_servers())
        .set("group.id", "other")
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .create()?;
    other.subscribe(&["in"])?;
    let record = (0..600).find_map(|_| other.poll(Duration::from_millis(100))).expect("a record comes")?;
    assert_stuck(&kafka, &["group `other`, in-0: at offset 0 of 2, another client has it"]).await;
    other.commit_message(&record, CommitMode::Sync)?;
    Ok(kafka.settled().await?)
}
