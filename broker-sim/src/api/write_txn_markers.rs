//! WriteTxnMarkers: ends a transaction in partitions that this broker leads.
//!
//! broker-sim's coordinators write markers in-process, so this API serves only the tools that abort a hanging
//! transaction.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use tokio::time::{Instant, timeout_at};

use super::reply::code;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::batch::Marker;

/// Kafka's default for `request.timeout.ms`.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

impl Handler for WriteTxnMarkersRequest {
    async fn handle(self, cx: &RequestContext) -> WriteTxnMarkersResponse {
        if !cx.may(Operation::Alter, Resource::Cluster)
            && !cx.may(Operation::ClusterAction, Resource::Cluster)
        {
            return self.refuse(cx.version, ResponseError::ClusterAuthorizationFailed);
        }
        let (deadline, mut outcomes) = (Instant::now() + TIMEOUT, Vec::new());
        for given in &self.markers {
            let marker = Marker {
                producer_id: given.producer_id.0,
                producer_epoch: given.producer_epoch,
                coordinator_epoch: given.coordinator_epoch,
                committed: given.transaction_result,
            };
            for topic in &given.topics {
                for &index in &topic.partition_indexes {
                    let written = timeout_at(deadline, write(cx, &topic.name, index, marker)).await;
                    outcomes.push(written.unwrap_or(Err(ResponseError::RequestTimedOut)));
                }
            }
        }
        respond(&self, outcomes.into_iter())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> WriteTxnMarkersResponse {
        respond(self, std::iter::repeat(Err(error)))
    }
}

async fn write(cx: &RequestContext, topic: &str, index: i32, marker: Marker) -> Result<(), ResponseError> {
    // In this API, Kafka gives the same error for a partition on another broker as for one that does not
    // exist.
    cx.broker.partition(topic, index).map_err(|_| ResponseError::UnknownTopicOrPartition)?;
    cx.broker.write_marker(topic, index, marker).await
}

/// `outcomes` has one item per partition, in request order.
fn respond(
    request: &WriteTxnMarkersRequest,
    mut outcomes: impl Iterator<Item = Result<(), ResponseError>>,
) -> WriteTxnMarkersResponse {
    let markers = request.markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut outcomes).map(|(&index, outcome)| {
                let result = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                result.with_error_code(code(outcome))
            });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
