//! OffsetForLeaderEpoch: the end offset of an epoch in the leader's log. Consumers use it to detect
//! truncation.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::partition_support::known_epoch;
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::replica::EpochEnd;

impl Handler for OffsetForLeaderEpochRequest {
    async fn handle(self, cx: &RequestContext) -> OffsetForLeaderEpochResponse {
        let sees_all = cx.may(Operation::ClusterAction, Resource::Cluster);
        respond(&self, |topic, wanted| {
            if !sees_all {
                cx.require(Operation::Describe, Resource::Topic(topic))?;
            }
            cx.broker.partition(topic, wanted.partition)?.inspect(|replica, log| {
                replica.check_leader(known_epoch(wanted.current_leader_epoch))?;
                Ok(replica.end_of_epoch(wanted.leader_epoch, log))
            })
        })
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> OffsetForLeaderEpochResponse {
        respond(self, |_, _| Err(error))
    }
}

fn respond(
    request: &OffsetForLeaderEpochRequest,
    find: impl Fn(&str, &OffsetForLeaderPartition) -> Result<Option<EpochEnd>, ResponseError>,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let answer = EpochEndOffset::default().with_partition(wanted.partition);
            match find(&topic.topic, wanted) {
                Ok(Some(end)) => answer.with_leader_epoch(end.epoch).with_end_offset(end.end_offset),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
