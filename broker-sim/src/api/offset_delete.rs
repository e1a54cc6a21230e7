//! OffsetDelete: deletes a group's offsets for topics to which it is not subscribed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::group_support::named;
use super::reply::code;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};

impl Handler for OffsetDeleteRequest {
    async fn handle(self, cx: &RequestContext) -> OffsetDeleteResponse {
        delete(&self, cx).await.unwrap_or_else(|error| self.refuse(cx.version, error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> OffsetDeleteResponse {
        OffsetDeleteResponse::default().with_error_code(error.code())
    }
}

async fn delete(
    request: &OffsetDeleteRequest,
    cx: &RequestContext,
) -> Result<OffsetDeleteResponse, ResponseError> {
    cx.require(Operation::Delete, Resource::Group(&request.group_id))?;
    let (broker, group_id, mut wanted) = (&cx.broker, named(&request.group_id)?, request.topics.clone());
    let allowed: Vec<_> =
        wanted.iter().map(|topic| cx.require(Operation::Read, Resource::Topic(&topic.name))).collect();
    let mut kept = allowed.iter();
    wanted.retain(|_| kept.next() == Some(&Ok(())));
    let outcomes = broker.groups.write(broker, &request.group_id, move |groups, step| {
        let partitions =
            wanted.iter().flat_map(|t| t.partitions.iter().map(|p| (t.name.as_str(), p.partition_index)));
        groups.delete_offsets(step, &group_id, &partitions.collect::<Vec<_>>())
    });
    let mut outcomes = outcomes.await??.into_iter();
    let topics = request.topics.iter().zip(allowed).map(|(topic, allowed)| {
        let partitions = topic.partitions.iter().map(|partition| {
            let outcome =
                allowed.and_then(|()| outcomes.next().unwrap_or(Err(ResponseError::UnknownServerError)));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Ok(OffsetDeleteResponse::default().with_topics(topics.collect()))
}
