//! AlterPartitionReassignments: starts to move partitions to other brokers, or cancels a move.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::admin_support::{from_wire, status};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::error::ApiError;

impl Handler for AlterPartitionReassignmentsRequest {
    async fn handle(self, cx: &RequestContext) -> AlterPartitionReassignmentsResponse {
        if let Err(error) = cx.require(Operation::Alter, Resource::Cluster) {
            return self.refuse(cx.version, error);
        }
        let may_change_size = self.allow_replication_factor_change;
        let altered = cx.broker.control(|controller| {
            respond(&self, |topic, asked| match &asked.replicas {
                Some(target) => {
                    controller.reassign(topic, asked.partition_index, &from_wire(target), may_change_size)
                }
                None => controller.cancel_reassignment(topic, asked.partition_index),
            })
        });
        altered.unwrap_or_else(|api_error| self.refuse(cx.version, api_error.error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> AlterPartitionReassignmentsResponse {
        let message = Some(error.to_string().into());
        respond(self, |_, _| Err(error.into())).with_error_code(error.code()).with_error_message(message)
    }
}

fn respond(
    request: &AlterPartitionReassignmentsRequest,
    mut alter: impl FnMut(&str, &ReassignablePartition) -> Result<(), ApiError>,
) -> AlterPartitionReassignmentsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let (code, message) = status(&alter(&topic.name, asked));
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None)
        .with_responses(topics.collect())
}
