//! The Kafka client, in Kafka's own terms. `rdkafka` implements it.

pub(crate) mod admin;
#[cfg(test)]
pub(crate) mod fake_admin;
#[cfg(test)]
pub(crate) mod fake_producer;
pub(crate) mod producer;
pub(crate) mod rdkafka;
pub(crate) mod thread;

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

pub(crate) use self::producer::GroupMetadata;
pub(crate) use self::rdkafka::cache::prefetch_shared;

/// A time as Kafka has it. One before 1970 becomes 0.
pub(crate) fn epoch_millis(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

/// A number that no other call returns, here or in another process. Unlike `fastrand`, the system seeds it.
pub(crate) fn unique_number() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
