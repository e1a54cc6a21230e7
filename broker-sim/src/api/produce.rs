//! Produce: appends one batch to each partition. With `acks=all` it parks until the ISR has them.
//!
//! With `acks=0` there is no reply, and an error closes the connection, which makes the client look again.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tokio::time::{Instant, timeout_at};

use super::partition_support::{current_leader, find_topic, leader_addresses};
use super::{Api, Call, Outcome, text};
use crate::batch::{self, Header, Rejection};
use crate::broker::{Partition, Written};
use crate::clock::duration;
use crate::controller::Topic;
use crate::error::Refusal;

const ACKS_ALL: i16 = -1;

impl Api for ProduceRequest {
    async fn serve(self, call: &Call) -> Outcome {
        if !(ACKS_ALL..=1).contains(&self.acks) {
            return self.fail(call.version, ResponseError::InvalidRequiredAcks);
        }
        if self.transactional_id.is_none() && has_transactional_batch(&self) {
            return self.fail(call.version, ResponseError::TransactionalIdAuthorizationFailed);
        }
        let (metadata, acks) = (call.broker.metadata(), self.acks);
        let mut writes = Vec::new();
        for data in &self.topic_data {
            let topic = find_topic(&metadata, call.version, &data.name, data.topic_id);
            writes.extend(data.partition_data.iter().map(|data| append(call, topic, data, acks == ACKS_ALL)));
        }
        let deadline = Instant::now() + duration(self.timeout_ms);
        let mut answers = Vec::with_capacity(writes.len());
        for write in writes {
            answers.push(match write {
                Ok((partition, written)) if acks == ACKS_ALL => {
                    let replicated = timeout_at(deadline, partition.replicated(&written)).await;
                    success(&written, replicated.unwrap_or(Err(ResponseError::RequestTimedOut)).err())
                }
                Ok((_, written)) => success(&written, None),
                Err(answer) => *answer,
            });
        }
        let mut response = respond(&self, answers.into_iter());
        if call.version >= 10 {
            point_to_leaders(&mut response, call);
        }
        finish(&response, acks, call.version)
    }

    fn fail(&self, version: i16, error: ResponseError) -> Outcome {
        let answers = std::iter::repeat(failure(Refusal::from(error).into(), version));
        finish(&respond(self, answers), self.acks, version)
    }
}

fn has_transactional_batch(request: &ProduceRequest) -> bool {
    let records =
        request.topic_data.iter().flat_map(|topic| &topic.partition_data).flat_map(|data| &data.records);
    records.filter_map(|records| Header::parse(records).ok()).any(|header| header.is_transactional())
}

/// Fails with the partition's answer.
fn append(
    call: &Call,
    topic: Result<&Topic, ResponseError>,
    data: &PartitionProduceData,
    acks_all: bool,
) -> Result<(Arc<Partition>, Written), Box<PartitionProduceResponse>> {
    let partition =
        find_partition(call, topic, data.index).map_err(|refusal| failure(refusal.into(), call.version))?;
    let records = data.records.clone().unwrap_or_default();
    let write = || -> Result<Written, Rejection> {
        let rules = partition.look(|replica, log| replica.check_append(acks_all).map(|_| log.config().batch));
        let batch = batch::validate(
            &records,
            call.version,
            &rules.map_err(Refusal::from)?,
            call.broker.clock.now_ms(),
        )?;
        Ok(partition.append(batch, None, acks_all)?)
    };
    let written = write().map_err(|rejection| {
        let start_offset =
            if tells_start_offset(rejection.refusal.error, &records) { partition.start_offset() } else { -1 };
        failure(rejection, call.version).with_log_start_offset(start_offset)
    })?;
    Ok((partition, written))
}

fn find_partition(
    call: &Call,
    topic: Result<&Topic, ResponseError>,
    index: i32,
) -> Result<Arc<Partition>, Refusal> {
    let topic = topic?;
    if topic.is_internal() && topic.partition(index).is_some() {
        let message = format!("Clients may not write to the internal topic {}.", topic.name);
        return Err(Refusal::new(ResponseError::InvalidTopicException, message));
    }
    Ok(call.broker.partition_of(topic, index)?)
}

/// Kafka gives the log's start with a refusal, by which a producer can tell that retention took its records.
/// It does not where the fault is in the broker, or in the batch's frame, size or checksum.
fn tells_start_offset(error: ResponseError, records: &[u8]) -> bool {
    use ResponseError::*;
    let is_of_the_broker = matches!(error, NotLeaderOrFollower | KafkaStorageError);
    let is_of_the_bytes =
        matches!(error, CorruptMessage | MessageTooLarge | RecordListTooLarge | UnsupportedCompressionType);
    !is_of_the_broker && !is_of_the_bytes && batch::batches(records).flatten().take(2).count() == 1
}

/// The batch is in the leader's log, whether or not it was then replicated.
fn success(written: &Written, error: Option<ResponseError>) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_base_offset(written.appended.base_offset)
        .with_log_append_time_ms(written.appended.log_append_time.unwrap_or(-1))
        .with_log_start_offset(written.log_start_offset)
}

fn failure(Rejection { refusal, record_errors }: Rejection, version: i16) -> PartitionProduceResponse {
    let error = match refusal.error {
        ResponseError::KafkaStorageError if version < 4 => ResponseError::NotLeaderOrFollower,
        error => error,
    };
    let record_errors = record_errors.into_iter().map(|(index, message)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(message.into()))
    });
    PartitionProduceResponse::default()
        .with_error_code(error.code())
        .with_base_offset(-1)
        .with_record_errors(record_errors.collect())
        .with_error_message(refusal.message.map(Into::into))
}

/// `answers` has one for each partition, in the order of the request.
fn respond(
    request: &ProduceRequest,
    mut answers: impl Iterator<Item = PartitionProduceResponse>,
) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter().zip(&mut answers);
        TopicProduceResponse::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partition_responses(
                partitions.map(|(data, answer)| answer.with_index(data.index)).collect(),
            )
    });
    ProduceResponse::default()
        .with_responses(topics.filter(|topic| !topic.partition_responses.is_empty()).collect())
}

fn point_to_leaders(response: &mut ProduceResponse, call: &Call) {
    let (metadata, mut leaders) = (call.broker.metadata(), Vec::new());
    for answers in &mut response.responses {
        for answer in &mut answers.partition_responses {
            if answer.error_code == ResponseError::NotLeaderOrFollower.code()
                && let Ok(topic) = find_topic(&metadata, call.version, &answers.name, answers.topic_id)
            {
                let (leader, epoch) = current_leader(topic, answer.index);
                answer.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
                leaders.push(leader);
            }
        }
    }
    let addresses = leader_addresses(&metadata, call, leaders.into_iter()).map(|(id, endpoint, rack)| {
        let node = NodeEndpoint::default().with_node_id(id.into()).with_rack(rack.map(text));
        node.with_host(text(&endpoint.host)).with_port(endpoint.port.into())
    });
    response.node_endpoints = addresses.collect();
}

fn finish(response: &ProduceResponse, acks: i16, version: i16) -> Outcome {
    if acks != 0 {
        return Outcome::reply(response, version);
    }
    let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    match answers.find_map(|answer| ResponseError::try_from_code(answer.error_code)) {
        Some(error) => Outcome::Close(format!("a write with acks=0 failed with {error}")),
        None => Outcome::Silence,
    }
}
