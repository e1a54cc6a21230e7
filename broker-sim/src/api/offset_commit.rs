//! OffsetCommit: answers once the offsets are replicated. Version 10 names topics by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::group_support::code;
use super::{Call, Handler, text};

impl Handler for OffsetCommitRequest {
    async fn handle(self, call: &Call) -> OffsetCommitResponse {
        let (broker, version, metadata) = (&call.broker, call.version, call.broker.metadata());
        let find = |topic: &OffsetCommitRequestTopic, index: i32| {
            let found = match version {
                ..10 => metadata.topic(&topic.name).ok_or(ResponseError::UnknownTopicOrPartition)?,
                _ => metadata.topic_by_id(topic.topic_id).ok_or(ResponseError::UnknownTopicId)?,
            };
            metadata
                .partition(&found.name, index)
                .map(|_| found)
                .ok_or(ResponseError::UnknownTopicOrPartition)
        };

        // The coordinator sees only the partitions that exist.
        let mut known = self.clone();
        known.topics.retain_mut(|topic| {
            let mut partitions = std::mem::take(&mut topic.partitions);
            partitions.retain(|partition| find(topic, partition.partition_index).is_ok());
            let Some(Ok(found)) = partitions.first().map(|first| find(topic, first.partition_index)) else {
                return false;
            };
            (topic.name, topic.partitions) = (text(&found.name), partitions);
            true
        });
        let verdicts = match known.topics.is_empty() {
            true => Ok(Vec::new()),
            false => {
                let commit = broker
                    .groups
                    .write(broker, &self.group_id, move |groups, step| groups.commit(step, &known, version));
                commit.await.flatten()
            }
        };
        let mut verdicts = verdicts.map(Vec::into_iter);
        respond(&self, |topic, index| {
            find(topic, index)?;
            verdicts
                .as_mut()
                .map_err(|error| *error)?
                .next()
                .unwrap_or(Err(ResponseError::UnknownServerError))
        })
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> OffsetCommitResponse {
        respond(self, |_, _| Err(error))
    }
}

fn respond(
    request: &OffsetCommitRequest,
    mut verdict: impl FnMut(&OffsetCommitRequestTopic, i32) -> Result<(), ResponseError>,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().filter(|topic| !topic.partitions.is_empty()).map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(verdict(topic, partition.partition_index)))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
