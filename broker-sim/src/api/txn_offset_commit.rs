//! TxnOffsetCommit: an OffsetCommit whose offsets take effect when the producer's transaction commits.
//!
//! Version 5 and later, which add the group to the transaction implicitly, are not served.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::offset_commit::{CommitResults, commit_known_partitions};
use super::txn_support::producer;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::controller::OFFSETS_TOPIC;

impl Handler for TxnOffsetCommitRequest {
    async fn handle(self, cx: &RequestContext) -> TxnOffsetCommitResponse {
        if let Err(error) = cx.require(Operation::Write, Resource::TransactionalId(&self.transactional_id)) {
            return self.refuse(cx.version, error);
        }
        response(commit_known_partitions(&plain(&self), cx, false, |known| commit(&self, known, cx)).await)
    }

    fn refuse(&self, version: i16, error: ResponseError) -> TxnOffsetCommitResponse {
        response(plain(self).refuse(version, error))
    }
}

async fn commit(
    request: &TxnOffsetCommitRequest,
    known: OffsetCommitRequest,
    cx: &RequestContext,
) -> CommitResults {
    let (broker, group_id) = (&cx.broker, &request.group_id);
    let producer = producer(request.producer_id, request.producer_epoch);
    let guard = broker.groups.read(broker, group_id, move |groups, _| groups.guard(producer)).await?;
    let index = broker.groups.partition_for(broker, group_id)?;
    let verified = broker.verify_transaction(&request.transactional_id, producer, OFFSETS_TOPIC, index).await;
    verified.map_err(|error| match error {
        ResponseError::TransactionAbortable if cx.version < 4 => ResponseError::InvalidTxnState,
        // This error is about the transaction coordinator, but the client would apply it to the group
        // coordinator.
        ResponseError::NotCoordinator => ResponseError::CoordinatorNotAvailable,
        other => other,
    })?;
    broker
        .groups
        .write(broker, group_id, move |groups, step| {
            groups.commit_in_transaction(step, &known, producer, guard)
        })
        .await?
}

fn plain(request: &TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_committed_metadata(partition.committed_metadata.clone())
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id.clone())
        .with_member_id(request.member_id.clone())
        .with_group_instance_id(request.group_instance_id.clone())
        .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
        .with_topics(topics.collect())
}

fn response(plain: OffsetCommitResponse) -> TxnOffsetCommitResponse {
    let topics = plain.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(partition.error_code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
