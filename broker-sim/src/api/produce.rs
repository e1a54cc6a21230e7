//! Produce: appends one batch to each partition. With `acks=all` the request is parked until the ISR has the
//! batches.
//!
//! With `acks=0` there is no response, and an error closes the connection, which makes the client refresh its
//! metadata. A transaction's first batch in a partition waits until the transaction coordinator has verified
//! it.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TransactionalId};
use tokio::time::{Instant, timeout_at};

use super::partition_support::{current_leader, find_allowed_topic, find_topic, leader_addresses};
use super::reply::code;
use super::{Api, Outcome, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::batch::{self, Batch, FIRST_PRODUCE_WITH_ZSTD, Header, Rejection};
use crate::broker::{LeaderAppend, Partition};
use crate::clock::duration;
use crate::controller::Topic;
use crate::error::ApiError;
use crate::log::Verification;
use crate::shard::ProducerIdAndEpoch;

const ACKS_ALL: i16 = -1;

impl Api for ProduceRequest {
    async fn serve(self, cx: &RequestContext) -> Outcome {
        if !(ACKS_ALL..=1).contains(&self.acks) {
            return self.fail(cx.version, ResponseError::InvalidRequiredAcks);
        }
        if let Err(api_error) = check_transactional_producer(&self, cx) {
            return refuse_all(&self, cx.version, api_error);
        }
        let (metadata, acks) = (cx.broker.metadata(), self.acks);
        let mut writes = Vec::new();
        for data in &self.topic_data {
            let topic = find_allowed_topic(cx, Operation::Write, &metadata, &data.name, data.topic_id);
            for data in &data.partition_data {
                writes.push(append(cx, &self, topic, data).await);
            }
        }
        let deadline = Instant::now() + duration(self.timeout_ms);
        let mut answers = Vec::with_capacity(writes.len());
        for write in writes {
            answers.push(match write {
                Ok((partition, written)) if acks == ACKS_ALL => {
                    let replicated = timeout_at(deadline, partition.replicated(&written)).await;
                    success(&written, replicated.unwrap_or(Err(ResponseError::RequestTimedOut)))
                }
                Ok((_, written)) => success(&written, Ok(())),
                Err(answer) => *answer,
            });
        }
        let mut response = respond(&self, answers.into_iter());
        if cx.version >= 10 {
            point_to_leaders(&mut response, cx);
        }
        finish(&response, acks, cx.version)
    }

    fn fail(&self, version: i16, error: ResponseError) -> Outcome {
        refuse_all(self, version, error.into())
    }
}

fn refuse_all(request: &ProduceRequest, version: i16, api_error: ApiError) -> Outcome {
    let answers = std::iter::repeat(failure(api_error.into(), version));
    finish(&respond(request, answers), request.acks, version)
}

fn transactional_header(data: &PartitionProduceData) -> Option<Header> {
    Header::parse(data.records.as_ref()?).ok().filter(Header::is_transactional)
}

/// Checks that a request with transactional batches has a transactional id that the client may use, and that
/// those batches all come from one producer.
fn check_transactional_producer(request: &ProduceRequest, cx: &RequestContext) -> Result<(), ApiError> {
    let headers =
        request.topic_data.iter().flat_map(|topic| &topic.partition_data).filter_map(transactional_header);
    let mut producers = headers.map(|header| (header.producer_id, header.producer_epoch));
    let is_allowed = |id: &TransactionalId| cx.may(Operation::Write, Resource::TransactionalId(id));
    match producers.next() {
        Some(_) if !request.transactional_id.as_ref().is_some_and(is_allowed) => {
            Err(ResponseError::TransactionalIdAuthorizationFailed.into())
        }
        Some(first) if producers.any(|other| other != first) => Err(ApiError::new(
            ResponseError::InvalidProducerIdMapping,
            "The transactional batches have more than one producer.",
        )),
        _ => Ok(()),
    }
}

/// Appends to one partition. On failure, returns that partition's error response.
async fn append(
    cx: &RequestContext,
    request: &ProduceRequest,
    topic: Result<&Topic, ResponseError>,
    data: &PartitionProduceData,
) -> Result<(Arc<Partition>, LeaderAppend), Box<PartitionProduceResponse>> {
    let refused = |api_error: ApiError| failure(api_error.into(), cx.version);
    let partition = find_partition(cx, topic, data.index).map_err(refused)?;
    let verification = match transactional_header(data).zip(request.transactional_id.as_ref()) {
        Some((header, id)) => Some(verify(cx, id, &partition, &header).await.map_err(refused)?),
        None => None,
    };
    let acks_all = request.acks == ACKS_ALL;
    let records = data.records.clone().unwrap_or_default();
    let write = || -> Result<LeaderAppend, Rejection> {
        let rules =
            partition.inspect(|replica, log| replica.check_append(acks_all).map(|_| log.config().batch));
        let batch =
            batch::validate(&records, cx.version, &rules.map_err(ApiError::from)?, cx.broker.clock.now_ms())?;
        Ok(partition.append(batch, verification, acks_all)?)
    };
    let written = write().map_err(|rejection| {
        let start_offset = if tells_start_offset(rejection.api_error.error, &records, cx.version) {
            partition.start_offset()
        } else {
            -1
        };
        failure(rejection, cx.version).with_log_start_offset(start_offset)
    })?;
    Ok((partition, written))
}

/// Checks with the coordinator that the batch's transaction includes this partition, which will therefore get
/// a marker.
async fn verify(
    cx: &RequestContext,
    id: &str,
    partition: &Partition,
    header: &Header,
) -> Result<Verification, ApiError> {
    use ResponseError::*;
    const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
    /// From this version on, Produce adds the partition to the transaction, so the producer need not send
    /// AddPartitionsToTxn.
    const FIRST_VERSION_THAT_ADDS: i16 = 12;
    const NOT_ADDED: &str = "The partition was not added to the transaction.";
    let verification = partition.start_verification(header)?;
    if !verification.is_needed() {
        return Ok(verification);
    }
    let producer = ProducerIdAndEpoch { id: header.producer_id, epoch: header.producer_epoch };
    let (topic, index) = (&partition.topic, partition.id.index);
    let outcome = match cx.version {
        ..FIRST_VERSION_THAT_ADDS => cx.broker.verify_transaction(id, producer, topic, index).await,
        _ => cx.broker.join_transaction(id, producer, topic, index).await,
    };
    match outcome {
        Ok(()) => Ok(verification),
        Err(TransactionAbortable) if cx.version < FIRST_VERSION_WITH_ABORTABLE => {
            Err(ApiError::new(InvalidTxnState, NOT_ADDED))
        }
        Err(TransactionAbortable) => Err(ApiError::new(TransactionAbortable, NOT_ADDED)),
        // Producers do not expect coordinator errors from Produce. NOT_ENOUGH_REPLICAS makes them retry.
        Err(
            cause @ (ConcurrentTransactions
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator),
        ) => {
            Err(ApiError::new(NotEnoughReplicas, format!("The transaction cannot be verified now: {cause}.")))
        }
        Err(error) => Err(error.into()),
    }
}

fn find_partition(
    cx: &RequestContext,
    topic: Result<&Topic, ResponseError>,
    index: i32,
) -> Result<Arc<Partition>, ApiError> {
    let topic = topic?;
    if topic.is_internal() && topic.partition(index).is_some() {
        let message = format!("Clients may not write to the internal topic {}.", topic.name);
        return Err(ApiError::new(ResponseError::InvalidTopicException, message));
    }
    Ok(cx.broker.partition_of(topic, index)?)
}

/// Whether an error response includes the log start offset, from which a producer can tell that retention
/// deleted its records. Kafka omits it when the fault is the broker's, or is in the batch's framing, size or
/// checksum.
fn tells_start_offset(error: ResponseError, records: &[u8], version: i16) -> bool {
    use ResponseError::*;
    let is_of_the_broker = matches!(error, NotLeaderOrFollower | KafkaStorageError);
    let is_of_the_bytes =
        matches!(error, CorruptMessage | MessageTooLarge | RecordListTooLarge | UnsupportedCompressionType);
    // In the versions that do not allow zstd, Kafka checks the codec together with the framing.
    let is_framed = |batch: &Batch<'_>| version >= FIRST_PRODUCE_WITH_ZSTD || batch.header.codec().is_ok();
    !is_of_the_broker
        && !is_of_the_bytes
        && batch::batches(records).flatten().filter(is_framed).take(2).count() == 1
}

/// The response for a batch that the leader has appended. It carries an error if replication then failed.
fn success(written: &LeaderAppend, replicated: Result<(), ResponseError>) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_error_code(code(replicated))
        .with_base_offset(written.appended.base_offset)
        .with_log_append_time_ms(written.appended.log_append_time.unwrap_or(-1))
        .with_log_start_offset(written.log_start_offset)
}

fn failure(Rejection { api_error, record_errors }: Rejection, version: i16) -> PartitionProduceResponse {
    let error = match api_error.error {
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
        .with_error_message(api_error.message.map(Into::into))
}

/// `answers` has one item per partition, in request order.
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

fn point_to_leaders(response: &mut ProduceResponse, cx: &RequestContext) {
    let (metadata, mut leaders) = (cx.broker.metadata(), Vec::new());
    for answers in &mut response.responses {
        for answer in &mut answers.partition_responses {
            if answer.error_code == ResponseError::NotLeaderOrFollower.code()
                && let Ok(topic) = find_topic(&metadata, cx.version, &answers.name, answers.topic_id)
            {
                let (leader, epoch) = current_leader(topic, answer.index);
                answer.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(leader.into()).with_leader_epoch(epoch);
                leaders.push(leader);
            }
        }
    }
    let addresses = leader_addresses(&metadata, cx, leaders.into_iter()).map(|(id, endpoint, rack)| {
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
        None => Outcome::NoResponse,
    }
}
