//! What the group APIs have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;

use super::Call;
use crate::group::Client;

/// Bits for Read, Delete, Describe, DescribeConfigs and AlterConfigs: all that can be done to a group.
pub(super) const GROUP_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

pub(super) fn client(call: &Call) -> Client {
    Client { id: call.client_id.to_string(), host: format!("/{}", call.peer.ip()) }
}

/// A group with members needs a name. One that only stores offsets does not.
pub(super) fn named(group_id: &GroupId) -> Result<GroupId, ResponseError> {
    if group_id.is_empty() { Err(ResponseError::InvalidGroupId) } else { Ok(group_id.clone()) }
}

pub(super) fn code(result: Result<(), ResponseError>) -> i16 {
    result.err().map_or(0, |error| error.code())
}
