//! AddPartitionsToTxn: adds all of its partitions to a transaction, or none.
//!
//! Versions 4 and 5 are for brokers. They take many transactions, and may only verify the partitions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction as Addition;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::reply::code;
use super::txn_support::{for_version, producer};
use super::{Call, Handler, text};
use crate::acl::{Operation, Resource};
use crate::controller::is_internal;
use crate::txn::Partitions;

type Verdict = Result<(), ResponseError>;

impl Handler for AddPartitionsToTxnRequest {
    async fn handle(self, call: &Call) -> AddPartitionsToTxnResponse {
        let allowed = match call.version {
            ..4 => {
                call.require(Operation::Write, Resource::TransactionalId(&self.v3_and_below_transactional_id))
            }
            _ => call.require(Operation::ClusterAction, Resource::Cluster),
        };
        if let Err(error) = allowed {
            return self.refuse(call.version, error);
        }
        let mut results = Vec::new();
        for addition in additions(&self, call.version) {
            let topics = add(&addition, call).await;
            results.push(
                AddPartitionsToTxnResult::default()
                    .with_transactional_id(addition.transactional_id)
                    .with_topic_results(topics),
            );
        }
        match results.pop_if(|_| call.version < 4) {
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

fn partitions(addition: &Addition) -> Partitions {
    let mut partitions = Partitions::new();
    for topic in addition.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        partitions.entry(topic.name.to_string()).or_default().extend(&topic.partitions);
    }
    partitions
}

async fn add(addition: &Addition, call: &Call) -> Vec<AddPartitionsToTxnTopicResult> {
    let (wanted, metadata) = (partitions(addition), call.broker.metadata());
    let check = |topic: &str, index| -> Verdict {
        if call.version < 4 && (is_internal(topic) || !call.may(Operation::Write, Resource::Topic(topic))) {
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
    let done = call.broker.transact(&addition.transactional_id, move |it, step, id| match only_verify {
        true => Ok(Some(results(&wanted, |topic, index| it.verify(id, producer, topic, index)))),
        false => it.add_partitions(step, id, producer, &wanted).map(|()| None),
    });
    match done.await {
        Ok(Some(verified)) => verified,
        outcome => echo(addition, outcome.map(drop).map_err(|error| for_version(error, call.version, 2))),
    }
}

/// A verdict for each partition, which is named once.
fn results(
    partitions: &Partitions,
    verdict: impl Fn(&str, i32) -> Verdict,
) -> Vec<AddPartitionsToTxnTopicResult> {
    partitions
        .iter()
        .map(|(topic, indexes)| topic_result(topic, indexes, |index| verdict(topic, index)))
        .collect()
}

/// One verdict for the partitions as they were asked for, repeats and all.
fn echo(addition: &Addition, verdict: Verdict) -> Vec<AddPartitionsToTxnTopicResult> {
    addition.topics.iter().map(|topic| topic_result(&topic.name, &topic.partitions, |_| verdict)).collect()
}

fn topic_result<'a>(
    topic: &str,
    indexes: impl IntoIterator<Item = &'a i32>,
    verdict: impl Fn(i32) -> Verdict,
) -> AddPartitionsToTxnTopicResult {
    let results = indexes.into_iter().map(|&index| {
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(code(verdict(index)))
    });
    AddPartitionsToTxnTopicResult::default()
        .with_name(text(topic))
        .with_results_by_partition(results.collect())
}
