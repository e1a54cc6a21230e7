//! Sending while brokers fail.

mod batches;
mod durability;
mod first_need;
mod rights;
mod transaction_batches;
mod transactions;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use broker_sim::Cluster;
use kafka_listen::Error;
use kafka_listen::prelude::*;
use support::{Kafka, logs, unique, wait};

const IN_SYNC_TIMEOUT: Duration = Duration::from_secs(60);

/// A cluster with a topic of one partition on every broker, and a template that has sent one record to it.
async fn start(brokers: usize, settings: &[(&str, &str)]) -> (Kafka, String, KafkaTemplate) {
    let topic = unique("sent");
    let kafka = Kafka::embedded(
        Cluster::builder().brokers(brokers).topic(&topic, 1, brokers as i32).start().unwrap(),
    );
    let config = settings.iter().fold(kafka.config(), |config, (key, value)| config.set(key, value));
    let template = KafkaTemplate::new(&config).await.unwrap();
    template.send(&topic, Text(0)).await.unwrap();
    (kafka, topic, template)
}

#[track_caller]
fn assert_counts_up_to(kafka: &Kafka, topic: &str, end: i64) {
    let numbers: Vec<i64> = kafka.read(topic).iter().map(|record| record.text().parse().unwrap()).collect();
    assert_eq!(numbers.iter().zip(0..).find(|(number, expected)| *number != expected), None);
    assert_eq!(numbers.len() as i64, end);
}

#[tokio::test]
async fn killing_the_leader_again_and_again_loses_repeats_and_reorders_nothing() {
    const ROUND: i64 = 5_000;
    let (kafka, topic, template) = start(3, &[]).await;
    let cluster = kafka.cluster();
    for round in 0..4 {
        let leader = cluster.partition(&topic, 0).unwrap().leader.unwrap();
        let numbers = round * ROUND + 1..=(round + 1) * ROUND;
        let send = |number| {
            if number % ROUND == ROUND / 2 {
                cluster.kill(leader).unwrap();
            }
            (number, template.send(&topic, Text(number)))
        };
        for (number, send) in numbers.map(send).collect::<Vec<_>>() {
            assert_eq!(wait::within("a send", send).await.unwrap().offset, number);
        }
        cluster.restart(leader).unwrap();
        cluster.wait_in_sync(IN_SYNC_TIMEOUT).unwrap();
    }
    assert_counts_up_to(&kafka, &topic, 4 * ROUND + 1);
}

#[tokio::test]
async fn lost_replies_and_passing_errors_repeat_nothing() {
    let (kafka, topic, template) = start(1, &[]).await;
    kafka.cluster().lose_next_replies("Produce", 2).unwrap();
    kafka.cluster().fail_next("Produce", 2, "NOT_ENOUGH_REPLICAS").unwrap();
    template.send_all((1..1_000).map(|number| ProducerRecord::new(&topic, Text(number)))).await.unwrap();
    assert_eq!(kafka.cluster().pending_request_faults(), 0);
    assert_counts_up_to(&kafka, &topic, 1_000);
}

#[tokio::test]
async fn in_an_outage_sends_wait_then_the_line_fills_and_afterwards_they_go_in_order() {
    let (kafka, topic, template) =
        start(1, &[("queue.buffering.max.messages", "2"), ("max_waiting_sends", "2")]).await;
    template.flush().await;
    kafka.cluster().kill(0).unwrap();
    let [first, second, third, fourth] = [1, 2, 3, 4]
        .map(|number| template.send(&topic, Text(number)).add_callback(drop, |error| panic!("{error}")));
    first.await;
    second.await;
    let mut third = Box::pin(third);
    assert!(tokio::time::timeout(Duration::ZERO, &mut third).await.is_err(), "the queue has room for two");
    assert!(matches!(template.send(&topic, "one too many").await, Err(SendError::QueueFull)));
    drop(fourth);

    kafka.cluster().restart(0).unwrap();
    wait::within("room in the queue", third).await;
    template.close().await.unwrap();
    assert_counts_up_to(&kafka, &topic, 5);
}

#[tokio::test]
async fn a_send_that_outlasts_its_timeout_says_whether_it_may_have_been_written() {
    let (kafka, topic, template) = start(1, &[("delivery.timeout.ms", "3000")]).await;
    kafka.cluster().latency(0, Duration::from_secs(600)).unwrap();
    let unanswered = wait::within("the timeout", template.send(&topic, "stored")).await.unwrap_err();
    assert!(
        matches!(unanswered, SendError::TimedOut { .. }) && unanswered.possibly_written(),
        "{unanswered:?}"
    );

    kafka.cluster().kill(0).unwrap();
    let unsent = wait::within("the timeout", template.send(&topic, "never sent")).await.unwrap_err();
    assert!(matches!(unsent, SendError::TimedOut { .. }) && !unsent.possibly_written(), "{unsent:?}");
}

#[tokio::test]
async fn closing_with_every_broker_down_fails_each_send_and_lists_them() {
    let (kafka, topic, template) = start(3, &[("drain_timeout", "200ms")]).await;
    (0..3).for_each(|broker| kafka.cluster().kill(broker).unwrap());
    let (failed, failures) = mpsc::channel();
    let awaited = template.send("unheard-of", "v");
    for _ in 0..1_000 {
        let failed = failed.clone();
        template.send(&topic, "v").add_callback(drop, move |error| failed.send(error).unwrap()).await;
    }
    drop(failed);

    let Err(Error::Unfinished(left)) = wait::within("the close", template.close()).await else {
        panic!("nothing was sent")
    };
    let unsent: Vec<_> = left.unsent.iter().map(|unsent| (unsent.topic.as_str(), unsent.records)).collect();
    assert_eq!(unsent, [(topic.as_str(), 1_000), ("unheard-of", 1)]);
    assert!(awaited.await.unwrap_err().to_string().contains("closed"));
    assert_eq!(failures.iter().count(), 1_000);
}

#[tokio::test]
async fn a_stuck_callback_holds_up_neither_futures_nor_the_close() {
    let (_kafka, topic, template) = start(1, &[("drain_timeout", "200ms")]).await;
    let gate = Arc::new(std::sync::Barrier::new(2));
    let stuck = Arc::clone(&gate);
    template.send(&topic, "v").add_callback(move |_| _ = stuck.wait(), drop).await;
    wait::within("a later send", template.send(&topic, "v")).await.unwrap();
    wait::within("the close", template.close()).await.unwrap();
    gate.wait();
}

#[tokio::test]
async fn after_a_fatal_error_the_send_says_why_and_a_new_producer_takes_over() {
    let (kafka, topic, template) = start(1, &[]).await;
    kafka.cluster().fail_next("Produce", 1, "OUT_OF_ORDER_SEQUENCE_NUMBER").unwrap();
    let error = wait::within("the failure", template.send(&topic, "refused")).await.unwrap_err();
    assert!(error.to_string().contains("out of order sequence"), "{error}");

    wait::ok("a send through the new producer", || template.send(&topic, Text(1)).wait());
    assert!(!logs::containing(&["the producer has failed", "out of order sequence"]).is_empty());
    assert_counts_up_to(&kafka, &topic, 2);
}

#[tokio::test]
async fn a_template_starts_while_some_of_its_addresses_are_down() {
    let (kafka, topic, _) = start(3, &[]).await;
    [0, 1].into_iter().for_each(|broker| kafka.cluster().kill(broker).unwrap());
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    assert_eq!(wait::within("a send", template.send(&topic, "v")).await.unwrap().offset, 1);
}

#[tokio::test]
async fn a_dead_letter_topic_that_was_deleted_is_made_again_as_it_was() {
    let topic = unique("failing");
    let kafka = Kafka::embedded(Cluster::builder().topic(&topic, 3, 1).start().unwrap());
    let (name, group) = (format!("{topic}-dlt"), unique("failing"));
    let refuse = async |_: Bytes| Err::<(), _>("no");
    let listener = Listener::builder("failing").topic(&topic).group(&group).attempts(1).handler(refuse);
    let app = KafkaApp::new(kafka.config()).listener(listener).start().await.unwrap();
    for end in [1, 2] {
        kafka.write(&topic, 2, ["v"]);
        wait::equal_async("the commit", Some(end), || kafka.committed(&group, &topic, 2)).await;
        assert_eq!((kafka.partition_count(&name), kafka.read(&name).len()), (3, 1));
        kafka.delete_topic(&name);
    }
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_client_backs_off_while_no_broker_answers() {
    // It hangs up on everyone, until the template has given up. No other test's clients or log lines have its address.
    let listener = std::net::TcpListener::bind("127.0.0.78:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (caller, calls) = mpsc::channel();
    std::thread::spawn(move || listener.incoming().try_for_each(|_| caller.send(())));
    logs::capture();
    KafkaTemplate::new(&KafkaConfig::new(&address)).await.unwrap_err();

    let (calls, lines) = (calls.try_iter().count(), logs::containing(&[&address]).len());
    assert!((2..60).contains(&calls) && lines < 6, "{calls} connections, {lines} lines");
}
