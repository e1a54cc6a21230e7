//! Where logs start and end.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::{AdminClient, Refusal};
use crate::client::{array, millis, text};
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
        let list = list_of(partitions.iter().map(|name| (name, timestamp)))?;
        // SAFETY: the client and the list are live, and the entries live as long as the list.
        unsafe {
            match c::rd_kafka_offsets_for_times(self.client.ptr(), list.ptr(), millis(timeout)) {
                Code::RD_KAFKA_RESP_ERR_NO_ERROR => found_offsets(entries(list.ptr()), timestamp >= 0),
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
        let list = list_of(partitions.iter().map(|name| (name, -1)))?;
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
            let entries =
                infos.iter().map(|&info| Entry(&*c::rd_kafka_ListOffsetsResultInfo_topic_partition(info)));
            found_offsets(entries, false)
        }
    }
}

fn found_offsets<'a>(
    entries: impl Iterator<Item = Entry<'a>>,
    may_lack: bool,
) -> Result<BTreeMap<TopicPartition, i64>, Refusal> {
    let mut found = BTreeMap::new();
    for entry in entries {
        match entry.offset()? {
            Some(offset) => drop(found.insert(entry.name(), offset)),
            None if may_lack => {}
            None => return Err(Refusal::passing("its leader gave no offset").about(entry.name())),
        }
    }
    Ok(found)
}

pub(super) fn list_of<'a>(
    offsets: impl Iterator<Item = (&'a TopicPartition, i64)>,
) -> Result<TopicPartitionList, Refusal> {
    let mut list = TopicPartitionList::new();
    for (name, offset) in offsets {
        let added = list.add_partition(&name.topic, name.partition).set_offset(Offset::from_raw(offset));
        added.map_err(|error| Refusal::lasting(error.to_string()))?;
    }
    Ok(list)
}

/// One partition in an answer.
pub(super) struct Entry<'a>(pub(super) &'a c::rd_kafka_topic_partition_t);

/// # Safety
/// `list` is null, or stays valid and unchanged for `'a`.
pub(super) unsafe fn entries<'a>(
    list: *const c::rd_kafka_topic_partition_list_t,
) -> impl Iterator<Item = Entry<'a>> {
    // SAFETY: the caller vouches for it.
    unsafe { list.as_ref().map_or(&[][..], |list| array(list.elems, list.cnt.try_into().unwrap_or(0))) }
        .iter()
        .map(Entry)
}

impl Entry<'_> {
    pub(super) fn name(&self) -> TopicPartition {
        // SAFETY: an entry always has a topic.
        TopicPartition::new(&*unsafe { text(self.0.topic) }, self.0.partition)
    }

    pub(super) fn offset(&self) -> Result<Option<i64>, Refusal> {
        match self.0.err {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(Some(self.0.offset).filter(|offset| *offset >= 0)),
            code => Err(Refusal::from(code).about(self.name())),
        }
    }
}
