//! A `StreamConsumer` loop that commits only what it has handled.

use std::hint::black_box;

use anyhow::Context;
use futures_util::StreamExt;
use rdkafka::consumer::{Consumer, DefaultConsumerContext, StreamConsumer};
use rdkafka::{ClientConfig, Message};
use trial::{Invoice, Outcome, Stopwatch, Trial};

use crate::Tokio;

pub fn ignore(value: &[u8]) -> anyhow::Result<()> {
    black_box(value);
    Ok(())
}

pub fn decode(value: &[u8]) -> anyhow::Result<()> {
    black_box(serde_json::from_slice::<Invoice>(value)?);
    Ok(())
}

pub async fn run(trial: &Trial, handle: impl Fn(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<Outcome> {
    let consumer: StreamConsumer<DefaultConsumerContext, Tokio> = ClientConfig::new()
        .set("bootstrap.servers", &trial.servers)
        .set("group.id", &trial.group)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "1")
        .set("fetch.wait.max.ms", "100")
        .create()?;
    consumer.subscribe(&[&trial.topic])?;

    let stopwatch = Stopwatch::new(trial.records);
    let mut messages = consumer.stream();
    while let Some(message) = messages.next().await {
        let message = message?;
        handle(message.payload().context("a record has no value")?)?;
        consumer.store_offset_from_message(&message)?;
        if stopwatch.count() {
            break;
        }
    }
    Ok(stopwatch.outcome())
}
