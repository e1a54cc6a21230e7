//! What the APIs that read and write partitions have in common.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::Call;
use crate::acl::{Operation, Resource};
use crate::config::Endpoint;
use crate::controller::{Metadata, Topic};

/// The first version of Produce and of Fetch that names topics by id.
pub(super) const BY_ID_FROM: i16 = 13;
/// The isolation level that hides open transactions, and names the aborted ones.
pub(super) const READ_COMMITTED: i8 = 1;
/// The replica id of a consumer.
pub(super) const CONSUMER: i32 = -1;
/// The replica id of a tool that may look at followers, and past the high watermark.
pub(super) const DEBUGGER: i32 = -2;

pub(super) fn find_topic<'a>(
    metadata: &'a Metadata,
    version: i16,
    name: &str,
    id: Uuid,
) -> Result<&'a Topic, ResponseError> {
    match version {
        ..BY_ID_FROM => metadata.topic(name).ok_or(ResponseError::UnknownTopicOrPartition),
        _ => metadata.topic_by_id(id).ok_or(ResponseError::UnknownTopicId),
    }
}

/// A client that may not use a name does not learn whether a topic has it.
pub(super) fn find_allowed_topic<'a>(
    call: &Call,
    operation: Operation,
    metadata: &'a Metadata,
    name: &str,
    id: Uuid,
) -> Result<&'a Topic, ResponseError> {
    let found = find_topic(metadata, call.version, name, id);
    let name = if call.version < BY_ID_FROM { name } else { &found?.name };
    call.require(operation, Resource::Topic(name))?;
    found
}

/// The leader epoch that a client has given, if it knows one.
pub(super) fn known_epoch(epoch: i32) -> Option<i32> {
    (epoch != -1).then_some(epoch)
}

/// The leader and its epoch, for a client that has come to the wrong broker.
pub(super) fn current_leader(topic: &Topic, index: i32) -> (i32, i32) {
    topic.partition(index).map_or((-1, -1), |state| (state.leader.unwrap_or(-1), state.leader_epoch))
}

/// Where the client finds those of `leaders` that are alive, with their racks.
pub(super) fn leader_addresses<'a>(
    metadata: &'a Metadata,
    call: &'a Call,
    leaders: impl Iterator<Item = i32>,
) -> impl Iterator<Item = (i32, &'a Endpoint, Option<&'a str>)> {
    let leaders: std::collections::BTreeSet<_> = leaders.filter(|&id| id >= 0).collect();
    leaders.into_iter().filter_map(|id| {
        Some((id, metadata.address_of(id, &call.listener)?, metadata.brokers[&id].rack.as_deref()))
    })
}
