//! A call for unit tests, which needs no broker.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::after_handler::AfterHandler;
use super::call::{Call, CallParts, CallSource};
use crate::ack::Acknowledgment;
use crate::codec::{Encode, EncodeContext, Part, States};
use crate::policy::record_slice::RecordSlice;
use crate::producer::KafkaTemplate;
use crate::record::{ChunkBuilder, ConsumerRecord, TopicName};

struct FakeCall {
    slices: Vec<RecordSlice>,
    attempt: u32,
    states: States,
    template: KafkaTemplate,
    send_to: Option<TopicName>,
    extensions: Mutex<States>,
    after_handler: OnceLock<AfterHandler>,
}

/// For unit tests. The `with_` methods panic on a call that has been cloned, or that a listener made.
impl Call {
    /// A first attempt at these records in the group `test`, with no state and a fake template.
    /// Ask it for an [`argument`](Self::argument), or pass it to [`Listener::call`](crate::Listener::call).
    ///
    /// # Panics
    /// If there is no record, or a value cannot be encoded.
    pub fn new<V: Encode>(records: impl IntoIterator<Item = ConsumerRecord<V>>) -> Self {
        let slices: Vec<_> = records.into_iter().map(encode).collect();
        assert!(!slices.is_empty(), "a call needs at least one record");
        Self::of(Arc::new(FakeCall {
            slices,
            attempt: 1,
            states: States::default(),
            template: KafkaTemplate::fake().0,
            send_to: None,
            extensions: Mutex::default(),
            after_handler: OnceLock::new(),
        }))
    }

    /// Adds a state, as [`KafkaApp::state`](crate::KafkaApp::state) does.
    #[must_use]
    pub fn with_state<T: Send + Sync + 'static>(self, state: T) -> Self {
        self.change(|fake: &mut FakeCall| _ = fake.states.set(state))
    }

    /// Sets which attempt this is.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        self.change(|fake: &mut FakeCall| fake.attempt = attempt)
    }

    /// Sets the template, so that a test can keep the probe of a [`KafkaTemplate::fake`].
    #[must_use]
    pub fn with_template(self, template: KafkaTemplate) -> Self {
        self.change(|fake: &mut FakeCall| fake.template = template)
    }

    pub(crate) fn with_send_to(self, topic: TopicName) -> Self {
        self.change(|fake: &mut FakeCall| fake.send_to = Some(topic))
    }
}

fn encode<V: Encode>(record: ConsumerRecord<V>) -> RecordSlice {
    let (mut buffer, mut headers) = (Vec::new(), record.headers().clone());
    let mut context = EncodeContext::new(record.topic(), Part::Value, &mut headers);
    let value = record.value().encode(&mut buffer, &mut context).expect("the record's value can be encoded");
    let mut chunk = ChunkBuilder::with_capacity(record.topic().clone(), record.partition(), 1, 0);
    chunk.push(
        record.offset(),
        record.timestamp(),
        record.timestamp_type(),
        -1,
        record.key(),
        value,
        &headers,
    );
    RecordSlice::new(chunk.finish())
}

impl CallSource for FakeCall {
    fn parts(&self) -> CallParts<'_> {
        let Self { slices, states, send_to, extensions, after_handler, .. } = self;
        CallParts { slices, group: "test", states, send_to: send_to.as_ref(), extensions, after_handler }
    }

    fn attempt(&self) -> u32 {
        self.attempt
    }

    fn template(&self) -> KafkaTemplate {
        self.template.clone()
    }

    fn acknowledgment(&self) -> Acknowledgment {
        Acknowledgment::fake().0
    }
}
