//! Why a log did not do what it was asked.

use std::io;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;

use crate::batch::BadBatch;
use crate::error::{ApiError, Error};

pub(super) type LogResult<T> = Result<T, LogError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LogError {
    /// The request is invalid, or an injected fault prevents it.
    #[error("{}", Error::from(.0.clone()))]
    Refused(ApiError),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: damaged at byte {position}: {corruption}", path.display())]
    Damaged { path: PathBuf, position: u64, corruption: Corruption },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Corruption {
    #[error(transparent)]
    Batch(#[from] BadBatch),
    #[error("the batch has offsets {first} to {last}, where offset {expected} should come")]
    Offsets { first: i64, last: i64, expected: i64 },
    #[error("the batch has leader epoch {0}, which does not belong there")]
    Epoch(i32),
    #[error("the segment ends before offset {end}, but the next one starts at {next}")]
    Discontinuity { end: i64, next: i64 },
    #[error("the checkpoint cannot be read")]
    Checkpoint,
    #[error(
        "the list of aborted transactions cannot be read; without the file, the next start makes it again"
    )]
    Aborted,
}

impl LogError {
    pub(super) fn refused(error: ResponseError, message: impl Into<String>) -> Self {
        LogError::Refused(ApiError::new(error, message))
    }

    /// For `map_err` on a file operation.
    pub(super) fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| LogError::Io { path: path.to_owned(), cause: cause.into() }
    }
}

impl From<LogError> for ApiError {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Refused(api_error) => api_error,
            LogError::Io { .. } => ApiError::new(ResponseError::KafkaStorageError, error.to_string()),
            LogError::Damaged { .. } => ApiError::new(ResponseError::CorruptMessage, error.to_string()),
        }
    }
}

impl From<LogError> for ResponseError {
    fn from(error: LogError) -> Self {
        ApiError::from(error).error
    }
}

impl From<LogError> for Error {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Refused(api_error) => api_error.into(),
            LogError::Io { path, cause } => Error::Io { path, cause },
            LogError::Damaged { path, position, corruption } => {
                Error::Folder { path, reason: format!("damaged at byte {position}: {corruption}") }
            }
        }
    }
}
