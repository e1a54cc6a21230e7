//! ConsumerGroupHeartbeat: membership under the consumer protocol (KIP-848).
//!
//! From version 1 the member generates its own id, and may subscribe by regex.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::group_support::client;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::error::ApiError;

impl Handler for ConsumerGroupHeartbeatRequest {
    async fn handle(self, cx: &RequestContext) -> ConsumerGroupHeartbeatResponse {
        heartbeat(self, cx).await.unwrap_or_else(refused)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ConsumerGroupHeartbeatResponse {
        refused(error.into())
    }
}

async fn heartbeat(
    request: ConsumerGroupHeartbeatRequest,
    cx: &RequestContext,
) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
    cx.require(Operation::Read, Resource::Group(&request.group_id))?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        cx.require(Operation::Describe, Resource::Topic(topic))?;
    }
    if let Some(validation_error) = validation_error(&request, cx.version) {
        return Err(ApiError::new(ResponseError::InvalidRequest, validation_error));
    }
    let (broker, group_id, client) = (&cx.broker, request.group_id.clone(), client(cx));
    let mut hidden = BTreeSet::new();
    if broker.authorizer.is_some() {
        let metadata = broker.metadata();
        let names = metadata.topics().map(|topic| &topic.name);
        hidden.extend(names.filter(|name| !cx.may(Operation::Describe, Resource::Topic(name))).cloned());
    }
    broker
        .groups
        .write(broker, &group_id, move |groups, step| {
            groups.consumer_heartbeat(step, &request, &client, &hidden)
        })
        .await?
}

fn validation_error(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let blank = |field: &str| field.trim().is_empty();
    let (epoch, joining) = (request.member_epoch, request.member_epoch == 0);
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let checks = [
        (blank(&request.member_id) && (version >= 1 || !joining), "The member id is empty."),
        (blank(&request.group_id), "The group id is empty."),
        (request.instance_id.as_deref().is_some_and(blank), "The instance id is empty."),
        (request.rack_id.as_deref().is_some_and(blank), "The rack id is empty."),
        (joining && request.rebalance_timeout_ms == -1, "A member that joins must give a rebalance timeout."),
        (joining && !owns_nothing, "A member that joins must give an empty list of owned partitions."),
        (joining && !subscribes, "A member that joins must give topic names or a regex."),
        (epoch == -2 && request.instance_id.is_none(), "Only a static member may leave with epoch -2."),
        (epoch < -2, "The member epoch is below -2."),
    ];
    checks.into_iter().find_map(|(failed, validation_error)| failed.then_some(validation_error))
}

fn refused(api_error: ApiError) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(api_error.error.code())
        .with_error_message(api_error.message.map(Into::into))
}
