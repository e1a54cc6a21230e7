//! What the group APIs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;

use super::RequestContext;
use crate::acl::{Operation, Resource};
use crate::group::ClientInfo;

pub(super) fn client(cx: &RequestContext) -> ClientInfo {
    ClientInfo { id: cx.client_id.to_string(), host: format!("/{}", cx.peer.ip()) }
}

/// Refuses an empty group id. Only a group that just stores offsets may have one.
pub(super) fn named(group_id: &GroupId) -> Result<GroupId, ResponseError> {
    if group_id.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(group_id.clone()) }
}

/// Checks that the client may join the group, which needs `Read` on it and a group id that is not empty.
pub(super) fn as_member(cx: &RequestContext, group_id: &GroupId) -> Result<GroupId, ResponseError> {
    cx.require(Operation::Read, Resource::Group(group_id))?;
    named(group_id)
}
