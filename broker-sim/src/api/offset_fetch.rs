//! OffsetFetch: a group's committed offsets. A partition with no commit gets offset -1 and no error.
//!
//! Version 8 takes many groups, and version 10 names topics by id. Older versions are served as a
//! version 8 request for one group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};

type FetchedOffsets = Result<Vec<OffsetFetchResponseTopics>, ResponseError>;

impl Handler for OffsetFetchRequest {
    async fn handle(self, cx: &RequestContext) -> OffsetFetchResponse {
        let mut answers = Vec::new();
        for group in groups(&self, cx.version) {
            answers.push(answer(&group, cx.version, fetch(cx, group.clone(), self.require_stable).await));
        }
        respond(answers, cx.version)
    }

    fn refuse(&self, version: i16, error: ResponseError) -> OffsetFetchResponse {
        respond(
            groups(self, version).iter().map(|group| answer(group, version, Err(error))).collect(),
            version,
        )
    }
}

fn groups(request: &OffsetFetchRequest, version: i16) -> Vec<OffsetFetchRequestGroup> {
    if version >= 8 {
        return request.groups.clone();
    }
    let topics = request.topics.as_ref().map(|topics| {
        let topics = topics.iter().cloned();
        topics
            .map(|t| {
                OffsetFetchRequestTopics::default()
                    .with_name(t.name)
                    .with_partition_indexes(t.partition_indexes)
            })
            .collect()
    });
    vec![OffsetFetchRequestGroup::default().with_group_id(request.group_id.clone()).with_topics(topics)]
}

async fn fetch(cx: &RequestContext, mut group: OffsetFetchRequestGroup, stable: bool) -> FetchedOffsets {
    let (broker, group_id) = (&cx.broker, group.group_id.clone());
    cx.require(Operation::Describe, Resource::Group(&group_id))?;
    let (metadata, mut refused) = (broker.metadata(), Vec::new());
    let admit = |topic: &mut OffsetFetchRequestTopics| {
        if cx.version >= 10 {
            topic.name =
                text(&metadata.topic_by_id(topic.topic_id).ok_or(ResponseError::UnknownTopicId)?.name);
        }
        cx.require(Operation::Describe, Resource::Topic(&topic.name))
    };
    if let Some(topics) = &mut group.topics {
        topics.retain_mut(|topic| {
            admit(topic).inspect_err(|error| refused.push(failed(topic, *error))).is_ok()
        });
    }
    let mut topics = if stable {
        let fetch = broker
            .groups
            .write(broker, &group_id, move |groups, step| groups.fetch_offsets(step.catalog, &group, true));
        // Clients treat COORDINATOR_NOT_AVAILABLE as fatal in this API, so Kafka returns NOT_COORDINATOR,
        // which makes them look the coordinator up again.
        fetch.await.map_err(|_| ResponseError::NotCoordinator)??
    } else {
        let fetch = broker
            .groups
            .read(broker, &group_id, move |groups, step| groups.fetch_offsets(step.catalog, &group, false));
        fetch.await.map_err(|_| ResponseError::NotCoordinator)??
    };
    // A request for all of the group's offsets can return topics that the client may not describe.
    topics.retain(|topic| cx.may(Operation::Describe, Resource::Topic(&topic.name)));
    topics.append(&mut refused);
    Ok(topics)
}

fn answer(
    group: &OffsetFetchRequestGroup,
    version: i16,
    fetched: FetchedOffsets,
) -> OffsetFetchResponseGroup {
    let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id.clone());
    match fetched {
        Ok(topics) => answer.with_topics(topics),
        Err(error) if version >= 2 => answer.with_error_code(error.code()),
        Err(error) => {
            answer.with_topics(group.topics.iter().flatten().map(|topic| failed(topic, error)).collect())
        }
    }
}

fn failed(topic: &OffsetFetchRequestTopics, error: ResponseError) -> OffsetFetchResponseTopics {
    let failed =
        OffsetFetchResponsePartitions::default().with_committed_offset(-1).with_error_code(error.code());
    OffsetFetchResponseTopics::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(
            topic.partition_indexes.iter().map(|index| failed.clone().with_partition_index(*index)).collect(),
        )
}

fn respond(mut groups: Vec<OffsetFetchResponseGroup>, version: i16) -> OffsetFetchResponse {
    let Some(group) = groups.pop_if(|_| version < 8) else {
        return OffsetFetchResponse::default().with_groups(groups);
    };
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(group.error_code).with_topics(topics.collect())
}
