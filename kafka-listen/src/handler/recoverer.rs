//! User code that takes over a record after its last attempt.

use async_trait::async_trait;

use super::failure::Failure;
use super::function::HandlerOutput;
use crate::codec::BoxError;
use crate::record::ConsumerRecord;

/// Takes a record that has had its last attempt, in place of what `on_failure` would do with it.
///
/// An async closure of a [`ConsumerRecord`] and a [`Failure`] is one.
///
/// ```
/// use kafka_listen::{BoxError, ConsumerRecord, Failure, Recoverer, async_trait};
///
/// struct Quarantine;
///
/// #[async_trait]
/// impl Recoverer for Quarantine {
///     async fn recover(&self, record: ConsumerRecord, failure: Failure) -> Result<(), BoxError> {
///         eprintln!("giving up on offset {} of {}: {failure}", record.offset(), record.topic());
///         Ok(())
///     }
/// }
/// ```
#[async_trait]
pub trait Recoverer: Send + Sync + 'static {
    /// `Ok` settles the record. After an `Err` or a panic it stays unsettled, and this is called again.
    async fn recover(&self, record: ConsumerRecord, failure: Failure) -> Result<(), BoxError>;
}

#[async_trait]
impl<F, Running> Recoverer for F
where
    F: Fn(ConsumerRecord, Failure) -> Running + Send + Sync + 'static,
    Running: Future<Output: HandlerOutput> + Send,
{
    async fn recover(&self, record: ConsumerRecord, failure: Failure) -> Result<(), BoxError> {
        Ok(self(record, failure).await.into_result()?)
    }
}
