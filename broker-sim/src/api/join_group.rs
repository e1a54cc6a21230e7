//! JoinGroup: parks until the group has gathered the members of its next generation.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::group_support::{as_member, client};
use super::{Call, Handler};
use crate::group::{Join, Reply};

impl Handler for JoinGroupRequest {
    async fn handle(mut self, call: &Call) -> JoinGroupResponse {
        let (broker, version, client) = (&call.broker, call.version, client(call));
        let group_id = match as_member(call, &self.group_id) {
            Ok(group_id) => group_id,
            Err(error @ ResponseError::GroupAuthorizationFailed) => return refusal(version, error),
            Err(error) => return refusal(version, error).with_member_id(self.member_id),
        };
        if version == 0 {
            self.rebalance_timeout_ms = self.session_timeout_ms;
        }
        let reply = broker.groups.park(broker, &group_id, move |groups, step, ticket| {
            groups.join(step, &Join { request: &self, version, client: &client, ticket });
        });
        match reply.await {
            Ok(Reply::Join(response)) => for_version(response, version),
            other => refusal(version, other.err().unwrap_or(ResponseError::UnknownServerError)),
        }
    }

    fn refuse(&self, version: i16, error: ResponseError) -> JoinGroupResponse {
        refusal(version, error)
    }
}

fn refusal(version: i16, error: ResponseError) -> JoinGroupResponse {
    for_version(JoinGroupResponse::default().with_error_code(error.code()), version)
}

/// No protocol is an empty name before version 7, and null from then on.
fn for_version(mut response: JoinGroupResponse, version: i16) -> JoinGroupResponse {
    response.protocol_name.take_if(|name| version >= 7 && name.is_empty());
    response
}
