//! InitProducerId: gives an idempotent producer a new producer id, and a transactional producer the next
//! epoch of its id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::txn_support::{for_version, producer};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::shard::ProducerIdAndEpoch;
use crate::txn::InitProducer;

impl Handler for InitProducerIdRequest {
    async fn handle(self, cx: &RequestContext) -> InitProducerIdResponse {
        init(&self, cx).await.map_or_else(|error| self.refuse(cx.version, error), response)
    }

    fn refuse(&self, version: i16, error: ResponseError) -> InitProducerIdResponse {
        response(ProducerIdAndEpoch { id: -1, epoch: -1 })
            .with_error_code(for_version(error, version, 4).code())
    }
}

async fn init(
    request: &InitProducerIdRequest,
    cx: &RequestContext,
) -> Result<ProducerIdAndEpoch, ResponseError> {
    match &request.transactional_id {
        Some(id) => cx.require(Operation::Write, Resource::TransactionalId(id))?,
        None if cx.may_write_some_topic() => {}
        None => cx.require(Operation::IdempotentWrite, Resource::Cluster)?,
    }
    let current = match producer(request.producer_id, request.producer_epoch) {
        ProducerIdAndEpoch { id: -1, epoch: -1 } => None,
        ProducerIdAndEpoch { id: -1, .. } | ProducerIdAndEpoch { epoch: -1, .. } => {
            return Err(ResponseError::InvalidRequest);
        }
        current => Some(current),
    };
    let spare_id = cx.broker.next_producer_id().ok();
    let Some(id) = &request.transactional_id else {
        // Kafka returns this error while it waits for a block of producer ids. Clients retry.
        return spare_id
            .map(|id| ProducerIdAndEpoch { id, epoch: 0 })
            .ok_or(ResponseError::CoordinatorLoadInProgress);
    };
    let init = InitProducer { timeout_ms: request.transaction_timeout_ms, current, spare_id };
    cx.broker.update_transaction(id, move |transactions, step, id| transactions.init(step, id, init)).await
}

fn response(producer: ProducerIdAndEpoch) -> InitProducerIdResponse {
    InitProducerIdResponse::default().with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch)
}
