//! What one handler call is about.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::after_handler::AfterHandler;
use super::argument::FromCall;
use super::failure::{Failure, FailureKind};
use crate::ack::Acknowledgment;
use crate::codec::{BoxError, Decode, DecodeContext, Part, StateType, States};
use crate::policy::record_slice::{self, RecordSlice};
use crate::producer::KafkaTemplate;
use crate::record::{RawRecord, TopicName};

/// One call of a handler: its records, and all that its arguments are made from. Cheap to clone.
#[derive(Clone)]
pub struct Call(Arc<dyn CallSource>);

/// What a [`CallSource`] lends to its call.
pub(crate) struct CallParts<'a> {
    /// Never empty.
    pub(crate) slices: &'a [RecordSlice],
    pub(crate) group: &'a str,
    pub(crate) states: &'a States,
    pub(crate) send_to: Option<&'a TopicName>,
    pub(crate) extensions: &'a Mutex<States>,
    pub(crate) after_handler: &'a OnceLock<AfterHandler>,
}

/// What a [`Call`] reads from: a worker's current records, or those of a unit test.
#[async_trait]
pub(crate) trait CallSource: Any + Send + Sync {
    fn parts(&self) -> CallParts<'_>;
    fn attempt(&self) -> u32;
    fn template(&self) -> KafkaTemplate;
    fn acknowledgment(&self) -> Acknowledgment;

    /// Waits for the call's sends. Fails if one of them failed, or if the handler declined its records.
    async fn confirmed(&self) -> Result<(), Failure> {
        Ok(())
    }
}

impl Call {
    pub(crate) fn of(source: Arc<dyn CallSource>) -> Self {
        Self(source)
    }

    pub(super) fn change<S: CallSource>(mut self, change: impl FnOnce(&mut S)) -> Self {
        let source = Arc::get_mut(&mut self.0).and_then(|source| (source as &mut dyn Any).downcast_mut());
        change(source.expect("only a call from `Call::new` that has no clone can be changed"));
        self
    }

    /// The record, or the first of a batch.
    #[inline]
    pub fn record(&self) -> RawRecord<'_> {
        self.parts().slices[0].get(0)
    }

    /// Every record, in offset order: one, unless the handler takes a batch.
    pub fn records(&self) -> impl Iterator<Item = RawRecord<'_>> + Clone + Send {
        record_slice::records(self.parts().slices)
    }

    /// How many records there are.
    pub fn record_count(&self) -> usize {
        self.parts().slices.iter().map(RecordSlice::len).sum()
    }

    /// The topic that the records came from.
    pub fn topic(&self) -> &TopicName {
        self.record().topic()
    }

    /// The listener's consumer group.
    pub fn group(&self) -> &str {
        self.parts().group
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt()
    }

    /// A template whose sends must be confirmed before the records are settled.
    pub fn template(&self) -> KafkaTemplate {
        self.0.template()
    }

    /// The value of [`record`](Self::record), decoded.
    #[inline]
    pub async fn value<T: Decode>(&self) -> Result<T, Failure> {
        let record = self.record();
        let context = DecodeContext::of(record, Part::Value, self.parts().states);
        context.decode(record.value()).await.map_err(Failure::undecodable)
    }

    /// The key of [`record`](Self::record), decoded.
    #[inline]
    pub async fn key<T: Decode>(&self) -> Result<T, Failure> {
        let record = self.record();
        let context = DecodeContext::of(record, Part::Key, self.parts().states);
        context.decode(record.key()).await.map_err(Failure::undecodable)
    }

    /// The last header of [`record`](Self::record) that has this name, decoded. An absent one reads as a null.
    pub async fn header<T: Decode>(&self, name: &str) -> Result<T, Failure> {
        let record = self.record();
        let context = DecodeContext::of_header(record, name, self.parts().states);
        context.decode(record.headers().get(name)).await.map_err(Failure::undecodable)
    }

    /// Makes a handler's argument.
    #[inline]
    pub async fn argument<A: FromCall>(&self) -> Result<A, Failure> {
        A::from_call(self).await.map_err(Failure::with_nothing_done)
    }

    /// The app's state of type `T`.
    #[inline]
    pub fn state<T: 'static>(&self) -> Result<&T, Failure> {
        self.parts().states.get().ok_or_else(|| Failure::missing_state(StateType::of::<T>()))
    }

    /// Attaches a value to this call, in place of any earlier one of its type. The next call starts with none.
    pub fn set_extension<T: Clone + Send + Sync + 'static>(&self, value: T) {
        self.parts().extensions.lock().set(value);
    }

    /// A clone of the value of type `T` that an interceptor or an earlier argument has attached to this call.
    pub fn extension<T: Clone + 'static>(&self) -> Option<T> {
        self.parts().extensions.lock().get().cloned()
    }

    /// Registers `work` to run after the handler, and before the records are settled. Call it from
    /// [`FromCall::from_call`], for example to commit a database transaction that the argument has begun.
    ///
    /// - `work` gets `Ok` if the handler returned `Ok`, did not nack, and the broker has confirmed its sends.
    ///   Otherwise it gets the failure. An error from `work` fails the attempt.
    /// - It runs inside the interceptors and the `timeout`. Work that was registered last runs first.
    /// - It is dropped on a timeout, a panic or a cancellation, possibly while it is running.
    /// - Unless the handler and all the work succeed, neither an [`Acknowledgment`] nor a `failed_at` settles a record.
    /// - A record can still come again after its work has run, so the work should be idempotent.
    pub fn after_handler<F>(&self, work: impl FnOnce(Result<(), Failure>) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.parts()
            .after_handler
            .get_or_init(AfterHandler::default)
            .push(Box::new(|result| Box::pin(async { work(result).await.map_err(Failure::new) })));
    }

    /// Awaits `handler`, and then the work that the call has registered. Dropping the future drops that work.
    pub(crate) async fn complete(
        &self,
        handler: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let work = AbandonOnDrop(self.parts().after_handler);
        let result = handler.await;
        match (work.0.get().filter(|work| work.is_pending()), result) {
            (Some(work), Ok(())) => work.run(self.0.confirmed().await).await,
            (Some(work), Err(failure)) if failure.kind() != FailureKind::Panic => {
                work.run(Err(failure)).await
            }
            (_, result) => result,
        }
    }

    #[inline]
    pub(super) fn parts(&self) -> CallParts<'_> {
        self.0.parts()
    }

    /// From now on only the acknowledgment settles the records.
    pub(crate) fn acknowledgment(&self) -> Acknowledgment {
        self.0.acknowledgment()
    }
}

struct AbandonOnDrop<'a>(&'a OnceLock<AfterHandler>);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.get().inspect(|work| work.abandon());
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.record();
        f.debug_struct("Call")
            .field("topic", self.topic())
            .field("partition", &first.partition())
            .field("offset", &first.offset())
            .field("records", &self.record_count())
            .field("attempt", &self.attempt())
            .finish()
    }
}
