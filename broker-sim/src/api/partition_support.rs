//! What the APIs that read and write partitions have in common.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::RequestContext;
use crate::acl::{Operation, Resource};
use crate::config::Endpoint;
use crate::controller::{Metadata, Topic};

/// The first version of Produce and of Fetch that names topics by id.
pub(super) const BY_ID_FROM: i16 = 13;
/// The isolation level at which a fetch stops before open transactions, and lists the aborted ones.
pub(super) const READ_COMMITTED: i8 = 1;
/// The replica id of a consumer.
pub(super) const CONSUMER_REPLICA_ID: i32 = -1;
/// The replica id of a debugging tool, which may read from followers and past the high watermark.
pub(super) const DEBUGGING_REPLICA_ID: i32 = -2;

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

/// Finds a topic and checks access to it. A client that is denied access to a name does not learn whether the
/// topic exists.
pub(super) fn find_allowed_topic<'a>(
    cx: &RequestContext,
    operation: Operation,
    metadata: &'a Metadata,
    name: &str,
    id: Uuid,
) -> Result<&'a Topic, ResponseError> {
    let found = find_topic(metadata, cx.version, name, id);
    let name = if cx.version < BY_ID_FROM { name } else { &found?.name };
    cx.require(operation, Resource::Topic(name))?;
    found
}

/// Converts the leader epoch in a request, where -1 means that the client does not know it.
pub(super) fn known_epoch(epoch: i32) -> Option<i32> {
    (epoch != -1).then_some(epoch)
}

/// The current leader and leader epoch, for a client that sent its request to the wrong broker.
pub(super) fn current_leader(topic: &Topic, index: i32) -> (i32, i32) {
    topic.partition(index).map_or((-1, -1), |state| (state.leader.unwrap_or(-1), state.leader_epoch))
}

/// The advertised address and rack of each live broker in `leaders`, on the client's listener.
pub(super) fn leader_addresses<'a>(
    metadata: &'a Metadata,
    cx: &'a RequestContext,
    leaders: impl Iterator<Item = i32>,
) -> impl Iterator<Item = (i32, &'a Endpoint, Option<&'a str>)> {
    let leaders: std::collections::BTreeSet<_> = leaders.filter(|&id| id >= 0).collect();
    leaders.into_iter().filter_map(|id| {
        Some((id, metadata.address_of(id, &cx.listener)?, metadata.brokers[&id].rack.as_deref()))
    })
}
