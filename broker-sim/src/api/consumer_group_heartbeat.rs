//! ConsumerGroupHeartbeat: membership under the consumer protocol (KIP-848).
//!
//! From version 1 the member makes up its own id, and may subscribe by regex.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::group_support::client;
use super::{Call, Handler};
use crate::acl::{Operation, Resource};
use crate::error::Refusal;

impl Handler for ConsumerGroupHeartbeatRequest {
    async fn handle(self, call: &Call) -> ConsumerGroupHeartbeatResponse {
        heartbeat(self, call).await.unwrap_or_else(refused)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ConsumerGroupHeartbeatResponse {
        refused(error.into())
    }
}

async fn heartbeat(
    request: ConsumerGroupHeartbeatRequest,
    call: &Call,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    call.require(Operation::Read, Resource::Group(&request.group_id))?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        call.require(Operation::Describe, Resource::Topic(topic))?;
    }
    if let Some(flaw) = flaw(&request, call.version) {
        return Err(Refusal::new(ResponseError::InvalidRequest, flaw));
    }
    let (broker, group_id, client) = (&call.broker, request.group_id.clone(), client(call));
    let mut hidden = BTreeSet::new();
    if broker.authorizer.is_some() {
        let metadata = broker.metadata();
        let names = metadata.topics().map(|topic| &topic.name);
        hidden.extend(names.filter(|name| !call.may(Operation::Describe, Resource::Topic(name))).cloned());
    }
    broker
        .groups
        .write(broker, &group_id, move |groups, step| {
            groups.consumer_heartbeat(step, &request, &client, &hidden)
        })
        .await?
}

fn flaw(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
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
    checks.into_iter().find_map(|(failed, flaw)| failed.then_some(flaw))
}

fn refused(refusal: Refusal) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(refusal.error.code())
        .with_error_message(refusal.message.map(Into::into))
}
