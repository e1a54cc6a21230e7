//! Reads two changes of metadata from librdkafka's debug log, which is the only place where it tells of them.
//!
//! The wording of these lines is not part of librdkafka's interface. Each is queued before any record that is fetched
//! under the new metadata.

use super::ConsumerEvent;
use crate::record::TopicPartition;

/// How librdkafka prints the id of a topic that it has only just heard of.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub(super) fn event_of(line: &str) -> Option<ConsumerEvent> {
    let (topic, rest) = line.split_once("]: Topic ")?.1.split_once(' ')?;
    if let Some(ids) = rest.strip_prefix("changed id from ") {
        return (!ids.contains(NO_TOPIC_ID)).then(|| ConsumerEvent::TopicIdChanged(topic.into()));
    }
    let (partition, leader) = rest.strip_prefix('[')?.split_once("] Leader ")?;
    let epoch = leader.split_once(" Epoch ")?.1.parse().ok()?;
    Some(ConsumerEvent::LeaderEpoch(TopicPartition::new(topic, partition.parse().ok()?), epoch))
}
