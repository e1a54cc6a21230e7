//! LeaveGroup: removes one member or, from version 3, many.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::group_support::as_member;
use super::reply::code;
use super::{Handler, RequestContext};
use crate::group::MemberRef;

impl Handler for LeaveGroupRequest {
    async fn handle(self, cx: &RequestContext) -> LeaveGroupResponse {
        leave(&self, cx).await.unwrap_or_else(|error| self.refuse(cx.version, error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> LeaveGroupResponse {
        LeaveGroupResponse::default().with_error_code(error.code())
    }
}

async fn leave(
    request: &LeaveGroupRequest,
    cx: &RequestContext,
) -> Result<LeaveGroupResponse, ResponseError> {
    let (broker, group_id) = (&cx.broker, as_member(cx, &request.group_id)?);
    let members = match cx.version {
        ..3 => vec![MemberIdentity::default().with_member_id(request.member_id.clone())],
        _ => request.members.clone(),
    };
    let results = broker.groups.write(broker, &request.group_id, move |groups, step| {
        let leavers: Vec<_> =
            members.iter().map(|who| MemberRef::new(&who.member_id, &who.group_instance_id)).collect();
        groups.leave(step, &group_id, &leavers)
    });
    let results = results.await?;
    if cx.version < 3 {
        results[0]?;
    }
    let members = request.members.iter().zip(results).map(|(who, result)| {
        MemberResponse::default()
            .with_member_id(who.member_id.clone())
            .with_group_instance_id(who.group_instance_id.clone())
            .with_error_code(code(result))
    });
    Ok(LeaveGroupResponse::default().with_members(members.collect()))
}
