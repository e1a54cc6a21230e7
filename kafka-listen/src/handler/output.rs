//! Publishing what a handler returns.

use std::borrow::Cow;

use super::argument::Key;
use super::call::Call;
use super::failure::Failure;
use super::marks::Permanent;
use crate::codec::{BoxError, Encode};
use crate::config::check_topic_name;
use crate::record::{CORRELATION_ID, ProducerRecord, REPLY_PARTITION, REPLY_TOPIC, RawRecord, TopicName};

/// What a handler with `send_to` may return.
///
/// | Type | Sends |
/// |---|---|
/// | Any [`Encode`] type | That value, under the key of the input |
/// | `(Key<K>, V)` | The value under this key |
/// | [`ProducerRecord`] | The record, to its own topic |
/// | `Option` or `Vec` of these | Each. `None` sends nothing; [`Tombstone`](crate::Tombstone) sends a null |
/// | `Result` of any of these | Nothing for an `Err`, which fails the attempt |
#[diagnostic::on_unimplemented(
    message = "a handler with `send_to` cannot return `{Self}`",
    label = "return what is to be sent",
    note = "return a value such as `String` or `Json<T>`, a `(Key<K>, V)` or a `ProducerRecord`; or an `Option`, a `Vec` or a `Result` of these"
)]
pub trait Publish {
    /// Puts the records in `outbox`.
    fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure>;
}

#[diagnostic::do_not_recommend]
impl<V: Encode> Publish for V {
    fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure> {
        if !self.is_absent() {
            outbox.send(outbox.input_key(), self);
        }
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<K: Encode, V: Encode> Publish for (Key<K>, V) {
    fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure> {
        let (Key(key), value) = self;
        outbox.send(key, value);
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<K: Encode, V: Encode> Publish for ProducerRecord<V, K> {
    fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure> {
        outbox.send_record(self);
        Ok(())
    }
}

/// An `Option` of a bare value is itself `Encode`, so only the other forms are listed.
macro_rules! optional {
    ($($form:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: Encode, V: Encode> Publish for Option<$form> {
            fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure> {
                self.map_or(Ok(()), |output| output.publish(outbox))
            }
        }
    )*};
}
optional!((Key<K>, V), ProducerRecord<V, K>);

#[diagnostic::do_not_recommend]
impl<P: Publish> Publish for Vec<P> {
    fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure> {
        self.into_iter().try_for_each(|output| output.publish(outbox))
    }
}

#[diagnostic::do_not_recommend]
impl<P: Publish, E: Into<BoxError>> Publish for Result<P, E> {
    fn publish(self, outbox: &Outbox<'_>) -> Result<(), Failure> {
        self.map_err(Failure::new)?.publish(outbox)
    }
}

/// Sends the output of one call. The input is settled only once the broker has confirmed all of it.
#[derive(Debug)]
pub struct Outbox<'a> {
    call: &'a Call,
    /// `None` for a batch, whose output belongs to no one record.
    input: Option<RawRecord<'a>>,
    topic: Cow<'a, TopicName>,
    /// The one that a request asks for, if `topic` is its reply topic.
    partition: Option<i32>,
}

impl<'a> Outbox<'a> {
    /// Call this before the handler, which is then not run for a request that cannot be answered.
    pub(crate) fn open(call: &'a Call, is_batch: bool, is_manual: bool) -> Result<Self, Failure> {
        let input = (!is_batch).then(|| call.record());
        let topic = match call.parts().send_to {
            Some(topic) => Cow::Borrowed(topic),
            None => Cow::Owned(reply_topic(call.record()).map_err(refusal)?),
        };
        let request = input.map(RawRecord::headers).unwrap_or_default();
        let is_the_reply_topic = request.get_str(REPLY_TOPIC) == Some(topic.as_str());
        let partition = request.get(REPLY_PARTITION).filter(|_| is_the_reply_topic).map(reply_partition);
        let partition = partition.transpose().map_err(refusal)?;
        // An acknowledgment inside the handler waits for the output only if the call already has a template. Other
        // calls take one at their first send, because a call that fails with a template aborts its Kafka transaction.
        if is_manual {
            drop(call.template());
        }
        Ok(Self { call, input, topic, partition })
    }

    /// The key of the input. A batch has none.
    pub fn input_key(&self) -> Option<&'a [u8]> {
        self.input?.key()
    }

    /// Sends to the listener's `send_to` topic, or to the requester.
    pub fn send(&self, key: impl Encode, value: impl Encode) {
        if self.input.is_some_and(|input| !input.headers().is_empty()) {
            self.send_record(ProducerRecord::new(&*self.topic, value).key(key));
        } else {
            // The input is no request, so the output needs no header and no copy of the topic's name.
            drop(self.call.template().send_keyed(&*self.topic, key, value));
        }
    }

    /// Sends a record to its own topic.
    ///
    /// If the input is a request, the record gets its correlation id, and on the reply topic also its partition.
    pub fn send_record<V: Encode, K: Encode>(&self, mut record: ProducerRecord<V, K>) {
        let request = self.input.map(RawRecord::headers).unwrap_or_default();
        if let Some(id) = request.get(CORRELATION_ID).filter(|_| !record.headers.contains(CORRELATION_ID)) {
            record.headers.append(CORRELATION_ID, id);
        }
        if record.topic == *self.topic {
            record.partition = record.partition.or(self.partition);
        }
        // The template belongs to the call, so the worker learns whether the send succeeded.
        drop(self.call.template().send_record(record));
    }
}

fn reply_topic(request: RawRecord<'_>) -> Result<TopicName, String> {
    let name =
        request.headers().get(REPLY_TOPIC).ok_or_else(|| format!("it has no `{REPLY_TOPIC}` header"))?;
    let name = String::from_utf8_lossy(name);
    check_topic_name(&name).map(|()| name.as_ref().into())
}

fn reply_partition(header: &[u8]) -> Result<i32, String> {
    let partition = header.try_into().ok().map(i32::from_be_bytes).filter(|partition| *partition >= 0);
    partition
        .ok_or_else(|| format!("its `{REPLY_PARTITION}` header is not a partition in four big-endian bytes"))
}

fn refusal(reason: String) -> Failure {
    Failure::new(Permanent::new(format!("cannot answer the record: {reason}"))).with_nothing_done()
}
