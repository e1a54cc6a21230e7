//! AddOffsetsToTxn: adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::txn_support::{for_version, producer};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::controller::OFFSETS_TOPIC;
use crate::shard::{Catalog, partition_for};

impl Handler for AddOffsetsToTxnRequest {
    async fn handle(self, cx: &RequestContext) -> AddOffsetsToTxnResponse {
        add(&self, cx).await.map_or_else(|error| self.refuse(cx.version, error), |()| Default::default())
    }

    fn refuse(&self, version: i16, error: ResponseError) -> AddOffsetsToTxnResponse {
        AddOffsetsToTxnResponse::default().with_error_code(for_version(error, version, 2).code())
    }
}

async fn add(request: &AddOffsetsToTxnRequest, cx: &RequestContext) -> Result<(), ResponseError> {
    cx.require(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
    cx.require(Operation::Read, Resource::Group(&request.group_id))?;
    let broker = &cx.broker;
    let offsets = broker
        .ensure_internal_topic(OFFSETS_TOPIC)
        .ok()
        .and_then(|()| broker.metadata().topic_metadata(OFFSETS_TOPIC));
    let index =
        partition_for(&request.group_id, offsets.ok_or(ResponseError::CoordinatorNotAvailable)?.partitions);
    let partitions = [(OFFSETS_TOPIC.to_owned(), [index].into())].into();
    let producer = producer(request.producer_id, request.producer_epoch);
    broker
        .update_transaction(&request.transactional_id, move |it, step, id| {
            it.add_partitions(step, id, producer, &partitions)
        })
        .await
}
