//! What the transaction APIs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProducerId;

use crate::shard::ProducerIdAndEpoch;

pub(super) fn producer(id: ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: id.0, epoch }
}

/// Before version `knows_fenced_from`, PRODUCER_FENCED is reported as INVALID_PRODUCER_EPOCH.
pub(super) fn for_version(error: ResponseError, version: i16, knows_fenced_from: i16) -> ResponseError {
    match error {
        ResponseError::ProducerFenced if version < knows_fenced_from => ResponseError::InvalidProducerEpoch,
        other => other,
    }
}
