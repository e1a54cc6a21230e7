//! From values to bytes.

use std::error::Error;
use std::sync::Arc;

use super::common::{BoxError, Part};
use super::states::{BorrowedStates, States};
use crate::record::Headers;

/// A type that can be sent as a key or a value.
///
/// ```
/// use kafka_listen::{Encode, EncodeContext, EncodeError};
///
/// struct Celsius(i8);
///
/// impl Encode for Celsius {
///     fn encode<'a>(
///         &'a self,
///         buffer: &'a mut Vec<u8>,
///         context: &mut EncodeContext<'_>,
///     ) -> Result<Option<&'a [u8]>, EncodeError> {
///         context.headers_mut().insert("unit", "celsius");
///         buffer.extend(self.0.to_be_bytes());
///         Ok(Some(buffer))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as a key or a value",
    label = "does not implement `Encode`",
    note = "wrap a serde type in `kafka_listen::Json`, and a number in `Text` or `BigEndian`; `Tombstone` sends a null"
)]
pub trait Encode {
    /// Returns the bytes to send, or `None` for a null.
    ///
    /// A type that holds its bytes returns those. Any other writes them to `buffer`, which is empty, and returns it.
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError>;

    /// Tells `None`, for which `send_to` sends nothing, from other values that encode as a null.
    #[doc(hidden)]
    fn is_absent(&self) -> bool {
        false
    }
}

macro_rules! encodes_as_its_target {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Encode + ?Sized> Encode for $pointer {
            #[inline]
            fn encode<'a>(
                &'a self,
                buffer: &'a mut Vec<u8>,
                context: &mut EncodeContext<'_>,
            ) -> Result<Option<&'a [u8]>, EncodeError> {
                T::encode(self, buffer, context)
            }
        }
    )*};
}
encodes_as_its_target!(&T, Box<T>, Arc<T>);

/// `None` is a null.
impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        self.as_ref().map_or(Ok(None), |value| value.encode(buffer, context))
    }

    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

/// What an encoder may know about the record that it is part of.
#[derive(Debug)]
pub struct EncodeContext<'a> {
    topic: &'a str,
    part: Part,
    headers: &'a mut Headers,
    states: BorrowedStates<'a>,
}

impl<'a> EncodeContext<'a> {
    /// A context with no state, to try an encoder in a unit test.
    #[inline]
    pub fn new(topic: &'a str, part: Part, headers: &'a mut Headers) -> Self {
        Self { topic, part, headers, states: BorrowedStates::default() }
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
    pub(crate) fn with_states(mut self, states: &'a States) -> Self {
        self.states.app = Some(states);
        self
    }

    /// The topic that the record goes to.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether this is the key or the value.
    pub fn part(&self) -> Part {
        self.part
    }

    /// The record's headers.
    pub fn headers(&self) -> &Headers {
        self.headers
    }

    /// The record's headers, for an encoder that adds its own.
    pub fn headers_mut(&mut self) -> &mut Headers {
        self.headers
    }

    /// The app's state of type `T`.
    ///
    /// # Errors
    /// If neither the template nor its app was given such a state.
    pub fn state<T: 'static>(&self) -> Result<&'a T, EncodeError> {
        self.states.get().map_err(EncodeError::new)
    }
}

/// Why a key or a value could not be encoded.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct EncodeError(Arc<dyn Error + Send + Sync>);

impl EncodeError {
    /// Wraps an error or a message.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into().into())
    }
}
