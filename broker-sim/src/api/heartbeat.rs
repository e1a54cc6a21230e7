//! Heartbeat: keeps a classic member's session alive, and tells it when to join again.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::group_support::as_member;
use super::reply::code;
use super::{Call, Handler};

impl Handler for HeartbeatRequest {
    async fn handle(self, call: &Call) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(code(heartbeat(self, call).await))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(error.code())
    }
}

async fn heartbeat(request: HeartbeatRequest, call: &Call) -> Result<(), ResponseError> {
    let (broker, group_id) = (&call.broker, as_member(call, &request.group_id)?);
    broker.groups.write(broker, &group_id, move |groups, step| groups.heartbeat(step, &request)).await?
}
