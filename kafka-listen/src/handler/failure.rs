//! Why an attempt failed.

use std::any::{Any, type_name};
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::marks::{Mark, Meaning};
use crate::codec::{BoxError, DecodeError, Part, StateType};

/// More causes than this are not looked at, so that an error that is its own source cannot hang a listener.
const MAX_CAUSES: usize = 64;

/// Why an attempt failed. Interceptors and recoverers see it, and dead letters carry it in their headers.
///
/// It displays as the error and each of its causes, joined by `: `.
#[derive(Debug, Clone)]
pub struct Failure(Box<FailureDetails>);

#[derive(Debug, Clone)]
struct FailureDetails {
    kind: FailureKind,
    error: Arc<dyn Error + Send + Sync>,
    type_name: &'static str,
    permanent: bool,
    index: Option<usize>,
    handler_ran: bool,
}

/// The way in which an attempt failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// The handler, an interceptor or an argument returned an error.
    Error,
    /// The key, the value or a header could not be decoded.
    Decode,
    /// The handler, or other code of the user's, panicked.
    Panic,
    /// The handler ran past its `timeout`, and was cancelled.
    Timeout,
    /// The handler called `nack`.
    Nack,
    /// The acknowledgment was dropped unused.
    Unacknowledged,
    /// A send through the handler's template failed.
    Send,
}

impl Failure {
    /// A failure from an error or a message. It heeds [`Permanent`](super::Permanent) and [`FailedAt`](super::FailedAt).
    #[cold]
    pub fn new<E: Into<BoxError>>(error: E) -> Self {
        let error = match error.into().downcast::<Self>() {
            Ok(failure) => return *failure,
            Err(error) => error,
        };
        let mut failure = Self::of(FailureKind::Error, type_name::<E>(), error);
        let error = Arc::clone(&failure.0.error);
        for mark in chain(&*error).filter_map(<dyn Error>::downcast_ref::<Mark>) {
            failure.0.type_name = mark.type_name;
            match mark.meaning {
                Meaning::Permanent => failure.0.permanent = true,
                Meaning::At(index) => _ = failure.0.index.get_or_insert(index),
            }
        }
        failure
    }

    fn of(kind: FailureKind, type_name: &'static str, error: impl Into<BoxError>) -> Self {
        let error = error.into().into();
        Self(Box::new(FailureDetails {
            kind,
            error,
            type_name,
            permanent: false,
            index: None,
            handler_ran: true,
        }))
    }

    #[cold]
    pub(super) fn undecodable(error: DecodeError) -> Self {
        let permanent = !error.is_transient();
        let mut failure = Self::of(FailureKind::Decode, "kafka_listen::DecodeError", error);
        failure.0.permanent = permanent;
        failure
    }

    #[cold]
    pub(super) fn missing_state(state: StateType) -> Self {
        Self::of(FailureKind::Error, "kafka_listen::MissingState", state.missing())
    }

    pub(crate) fn send_failed(error: impl Into<BoxError>) -> Self {
        Self::of(FailureKind::Send, "kafka_listen::SendError", error)
    }

    pub(crate) fn unacknowledged() -> Self {
        Self::of(
            FailureKind::Unacknowledged,
            "kafka_listen::Unacknowledged",
            "returned without acknowledging",
        )
    }

    pub(crate) fn nacked() -> Self {
        Self::of(FailureKind::Nack, "kafka_listen::Nack", "the handler called nack")
    }

    pub(crate) fn timed_out(timeout: Duration) -> Self {
        let message = format!("timed out after {}", humantime::format_duration(timeout));
        Self::of(FailureKind::Timeout, "kafka_listen::Timeout", message)
    }

    #[cold]
    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text =
            payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let message = text.map_or_else(|| "panicked".to_owned(), |text| format!("panicked: {text}"));
        Self::of(FailureKind::Panic, "kafka_listen::Panic", message)
    }

    pub(super) fn at(mut self, index: usize) -> Self {
        self.0.index = Some(index);
        self
    }

    #[cold]
    pub(crate) fn with_nothing_done(mut self) -> Self {
        self.0.handler_ran = false;
        self
    }

    /// The way in which the attempt failed.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// Whether retries are skipped: the error was marked as permanent, or the record cannot be decoded.
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// The index of the record of a batch that failed, if one was named.
    pub fn index(&self) -> Option<usize> {
        self.0.index
    }

    /// Whether the records before [`index`](Self::index) are done. They are not if an argument could not be made,
    /// or if their output was to be returned.
    pub(crate) fn handler_ran(&self) -> bool {
        self.0.handler_ran
    }

    /// The name of the error's type, for people to read.
    pub fn type_name(&self) -> &'static str {
        self.0.type_name
    }

    /// The message of the error, then that of each cause which it does not already end with.
    pub fn messages(&self) -> Vec<String> {
        let mut messages: Vec<String> = Vec::new();
        for message in chain(&*self.0.error).filter(|error| !error.is::<Mark>()).map(ToString::to_string) {
            if !messages.last().is_some_and(|last| last.ends_with(&message)) {
                messages.push(message);
            }
        }
        messages
    }

    /// The error or the first of its causes that is an `E`.
    ///
    /// anyhow hides the type of the outermost error that it holds: add a context to it, or mark it, to find it here.
    pub fn find<E: Error + 'static>(&self) -> Option<&E> {
        chain(&*self.0.error).find_map(|error| match error.downcast_ref::<Mark>() {
            Some(mark) => mark.error.downcast_ref(),
            None => error.downcast_ref(),
        })
    }

    /// Whether it was the key that could not be decoded, for which Spring has headers of its own.
    pub(crate) fn is_key_failure(&self) -> bool {
        self.0.kind == FailureKind::Decode && self.find().and_then(DecodeError::part) == Some(Part::Key)
    }
}

/// `error` and its causes.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source()).take(MAX_CAUSES)
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.messages().join(": "))
    }
}

impl Error for Failure {
    /// The first mark, if there is one, so that wrapping a failure in another error does not lose its meaning.
    /// The other causes are in the message.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        chain(&*self.0.error).find(|error| error.is::<Mark>())
    }
}
