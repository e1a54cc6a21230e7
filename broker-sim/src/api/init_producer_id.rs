//! InitProducerId: gives an idempotent producer an id that nobody has had before. Transactions are refused.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Call, Handler};

impl Handler for InitProducerIdRequest {
    async fn handle(self, call: &Call) -> InitProducerIdResponse {
        let is_half_given = (self.producer_id.0 == -1) != (self.producer_epoch == -1);
        if self.transactional_id.is_some() || is_half_given {
            return self.refuse(call.version, ResponseError::InvalidRequest);
        }
        match call.broker.next_producer_id() {
            Ok(id) => InitProducerIdResponse::default().with_producer_id(id.into()).with_producer_epoch(0),
            // What Kafka says while it waits for a block of ids. Clients try again.
            Err(_) => self.refuse(call.version, ResponseError::CoordinatorLoadInProgress),
        }
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default().with_error_code(error.code());
        response.with_producer_id((-1).into()).with_producer_epoch(-1)
    }
}
