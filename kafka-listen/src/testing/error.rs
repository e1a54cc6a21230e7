//! Why a wait failed.

use std::fmt;
use std::time::Duration;

use crate::codec::DecodeError;
use crate::record::TopicPartition;

/// The most lines of a list that an error prints.
const SHOWN: usize = 20;

/// A wait that failed. Its `Debug` output is its message, so that a test which unwraps it is easy to read.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// Time ran out.
    #[error("gave up after {after:?} of waiting for {what}:{}", Bullets(findings))]
    TimedOut {
        /// What was waited for.
        what: String,
        /// How long.
        after: Duration,
        /// Who was stuck, where and why.
        findings: Vec<String>,
    },

    /// A listener has stopped by itself with records left, so the wait would never end.
    #[error("the listeners will never settle:{}", Bullets(findings))]
    ListenerFailed {
        /// Who was stuck, where and why.
        findings: Vec<String>,
    },

    /// A record is not of the type that was asked for.
    #[error("offset {offset} of {partition} is not a `{wanted}`: {error}")]
    Undecodable {
        /// Where it is.
        partition: TopicPartition,
        /// Its offset.
        offset: i64,
        /// The name of the type.
        wanted: &'static str,
        /// What the decoder said.
        error: DecodeError,
    },
}

impl fmt::Debug for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Each item on a line of its own.
pub(super) struct Bullets<'a>(pub(super) &'a [String]);

impl fmt::Display for Bullets<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for item in self.0.iter().take(SHOWN) {
            // Items quote errors, which may quote records.
            write!(f, "\n  - {}", item.replace(char::is_control, " "))?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  - and {more} more"),
        }
    }
}
