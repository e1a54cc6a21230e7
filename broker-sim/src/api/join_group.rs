//! JoinGroup: the request is parked until the members of the next generation have joined.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::group_support::{as_member, client};
use super::{Handler, RequestContext};
use crate::group::{GroupReply, Join};

impl Handler for JoinGroupRequest {
    async fn handle(mut self, cx: &RequestContext) -> JoinGroupResponse {
        let (broker, version, client) = (&cx.broker, cx.version, client(cx));
        let group_id = match as_member(cx, &self.group_id) {
            Ok(group_id) => group_id,
            Err(error @ ResponseError::GroupAuthorizationFailed) => return error_response(version, error),
            Err(error) => return error_response(version, error).with_member_id(self.member_id),
        };
        if version == 0 {
            self.rebalance_timeout_ms = self.session_timeout_ms;
        }
        let reply = broker.groups.park(broker, &group_id, move |groups, step, request_id| {
            groups.join(step, &Join { request: &self, version, client: &client, request_id });
        });
        match reply.await {
            Ok(GroupReply::Join(response)) => for_version(response, version),
            other => error_response(version, other.err().unwrap_or(ResponseError::UnknownServerError)),
        }
    }

    fn refuse(&self, version: i16, error: ResponseError) -> JoinGroupResponse {
        error_response(version, error)
    }
}

fn error_response(version: i16, error: ResponseError) -> JoinGroupResponse {
    for_version(JoinGroupResponse::default().with_error_code(error.code()), version)
}

/// A missing protocol name is encoded as an empty string before version 7, and as null from then on.
fn for_version(mut response: JoinGroupResponse, version: i16) -> JoinGroupResponse {
    response.protocol_name.take_if(|name| version >= 7 && name.is_empty());
    response
}
