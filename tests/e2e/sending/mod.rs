//! Sending and placement.

mod copies;
mod durability;
mod placement;
mod refusals;
mod requests;
mod resolving;
mod transactions;

use kafka_listen::KafkaTemplate;
use support::Kafka;

/// A cluster, a new topic on it, and a template with the default settings.
async fn start(partitions: i32) -> (Kafka, String, KafkaTemplate) {
    let kafka = Kafka::start();
    let topic = kafka.topic("sent", partitions);
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    (kafka, topic, template)
}
