//! SyncGroup: the request is parked until the leader's assignment is stored, and then returns the member's
//! assignment.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::group_support::as_member;
use super::{Handler, RequestContext};
use crate::group::GroupReply;

impl Handler for SyncGroupRequest {
    async fn handle(self, cx: &RequestContext) -> SyncGroupResponse {
        sync(self, cx).await.unwrap_or_else(error_response)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> SyncGroupResponse {
        error_response(error)
    }
}

async fn sync(request: SyncGroupRequest, cx: &RequestContext) -> Result<SyncGroupResponse, ResponseError> {
    if cx.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    let (broker, group_id) = (&cx.broker, as_member(cx, &request.group_id)?);
    match broker
        .groups
        .park(broker, &group_id, move |groups, step, request_id| groups.sync(step, &request, request_id))
        .await?
    {
        GroupReply::Sync(response) => Ok(response),
        GroupReply::Join(_) => Err(ResponseError::UnknownServerError),
    }
}

fn error_response(error: ResponseError) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}
