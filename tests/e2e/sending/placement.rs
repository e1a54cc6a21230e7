//! Which partition a record goes to, and in what order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_listen::prelude::*;
use parking_lot::Mutex;
use support::{unique, wait};

use super::start;

/// What the Java client's `BuiltInPartitioner.partitionForKey(key, 7)` returns.
const JAVA_PARTITIONS: [(&str, i32); 12] = [
    ("", 2),
    ("a", 5),
    ("ab", 0),
    ("abc", 4),
    ("user-1", 3),
    ("user-2", 0),
    ("user-3", 0),
    ("user-42", 1),
    ("invoice/2027/0001", 2),
    ("naïve", 5),
    ("用户", 4),
    ("🎟", 5),
];

#[tokio::test]
async fn offsets_count_up_in_each_partition_and_a_listener_sees_them_in_order() {
    let (kafka, topic, template) = start(3).await;
    let records = (0..600).map(|number| ProducerRecord::new(&topic, Text(number)).key(Text(number % 20)));
    let mut sent: BTreeMap<i32, Vec<(i64, usize)>> = BTreeMap::new();
    for (number, result) in template.send_all(records).await.unwrap().into_iter().enumerate() {
        sent.entry(result.partition).or_default().push((result.offset, number));
    }
    assert_eq!(sent.len(), 3);
    assert!(
        sent.values()
            .all(|partition| partition.iter().map(|(offset, _)| *offset).eq(0..partition.len() as i64))
    );

    let seen: Arc<Mutex<BTreeMap<i32, Vec<_>>>> = Arc::default();
    let log = Arc::clone(&seen);
    let listener = Listener::builder("in_order").topic(&topic).group(unique("order")).handler(
        move |record: ConsumerRecord<Text<usize>>| {
            log.lock().entry(record.partition()).or_default().push((record.offset(), record.value().0));
            async {}
        },
    );
    let app = KafkaApp::new(kafka.config()).listener(listener).start().await.unwrap();
    wait::equal_async("every record, in order", sent, || seen.lock().clone()).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_key_stays_on_the_partition_that_java_picks() {
    let (_kafka, topic, template) = start(7).await;
    for (key, partition) in JAVA_PARTITIONS.repeat(2) {
        assert_eq!(template.send_keyed(&topic, key, "v").await.unwrap().partition, partition, "{key:?}");
    }
}

#[tokio::test]
async fn records_without_a_key_spread_out() {
    let (kafka, topic, template) = start(4).await;
    template.send_all((0..400).map(|_| ProducerRecord::new(&topic, "v"))).await.unwrap();
    let counts = [0, 1, 2, 3].map(|partition| kafka.end_offset(&topic, partition));
    // librdkafka draws again when it picks a partition whose leader it has yet to take up, so shares are uneven.
    assert!(counts.iter().all(|count| (1..250).contains(count)), "{counts:?}");
}

#[tokio::test]
async fn a_partitioner_sees_the_record_and_an_explicit_partition_overrules_it() {
    let (_kafka, topic, plain) = start(7).await;
    let template = plain.with_partitioner(|record, partitions| match record.value.as_deref() {
        Some(b"last") => Some(partitions - 1),
        Some(b"beyond") => Some(partitions),
        Some(b"negative") => Some(-1),
        Some(b"panic") => panic!("a partitioner with a bug"),
        _ => None,
    });
    // The first round is sent before the producer knows the topic.
    for _ in 0..2 {
        let sends = [
            template.send(&topic, "last"),
            template.send_keyed(&topic, "user-1", "no opinion"),
            template.send_record(ProducerRecord::new(&topic, "last").partition(2)),
            plain.send_keyed(&topic, "user-42", "last"),
        ];
        let lost = ["beyond", "negative", "panic"].map(|value| template.send(&topic, value));
        assert_eq!(sends.map(|send| send.wait().unwrap().partition), [6, 3, 2, 1]);
        assert!(lost.into_iter().all(|send| matches!(send.wait(), Err(SendError::UnknownPartition { .. }))));
    }
}

#[tokio::test]
async fn call_order_is_partition_order_across_threads_and_through_a_full_queue() {
    let (kafka, topic, _) = start(1).await;
    let template = KafkaTemplate::new(&kafka.config().set("queue.buffering.max.messages", 50)).await.unwrap();
    let (next, called_back) = (Mutex::new(0..4_000), Arc::new(Mutex::new(Vec::new())));
    let send_next = || {
        let (mut next, called_back) = (next.lock(), Arc::clone(&called_back));
        let send = template.send(&topic, Text(next.next()?));
        Some(send.add_callback(move |sent| called_back.lock().push(sent.offset), |error| panic!("{error}")))
    };
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| std::iter::from_fn(send_next).for_each(|queued| queued.wait()));
        }
    });
    template.flush().await;

    assert!(called_back.lock().iter().copied().eq(0..4_000));
    assert!(kafka.read(&topic).iter().map(|record| record.text().parse::<i32>().unwrap()).eq(0..4_000));
}

#[tokio::test]
async fn send_all_takes_more_than_the_queue_and_the_line_hold() {
    let (kafka, topic, _) = start(2).await;
    let config = kafka.config().set("queue.buffering.max.messages", 100).set("max_waiting_sends", 1);
    let template = KafkaTemplate::new(&config).await.unwrap();
    let records: Vec<_> = (0..3_000).map(|number| ProducerRecord::new(&topic, Text(number))).collect();
    let sent = tokio::spawn(async move { template.send_all(records).await }).await.unwrap().unwrap();
    assert_eq!(sent.iter().map(|sent| (sent.partition, sent.offset)).collect::<BTreeSet<_>>().len(), 3_000);
    assert_eq!(kafka.read(&topic).len(), 3_000);
}
