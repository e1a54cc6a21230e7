//! The arguments of a handler, and the trait that gives each its meaning.

use super::call::Call;
use super::failure::Failure;
use crate::ack::Acknowledgment;
use crate::codec::{Decode, DecodeError, StateType, derefs_to_inner};
use crate::producer::KafkaTemplate;
use crate::record::{ConsumerRecord, Headers, TopicName};

/// A type that a handler can take as an argument.
///
/// Every [`Decode`] type is one, and stands for the record's value. Implement this for anything else:
///
/// ```
/// use kafka_listen::{Call, Failure, FromCall};
///
/// struct Tenant(String);
///
/// impl FromCall for Tenant {
///     async fn from_call(call: &Call) -> Result<Self, Failure> {
///         call.header("tenant").await.map(Tenant)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a Kafka handler",
    label = "implements neither `Decode` nor `FromCall`",
    note = "for the record's value take `String`, `Bytes`, `Json<T>`, `Text<T>` or `BigEndian<T>`; for a service, `State<T>`",
    note = "`Json` and `State` must be those of `kafka_listen`, not axum's; `Json<T>` needs `T: Deserialize`, and `State<T>` needs `T: Clone`"
)]
pub trait FromCall: Sized + Send + 'static {
    /// What the argument is about. A type that wraps another argument repeats that one's kind.
    const KIND: ArgumentKind = ArgumentKind::Record;

    /// Makes the argument. Write it as an `async fn`. If it fails, so does the attempt, and the handler is not called.
    fn from_call(call: &Call) -> impl Future<Output = Result<Self, Failure>> + Send;

    /// The state that [`from_call`](Self::from_call) reads. `start()` fails if the app lacks any.
    fn required_states() -> Vec<StateType> {
        Vec::new()
    }
}

/// What a handler's argument is about, which decides how the listener runs and what the argument can stand beside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKind {
    /// One record, so it has no meaning beside a batch.
    Record,
    /// The whole call, whether that has one record or a batch.
    Shared,
    /// A batch. It makes the listener deliver batches.
    Batch,
    /// The acknowledgment. It puts the listener in manual mode.
    Acknowledgment,
}

impl ArgumentKind {
    /// Why an argument of this kind cannot come after arguments of the `earlier` kinds, if it cannot.
    pub(crate) const fn conflict(self, earlier: &[Self]) -> Option<&'static str> {
        let [first, rest @ ..] = earlier else { return None };
        match (*first, self) {
            (Self::Record, Self::Batch) | (Self::Batch, Self::Record) => Some(
                "a handler takes either a `Batch` or the parts of one record; \
                 read keys, values and headers from the records of the batch",
            ),
            (Self::Acknowledgment, Self::Acknowledgment) => {
                Some("a handler takes one `Acknowledgment`; remove the second")
            }
            _ => self.conflict(rest),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Decode> FromCall for T {
    #[inline]
    fn from_call(call: &Call) -> impl Future<Output = Result<Self, Failure>> + Send {
        call.value()
    }

    fn required_states() -> Vec<StateType> {
        <T as Decode>::required_states()
    }
}

#[diagnostic::do_not_recommend]
impl<V: Decode> FromCall for ConsumerRecord<V> {
    #[inline]
    async fn from_call(call: &Call) -> Result<Self, Failure> {
        let value = call.value().await?;
        Ok(Self::decoded(call.record(), value))
    }

    fn required_states() -> Vec<StateType> {
        <V as Decode>::required_states()
    }
}

/// The record's key, decoded as `K`. `Option<Key<K>>` accepts a null key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key<K>(pub K);

macro_rules! key_argument {
    ($($argument:ty => $wrap:expr),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: Decode> FromCall for $argument {
            #[inline]
            async fn from_call(call: &Call) -> Result<Self, Failure> {
                call.key().await.map($wrap)
            }

            fn required_states() -> Vec<StateType> {
                <K as Decode>::required_states()
            }
        }
    )*};
}
key_argument! {
    Key<K> => Key,
    Option<Key<K>> => |key: Option<K>| key.map(Key),
    Result<Key<K>, DecodeError> => |key: Result<K, DecodeError>| key.map(Key)
}

/// A clone of the value of type `T` that the app was given with [`KafkaApp::state`](crate::KafkaApp::state).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct State<T>(pub T);

derefs_to_inner!(Key, State);

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> FromCall for State<T> {
    const KIND: ArgumentKind = ArgumentKind::Shared;

    #[inline]
    async fn from_call(call: &Call) -> Result<Self, Failure> {
        call.state().cloned().map(Self)
    }

    fn required_states() -> Vec<StateType> {
        vec![StateType::of::<T>()]
    }
}

/// The topic that the record was read from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic(pub TopicName);

impl Topic {
    /// Names a topic, for a unit test.
    pub fn new(name: impl Into<TopicName>) -> Self {
        Self(name.into())
    }
}

/// Which attempt this is, from 1. It goes on counting through retry topics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt(pub u32);

macro_rules! infallible_argument {
    ($($argument:ty, $kind:ident, $call:ident => $make:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl FromCall for $argument {
            const KIND: ArgumentKind = ArgumentKind::$kind;

            #[inline]
            async fn from_call($call: &Call) -> Result<Self, Failure> {
                Ok($make)
            }
        }
    )*};
}
infallible_argument! {
    Headers, Record, call => call.record().shared_headers();
    Topic, Shared, call => Topic(call.topic().clone());
    Attempt, Shared, call => Attempt(call.attempt());
    KafkaTemplate, Shared, call => call.template();
    Call, Shared, call => call.clone();
    Acknowledgment, Acknowledgment, call => call.acknowledgment();
}
