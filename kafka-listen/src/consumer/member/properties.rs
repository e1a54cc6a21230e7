//! The librdkafka properties that depend on how a listener reads.

use crate::config::{ListenerSettings, Properties};

/// For a member that could come to hold this many partitions.
pub(super) fn for_member(settings: &ListenerSettings, index: usize, partitions: usize) -> Properties {
    let mut properties = settings.consumer_properties(index);
    properties.share_prefetch(settings.prefetch_bytes, partitions);
    // The topic watcher asks for a refresh as soon as it sees added partitions. This is in case that one fails.
    properties.set_default("topic.metadata.refresh.interval.ms", 20_000);
    properties
}

/// What to do about a group that refuses this member's assignors.
pub(super) fn assignor_advice(settings: &ListenerSettings) -> String {
    let properties = settings.consumer_properties(0);
    let ours = properties.get("partition.assignment.strategy").unwrap_or("group.protocol=consumer");
    format!(
        "group `{}` has members that share no assignor with this one, which offers `{ours}`; set \
         `partition.assignment.strategy` to one that they all list (`range` for Java and Spring on their defaults)",
        settings.group
    )
}
