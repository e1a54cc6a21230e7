//! OffsetDelete: forgets offsets of topics to which the group is not subscribed.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::group_support::named;
use super::reply::code;
use super::{Call, Handler};
use crate::acl::{Operation, Resource};

impl Handler for OffsetDeleteRequest {
    async fn handle(self, call: &Call) -> OffsetDeleteResponse {
        delete(&self, call).await.unwrap_or_else(|error| self.refuse(call.version, error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> OffsetDeleteResponse {
        OffsetDeleteResponse::default().with_error_code(error.code())
    }
}

async fn delete(request: &OffsetDeleteRequest, call: &Call) -> Result<OffsetDeleteResponse, ResponseError> {
    call.require(Operation::Delete, Resource::Group(&request.group_id))?;
    let (broker, group_id, mut wanted) = (&call.broker, named(&request.group_id)?, request.topics.clone());
    let allowed: Vec<_> =
        wanted.iter().map(|topic| call.require(Operation::Read, Resource::Topic(&topic.name))).collect();
    let mut kept = allowed.iter();
    wanted.retain(|_| kept.next() == Some(&Ok(())));
    let verdicts = broker.groups.write(broker, &request.group_id, move |groups, step| {
        let partitions =
            wanted.iter().flat_map(|t| t.partitions.iter().map(|p| (t.name.as_str(), p.partition_index)));
        groups.delete_offsets(step, &group_id, &partitions.collect::<Vec<_>>())
    });
    let mut verdicts = verdicts.await??.into_iter();
    let topics = request.topics.iter().zip(allowed).map(|(topic, allowed)| {
        let partitions = topic.partitions.iter().map(|partition| {
            let verdict =
                allowed.and_then(|()| verdicts.next().unwrap_or(Err(ResponseError::UnknownServerError)));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(verdict))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Ok(OffsetDeleteResponse::default().with_topics(topics.collect()))
}
