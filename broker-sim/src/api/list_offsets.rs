//! ListOffsets: the earliest offset, the latest, or that of the first record at or after a time.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};

use super::partition_support::{CONSUMER_REPLICA_ID, DEBUGGING_REPLICA_ID, READ_COMMITTED, known_epoch};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::log::{Log, TimedOffset};
use crate::replica::Replica;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

impl Handler for ListOffsetsRequest {
    async fn handle(mut self, cx: &RequestContext) -> ListOffsetsResponse {
        let mut mentions = HashMap::<_, usize>::new();
        for topic in &mut self.topics {
            topic.partitions.retain(|wanted| {
                let count = mentions.entry((topic.name.clone(), wanted.partition_index)).or_default();
                *count += 1;
                *count == 1
            });
        }
        respond(&self, cx.version, |topic, wanted| {
            cx.require(Operation::Describe, Resource::Topic(topic))?;
            if mentions[&(topic.clone(), wanted.partition_index)] > 1 {
                return Err(ResponseError::InvalidRequest);
            }
            if first_version_with(wanted.timestamp).is_none_or(|first| cx.version < first) {
                return Err(ResponseError::UnsupportedVersion);
            }
            let partition = cx.broker.partition(topic, wanted.partition_index)?;
            partition.inspect(|replica, log| look_up(wanted, &self, replica, log))
        })
    }

    fn refuse(&self, version: i16, error: ResponseError) -> ListOffsetsResponse {
        respond(self, version, |_, _| Err(error))
    }
}

fn first_version_with(timestamp: i64) -> Option<i16> {
    match timestamp {
        EARLIEST.. => Some(0),
        MAX_TIMESTAMP => Some(7),
        EARLIEST_LOCAL => Some(8),
        LATEST_TIERED => Some(9),
        EARLIEST_PENDING_UPLOAD => Some(11),
        _ => None,
    }
}

fn look_up(
    wanted: &ListOffsetsPartition,
    request: &ListOffsetsRequest,
    replica: &Replica,
    log: &mut Log,
) -> Result<Option<TimedOffset>, ResponseError> {
    replica.check_epoch(known_epoch(wanted.current_leader_epoch))?;
    let reader = request.replica_id.0;
    if reader != DEBUGGING_REPLICA_ID {
        replica.check_leader(None)?;
    }
    let epoch = replica.state().map_or(-1, |state| state.leader_epoch);
    let end = match reader {
        CONSUMER_REPLICA_ID if request.isolation_level == READ_COMMITTED => {
            log.last_stable_offset(replica.high_watermark())
        }
        CONSUMER_REPLICA_ID => replica.high_watermark(),
        _ => log.end_offset(),
    };
    // Until a new leader's high watermark reaches its epoch's start offset, the latest offset could be lower
    // than one that the previous leader returned.
    let end_is_known = reader != CONSUMER_REPLICA_ID || replica.has_current_high_watermark();
    let untimed = |offset, leader_epoch| Ok(Some(TimedOffset { offset, timestamp: -1, leader_epoch }));
    let found = match wanted.timestamp {
        LATEST if end_is_known => return untimed(end, epoch),
        EARLIEST | EARLIEST_LOCAL => {
            return untimed(log.start_offset(), log.epoch_at(log.start_offset()).unwrap_or(epoch));
        }
        LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(None),
        LATEST => Ok(None),
        MAX_TIMESTAMP => log.find_max_timestamp(),
        timestamp => log.find_timestamp(timestamp),
    };
    match found?.filter(|found| found.offset < end) {
        None if !end_is_known => Err(ResponseError::OffsetNotAvailable),
        found => Ok(found),
    }
}

fn respond(
    request: &ListOffsetsRequest,
    version: i16,
    find: impl Fn(&TopicName, &ListOffsetsPartition) -> Result<Option<TimedOffset>, ResponseError>,
) -> ListOffsetsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index);
            match find(&topic.name, wanted) {
                Ok(None) => answer,
                Ok(Some(found)) => answer
                    .with_offset(found.offset)
                    .with_timestamp(found.timestamp)
                    .with_leader_epoch(if version >= 4 { found.leader_epoch } else { -1 }),
                Err(ResponseError::OffsetNotAvailable) if version < 5 => {
                    answer.with_error_code(ResponseError::LeaderNotAvailable.code())
                }
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}
