//! FindCoordinator: which broker leads a group's partition of `__consumer_offsets`.
//!
//! The first request creates that topic. Version 4 takes many keys. Only groups have coordinators.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Call, Handler, text};
use crate::controller::OFFSETS_TOPIC;
use crate::error::Refusal;
use crate::shard::partition_for;

const GROUP_KEY: i8 = 0;

impl Handler for FindCoordinatorRequest {
    async fn handle(self, call: &Call) -> FindCoordinatorResponse {
        let ready = match self.key_type {
            GROUP_KEY => call
                .broker
                .ensure_internal_topic(OFFSETS_TOPIC)
                .map_err(|refusal| Refusal { error: ResponseError::CoordinatorNotAvailable, ..refusal }),
            _ => Err(Refusal::new(
                ResponseError::InvalidRequest,
                "broker-sim coordinates consumer groups only.",
            )),
        };
        let metadata = call.broker.metadata();
        let find = |key: &str| {
            let partitions = &metadata.topic(OFFSETS_TOPIC)?.partitions;
            let leader = partitions[partition_for(key, partitions.len() as i32) as usize].leader?;
            let endpoint =
                metadata.brokers.get(&leader).filter(|broker| broker.alive)?.endpoint(&call.listener)?;
            let coordinator = Coordinator::default().with_node_id(leader.into());
            Some(coordinator.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
        };
        respond(&self, call.version, |key| {
            ready.clone()?;
            find(key).ok_or(ResponseError::CoordinatorNotAvailable.into())
        })
    }

    fn refuse(&self, version: i16, error: ResponseError) -> FindCoordinatorResponse {
        respond(self, version, |_| Err(error.into()))
    }
}

fn respond(
    request: &FindCoordinatorRequest,
    version: i16,
    find: impl Fn(&str) -> Result<Coordinator, Refusal>,
) -> FindCoordinatorResponse {
    let answer = |key: &StrBytes| {
        let nobody = |refusal: Refusal| {
            Coordinator::default()
                .with_node_id((-1).into())
                .with_port(-1)
                .with_error_code(refusal.error.code())
                .with_error_message(refusal.message.map(Into::into))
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
