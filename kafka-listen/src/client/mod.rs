//! The Kafka client, in Kafka's own terms. `rdkafka` implements it.

pub(crate) mod admin;
mod batching;
pub(crate) mod cache;
pub(crate) mod consumer;
#[cfg(test)]
pub(crate) mod fake_admin;
#[cfg(test)]
pub(crate) mod fake_consumer;
#[cfg(test)]
pub(crate) mod fake_producer;
pub(crate) mod producer;
pub(crate) mod rdkafka;
pub(crate) mod thread;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use self::admin::AdminClient;
use self::consumer::Consumer;
pub(crate) use self::producer::GroupMetadata;
use crate::config::Properties;
use crate::error::Error;

/// Makes a consumer, without waiting for a connection. The waker is called when there is something to poll.
/// Unless it `uses_group`, it will neither subscribe nor commit.
pub(crate) fn new_consumer(
    properties: Properties,
    uses_group: bool,
    waker: Waker,
) -> Result<impl Consumer + use<>, Error> {
    rdkafka::consumer::RdkafkaConsumer::new(properties, uses_group, waker)
}

/// Blocks until the cluster has answered. A connection that leaves a request unanswered for `hung_after` is dropped.
pub(crate) fn connect_admin(properties: Properties, hung_after: Duration) -> Result<impl AdminClient, Error> {
    rdkafka::admin::RdkafkaAdmin::connect(properties, hung_after)
}

pub(crate) fn producer_factory<T: producer::SendToken>() -> Arc<dyn producer::ProducerFactory<T>> {
    Arc::new(rdkafka::producer::RdProducerFactory::default())
}

/// A number that no other call returns, here or in another process. Unlike `fastrand`, the system seeds it.
pub(crate) fn unique_number() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
