//! Where logs start and end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{AdminClient, Refusal};
use crate::client::consumer::list::{Entry, List};
use crate::client::ffi::{self as c, ErrorCode};
use crate::client::millis;
use crate::policy::window::Position;
use crate::record::TopicPartition;

impl AdminClient {
    /// The first offset with `timestamp` or a later one, for those partitions that have one.
    /// As in the protocol, -2 asks for the start of the log and -1 for its end, which stops at an open transaction.
    pub(crate) fn offsets(
        &self,
        partitions: &[TopicPartition],
        timestamp: i64,
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, i64>, Refusal> {
        let list = list_of(partitions.iter().map(|name| (name, timestamp)));
        // SAFETY: the client and the list are live.
        unsafe {
            match c::rd_kafka_offsets_for_times(self.client.ptr(), list.ptr(), millis(timeout)) {
                ErrorCode::NONE => found_offsets(list.entries().iter(), timestamp >= 0),
                code => Err(code.into()),
            }
        }
    }

    /// The end of each log, open transactions included. There must be at least one partition.
    #[cfg(feature = "cli")]
    pub(crate) fn high_watermarks(
        &self,
        partitions: &[TopicPartition],
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, i64>, Refusal> {
        let list = list_of(partitions.iter().map(|name| (name, -1)));
        // SAFETY: the request copies the list, and the results belong to `event`. Freeing a null error does nothing.
        unsafe {
            let send = |options, queue| {
                let level = c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED;
                c::rd_kafka_error_destroy(c::rd_kafka_AdminOptions_set_isolation_level(options, level));
                c::rd_kafka_ListOffsets(self.client.ptr(), list.ptr(), options, queue);
            };
            let event =
                self.request(c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS, None, timeout, send)?;
            let result = c::rd_kafka_event_ListOffsets_result(event.ptr());
            let infos = super::items(|count| c::rd_kafka_ListOffsets_result_infos(result, count));
            let entries = infos
                .iter()
                .map(|&info| Entry::at(c::rd_kafka_ListOffsetsResultInfo_topic_partition(info).cast()));
            found_offsets(entries, false)
        }
    }
}

fn found_offsets<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    may_lack: bool,
) -> Result<BTreeMap<TopicPartition, i64>, Refusal> {
    let mut found = BTreeMap::new();
    for entry in entries {
        match position(entry)? {
            Some(position) => drop(found.insert(entry.name(), position.offset)),
            None if may_lack => {}
            None => return Err(Refusal::passing("its leader gave no offset").about(entry.name())),
        }
    }
    Ok(found)
}

pub(super) fn list_of<'a>(offsets: impl Iterator<Item = (&'a TopicPartition, i64)>) -> List {
    let mut list = List::new();
    for (name, offset) in offsets {
        list.add(&name.topic, name.partition).set_position(Position::without_epoch(offset));
    }
    list
}

/// What an answer says of one partition.
pub(super) fn position(entry: &Entry) -> Result<Option<Position>, Refusal> {
    match entry.code() {
        ErrorCode::NONE => Ok(entry.position()),
        code => Err(Refusal::from(code).about(entry.name())),
    }
}
