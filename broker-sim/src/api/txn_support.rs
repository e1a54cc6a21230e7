//! What the transaction APIs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProducerId;

use crate::shard::Producer;

pub(super) fn producer(id: ProducerId, epoch: i16) -> Producer {
    Producer { id: id.0, epoch }
}

/// Versions before `knows_fenced_from` say that a producer is fenced with an older error.
pub(super) fn for_version(error: ResponseError, version: i16, knows_fenced_from: i16) -> ResponseError {
    match error {
        ResponseError::ProducerFenced if version < knows_fenced_from => ResponseError::InvalidProducerEpoch,
        other => other,
    }
}
