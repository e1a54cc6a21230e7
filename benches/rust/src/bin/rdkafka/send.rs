//! rdkafka's producers, with idempotence and Java's partitioner.

use std::time::Duration;

use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, FutureProducer, FutureRecord, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};
use trial::{HEADERS, Outcome, Samples, Stopwatch, Trial};

use crate::Tokio;

type Futures = FutureProducer<DefaultClientContext, Tokio>;

/// With more, librdkafka's threads spin while they wait for the broker, and on few cores that costs more than it gains.
const ONE_IN_FLIGHT: (&str, &str) = ("max.in.flight", "1");
const TIMEOUT: Duration = Duration::from_secs(30);

/// The trial's own properties overrule the tuning.
fn config(trial: &Trial, tuning: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &trial.servers)
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random");
    config.extend(tuning.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    config.extend(trial.properties.clone());
    config
}

pub async fn awaited(trial: &Trial) -> anyhow::Result<Outcome> {
    let producer: Futures = config(trial, &[]).create()?;
    let stopwatch = Stopwatch::new(trial.records);
    for (key, value) in Samples::new(trial).iter() {
        let record = FutureRecord::to(&trial.topic).key(key).payload(value);
        producer.send(record, TIMEOUT).await.map_err(|(error, _)| error)?;
        stopwatch.count();
    }
    Ok(stopwatch.outcome())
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

pub async fn threaded(trial: &Trial) -> anyhow::Result<Outcome> {
    // librdkafka makes a request for each partition, so many partitions need more time and room to fill batches.
    let (linger_ms, queue) = if trial.partitions > 100 { ("100", "200000") } else { ("5", "30000") };
    let tuning = [
        ("linger.ms", linger_ms),
        ("queue.buffering.max.messages", queue),
        ("queue.buffering.max.kbytes", "32768"),
        ONE_IN_FLIGHT,
    ];
    let stopwatch = Stopwatch::new(trial.records);
    let producer: ThreadedProducer<_> = config(trial, &tuning).create_with_context(Deliveries(stopwatch))?;
    for (index, (key, value)) in Samples::new(trial).iter().enumerate() {
        let mut record = BaseRecord::to(&trial.topic).key(key).payload(value);
        record.headers = trial.headers.then(headers);
        while let Err((error, refused)) = producer.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
            record = refused;
        }
        if index == 0 {
            stopwatch.started().await;
        }
    }
    stopwatch.finished().await;
    Ok(stopwatch.outcome())
}

fn headers() -> OwnedHeaders {
    let empty = OwnedHeaders::new_with_capacity(HEADERS.len());
    HEADERS.iter().fold(empty, |headers, &(key, value)| headers.insert(Header { key, value: Some(value) }))
}
