//! Sorts librdkafka's errors by what a listener should do about them.

use crate::client::consumer::{ConsumerError, Severity};
use crate::client::rdkafka::ffi::{ErrorCode, ErrorKind};

impl ConsumerError {
    pub(super) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { severity: severity_of(code.kind()), message: code.message(message) }
    }

    /// For a call that returns nothing but a code.
    pub(super) fn check(code: ErrorCode) -> Result<(), Self> {
        code.result().map_err(|code| Self::new(code, ""))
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
