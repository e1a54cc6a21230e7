//! What a careful user writes by hand on rdkafka, with the guarantees of kafka-listen.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::StreamExt;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, DefaultConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, FutureProducer, FutureRecord, ProducerContext, ThreadedProducer,
};
use rdkafka::util::AsyncRuntime;
use rdkafka::{ClientConfig, ClientContext, Message};
use trial::{Invoice, Outcome, Samples, Stopwatch, Trial, serve};

/// Sends that `FutureProducer` keeps in flight. Both producers are quicker with few, which stay in the cache.
const PIPELINE: usize = 4_000;

fn main() -> anyhow::Result<()> {
    serve(async |trial| match trial.mode.as_str() {
        "listen" => listen(&trial, ignore).await,
        "listen-json" => listen(&trial, decode).await,
        "send-futures" => send_futures(&trial).await,
        "send-threaded" => send_threaded(&trial).await,
        other => bail!("no mode is named {other}"),
    })
}

fn ignore(value: &[u8]) -> anyhow::Result<()> {
    black_box(value);
    Ok(())
}

fn decode(value: &[u8]) -> anyhow::Result<()> {
    black_box(serde_json::from_slice::<Invoice>(value)?);
    Ok(())
}

async fn listen(trial: &Trial, handle: impl Fn(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<Outcome> {
    let consumer: StreamConsumer<DefaultConsumerContext, Tokio> = ClientConfig::new()
        .set("bootstrap.servers", &trial.servers)
        .set("group.id", &trial.group)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "1")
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

fn producer_config(trial: &Trial) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &trial.servers)
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random");
    config
}

async fn send_futures(trial: &Trial) -> anyhow::Result<Outcome> {
    let producer: FutureProducer<DefaultClientContext, Tokio> =
        producer_config(trial).set("linger.ms", "0").create()?;
    let samples = Samples::default();
    let stopwatch = Stopwatch::new(trial.records);
    let mut records = samples.take(trial.records);
    let mut in_flight = VecDeque::with_capacity(PIPELINE);
    let mut window = 1;
    loop {
        for (key, value) in records.by_ref().take(window - in_flight.len()) {
            let record = FutureRecord::to(&trial.topic).key(key).payload(value);
            in_flight.push_back(producer.send_result(record).map_err(|(error, _)| error)?);
        }
        let Some(oldest) = in_flight.pop_front() else { return Ok(stopwatch.outcome()) };
        oldest.await?.map_err(|(error, _)| error)?;
        stopwatch.count();
        window = PIPELINE;
    }
}

struct Deliveries(&'static Stopwatch);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => _ = self.0.count(),
            Err((error, _)) => eprintln!("a send failed: {error}"),
        }
    }
}

async fn send_threaded(trial: &Trial) -> anyhow::Result<Outcome> {
    let stopwatch = Stopwatch::new(trial.records);
    let producer: ThreadedProducer<_> = producer_config(trial)
        .set("linger.ms", "1")
        .set("queue.buffering.max.messages", "10000")
        .create_with_context(Deliveries(stopwatch))?;
    for (index, (key, value)) in Samples::default().take(trial.records).enumerate() {
        while let Err((error, _)) = producer.send(BaseRecord::to(&trial.topic).key(key).payload(value)) {
            match error {
                KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                other => return Err(other.into()),
            }
        }
        if index == 0 {
            stopwatch.started().await;
        }
    }
    stopwatch.finished().await;
    Ok(stopwatch.outcome())
}

/// Stands in for rdkafka's `tokio` feature, which would otherwise be on for the whole workspace.
struct Tokio;

impl AsyncRuntime for Tokio {
    type Delay = tokio::time::Sleep;

    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T) {
        tokio::spawn(task);
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        tokio::time::sleep(duration)
    }
}
