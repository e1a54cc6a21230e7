//! The settings that a log obeys.

use crate::batch::{BatchRules, Codec};
use crate::config::{Overrides, Settings};

/// A topic's settings, and the few broker settings that affect logs. `i64::MAX` milliseconds means never.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LogConfig {
    pub batch: BatchRules,
    /// `segment.bytes`.
    pub segment_bytes: u64,
    /// `segment.ms`.
    pub segment_ms: i64,
    /// `segment.index.bytes`.
    pub segment_index_bytes: u64,
    /// `index.interval.bytes`.
    pub index_interval_bytes: u64,
    /// `flush.messages`.
    pub flush_messages: i64,
    /// `flush.ms`.
    pub flush_ms: i64,
    /// True if `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// True if `cleanup.policy` includes `compact`, and `log.cleaner.enable` is on.
    pub compact: bool,
    /// `retention.ms`, or `None` for -1.
    pub retention_ms: Option<i64>,
    /// `retention.bytes`, or `None` for -1.
    pub retention_bytes: Option<u64>,
    /// `delete.retention.ms`.
    pub delete_retention_ms: i64,
    /// `min.compaction.lag.ms`.
    pub min_compaction_lag_ms: i64,
    /// `max.compaction.lag.ms`.
    pub max_compaction_lag_ms: i64,
    /// `min.cleanable.dirty.ratio`.
    pub min_cleanable_dirty_ratio: f64,
    /// The broker's `log.retention.check.interval.ms`.
    pub retention_check_interval_ms: i64,
    /// The broker's `log.cleaner.backoff.ms`.
    pub cleaner_backoff_ms: i64,
    /// The broker's `producer.id.expiration.ms`.
    pub producer_id_expiration_ms: i64,
    /// The broker's `producer.id.expiration.check.interval.ms`.
    pub producer_id_check_interval_ms: i64,
}

impl LogConfig {
    /// The age at which the active segment is rolled. Compaction cannot reach a record until then.
    pub(super) fn roll_ms(&self) -> i64 {
        if self.compact { self.segment_ms.min(self.max_compaction_lag_ms) } else { self.segment_ms }
    }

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
