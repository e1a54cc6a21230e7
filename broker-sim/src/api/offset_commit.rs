//! OffsetCommit: answers once the offsets are replicated. Version 10 names topics by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::reply::code;
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};

/// The coordinator's result for each partition that it was given, or one error for all of them.
pub(super) type CommitResults = Result<Vec<Result<(), ResponseError>>, ResponseError>;

impl Handler for OffsetCommitRequest {
    async fn handle(self, cx: &RequestContext) -> OffsetCommitResponse {
        let (broker, version, group_id) = (&cx.broker, cx.version, &self.group_id);
        let commit = |known| async move {
            broker
                .groups
                .write(broker, group_id, move |groups, step| groups.commit(step, &known, version))
                .await?
        };
        commit_known_partitions(&self, cx, version >= 10, commit).await
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> OffsetCommitResponse {
        respond(self, |_, _| Err(error))
    }
}

/// Calls `commit` with the request's partitions that exist and that the client may read. Topic ids are
/// resolved to names first.
pub(super) async fn commit_known_partitions<F: Future<Output = CommitResults>>(
    request: &OffsetCommitRequest,
    cx: &RequestContext,
    has_topic_ids: bool,
    commit: impl FnOnce(OffsetCommitRequest) -> F,
) -> OffsetCommitResponse {
    if let Err(error) = cx.require(Operation::Read, Resource::Group(&request.group_id)) {
        return respond(request, |_, _| Err(error));
    }
    let metadata = cx.broker.metadata();
    let find = |topic: &OffsetCommitRequestTopic, index: i32| {
        let name: &str = match has_topic_ids {
            true => &metadata.topic_by_id(topic.topic_id).ok_or(ResponseError::UnknownTopicId)?.name,
            false => &topic.name,
        };
        cx.require(Operation::Read, Resource::Topic(name))?;
        let found = metadata.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
        found.partition(index).map(|_| found).ok_or(ResponseError::UnknownTopicOrPartition)
    };

    let mut known = request.clone();
    known.topics.retain_mut(|topic| {
        let mut partitions = std::mem::take(&mut topic.partitions);
        partitions.retain(|partition| find(topic, partition.partition_index).is_ok());
        let Some(Ok(found)) = partitions.first().map(|first| find(topic, first.partition_index)) else {
            return false;
        };
        (topic.name, topic.partitions) = (text(&found.name), partitions);
        true
    });
    let outcomes = if known.topics.is_empty() { Ok(Vec::new()) } else { commit(known).await };
    let mut outcomes = outcomes.map(Vec::into_iter);
    respond(request, |topic, index| {
        find(topic, index)?;
        outcomes.as_mut().map_err(|error| *error)?.next().unwrap_or(Err(ResponseError::UnknownServerError))
    })
}

fn respond(
    request: &OffsetCommitRequest,
    mut outcome: impl FnMut(&OffsetCommitRequestTopic, i32) -> Result<(), ResponseError>,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().filter(|topic| !topic.partitions.is_empty()).map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(outcome(topic, partition.partition_index)))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
