//! What a handler can say about an error: that it is permanent, and which record of a batch it belongs to.
//!
//! anyhow hides the type of the error that it wraps, but not that error's sources.
//! So each wrapper here has a [`Mark`] as its source, and that is what the listener looks for.

use std::any::type_name;
use std::error::Error;
use std::fmt;

use crate::codec::BoxError;

/// An error that another attempt would not cure. The record goes straight to `on_failure`.
///
/// It is recognised inside `anyhow::Error`, and inside any error that gives it as a `source`.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.error)]
pub struct Permanent(#[source] Mark);

impl Permanent {
    /// Marks an error or a message as permanent.
    pub fn new<E: Into<BoxError>>(error: E) -> Self {
        Self(Mark::new(Meaning::Permanent, error))
    }
}

/// An error of one record of a [`Batch`](super::Batch). It says that those before it were handled.
///
/// It is recognised wherever [`Permanent`] is, and either may wrap the other.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.error)]
pub struct FailedAt(#[source] Mark);

impl FailedAt {
    /// Pins an error or a message on the record at `index`.
    pub fn new<E: Into<BoxError>>(index: usize, error: E) -> Self {
        Self(Mark::new(Meaning::At(index), error))
    }
}

/// Marks the error of a `Result`.
pub trait ResultExt<T> {
    /// Skips the retries: see [`Permanent`].
    fn permanent(self) -> Result<T, Permanent>;

    /// Names the record of a batch that failed: see [`FailedAt`].
    fn failed_at(self, index: usize) -> Result<T, FailedAt>;
}

impl<T, E: Into<BoxError>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T, Permanent> {
        self.map_err(Permanent::new)
    }

    fn failed_at(self, index: usize) -> Result<T, FailedAt> {
        self.map_err(|error| FailedAt::new(index, error))
    }
}

#[derive(Debug)]
pub(super) struct Mark {
    pub(super) meaning: Meaning,
    pub(super) error: BoxError,
    pub(super) type_name: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Meaning {
    Permanent,
    At(usize),
}

impl Mark {
    fn new<E: Into<BoxError>>(meaning: Meaning, error: E) -> Self {
        Self { meaning, error: error.into(), type_name: type_name::<E>() }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.meaning {
            Meaning::Permanent => f.write_str("marked as permanent"),
            Meaning::At(index) => write!(f, "at index {index} of the batch"),
        }
    }
}

impl Error for Mark {
    /// Skips the marked error, whose message the wrapper has already given.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}
