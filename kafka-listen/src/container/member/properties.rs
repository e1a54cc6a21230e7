//! The librdkafka properties that depend on how a listener reads.

use crate::config::{ListenerSettings, Properties};
use crate::policy::flow::QUEUED_RECORD_OVERHEAD;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// librdkafka's default `message.max.bytes`, below which it refuses `fetch.max.bytes`.
const LEAST_FETCH_BYTES: usize = 1_000_000;

/// The least that a fetch asks of one partition. A broker sends only one larger batch in each response, while with
/// more, slow handlers on many partitions have most of what is fetched thrown away.
const LEAST_PARTITION_BYTES: usize = 128 * KIB;

/// A queue that one such fetch fills is left out of the next, however soon it is drained.
const LEAST_QUEUED_RECORDS: usize = 1024;

/// Divides the prefetch budget between the partitions that the consumer could come to hold.
///
/// librdkafka applies its limits to each partition's queue, and checks them only before a fetch. So these sizes keep
/// the queues near the budget, and the intake parks partitions if they pass it.
pub(super) fn for_member(settings: &ListenerSettings, index: usize, partitions: usize) -> Properties {
    let mut properties = settings.consumer_properties(index);
    let share = settings.prefetch_bytes / partitions.max(1);
    let (queued_records, queued_bytes) = (share / 2 / QUEUED_RECORD_OVERHEAD, share / 2);
    properties.set_default("queued.min.messages", queued_records.clamp(LEAST_QUEUED_RECORDS, 100_000));
    properties.set_default(
        "queued.max.messages.kbytes",
        (queued_bytes.max(2 * LEAST_PARTITION_BYTES) / KIB).min(MIB),
    );
    properties.set_default("max.partition.fetch.bytes", share.clamp(LEAST_PARTITION_BYTES, MIB));
    let least =
        properties.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(LEAST_FETCH_BYTES);
    properties.set_default("fetch.max.bytes", (settings.prefetch_bytes / 8).min(50 * MIB).max(least));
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
