//! ListTransactions: the ids that this broker coordinates, filtered by state and producer, by age
//! (version 1) and by a pattern (version 2).

use std::collections::{BTreeSet, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::strings::whole_match;
use crate::txn::{STATE_NAMES, TxnCoordinator, TxnListing};

impl Handler for ListTransactionsRequest {
    async fn handle(self, cx: &RequestContext) -> ListTransactionsResponse {
        list(&self, cx).await.unwrap_or_else(|error| self.refuse(cx.version, error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ListTransactionsResponse {
        ListTransactionsResponse::default().with_error_code(error.code())
    }
}

async fn list(
    request: &ListTransactionsRequest,
    cx: &RequestContext,
) -> Result<ListTransactionsResponse, ResponseError> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern =
        pattern.map(whole_match).transpose().map_err(|_| ResponseError::InvalidRegularExpression)?;
    let states: BTreeSet<&str> = request.state_filters.iter().map(|state| &**state).collect();
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let (broker, now) = (&cx.broker, cx.broker.clock.now_ms());
    let passes = |listed: &TxnListing| {
        (states.is_empty() || states.contains(listed.state))
            && (producers.is_empty() || producers.contains(&listed.producer.id))
            && (request.duration_filter < 0 || now - listed.started_at > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&listed.id))
            && cx.may(Operation::Describe, Resource::TransactionalId(&listed.id))
    };
    let listed = broker.transactions.read_all(broker, TxnCoordinator::list).await?;
    let listed = listed.into_iter().flatten().filter(passes).map(|listed| {
        TransactionState::default()
            .with_transactional_id(text(&listed.id))
            .with_producer_id(listed.producer.id.into())
            .with_transaction_state(listed.state.into())
    });
    let unknown = states.iter().filter(|state| !STATE_NAMES.contains(state)).map(|state| text(state));
    Ok(ListTransactionsResponse::default()
        .with_transaction_states(listed.collect())
        .with_unknown_state_filters(unknown.collect()))
}
