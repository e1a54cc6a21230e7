//! Heartbeat: keeps a classic member's session alive, and tells it when to join again.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::group_support::as_member;
use super::reply::code;
use super::{Handler, RequestContext};

impl Handler for HeartbeatRequest {
    async fn handle(self, cx: &RequestContext) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(code(heartbeat(self, cx).await))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(error.code())
    }
}

async fn heartbeat(request: HeartbeatRequest, cx: &RequestContext) -> Result<(), ResponseError> {
    let (broker, group_id) = (&cx.broker, as_member(cx, &request.group_id)?);
    broker.groups.write(broker, &group_id, move |groups, step| groups.heartbeat(step, &request)).await?
}
