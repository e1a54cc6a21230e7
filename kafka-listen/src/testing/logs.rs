//! The logs of a cluster, read without a client.

use std::collections::BTreeMap;

use broker_sim::{Cluster, Record};

use crate::record::{Chunk, ChunkBuilder, TimestampType, TopicPartition};

/// How far one partition's log goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) start: i64,
    /// Below this no transaction is open.
    pub(super) stable: i64,
    pub(super) replicated: i64,
    pub(super) end: i64,
}

/// Every partition but Kafka's own, with `None` for one that has no leader.
pub(super) type Extents = BTreeMap<TopicPartition, Option<Extent>>;

pub(super) fn extents(cluster: &Cluster) -> Extents {
    let mut extents = Extents::new();
    for topic in cluster.topics().iter().filter(|topic| !topic.internal) {
        for partition in &topic.partitions {
            let stable = cluster.last_stable_offset(&topic.name, partition.partition).ok();
            let extent = stable.filter(|_| partition.end_offset >= 0).map(|stable| Extent {
                start: partition.start_offset,
                stable,
                replicated: partition.high_watermark,
                end: partition.end_offset,
            });
            extents.insert(TopicPartition::new(&topic.name, partition.partition), extent);
        }
    }
    extents
}

/// The first committed record of a partition at `offset` or after it.
pub(super) fn first_from(
    cluster: &Cluster,
    name: &TopicPartition,
    offset: i64,
) -> broker_sim::Result<Option<Chunk>> {
    let records = cluster.read(&name.topic, name.partition, offset, 1)?;
    Ok(records.first().map(|record| chunk_of(name, record)))
}

/// A topic's committed records, each as a chunk of one, by partition and offset. None if there is no such topic.
pub(super) fn all_of(cluster: &Cluster, topic: &str) -> broker_sim::Result<Vec<Chunk>> {
    let records = match cluster.records(topic) {
        Err(broker_sim::Error::UnknownTopic(_)) => Vec::new(),
        records => records?,
    };
    Ok(records.iter().map(|record| chunk_of(&TopicPartition::new(topic, record.partition), record)).collect())
}

/// The form that a listener has its records in, which is what decoders read.
fn chunk_of(name: &TopicPartition, record: &Record) -> Chunk {
    let stamped =
        if record.log_append_time { TimestampType::LogAppendTime } else { TimestampType::CreateTime };
    let mut chunk = ChunkBuilder::with_capacity(name.topic.clone(), name.partition, 1, 0);
    let headers = record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
    let (key, value) = (record.key.as_deref(), record.value.as_deref());
    chunk.push(record.offset, record.timestamp, stamped, record.leader_epoch, key, value, headers);
    chunk.finish()
}
