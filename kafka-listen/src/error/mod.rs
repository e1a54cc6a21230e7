//! What can go wrong outside a handler.

mod config;
mod send;
mod transaction;
mod unfinished;

use std::{fmt, io};

pub use self::config::ConfigError;
pub use self::send::SendError;
pub use self::transaction::TransactionError;
pub use self::unfinished::{Uncommitted, Unfinished, Unsent};

/// An error from configuring, starting, controlling or stopping an app or a template.
///
/// `Debug` prints the message too, since that is what a `main` that returns it shows.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),

    /// No broker answered in time.
    #[error("cannot reach Kafka at {servers}: {reason}")]
    Unreachable {
        /// The addresses that were tried.
        servers: String,
        /// The last thing that went wrong.
        reason: String,
    },

    /// A broker and this client do not accept each other: a password, a token or a certificate is wrong.
    #[error("cannot make a secure connection to {servers}: {reason}")]
    Security {
        /// The addresses that were tried.
        servers: String,
        /// What the broker, the TLS library or the token provider said.
        reason: String,
    },

    /// The cluster refused a request about topics or offsets, or did not answer it.
    #[error("cannot {action}: {reason}")]
    Admin {
        /// What was asked, such as ``create topic `orders` ``.
        action: String,
        /// The answer.
        reason: String,
        /// Whether time ran out on a transient error, as opposed to a refusal.
        retriable: bool,
    },

    /// A listener's options are wrong, or do not suit its handler.
    #[error("listener `{listener}`: {reason}")]
    InvalidListener {
        /// The listener's id.
        listener: String,
        /// What is wrong, and what to write.
        reason: String,
    },

    /// A handler takes state that the app was not given.
    #[error(
        "listener `{listener}` takes `State<{state}>`, which the app lacks; give it with `KafkaApp::state`"
    )]
    MissingState {
        /// The listener's id.
        listener: String,
        /// The name of the type.
        state: &'static str,
    },

    /// The app was given two values of one type.
    #[error("state of type `{state}` was given twice; wrap one of them in a type of its own")]
    DuplicateState {
        /// The name of the type.
        state: &'static str,
    },

    /// Two listeners have one id.
    #[error("two listeners have the id `{listener}`; give one of them another with `id = \"…\"`")]
    DuplicateListener {
        /// The id.
        listener: String,
    },

    /// A control named a listener that the app does not have.
    #[error("there is no listener `{listener}`; the app has {known:?}")]
    UnknownListener {
        /// The id that was asked for.
        listener: String,
        /// The ids that there are.
        known: Vec<String>,
    },

    /// A listener cannot do what a control asked.
    #[error("listener `{listener}` cannot do that: {reason}")]
    Control {
        /// The listener's id.
        listener: String,
        /// Why not.
        reason: String,
    },

    /// A listener met a fatal error, and has stopped.
    #[error("listener `{listener}` failed: {reason}")]
    ListenerFailed {
        /// The listener's id.
        listener: String,
        /// The error.
        reason: String,
    },

    /// The deadline for stopping passed with work left over.
    #[error(transparent)]
    Unfinished(#[from] Unfinished),

    /// A record was not sent.
    #[error(transparent)]
    Send(#[from] SendError),

    /// A transaction did not commit.
    #[error(transparent)]
    Transaction(#[from] TransactionError),

    /// The operating system would not start a thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),

    /// The operating system would not install a signal handler.
    #[error("cannot listen for signals: {0}")]
    Signal(io::Error),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
