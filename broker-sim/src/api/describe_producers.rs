//! DescribeProducers: a replica's producer state, which tools use to find hanging transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::controller::check_topic_name;
use crate::error::ApiError;
use crate::log::ProducerStateEntry;

impl Handler for DescribeProducersRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeProducersResponse {
        let metadata = cx.broker.metadata();
        respond(&self, |name, index| {
            check_topic_name(name)?;
            let denied = |error| ApiError::new(error, format!("The client may not read topic {name:?}."));
            cx.require(Operation::Read, Resource::Topic(name)).map_err(denied)?;
            let unknown = || ApiError::unknown_topic(name);
            let partition = cx.broker.partition_of(metadata.topic(name).ok_or_else(unknown)?, index)?;
            Ok(partition.inspect(|_, log| log.producers().iter().map(describe).collect()))
        })
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeProducersResponse {
        respond(self, |_, _| Err(error.into()))
    }
}

fn describe((id, producer): (i64, &ProducerStateEntry)) -> ProducerState {
    ProducerState::default()
        .with_producer_id(id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence().unwrap_or(-1))
        .with_last_timestamp(producer.timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch().unwrap_or(-1))
        .with_current_txn_start_offset(producer.open_since.unwrap_or(-1))
}

fn respond(
    request: &DescribeProducersRequest,
    find: impl Fn(&str, i32) -> Result<Vec<ProducerState>, ApiError>,
) -> DescribeProducersResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let answer = PartitionResponse::default().with_partition_index(index);
            match find(&topic.name, index) {
                Ok(producers) => answer.with_active_producers(producers),
                Err(ApiError { error, message }) => {
                    answer.with_error_code(error.code()).with_error_message(message.map(Into::into))
                }
            }
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}
