//! AddPartitionsToTxn: adds all of its partitions to a transaction, or none.
//!
//! Versions 4 and 5 are for brokers. They carry several transactions, and can ask to verify partitions
//! without adding them.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction as Addition;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::reply::code;
use super::txn_support::{for_version, producer};
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::is_internal;
use crate::txn::TxnPartitions;

type AddResult = Result<(), ResponseError>;

impl Handler for AddPartitionsToTxnRequest {
    async fn handle(self, cx: &RequestContext) -> AddPartitionsToTxnResponse {
        let allowed = match cx.version {
            ..4 => {
                cx.require(Operation::Write, Resource::TransactionalId(&self.v3_and_below_transactional_id))
            }
            _ => cx.require(Operation::ClusterAction, Resource::Cluster),
        };
        if let Err(error) = allowed {
            return self.refuse(cx.version, error);
        }
        let mut results = Vec::new();
        for addition in additions(&self, cx.version) {
            let topics = add(&addition, cx).await;
            results.push(
                AddPartitionsToTxnResult::default()
                    .with_transactional_id(addition.transactional_id)
                    .with_topic_results(topics),
            );
        }
        match results.pop_if(|_| cx.version < 4) {
            Some(only) => {
                AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(only.topic_results)
            }
            None => AddPartitionsToTxnResponse::default().with_results_by_transaction(results),
        }
    }

    fn refuse(&self, version: i16, error: ResponseError) -> AddPartitionsToTxnResponse {
        let response = AddPartitionsToTxnResponse::default();
        match version {
            ..4 => {
                response.with_results_by_topic_v3_and_below(echo(&additions(self, version)[0], Err(error)))
            }
            _ => response.with_error_code(error.code()),
        }
    }
}

fn additions(request: &AddPartitionsToTxnRequest, version: i16) -> Vec<Addition> {
    if version >= 4 {
        return request.transactions.clone();
    }
    let addition = Addition::default()
        .with_transactional_id(request.v3_and_below_transactional_id.clone())
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics.clone());
    vec![addition]
}

fn partitions(addition: &Addition) -> TxnPartitions {
    let mut partitions = TxnPartitions::new();
    for topic in addition.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        partitions.entry(topic.name.to_string()).or_default().extend(&topic.partitions);
    }
    partitions
}

async fn add(addition: &Addition, cx: &RequestContext) -> Vec<AddPartitionsToTxnTopicResult> {
    let (wanted, metadata) = (partitions(addition), cx.broker.metadata());
    let check = |topic: &str, index| -> AddResult {
        if cx.version < 4 && (is_internal(topic) || !cx.may(Operation::Write, Resource::Topic(topic))) {
            return Err(ResponseError::TopicAuthorizationFailed);
        }
        metadata.partition(topic, index).map(drop).ok_or(ResponseError::UnknownTopicOrPartition)
    };
    if wanted.iter().any(|(topic, indexes)| indexes.iter().any(|index| check(topic, *index).is_err())) {
        return results(&wanted, |topic, index| {
            check(topic, index).and(Err(ResponseError::OperationNotAttempted))
        });
    }

    let (producer, only_verify) =
        (producer(addition.producer_id, addition.producer_epoch), addition.verify_only);
    let done =
        cx.broker.update_transaction(&addition.transactional_id, move |it, step, id| match only_verify {
            true => Ok(Some(results(&wanted, |topic, index| it.verify(id, producer, topic, index)))),
            false => it.add_partitions(step, id, producer, &wanted).map(|()| None),
        });
    match done.await {
        Ok(Some(verified)) => verified,
        outcome => echo(addition, outcome.map(drop).map_err(|error| for_version(error, cx.version, 2))),
    }
}

/// One result per distinct partition.
fn results(
    partitions: &TxnPartitions,
    outcome: impl Fn(&str, i32) -> AddResult,
) -> Vec<AddPartitionsToTxnTopicResult> {
    partitions
        .iter()
        .map(|(topic, indexes)| topic_result(topic, indexes, |index| outcome(topic, index)))
        .collect()
}

/// Gives the same result to every partition entry of the request, including duplicates.
fn echo(addition: &Addition, outcome: AddResult) -> Vec<AddPartitionsToTxnTopicResult> {
    addition.topics.iter().map(|topic| topic_result(&topic.name, &topic.partitions, |_| outcome)).collect()
}

fn topic_result<'a>(
    topic: &str,
    indexes: impl IntoIterator<Item = &'a i32>,
    outcome: impl Fn(i32) -> AddResult,
) -> AddPartitionsToTxnTopicResult {
    let results = indexes.into_iter().map(|&index| {
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(code(outcome(index)))
    });
    AddPartitionsToTxnTopicResult::default()
        .with_name(text(topic))
        .with_results_by_partition(results.collect())
}
