//! DeleteRecords: advances log start offsets, and waits until the live followers have done so too.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tokio::time::{Instant, timeout_at};

use super::reply::code;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::clock::duration;
use crate::controller::is_internal;

impl Handler for DeleteRecordsRequest {
    async fn handle(self, cx: &RequestContext) -> DeleteRecordsResponse {
        let (broker, deadline) = (&cx.broker, Instant::now() + duration(self.timeout_ms));
        let metadata = broker.metadata();
        let start = |topic: &str, index, offset| {
            cx.require(Operation::Delete, Resource::Topic(topic))?;
            metadata.partition(topic, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
            if is_internal(topic) {
                return Err(ResponseError::InvalidTopicException);
            }
            let partition = broker.partition(topic, index)?;
            Ok((partition.delete_records(offset)?, partition))
        };
        // Start every deletion before waiting for any, so that one slow follower does not delay the other
        // partitions.
        let mut started = Vec::new();
        for topic in &self.topics {
            started.extend(
                topic.partitions.iter().map(|asked| start(&topic.name, asked.partition_index, asked.offset)),
            );
        }
        let mut low_watermarks = Vec::new();
        for deletion in started {
            low_watermarks.push(match deletion {
                Ok((target, partition)) => {
                    timeout_at(deadline, partition.low_watermark_reaches(target, broker))
                        .await
                        .unwrap_or(Err(ResponseError::RequestTimedOut))
                }
                Err(error) => Err(error),
            });
        }
        respond(&self, low_watermarks.into_iter())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DeleteRecordsResponse {
        respond(self, std::iter::repeat(Err(error)))
    }
}

/// `low_watermarks` has one item for each partition of the request, in its order.
fn respond(
    request: &DeleteRecordsRequest,
    mut low_watermarks: impl Iterator<Item = Result<i64, ResponseError>>,
) -> DeleteRecordsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut low_watermarks).map(|(asked, low_watermark)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(low_watermark.unwrap_or(-1))
                .with_error_code(code(low_watermark))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
