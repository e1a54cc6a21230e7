//! What the group APIs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;

use super::Call;
use crate::acl::{Operation, Resource};
use crate::group::Client;

pub(super) fn client(call: &Call) -> Client {
    Client { id: call.client_id.to_string(), host: format!("/{}", call.peer.ip()) }
}

/// A group with members needs a name. One that only stores offsets does not.
pub(super) fn named(group_id: &GroupId) -> Result<GroupId, ResponseError> {
    if group_id.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(group_id.clone()) }
}

/// Members need the right to read their group.
pub(super) fn as_member(call: &Call, group_id: &GroupId) -> Result<GroupId, ResponseError> {
    call.require(Operation::Read, Resource::Group(group_id))?;
    named(group_id)
}
