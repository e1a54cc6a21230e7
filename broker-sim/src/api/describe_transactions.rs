//! DescribeTransactions: each id's producer, state and partitions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionalId};

use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};

impl Handler for DescribeTransactionsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeTransactionsResponse {
        let mut states = Vec::new();
        for id in &self.transactional_ids {
            states.push(answer(id, describe(id, cx).await));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeTransactionsResponse {
        let states = self.transactional_ids.iter().map(|id| answer(id, Err(error)));
        DescribeTransactionsResponse::default().with_transaction_states(states.collect())
    }
}

async fn describe(id: &TransactionalId, cx: &RequestContext) -> Result<TransactionState, ResponseError> {
    cx.require(Operation::Describe, Resource::TransactionalId(id))?;
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let (broker, wanted) = (&cx.broker, id.clone());
    let mut state =
        broker.transactions.read(broker, id, move |transactions, _| transactions.describe(&wanted)).await??;
    state.topics.retain(|topic| cx.may(Operation::Describe, Resource::Topic(&topic.topic)));
    Ok(state)
}

fn answer(id: &TransactionalId, described: Result<TransactionState, ResponseError>) -> TransactionState {
    let refused = |error: ResponseError| TransactionState::default().with_error_code(error.code());
    described.unwrap_or_else(refused).with_transactional_id(id.clone())
}
