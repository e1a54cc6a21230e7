//! Reads two changes of metadata from librdkafka's debug log, which is the only place where it tells of them. Without
//! them a consumer would skip records after a topic is recreated or its log is truncated.
//!
//! It relies on the wording of two lines, and on each being queued before any record that is fetched under the new
//! metadata. Tests: `a_recreated_topic_is_read_from_its_start_however_long_it_is` in `tests/e2e`, and
//! `a_truncation_beyond_the_listeners_position_skips_nothing_that_was_prefetched` in `tests/faults`.

use crate::record::{TopicName, TopicPartition};

/// How librdkafka prints the id of a topic that it has only just heard of.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// The topic that `line` says has a new id.
pub(crate) fn recreated_topic(line: &str) -> Option<TopicName> {
    let (topic, ids) = line.split_once("]: Topic ")?.1.split_once(" changed id from ")?;
    (!ids.contains(NO_TOPIC_ID)).then(|| topic.into())
}

/// The partition and the leader epoch that `line` tells of.
pub(crate) fn leader_epoch(line: &str) -> Option<(TopicPartition, i32)> {
    let (topic, rest) = line.split_once("]: Topic ")?.1.split_once(' ')?;
    let (partition, leader) = rest.strip_prefix('[')?.split_once("] Leader ")?;
    let epoch = leader.split_once(" Epoch ")?.1.parse().ok()?;
    Some((TopicPartition::new(topic, partition.parse().ok()?), epoch))
}
