//! A topic's settings, in the form that its logs and replicas take.

use crate::batch::{BatchRules, Codec};
use crate::config::Settings;
use crate::controller::Topic;
use crate::log::LogConfig;
use crate::replica::ReplicaConfig;

#[derive(Debug, Clone, Copy)]
pub(super) struct TopicConfig {
    pub log: LogConfig,
    pub replica: ReplicaConfig,
}

impl TopicConfig {
    pub fn new(topic: &Topic, broker: &Settings) -> Self {
        let topic = broker.topic(&topic.configs);
        let policy = topic.list("cleanup.policy");
        let batch = BatchRules {
            max_bytes: topic.long("max.message.bytes") as usize,
            needs_keys: policy.contains(&"compact"),
            log_append_time: topic.text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: topic.long("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: topic.long("message.timestamp.after.max.ms"),
            codec: match topic.text("compression.type") {
                "uncompressed" => Some(Codec::None),
                "gzip" => Some(Codec::Gzip),
                "snappy" => Some(Codec::Snappy),
                "lz4" => Some(Codec::Lz4),
                "zstd" => Some(Codec::Zstd),
                _ => None,
            },
        };
        let log = LogConfig {
            batch,
            segment_bytes: topic.long("segment.bytes") as u64,
            segment_ms: topic.long("segment.ms"),
            segment_index_bytes: topic.long("segment.index.bytes") as u64,
            index_interval_bytes: topic.long("index.interval.bytes") as u64,
            flush_messages: topic.long("flush.messages"),
            flush_ms: topic.long("flush.ms"),
            delete: policy.contains(&"delete"),
            compact: batch.needs_keys && broker.flag("log.cleaner.enable"),
            retention_ms: Some(topic.long("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: topic.long("retention.bytes").try_into().ok(),
            delete_retention_ms: topic.long("delete.retention.ms"),
            min_compaction_lag_ms: topic.long("min.compaction.lag.ms"),
            max_compaction_lag_ms: topic.long("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: topic.double("min.cleanable.dirty.ratio"),
            retention_check_interval_ms: broker.long("log.retention.check.interval.ms"),
            cleaner_backoff_ms: broker.long("log.cleaner.backoff.ms"),
            producer_id_expiration_ms: broker.long("producer.id.expiration.ms"),
        };
        let replica = ReplicaConfig {
            min_isr: topic.long("min.insync.replicas") as usize,
            max_lag_ms: broker.long("replica.lag.time.max.ms"),
        };
        TopicConfig { log, replica }
    }
}
