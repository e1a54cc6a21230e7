//! FindCoordinator: which broker leads a group's partition of `__consumer_offsets`, or a transactional id's
//! partition of `__transaction_state`.
//!
//! The first request creates the internal topic. From version 4 a request can have several keys.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use crate::error::ApiError;
use crate::shard::partition_for;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

impl Handler for FindCoordinatorRequest {
    async fn handle(self, cx: &RequestContext) -> FindCoordinatorResponse {
        respond(&self, cx.version, |key| find(cx, self.key_type, key))
    }

    fn refuse(&self, version: i16, error: ResponseError) -> FindCoordinatorResponse {
        respond(self, version, |_| Err(error.into()))
    }
}

fn find(cx: &RequestContext, key_type: i8, key: &str) -> Result<Coordinator, ApiError> {
    let (topic, resource) = match key_type {
        GROUP_KEY => (OFFSETS_TOPIC, Resource::Group(key)),
        TRANSACTION_KEY => (TRANSACTIONS_TOPIC, Resource::TransactionalId(key)),
        _ => {
            return Err(ApiError::new(
                ResponseError::InvalidRequest,
                "Only groups and transactions have coordinators.",
            ));
        }
    };
    cx.require(Operation::Describe, resource)
        .map_err(|error| ApiError::new(error, "You may not describe this key."))?;
    let unavailable = |api_error| ApiError { error: ResponseError::CoordinatorNotAvailable, ..api_error };
    cx.broker.ensure_internal_topic(topic).map_err(unavailable)?;
    let metadata = cx.broker.metadata();
    let coordinator = metadata.topic(topic).and_then(|Topic { partitions, .. }| {
        let leader = partitions[partition_for(key, partitions.len() as i32) as usize].leader?;
        let endpoint = metadata.address_of(leader, &cx.listener)?;
        let coordinator = Coordinator::default().with_node_id(leader.into());
        Some(coordinator.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
    });
    Ok(coordinator.ok_or(ResponseError::CoordinatorNotAvailable)?)
}

fn respond(
    request: &FindCoordinatorRequest,
    version: i16,
    find: impl Fn(&str) -> Result<Coordinator, ApiError>,
) -> FindCoordinatorResponse {
    let answer = |key: &StrBytes| {
        let nobody = |api_error: ApiError| {
            Coordinator::default()
                .with_node_id((-1).into())
                .with_port(-1)
                .with_error_code(api_error.error.code())
                .with_error_message(api_error.message.map(Into::into))
        };
        find(key).unwrap_or_else(nobody).with_key(key.clone())
    };
    if version >= 4 {
        return FindCoordinatorResponse::default()
            .with_coordinators(request.coordinator_keys.iter().map(answer).collect());
    }
    let found = answer(&request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(if found.error_code == 0 { Some(text("NONE")) } else { found.error_message })
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
