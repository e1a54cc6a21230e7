//! The way from a user's values to the producer: encode, intercept, check, hand over.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;

use super::hooks::{SendHooks, Watchers};
use super::pending::Outcome;
use super::{Destination, KafkaTemplate, SendFuture};
use crate::client::rdkafka::producer::Outgoing;
use crate::codec::{Encode, EncodeContext, Part};
use crate::error::SendError;
use crate::record::{Headers, ProducerRecord};

/// A thread keeps its encoding buffers unless they have grown beyond this.
const LARGEST_KEPT_BUFFER: usize = 1 << 20;

thread_local! {
    /// For a key and a value. They are taken out while in use, so an encoder may itself send.
    static BUFFERS: Cell<[Vec<u8>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

/// All of a record but its key and value.
pub(super) struct Envelope<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    pub(super) headers: Headers,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub(super) fn to(topic: &'a str) -> Self {
        Self { topic, partition: None, timestamp: None, headers: Headers::new() }
    }
}

impl KafkaTemplate {
    pub(super) fn submit(&self, envelope: Envelope<'_>, key: &dyn Encode, value: &dyn Encode) -> SendFuture {
        let watchers = &self.inner.hooks.watchers(envelope.topic);
        let send_hooks = watchers.send_hooks.as_deref();
        let Envelope { topic, partition, timestamp, mut headers } = envelope;
        let mut buffers = BUFFERS.try_with(Cell::take).unwrap_or_default();
        let [key_buffer, value_buffer] = &mut buffers;
        let states = &self.inner.hooks.states;
        let encoded = key
            .encode(key_buffer, &mut EncodeContext::new(topic, Part::Key, &mut headers).with_states(states))
            .and_then(|key| {
                let context = &mut EncodeContext::new(topic, Part::Value, &mut headers).with_states(states);
                Ok((key, value.encode(value_buffer, context)?))
            });
        let sent = match encoded {
            Ok((key, value)) => match send_hooks.filter(|_| self.inner.hooks.want_record()) {
                Some(send_hooks) => {
                    let record = Outgoing { topic, partition, timestamp, key, value, headers: &headers };
                    self.intercept(owned(&record), send_hooks, watchers)
                }
                None => {
                    send_hooks.inspect(|send_hooks| send_hooks.add_trace_context(&mut headers));
                    let record = Outgoing { topic, partition, timestamp, key, value, headers: &headers };
                    self.hand_over(&record, watchers)
                }
            },
            Err(error) => Err(SendError::invalid(topic, error)),
        };
        for buffer in &mut buffers {
            buffer.clear();
            buffer.shrink_to(LARGEST_KEPT_BUFFER);
        }
        let _ = BUFFERS.try_with(|kept| kept.set(buffers));
        sent.unwrap_or_else(|error| self.resolve_now(Err(error), watchers))
    }

    fn intercept(
        &self,
        mut record: ProducerRecord,
        send_hooks: &SendHooks,
        watchers: &Watchers,
    ) -> Result<SendFuture, SendError> {
        for interceptor in send_hooks.interceptors() {
            interceptor.on_send(&mut record).map_err(|error| SendError::invalid(&record.topic, error))?;
        }
        send_hooks.add_trace_context(&mut record.headers);
        if let Some(partitioner) =
            self.inner.hooks.partitioner.as_ref().filter(|_| record.partition.is_none())
        {
            send_hooks.partitioner.get_or_init(|| Box::new((Arc::clone(partitioner), record.clone())));
        }
        let ProducerRecord { topic, partition, timestamp, key, value, headers } = &record;
        let (key, value) = (key.as_deref(), value.as_deref());
        let record = Outgoing { topic, partition: *partition, timestamp: *timestamp, key, value, headers };
        self.hand_over(&record, watchers)
    }

    #[inline]
    fn hand_over(&self, record: &Outgoing<'_>, watchers: &Watchers) -> Result<SendFuture, SendError> {
        // To librdkafka these would mean "any partition" and "now".
        if let Some(partition) = record.partition.filter(|partition| *partition < 0) {
            return Err(SendError::invalid(
                record.topic,
                format!("partitions count from 0, so there is no {partition}"),
            ));
        }
        if let Some(timestamp) = record.timestamp.filter(|timestamp| *timestamp < 1) {
            return Err(SendError::invalid(
                record.topic,
                format!("a timestamp must be at least 1, not {timestamp}"),
            ));
        }
        // Held across the send, so that the transaction cannot end in between.
        let mut transaction = self.inner.transaction.as_ref().map(|state| state.lock());
        if transaction.as_ref().is_some_and(|state| state.has_ended) {
            return Err(SendError::TransactionEnded);
        }
        match &self.inner.destination {
            Destination::Cluster(owner) => {
                // Counted first, since the report may come before `send` returns.
                let scope = self.scope.as_ref().inspect(|scope| scope.begin());
                let sent = owner.0.send(record, scope, watchers);
                sent.inspect_err(|error| scope.into_iter().for_each(|scope| scope.end(Some(error))))
            }
            Destination::Fake(probe) => {
                let record = owned(record);
                let sent = probe.confirm(&record)?;
                match &mut transaction {
                    Some(state) => state.staged.push(record),
                    None => probe.keep([record]),
                }
                drop(transaction);
                Ok(self.resolve_now(Ok(sent), watchers))
            }
        }
    }

    /// Ends a send that the producer never had.
    #[cold]
    fn resolve_now(&self, outcome: Outcome, watchers: &Watchers) -> SendFuture {
        if let (Some(scope), Err(error)) = (&self.scope, &outcome) {
            scope.begin();
            scope.end(Some(error));
        }
        if let (Some(state), Err(error)) = (&self.inner.transaction, &outcome) {
            state.lock().doom(error);
        }
        watchers.measure(&outcome);
        watchers.send_hooks.iter().for_each(|send_hooks| send_hooks.tell(&outcome));
        SendFuture::ready(outcome)
    }
}

pub(super) fn owned(record: &Outgoing<'_>) -> ProducerRecord {
    let Outgoing { topic, partition, timestamp, key, value, headers } = *record;
    let [key, value] = [key, value].map(|field| field.map(Bytes::copy_from_slice));
    ProducerRecord { topic: topic.into(), partition, timestamp, key, value, headers: headers.clone() }
}
