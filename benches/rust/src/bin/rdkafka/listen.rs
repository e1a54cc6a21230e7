//! `StreamConsumer` loops that commit only what they have handled.

use std::hint::black_box;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Context;
use futures_util::StreamExt;
use rdkafka::consumer::{Consumer, DefaultConsumerContext, StreamConsumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::task::JoinSet;
use trial::{Invoice, Outcome, Stopwatch, Trial};

use crate::Tokio;

pub async fn ignoring(trial: &Trial) -> anyhow::Result<Outcome> {
    run(trial, 1, |message| value(message).map(|value| _ = black_box(value))).await
}

pub async fn decoding(trial: &Trial) -> anyhow::Result<Outcome> {
    run(trial, std::thread::available_parallelism()?.get(), |message| {
        black_box(serde_json::from_slice::<Invoice>(value(message)?)?);
        Ok(())
    })
    .await
}

/// Its outcome's seconds are the time between the topic's earliest and latest timestamp.
pub async fn time_span(trial: &Trial) -> anyhow::Result<Outcome> {
    let (earliest, latest) = &*Box::leak(Box::new((AtomicI64::new(i64::MAX), AtomicI64::new(0))));
    let outcome = run(trial, 1, move |message| {
        let millis = message.timestamp().to_millis().context("a record has no timestamp")?;
        earliest.fetch_min(millis, Relaxed);
        latest.fetch_max(millis, Relaxed);
        Ok(())
    })
    .await?;
    Ok(Outcome { seconds: (latest.load(Relaxed) - earliest.load(Relaxed)) as f64 / 1e3, ..outcome })
}

fn value<'m>(message: &'m BorrowedMessage) -> anyhow::Result<&'m [u8]> {
    message.payload().context("a record has no value")
}

/// Each consumer is assigned its share of the partitions, so that no rebalance falls into the timed part.
async fn run(
    trial: &Trial,
    consumers: usize,
    handle: impl Fn(&BorrowedMessage) -> anyhow::Result<()> + Copy + Send + 'static,
) -> anyhow::Result<Outcome> {
    let stopwatch = Stopwatch::new(trial.records);
    let mut loops = JoinSet::new();
    for first in (0..trial.partitions).take(consumers) {
        let consumer: StreamConsumer<DefaultConsumerContext, Tokio> = ClientConfig::new()
            .set("bootstrap.servers", &trial.servers)
            .set("group.id", &trial.group)
            .set("enable.auto.offset.store", "false")
            .set("check.crcs", "true")
            .set("fetch.queue.backoff.ms", "1")
            .set("fetch.wait.max.ms", "100")
            .create()?;
        let mut share = TopicPartitionList::new();
        for partition in (first..trial.partitions).step_by(consumers) {
            share.add_partition_offset(&trial.topic, partition, Offset::Offset(0))?;
        }
        consumer.assign(&share)?;
        loops.spawn(async move {
            let mut messages = consumer.stream();
            while let Some(message) = messages.next().await {
                let message = message?;
                handle(&message)?;
                consumer.store_offset_from_message(&message)?;
                if stopwatch.count() {
                    break;
                }
            }
            anyhow::Ok(())
        });
    }
    // The loop that sees the last record ends. Each consumer commits as it is dropped.
    loops.join_next().await.context("the topic has no partitions")???;
    loops.shutdown().await;
    Ok(stopwatch.outcome())
}
