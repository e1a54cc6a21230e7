//! ListPartitionReassignments: the reassignments in progress, for the named partitions or for all.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::admin_support::to_wire;
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::Topic;

impl Handler for ListPartitionReassignmentsRequest {
    async fn handle(self, cx: &RequestContext) -> ListPartitionReassignmentsResponse {
        if let Err(error) = cx.require(Operation::Describe, Resource::Cluster) {
            return self.refuse(cx.version, error);
        }
        let metadata = cx.broker.metadata();
        let topics = match &self.topics {
            None => metadata
                .topics()
                .filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32))
                .collect(),
            Some(topics) => topics
                .iter()
                .filter_map(|asked| {
                    ongoing(metadata.topic(&asked.name)?, asked.partition_indexes.iter().copied())
                })
                .collect(),
        };
        ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ListPartitionReassignmentsResponse {
        ListPartitionReassignmentsResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(error.to_string().into()))
    }
}

/// Returns `None` if none of these partitions is being reassigned.
fn ongoing(topic: &Topic, indexes: impl Iterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let moving = indexes
        .filter_map(|index| Some((index, topic.partition(index).filter(|state| state.is_reassigning())?)));
    let partitions = moving.map(|(index, state)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(to_wire(&state.replicas))
            .with_adding_replicas(to_wire(&state.adding))
            .with_removing_replicas(to_wire(&state.removing))
    });
    let partitions: Vec<_> = partitions.collect();
    (!partitions.is_empty())
        .then(|| OngoingTopicReassignment::default().with_name(text(&topic.name)).with_partitions(partitions))
}
