//! InitProducerId: gives an idempotent producer an id that nobody has had before, and a transactional one
//! the next epoch of its id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::txn_support::{for_version, producer};
use super::{Call, Handler};
use crate::acl::{Operation, Resource};
use crate::shard::Producer;
use crate::txn::Init;

impl Handler for InitProducerIdRequest {
    async fn handle(self, call: &Call) -> InitProducerIdResponse {
        init(&self, call).await.map_or_else(|error| self.refuse(call.version, error), response)
    }

    fn refuse(&self, version: i16, error: ResponseError) -> InitProducerIdResponse {
        response(Producer { id: -1, epoch: -1 }).with_error_code(for_version(error, version, 4).code())
    }
}

async fn init(request: &InitProducerIdRequest, call: &Call) -> Result<Producer, ResponseError> {
    match &request.transactional_id {
        Some(id) => call.require(Operation::Write, Resource::TransactionalId(id))?,
        None if call.may_write_some_topic() => {}
        None => call.require(Operation::IdempotentWrite, Resource::Cluster)?,
    }
    let current = match producer(request.producer_id, request.producer_epoch) {
        Producer { id: -1, epoch: -1 } => None,
        Producer { id: -1, .. } | Producer { epoch: -1, .. } => return Err(ResponseError::InvalidRequest),
        current => Some(current),
    };
    let spare_id = call.broker.next_producer_id().ok();
    let Some(id) = &request.transactional_id else {
        // What Kafka says while it waits for a block of ids. Clients try again.
        return spare_id.map(|id| Producer { id, epoch: 0 }).ok_or(ResponseError::CoordinatorLoadInProgress);
    };
    let init = Init { timeout_ms: request.transaction_timeout_ms, current, spare_id };
    call.broker.transact(id, move |transactions, step, id| transactions.init(step, id, init)).await
}

fn response(producer: Producer) -> InitProducerIdResponse {
    InitProducerIdResponse::default().with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch)
}
