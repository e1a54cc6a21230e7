//! DescribeTopicPartitions: who leads and holds each partition, in pages and in order of topic name.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::admin_support::to_wire;
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::{Metadata, PartitionState, check_topic_name, is_internal};

impl Handler for DescribeTopicPartitionsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeTopicPartitionsResponse {
        let metadata = cx.broker.metadata();
        let names: BTreeSet<&str> = match self.topics.as_slice() {
            [] => metadata.topics().map(|topic| topic.name.as_str()).collect(),
            topics => topics.iter().map(|topic| topic.name.as_str()).collect(),
        };
        let (first_topic, first_index) = self
            .cursor
            .as_ref()
            .map_or(("", 0), |cursor| (cursor.topic_name.as_str(), cursor.partition_index));
        if first_index < 0 || self.cursor.is_some() && !self.topics.is_empty() && !names.contains(first_topic)
        {
            return self.refuse(cx.version, ResponseError::InvalidRequest);
        }
        let most = cx.broker.settings().long("max.request.partition.size.limit");
        let mut room = i64::from(self.response_partition_limit).clamp(1, most) as usize;

        let mut response = DescribeTopicPartitionsResponse::default();
        let (visible, hidden): (Vec<&str>, Vec<&str>) =
            names.range(first_topic..).partition(|name| cx.may(Operation::Describe, Resource::Topic(name)));
        for name in hidden.into_iter().filter(|_| !self.topics.is_empty()) {
            let error = ResponseError::TopicAuthorizationFailed;
            response.topics.push(topic_entry(name).with_is_internal(false).with_error_code(error.code()));
        }
        for name in visible {
            let resume_at =
                |index| Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index));
            if room == 0 {
                return response.with_next_cursor(resume_at(0));
            }
            let entry =
                topic_entry(name).with_topic_authorized_operations(cx.operations(Resource::Topic(name)));
            let Some(topic) = metadata.topic(name) else {
                let error = check_topic_name(name)
                    .map_or_else(Into::into, |()| ResponseError::UnknownTopicOrPartition);
                response.topics.push(entry.with_error_code(error.code()));
                continue;
            };
            let mut rest = topic.indexed().skip(if name == first_topic { first_index as usize } else { 0 });
            let page = rest.by_ref().take(room).map(|(index, state)| partition(index, state, &metadata, cx));
            let page: Vec<_> = page.collect();
            room -= page.len();
            response.topics.push(entry.with_topic_id(topic.id).with_partitions(page));
            if let Some((index, _)) = rest.next() {
                return response.with_next_cursor(resume_at(index));
            }
        }
        response
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeTopicPartitionsResponse {
        let topics = self.topics.iter().map(|topic| topic_entry(&topic.name).with_error_code(error.code()));
        DescribeTopicPartitionsResponse::default().with_topics(topics.collect())
    }
}

fn topic_entry(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(text(name)))
        .with_is_internal(is_internal(name))
}

fn partition(
    index: i32,
    state: &PartitionState,
    metadata: &Metadata,
    cx: &RequestContext,
) -> DescribeTopicPartitionsResponsePartition {
    let is_reachable = |id: &i32| metadata.address_of(*id, &cx.listener).is_some();
    let offline: Vec<_> = state.replicas.iter().copied().filter(|id| !is_reachable(id)).collect();
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(state.leader.filter(is_reachable).unwrap_or(-1).into())
        .with_leader_epoch(state.leader_epoch)
        .with_replica_nodes(to_wire(&state.replicas))
        .with_isr_nodes(to_wire(state.listed_isr()))
        .with_offline_replicas(to_wire(&offline))
        .with_eligible_leader_replicas(Some(to_wire(&state.listed_eligible())))
        .with_last_known_elr(Some(to_wire(state.last_known_leader())))
}
