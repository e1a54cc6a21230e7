//! What the admin APIs have in common.

use std::collections::HashSet;
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use crate::error::ApiError;

/// Kafka's limit on the partitions that one request creates. It also bounds how long the controller is busy.
const MAX_NEW_PARTITIONS: i64 = 10_000;

/// The error code and message of one item of a reply.
pub(super) fn status<T>(result: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(ApiError { error, message }) => {
            (error.code(), Some(message.clone().unwrap_or_else(|| error.to_string()).into()))
        }
    }
}

/// Like [`status`], for the APIs in which Kafka reports success with an empty message instead of null.
pub(super) fn status_with_text<T>(result: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    let (code, message) = status(result);
    (code, Some(message.unwrap_or_default()))
}

pub(super) fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(ResponseError::InvalidRequest, message)
}

/// The keys that come up more than once.
pub(super) fn repeated<K: Eq + Hash>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter_map(|key| seen.replace(key)).collect()
}

/// The first item with each key.
pub(super) fn distinct<'a, T, K: Eq + Hash>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = &'a T> {
    let mut seen = HashSet::new();
    items.iter().filter(move |item| seen.insert(key(item)))
}

pub(super) fn check_new_partitions(counts: impl Iterator<Item = i64>) -> Result<(), ApiError> {
    let total: i64 = counts.map(|count| count.max(1)).sum();
    if total > MAX_NEW_PARTITIONS {
        let message = format!("One request can create at most {MAX_NEW_PARTITIONS} partitions, not {total}.");
        return Err(ApiError::new(ResponseError::PolicyViolation, message));
    }
    Ok(())
}

pub(super) fn from_wire(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

pub(super) fn to_wire(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}
