//! Errors for the program that embeds a cluster, and Kafka errors for its clients.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kafka_protocol::ResponseError;

/// The result of a call on a [`Cluster`](crate::Cluster) or its builder.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cluster did not start, or a call on it failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown, has a bad value, or asks for something that broker-sim would not do.
    #[error("setting {name:?}: {reason}")]
    Config {
        /// The setting's name.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A listener could not take its address.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The host and port.
        address: String,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A data folder or log folder is in use, belongs to something else, or is damaged.
    #[error("{}: {reason}", path.display())]
    Folder {
        /// The folder, or the file in it that is at fault.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The cluster's threads could not be started.
    #[error("cannot start the cluster's threads: {0}")]
    Threads(io::Error),
    /// The cluster has no broker with this id.
    #[error("there is no broker {0}")]
    UnknownBroker(i32),
    /// The call needs this broker to be running.
    #[error("broker {0} is not running")]
    BrokerDown(i32),
    /// The cluster has no topic of this name.
    #[error("there is no topic {0:?}")]
    UnknownTopic(String),
    /// The topic has no such partition.
    #[error("topic {topic:?} has no partition {partition}")]
    UnknownPartition {
        /// The topic's name.
        topic: String,
        /// The partition that was asked for.
        partition: i32,
    },
    /// The partition has no running leader.
    #[error("partition {partition} of topic {topic:?} has no leader")]
    NoLeader {
        /// The topic's name.
        topic: String,
        /// The partition.
        partition: i32,
    },
    /// The broker holds no copy of the partition.
    #[error("broker {broker} has no replica of partition {partition} of topic {topic:?}")]
    NoReplica {
        /// The topic's name.
        topic: String,
        /// The partition.
        partition: i32,
        /// The broker.
        broker: i32,
    },
    /// Nobody has joined this group or committed for it.
    #[error("there is no group {0:?}")]
    UnknownGroup(String),
    /// The group has no such member.
    #[error("group {group:?} has no member {member:?}")]
    UnknownMember {
        /// The group's id.
        group: String,
        /// The member id that was given.
        member: String,
    },
    /// The partition of `__consumer_offsets` that holds a group cannot be used just now.
    #[error("the group coordinator is not available: {0}")]
    NoCoordinator(String),
    /// The cluster refused the call, as it would refuse a client.
    #[error("{reason} (Kafka error {code})")]
    Refused {
        /// Kafka's error code.
        code: i16,
        /// Why.
        reason: String,
    },
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A condition did not come true in time.
    #[error("the condition did not hold within {0:?}")]
    Timeout(Duration),
}

impl Error {
    pub(crate) fn config(name: &str, reason: impl Into<String>) -> Self {
        Error::Config { name: name.to_owned(), reason: reason.into() }
    }

    pub(crate) fn folder(path: &Path, reason: impl Into<String>) -> Self {
        Error::Folder { path: path.to_owned(), reason: reason.into() }
    }

    /// For `map_err` on a file operation.
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Error::Io { path: path.to_owned(), cause }
    }
}

/// A Kafka error code, with a message for the replies that carry one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ApiError {
    pub error: ResponseError,
    pub message: Option<String>,
}

impl ApiError {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        /// A message can quote client input, and must still fit in a protocol string.
        const MAX_MESSAGE_CHARS: usize = 1000;
        let mut message = message.into();
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.truncate(end);
        }
        ApiError { error, message: Some(message) }
    }

    pub fn unknown_topic(name: &str) -> Self {
        ApiError::new(ResponseError::UnknownTopicOrPartition, format!("No topic {name:?}."))
    }

    pub fn unknown_topic_id() -> Self {
        ApiError::new(ResponseError::UnknownTopicId, "No topic has this id.")
    }
}

impl From<ResponseError> for ApiError {
    fn from(error: ResponseError) -> Self {
        ApiError { error, message: None }
    }
}

impl From<ApiError> for ResponseError {
    fn from(api_error: ApiError) -> Self {
        api_error.error
    }
}

impl From<ApiError> for Error {
    fn from(ApiError { error, message }: ApiError) -> Self {
        Error::Refused { code: error.code(), reason: message.unwrap_or_else(|| error.to_string()) }
    }
}

impl From<ResponseError> for Error {
    fn from(error: ResponseError) -> Self {
        ApiError::from(error).into()
    }
}
