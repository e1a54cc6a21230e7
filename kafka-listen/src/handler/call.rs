//! What one handler call is about.

use std::fmt;
use std::sync::Arc;

use super::{Failure, FromCall};
use crate::ack::Acknowledgment;
use crate::codec::{Decode, DecodeContext, Part, StateType, States};
use crate::policy::record_slice::{self, RecordSlice};
use crate::producer::KafkaTemplate;
use crate::record::{RawRecord, TopicName};

/// One call of a handler: its records, and all that its arguments are made from. Cheap to clone.
#[derive(Clone)]
pub struct Call(Arc<dyn CallSource>);

/// The container's side of a [`Call`].
pub(crate) trait CallSource: Send + Sync {
    /// Never empty.
    fn slices(&self) -> &[RecordSlice];
    fn attempt(&self) -> u32;
    fn states(&self) -> &States;
    fn template(&self) -> KafkaTemplate;
    fn send_to(&self) -> Option<&TopicName>;
    fn acknowledgment(&self) -> Acknowledgment;
}

impl Call {
    pub(crate) fn new(source: Arc<dyn CallSource>) -> Self {
        Self(source)
    }

    /// The record, or the first of a batch.
    #[inline]
    pub fn record(&self) -> RawRecord<'_> {
        self.0.slices()[0].get(0)
    }

    /// Every record, in offset order: one, unless the handler takes a batch.
    pub fn records(&self) -> impl Iterator<Item = RawRecord<'_>> + Clone {
        record_slice::records(self.0.slices())
    }

    /// How many records there are.
    pub fn record_count(&self) -> usize {
        self.0.slices().iter().map(RecordSlice::len).sum()
    }

    /// The topic that the records came from.
    pub fn topic(&self) -> &TopicName {
        self.record().topic()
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
        DecodeContext::of(record, Part::Value, self.states())
            .decode(record.value())
            .await
            .map_err(Failure::undecodable)
    }

    /// The key of [`record`](Self::record), decoded.
    #[inline]
    pub async fn key<T: Decode>(&self) -> Result<T, Failure> {
        let record = self.record();
        DecodeContext::of(record, Part::Key, self.states())
            .decode(record.key())
            .await
            .map_err(Failure::undecodable)
    }

    /// The last header of [`record`](Self::record) that has this name, decoded. An absent one reads as a null.
    pub async fn header<T: Decode>(&self, name: &str) -> Result<T, Failure> {
        let record = self.record();
        let context = DecodeContext::of_header(record, name, self.states());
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
        self.states().get().ok_or_else(|| Failure::missing_state(StateType::of::<T>()))
    }

    pub(super) fn send_to(&self) -> Option<&TopicName> {
        self.0.send_to()
    }

    pub(super) fn slices(&self) -> &[RecordSlice] {
        self.0.slices()
    }

    #[inline]
    pub(crate) fn states(&self) -> &States {
        self.0.states()
    }

    /// From now on only the acknowledgment settles the records.
    pub(crate) fn acknowledgment(&self) -> Acknowledgment {
        self.0.acknowledgment()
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
