//! From bytes to values.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::common::{BoxError, Part};
use super::states::{BorrowedStates, StateType, States};
use crate::record::{RawHeaders, RawRecord};

/// A type that a key, a value or a header can be read as. As a handler's argument, it is the record's value.
///
/// A decoder may wait, for a schema say, and may fail as [transient](DecodeError::transient).
///
/// ```
/// use kafka_listen::{Decode, DecodeContext, DecodeError};
///
/// struct Celsius(i8);
///
/// impl Decode for Celsius {
///     async fn decode(bytes: &[u8], _: &DecodeContext<'_>) -> Result<Self, DecodeError> {
///         match bytes {
///             [degrees] => Ok(Self(degrees.cast_signed())),
///             _ => Err(DecodeError::new("a temperature is one byte")),
///         }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be decoded from a record",
    label = "does not implement `Decode`",
    note = "wrap a serde type in `kafka_listen::Json` (not axum's), and a number in `Text` or `BigEndian`"
)]
pub trait Decode: Sized + Send + 'static {
    /// Reads bytes that are not null. Write it as an `async fn`.
    fn decode(
        bytes: &[u8],
        context: &DecodeContext<'_>,
    ) -> impl Future<Output = Result<Self, DecodeError>> + Send;

    /// Reads a null, or a header that is absent. By default that is an error, and handlers ask for an `Option`.
    fn decode_null(context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        let problem = if context.part() == Part::Header { "it is absent or null" } else { "it is null" };
        Err(DecodeError::new(format!("{problem}; take an `Option` to accept that")))
    }

    /// The state that [`decode`](Self::decode) reads from its context. `start()` fails if the app lacks any.
    fn required_states() -> Vec<StateType> {
        Vec::new()
    }
}

/// A null is `None`.
impl<T: Decode> Decode for Option<T> {
    #[inline]
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        T::decode(bytes, context).await.map(Some)
    }

    fn decode_null(_: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        Ok(None)
    }

    fn required_states() -> Vec<StateType> {
        T::required_states()
    }
}

/// Bytes that cannot be read are an `Err`. A transient failure says nothing about them, and still fails the attempt.
impl<T: Decode> Decode for Result<T, DecodeError> {
    #[inline]
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        as_argument(T::decode(bytes, context).await, context)
    }

    fn decode_null(context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        as_argument(T::decode_null(context), context)
    }

    fn required_states() -> Vec<StateType> {
        T::required_states()
    }
}

fn as_argument<T>(
    decoded: Result<T, DecodeError>,
    context: &DecodeContext<'_>,
) -> Result<Result<T, DecodeError>, DecodeError> {
    match decoded {
        Err(error) if error.is_transient() => Err(error),
        decoded => Ok(decoded.map_err(|error| error.within(context))),
    }
}

/// What a decoder may know about the record that it reads.
#[derive(Debug, Clone, Copy)]
pub struct DecodeContext<'a> {
    topic: &'a str,
    part: Part,
    header_name: Option<&'a str>,
    /// `None` in a unit test.
    record: Option<RawRecord<'a>>,
    states: BorrowedStates<'a>,
}

impl<'a> DecodeContext<'a> {
    /// A context with no headers and no state, to try a decoder in a unit test.
    #[inline]
    pub fn new(topic: &'a str, part: Part) -> Self {
        Self { topic, part, header_name: None, record: None, states: BorrowedStates::default() }
    }

    /// Lends the context a state, for [`state`](Self::state) to return.
    ///
    /// # Panics
    /// On the fifth state of one context.
    #[must_use]
    pub fn with_state<T: Send + Sync + 'static>(mut self, state: &'a T) -> Self {
        self.states.push(state);
        self
    }

    #[inline]
    pub(crate) fn of(record: RawRecord<'a>, part: Part, states: &'a States) -> Self {
        let mut context = Self { record: Some(record), ..Self::new(record.topic(), part) };
        context.states.app = Some(states);
        context
    }

    pub(crate) fn of_header(record: RawRecord<'a>, name: &'a str, states: &'a States) -> Self {
        Self { header_name: Some(name), ..Self::of(record, Part::Header, states) }
    }

    /// The topic that the record was read from.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether this is the key, the value or a header.
    pub fn part(&self) -> Part {
        self.part
    }

    /// The record's headers.
    pub fn headers(&self) -> RawHeaders<'a> {
        self.record.map(RawRecord::headers).unwrap_or_default()
    }

    /// The app's state of type `T`. List it in [`Decode::required_states`].
    ///
    /// # Errors
    /// If the app has none. That is no fault of the record, so the error is transient.
    pub fn state<T: 'static>(&self) -> Result<&'a T, DecodeError> {
        self.states.get().map_err(DecodeError::transient)
    }

    /// Owns `bytes`, without a copy if they are part of the record.
    ///
    /// Until the result is dropped, it keeps alive the buffer of all the records that were fetched with this one.
    #[inline]
    pub fn share(&self, bytes: &[u8]) -> Bytes {
        match self.record.map(RawRecord::buffer) {
            Some(buffer) if buffer.as_ptr_range().contains(&bytes.as_ptr()) => buffer.slice_ref(bytes),
            _ => Bytes::copy_from_slice(bytes),
        }
    }

    /// Decodes bytes that may be null, and says in any error which part they were.
    #[inline]
    pub(crate) async fn decode<T: Decode>(&self, bytes: Option<&[u8]>) -> Result<T, DecodeError> {
        let decoded = match bytes {
            Some(bytes) => T::decode(bytes, self).await,
            None => T::decode_null(self),
        };
        decoded.map_err(|error| error.within(self))
    }
}

/// Why a key, a value or a header could not be decoded.
#[derive(Debug, Clone)]
pub struct DecodeError(Box<DecodeDetails>);

#[derive(Debug, Clone)]
struct DecodeDetails {
    cause: Arc<dyn Error + Send + Sync>,
    transient: bool,
    part: Option<Part>,
    header_name: Option<String>,
}

impl DecodeError {
    /// The bytes are wrong, and always will be. The record is not tried again.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(Box::new(DecodeDetails {
            cause: cause.into().into(),
            transient: false,
            part: None,
            header_name: None,
        }))
    }

    /// The decoder could not do its work this time. It counts as a failed attempt, and the record comes again.
    pub fn transient(cause: impl Into<BoxError>) -> Self {
        let mut error = Self::new(cause);
        error.0.transient = true;
        error
    }

    /// Whether another try may succeed.
    pub fn is_transient(&self) -> bool {
        self.0.transient
    }

    /// What was being decoded. `None` if the error did not come from a listener.
    pub fn part(&self) -> Option<Part> {
        self.0.part
    }

    #[cold]
    fn within(mut self, context: &DecodeContext<'_>) -> Self {
        self.0.part = Some(context.part);
        self.0.header_name = context.header_name.map(str::to_owned);
        self
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DecodeDetails { cause, part, header_name, .. } = &*self.0;
        match (part, header_name) {
            (_, Some(name)) => write!(f, "cannot decode the header `{name}`: {cause}"),
            (Some(part), None) => write!(f, "cannot decode the {part}: {cause}"),
            (None, None) => write!(f, "cannot decode: {cause}"),
        }
    }
}

impl Error for DecodeError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.cause.source()
    }
}
