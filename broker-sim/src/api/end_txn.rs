//! EndTxn: responds once the decision to commit or abort is replicated. The markers, which `read_committed`
//! consumers wait for, are written afterwards.
//!
//! Version 5, which gives the producer a new epoch with each transaction, is not served.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::txn_support::{for_version, producer};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};

impl Handler for EndTxnRequest {
    async fn handle(self, cx: &RequestContext) -> EndTxnResponse {
        let (producer, commit) = (producer(self.producer_id, self.producer_epoch), self.committed);
        let ended = async {
            cx.require(Operation::Write, Resource::TransactionalId(&self.transactional_id))?;
            cx.broker
                .update_transaction(&self.transactional_id, move |it, step, id| {
                    it.end(step, id, producer, commit)
                })
                .await
        };
        ended.await.map_or_else(|error| self.refuse(cx.version, error), |()| Default::default())
    }

    fn refuse(&self, version: i16, error: ResponseError) -> EndTxnResponse {
        EndTxnResponse::default().with_error_code(for_version(error, version, 2).code())
    }
}
