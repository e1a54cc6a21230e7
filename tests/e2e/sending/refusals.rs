//! A broker refuses a whole batch, but only the record that is at fault fails.

use kafka_listen::prelude::*;
use support::{Kafka, wait};

/// A value of `size` bytes that starts with `number`.
fn padded(number: usize, size: usize) -> String {
    number.to_string() + &" ".repeat(size - number.to_string().len())
}

fn numbers(kafka: &Kafka, topic: &str, partition: i32) -> Vec<usize> {
    kafka
        .read_partition(topic, partition)
        .iter()
        .map(|record| record.text().trim().parse().unwrap())
        .collect()
}

/// Sends `count` numbers to three partitions in turn. Checks that those which succeed are stored once and in order,
/// and returns the others.
async fn send_numbers(
    settings: &[(&str, &str)],
    count: usize,
    key_and_size: impl Fn(usize) -> (Option<&'static str>, usize),
) -> Vec<(usize, SendError)> {
    let kafka = Kafka::start();
    let topic = kafka.topic_with("refusing", 3, settings);
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    let send = |number| {
        let (key, size) = key_and_size(number);
        template.send_record(
            ProducerRecord::new(&topic, padded(number, size)).key(key).partition(number as i32 % 3),
        )
    };
    let (mut stored, mut failed) = ([const { Vec::new() }; 3], Vec::new());
    for (number, send) in (0..count).map(send).enumerate().collect::<Vec<_>>() {
        match wait::within("a send", send).await {
            Ok(sent) => {
                assert_eq!(sent.offset as usize, stored[number % 3].len());
                stored[number % 3].push(number);
            }
            Err(error) => failed.push((number, error)),
        }
    }
    assert!([0, 1, 2].map(|partition| numbers(&kafka, &topic, partition)) == stored);
    failed
}

#[tokio::test]
async fn small_records_fit_a_topic_whose_limit_is_below_a_batch() {
    let failed = send_numbers(&[("max.message.bytes", "100000")], 20_000, |_| (None, 1_000)).await;
    assert!(failed.is_empty(), "{} failed, the first with {:?}", failed.len(), failed[0]);
}

#[tokio::test]
async fn only_the_records_that_are_too_large_fail() {
    let size = |number| if number % 500 == 250 { 30_000 - number } else { 100 };
    let failed = send_numbers(&[("max.message.bytes", "20000")], 5_000, |number| (None, size(number))).await;
    assert_eq!(
        failed.iter().map(|(number, _)| *number).collect::<Vec<_>>(),
        Vec::from_iter((250..5_000).step_by(500))
    );
    for (number, error) in failed {
        assert!(matches!(error, SendError::TooLarge { size: named, .. } if named == size(number)), "{error}");
    }
}

#[tokio::test]
async fn a_flood_of_records_that_are_too_large_fails_before_its_timeout() {
    let failed = send_numbers(&[("max.message.bytes", "1000")], 20_000, |_| (None, 1_000)).await;
    assert_eq!(
        failed.iter().filter(|(_, error)| matches!(error, SendError::TooLarge { .. })).count(),
        20_000
    );
}

#[tokio::test]
async fn only_the_records_without_a_key_fail_on_a_compacted_topic() {
    let key = |number| (number % 500 != 250).then_some("key");
    let failed = send_numbers(&[("cleanup.policy", "compact")], 2_000, |number| (key(number), 100)).await;
    assert_eq!(
        failed.iter().map(|(number, _)| *number).collect::<Vec<_>>(),
        [250, 750, 1_250, 1_750],
        "{:?}",
        failed[0]
    );
    assert!(failed.iter().all(|(_, error)| !error.possibly_written()), "{failed:?}");
}

#[tokio::test]
async fn a_flood_of_records_without_a_key_fails_before_its_timeout() {
    let failed = send_numbers(&[("cleanup.policy", "compact")], 20_000, |_| (None, 100)).await;
    assert_eq!(failed.iter().filter(|(_, error)| matches!(error, SendError::Failed { .. })).count(), 20_000);
}
