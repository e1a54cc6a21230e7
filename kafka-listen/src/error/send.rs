//! Why a send failed.

use std::sync::Arc;

use crate::record::TopicName;

/// Why a record was not confirmed. Transient errors have already been retried.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Too many sends are waiting already.
    #[error(
        "the send queue is full, and so is the line for it; await each send or its `add_callback` to slow down"
    )]
    QueueFull,

    /// The template had been closed.
    #[error("the template is closed")]
    Closed,

    /// The template belongs to a transaction that is over.
    #[error("the transaction of this template has ended")]
    TransactionEnded,

    /// The record could not be encoded, has a topic or partition that cannot exist, or was refused by an interceptor.
    #[error("cannot send to `{}`: {cause}", topic.escape_debug())]
    Invalid {
        /// The topic.
        topic: TopicName,
        /// What is wrong.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },

    /// The record is over this client's limit or the topic's.
    #[error("cannot send {size} bytes to `{topic}`: {reason}")]
    TooLarge {
        /// The topic.
        topic: TopicName,
        /// The bytes in its key, value and headers.
        size: usize,
        /// Which limit it met.
        reason: String,
    },

    /// The topic does not exist, and the cluster did not create it.
    #[error("cannot send to `{topic}`: there is no such topic")]
    UnknownTopic {
        /// The topic.
        topic: TopicName,
    },

    /// The record or the partitioner named a partition that the topic lacks.
    #[error("cannot send to `{topic}`: it has no such partition")]
    UnknownPartition {
        /// The topic.
        topic: TopicName,
    },

    /// No broker confirmed the record within `delivery.timeout.ms`.
    #[error("no broker confirmed the send to `{topic}` within `delivery.timeout.ms`{}", doubt(*possibly_written))]
    TimedOut {
        /// The topic.
        topic: TopicName,
        /// Whether it may be in the log all the same.
        possibly_written: bool,
    },

    /// The broker refused the record, the producer failed, or the template was closed before the record was confirmed.
    #[error("cannot send to `{topic}`: {reason}{}", doubt(*possibly_written))]
    Failed {
        /// The topic.
        topic: TopicName,
        /// What happened.
        reason: String,
        /// Whether it may be in the log all the same.
        possibly_written: bool,
    },
}

impl SendError {
    /// Whether the record may be in the log although it was not confirmed, so that sending it again could repeat it.
    pub fn possibly_written(&self) -> bool {
        matches!(
            self,
            Self::TimedOut { possibly_written: true, .. } | Self::Failed { possibly_written: true, .. }
        )
    }

    pub(crate) fn over_topic_limit(topic: TopicName, size: usize) -> Self {
        Self::TooLarge {
            topic,
            size,
            reason: "the record is over the topic's `max.message.bytes`".to_owned(),
        }
    }

    pub(crate) fn invalid(topic: &str, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Invalid { topic: topic.into(), cause: cause.into().into() }
    }
}

fn doubt(possibly_written: bool) -> &'static str {
    if possibly_written { " (it may have been written)" } else { "" }
}
