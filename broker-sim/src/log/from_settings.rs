//! Reading a log's settings out of those of its topic and its broker.

use super::LogConfig;
use crate::batch::{BatchRules, Codec};
use crate::config::{Overrides, Settings};

impl LogConfig {
    pub fn from_settings(broker: &Settings, topic_overrides: &Overrides) -> Self {
        let topic = broker.topic(topic_overrides);
        let policy = topic.list("cleanup.policy");
        let limit = |name| Some(topic.long(name)).filter(|&limit| limit >= 0);
        let codec = match topic.text("compression.type") {
            "uncompressed" => Some(Codec::None),
            "gzip" => Some(Codec::Gzip),
            "snappy" => Some(Codec::Snappy),
            "lz4" => Some(Codec::Lz4),
            "zstd" => Some(Codec::Zstd),
            _ => None,
        };
        LogConfig {
            batch: BatchRules {
                max_bytes: topic.long("max.message.bytes") as usize,
                needs_keys: policy.contains(&"compact"),
                log_append_time: topic.text("message.timestamp.type") == "LogAppendTime",
                timestamp_before_max_ms: topic.long("message.timestamp.before.max.ms"),
                timestamp_after_max_ms: topic.long("message.timestamp.after.max.ms"),
                codec,
            },
            segment_bytes: topic.long("segment.bytes") as u64,
            segment_ms: topic.long("segment.ms"),
            segment_index_bytes: topic.long("segment.index.bytes") as u64,
            index_interval_bytes: topic.long("index.interval.bytes") as u64,
            flush_messages: topic.long("flush.messages"),
            flush_ms: topic.long("flush.ms"),
            delete: policy.contains(&"delete"),
            compact: policy.contains(&"compact") && broker.flag("log.cleaner.enable"),
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes").map(|bytes| bytes as u64),
            delete_retention_ms: topic.long("delete.retention.ms"),
            min_compaction_lag_ms: topic.long("min.compaction.lag.ms"),
            max_compaction_lag_ms: topic.long("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: topic.double("min.cleanable.dirty.ratio"),
            retention_check_interval_ms: broker.long("log.retention.check.interval.ms"),
            cleaner_backoff_ms: broker.long("log.cleaner.backoff.ms"),
            producer_id_expiration_ms: broker.long("producer.id.expiration.ms"),
            producer_id_check_interval_ms: broker.long("producer.id.expiration.check.interval.ms"),
        }
    }
}
