//! Where logs start and end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{AdminClient, AdminError};
use crate::client::rdkafka::consumer::list::{Entry, List};
use crate::client::rdkafka::ffi::{self as c, ErrorCode};
use crate::client::rdkafka::millis;
use crate::policy::window::Position;
use crate::record::TopicPartition;

/// Where a log ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogEnd {
    pub(crate) high_watermark: i64,
    /// The start of the oldest open transaction, or else the high watermark.
    pub(crate) last_stable: i64,
}

impl AdminClient {
    /// The first position with `timestamp` or a later one, for those partitions that have one.
    /// As in the protocol, -2 asks for the start of the log and -1 for its end, which stops at an open transaction.
    pub(crate) fn positions(
        &self,
        partitions: &[TopicPartition],
        timestamp: i64,
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, Position>, AdminError> {
        let list = list_of(partitions.iter().map(|name| (name, timestamp)));
        // SAFETY: the client and the list are live.
        match unsafe { c::rd_kafka_offsets_for_times(self.client.ptr(), list.ptr(), millis(timeout)) } {
            ErrorCode::NONE => {}
            code => return Err(code.into()),
        }
        let mut found = BTreeMap::new();
        for entry in list.entries() {
            match position(entry)? {
                Some(position) => drop(found.insert(entry.name(), position)),
                None if timestamp >= 0 => {}
                None => return Err(AdminError::retriable("its leader gave no offset").about(entry.name())),
            }
        }
        Ok(found)
    }

    /// The ends of the logs whose leaders answer. Each of `by_leader` has one broker's partitions, and is asked
    /// for separately, so that a broker which does not answer fails no other.
    pub(crate) fn log_ends(
        &self,
        by_leader: &[Vec<TopicPartition>],
        timeout: Duration,
    ) -> BTreeMap<TopicPartition, LogEnd> {
        use c::rd_kafka_IsolationLevel_t::*;
        let levels = [RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED, RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED];
        let questions = by_leader.iter().flat_map(|names| levels.map(|level| (names, level)));
        let mut answers = BTreeMap::<TopicPartition, Vec<i64>>::new();
        // SAFETY: each request copies the list, and the results belong to `event`. Freeing a null error does nothing.
        unsafe {
            let send = |(names, level): (&Vec<TopicPartition>, _), options, queue| {
                let list = list_of(names.iter().map(|name| (name, -1)));
                c::rd_kafka_error_destroy(c::rd_kafka_AdminOptions_set_isolation_level(options, level));
                c::rd_kafka_ListOffsets(self.client.ptr(), list.ptr(), options, queue);
            };
            let operation = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS;
            for event in self.requests(operation, None, timeout, questions, send).into_iter().flatten() {
                let result = c::rd_kafka_event_ListOffsets_result(event.ptr());
                for &info in super::items(|count| c::rd_kafka_ListOffsets_result_infos(result, count)) {
                    let entry = Entry::at(c::rd_kafka_ListOffsetsResultInfo_topic_partition(info).cast());
                    if let Ok(Some(end)) = position(entry) {
                        answers.entry(entry.name()).or_default().push(end.offset);
                    }
                }
            }
        }
        // The two answers come in either order, and the last stable offset is never the higher.
        let end_of = |offsets: &[i64]| match *offsets {
            [one, other] => Some(LogEnd { high_watermark: one.max(other), last_stable: one.min(other) }),
            _ => None,
        };
        answers.into_iter().filter_map(|(name, offsets)| Some((name, end_of(&offsets)?))).collect()
    }
}

pub(super) fn list_of<'a>(offsets: impl Iterator<Item = (&'a TopicPartition, i64)>) -> List {
    let mut list = List::new();
    for (name, offset) in offsets {
        list.add(&name.topic, name.partition).set_position(Position::without_epoch(offset));
    }
    list
}

/// What an answer says of one partition.
pub(super) fn position(entry: &Entry) -> Result<Option<Position>, AdminError> {
    match entry.code() {
        ErrorCode::NONE => Ok(entry.position()),
        code => Err(AdminError::from(code).about(entry.name())),
    }
}
