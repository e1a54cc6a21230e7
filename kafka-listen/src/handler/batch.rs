//! Several records in one handler call.

use std::ops::Deref;

use bytes::Bytes;

use super::argument::{ArgumentKind, FromCall};
use super::call::Call;
use super::failure::Failure;
use crate::codec::{Decode, DecodeContext, Part, StateType};
use crate::record::ConsumerRecord;

/// Records of one partition, in offset order, with their values decoded as `V`. A listener never gives an empty one.
///
/// It derefs to a slice of [`ConsumerRecord`]. When one record is at fault, name its index with
/// [`failed_at`](crate::ResultExt::failed_at): those before it are settled, and it alone loses an attempt.
/// A failure that names none splits the batch until the bad record stands alone.
///
/// ```
/// # use kafka_listen::prelude::*;
/// # async fn store(_: &str) -> std::io::Result<()> { Ok(()) }
/// #[kafka_listener(topic = "lines", group = "archive", batch(max = 100, wait = "50ms"))]
/// async fn on_lines(lines: Batch<String>) -> anyhow::Result<()> {
///     for (index, line) in lines.values().enumerate() {
///         store(line).await.failed_at(index)?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch<V = Option<Bytes>>(Vec<ConsumerRecord<V>>);

impl<V> Batch<V> {
    /// A batch of these records, for a unit test.
    pub fn new(records: impl IntoIterator<Item = ConsumerRecord<V>>) -> Self {
        Self(records.into_iter().collect())
    }

    /// A batch of these values at offsets from 0 of partition 0, for a unit test.
    pub fn from_values(topic: &str, values: impl IntoIterator<Item = V>) -> Self {
        Self::new(
            values.into_iter().zip(0..).map(|(value, offset)| ConsumerRecord::new(topic, 0, offset, value)),
        )
    }

    /// Each record's value.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + ExactSizeIterator {
        self.0.iter().map(ConsumerRecord::value)
    }

    /// Takes each record's value.
    pub fn into_values(self) -> impl DoubleEndedIterator<Item = V> + ExactSizeIterator {
        self.0.into_iter().map(ConsumerRecord::into_value)
    }
}

impl<V> Deref for Batch<V> {
    type Target = [ConsumerRecord<V>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<V> IntoIterator for Batch<V> {
    type Item = ConsumerRecord<V>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, V> IntoIterator for &'a Batch<V> {
    type Item = &'a ConsumerRecord<V>;
    type IntoIter = std::slice::Iter<'a, ConsumerRecord<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

#[diagnostic::do_not_recommend]
impl<V: Decode> FromCall for Batch<V> {
    const KIND: ArgumentKind = ArgumentKind::Batch;

    async fn from_call(call: &Call) -> Result<Self, Failure> {
        let (mut records, states) = (Vec::with_capacity(call.record_count()), call.parts().states);
        for raw in call.records() {
            match DecodeContext::of(raw, Part::Value, states).decode(raw.value()).await {
                Ok(value) => records.push(ConsumerRecord::decoded(raw, value)),
                Err(error) => return Err(Failure::undecodable(error).at(records.len())),
            }
        }
        Ok(Self(records))
    }

    fn required_states() -> Vec<StateType> {
        <V as Decode>::required_states()
    }
}
