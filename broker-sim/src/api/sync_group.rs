//! SyncGroup: parks until the leader's assignment is stored, then gives the member its share.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::group_support::as_member;
use super::{Call, Handler};
use crate::group::Reply;

impl Handler for SyncGroupRequest {
    async fn handle(self, call: &Call) -> SyncGroupResponse {
        sync(self, call).await.unwrap_or_else(refusal)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> SyncGroupResponse {
        refusal(error)
    }
}

async fn sync(request: SyncGroupRequest, call: &Call) -> Result<SyncGroupResponse, ResponseError> {
    if call.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ResponseError::InconsistentGroupProtocol);
    }
    let (broker, group_id) = (&call.broker, as_member(call, &request.group_id)?);
    match broker
        .groups
        .park(broker, &group_id, move |groups, step, ticket| groups.sync(step, &request, ticket))
        .await?
    {
        Reply::Sync(response) => Ok(response),
        Reply::Join(_) => Err(ResponseError::UnknownServerError),
    }
}

fn refusal(error: ResponseError) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}
