//! The producer's properties that the template acts on itself, because it forms the batches.

use std::time::Duration;

use super::properties::Properties;
use super::value::{choice, number};
use crate::error::ConfigError;
use crate::policy::partitioner::Partitioner;

/// A batch of this size fits the limit that Kafka gives a topic by default.
const USUAL_BATCH_BYTES: usize = 1_000_000;

/// The most records that librdkafka puts in one batch.
pub(crate) const MOST_BATCH_RECORDS: usize = 1_000_000;

/// It stands for "never", and can still be added to an `Instant`.
const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Debug, Clone)]
pub(crate) struct BatchSettings {
    pub(crate) linger: Duration,
    /// A batch of this many bytes does not linger. As in Java, `batch.size` does not limit what is in flight.
    pub(crate) full_bytes: usize,
    pub(crate) most_bytes: usize,
    pub(crate) most_records: usize,
    pub(crate) delivery_timeout: Duration,
    pub(crate) partitioner: Partitioner,
    /// How long records without a key keep to one partition.
    pub(crate) sticky_time: Duration,
    pub(crate) refresh_interval: Duration,
    /// How long a topic may be missing before its sends fail.
    pub(crate) propagation_time: Duration,
    pub(crate) is_compressed: bool,
}

impl Properties {
    pub(crate) fn batch_settings(&self) -> Result<BatchSettings, ConfigError> {
        let time = |name, usual| Ok(self.read(name, millis)?.unwrap_or(Duration::from_secs(usual)));
        let or_never = |time: Duration| if time.is_zero() { TEN_YEARS } else { time };
        let (linger, delivery_timeout) = (time("linger.ms", 0)?, or_never(time("delivery.timeout.ms", 0)?));
        if linger >= delivery_timeout {
            return Err(self.error("linger.ms", "must be less than `delivery.timeout.ms`"));
        }
        let refresh_ms = self.read("topic.metadata.refresh.interval.ms", number::<i32>)?.unwrap_or(0);
        let full_bytes = self.read("batch.size", number)?.unwrap_or(USUAL_BATCH_BYTES);
        let most_records = self.read("batch.num.messages", number)?.unwrap_or(10_000_usize);
        Ok(BatchSettings {
            linger,
            full_bytes,
            most_bytes: full_bytes.max(USUAL_BATCH_BYTES),
            most_records: most_records.clamp(1, MOST_BATCH_RECORDS),
            delivery_timeout,
            partitioner: self.partitioner()?,
            sticky_time: time("sticky.partitioning.linger.ms", 0)?,
            refresh_interval: or_never(Duration::from_millis(refresh_ms.try_into().unwrap_or(0))),
            propagation_time: time("topic.metadata.propagation.max.ms", 30)?,
            is_compressed: self.get("compression.type").is_some_and(|codec| codec != "none"),
        })
    }

    pub(crate) fn partitioner(&self) -> Result<Partitioner, ConfigError> {
        let named = self.read("partitioner", |name| choice(name, &Partitioner::NAMES))?;
        Ok(named.unwrap_or(Partitioner::Murmur2Random))
    }
}

/// librdkafka takes fractions of a millisecond for a linger.
fn millis(text: &str) -> Result<Duration, String> {
    let millis = text.parse().ok().filter(|millis| (0.0..=f64::from(i32::MAX)).contains(millis));
    millis
        .map(|millis| Duration::from_secs_f64(millis / 1000.0))
        .ok_or_else(|| format!("takes a number of milliseconds, not {text:?}"))
}
