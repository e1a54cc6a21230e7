//! Sorts librdkafka's errors by what a listener should do about them.

use std::fmt;

use crate::client::rdkafka::ffi::{ErrorCode, ErrorKind};

/// An error from a consumer.
#[derive(Debug, Clone)]
pub(crate) struct ConsumerError {
    pub(crate) severity: Severity,
    pub(crate) message: String,
}

/// The gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// The client is finished, and its partitions belong to others.
    Evicted,
    /// It will not heal.
    Fatal,
    /// The group's members have no assignor in common.
    AssignorMismatch,
    /// The broker will not store this much commit metadata.
    MetadataTooLarge,
    Disconnected,
    MissingTopic,
    /// librdkafka tries again by itself.
    Retriable,
    /// The group has gone on to a generation that this member is not part of yet.
    OutOfGroup,
    Rebalancing,
}

impl ConsumerError {
    pub(super) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { severity: severity_of(code.kind()), message: code.message(message) }
    }

    /// For a call that returns nothing but a code.
    pub(super) fn check(code: ErrorCode) -> Result<(), Self> {
        if code.is_error() { Err(Self::new(code, "")) } else { Ok(()) }
    }
}

impl fmt::Display for ConsumerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

fn severity_of(code: ErrorKind) -> Severity {
    use ErrorKind::*;
    match code {
        Fatal | FencedInstanceId | UnreleasedInstanceId => Severity::Evicted,
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => Severity::Fatal,
        // librdkafka would skip a batch with a bad checksum, and fetch one that it cannot unpack for ever.
        BadMessage | BadCompression | NotImplemented | UnsupportedCompressionType => Severity::Fatal,
        InvalidGroupId | InvalidSessionTimeout | GroupMaxSizeReached | UnsupportedAssignor => Severity::Fatal,
        InconsistentGroupProtocol => Severity::AssignorMismatch,
        OffsetMetadataTooLarge => Severity::MetadataTooLarge,
        AllBrokersDown | BrokerTransportFailure | Resolve => Severity::Disconnected,
        UnknownTopic | UnknownPartition | UnknownTopicOrPartition | UnknownTopicId => Severity::MissingTopic,
        UnknownMemberId | IllegalGeneration | AssignmentLost | FencedMemberEpoch => Severity::OutOfGroup,
        RebalanceInProgress | StaleMemberEpoch => Severity::Rebalancing,
        _ => Severity::Retriable,
    }
}
