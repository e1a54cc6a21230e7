//! The settings that a log obeys.

use crate::batch::BatchRules;

/// A topic's settings, and the few of its broker's that bear on logs. `i64::MAX` milliseconds means never.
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
    /// The age at which a segment is closed. Compaction cannot touch a record until then.
    pub(super) fn roll_ms(&self) -> i64 {
        if self.compact { self.segment_ms.min(self.max_compaction_lag_ms) } else { self.segment_ms }
    }
}
