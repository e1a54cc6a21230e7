//! The broker settings that groups obey.

use std::ops::RangeInclusive;

use super::consumer::Assignor;
use crate::config::{Overrides, Settings};

#[derive(Debug, Clone)]
pub(crate) struct GroupConfig {
    /// `group.min.session.timeout.ms` to `group.max.session.timeout.ms`.
    pub classic_session_timeout_ms: RangeInclusive<i64>,
    pub classic_max_size: usize,
    pub initial_rebalance_delay_ms: i64,
    pub consumer_timing: ConsumerTiming,
    pub consumer_max_size: usize,
    pub regex_refresh_interval_ms: i64,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may become a consumer group.
    pub allow_upgrade: bool,
    /// Whether a consumer group that has only classic members left becomes a classic group.
    pub allow_downgrade: bool,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check_interval_ms: i64,
    /// The broker's settings, which a group's own settings fall back on.
    pub settings: Settings,
}

/// The settings of the consumer protocol that each group may override.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ConsumerTiming {
    pub session_timeout_ms: i64,
    pub heartbeat_interval_ms: i32,
    /// The least time between two target assignments of a group.
    pub assignment_interval_ms: i64,
}

impl ConsumerTiming {
    pub fn new(settings: &Settings, overrides: &Overrides) -> Self {
        let group = settings.group(overrides);
        ConsumerTiming {
            session_timeout_ms: group.long("consumer.session.timeout.ms"),
            heartbeat_interval_ms: group.long("consumer.heartbeat.interval.ms") as i32,
            assignment_interval_ms: group.long("consumer.assignment.interval.ms"),
        }
    }
}

impl GroupConfig {
    pub fn new(settings: &Settings) -> Self {
        let policy = settings.text("group.consumer.migration.policy").to_lowercase();
        let assignors = settings.list("group.consumer.assignors").into_iter();
        GroupConfig {
            classic_session_timeout_ms: settings.long("group.min.session.timeout.ms")
                ..=settings.long("group.max.session.timeout.ms"),
            classic_max_size: settings.long("group.max.size") as usize,
            initial_rebalance_delay_ms: settings.long("group.initial.rebalance.delay.ms"),
            consumer_timing: ConsumerTiming::new(settings, &Overrides::new()),
            consumer_max_size: settings.long("group.consumer.max.size") as usize,
            regex_refresh_interval_ms: settings.long("group.consumer.regex.refresh.interval.ms"),
            assignors: assignors.filter_map(Assignor::from_name).collect(),
            allow_upgrade: matches!(&*policy, "bidirectional" | "upgrade"),
            allow_downgrade: matches!(&*policy, "bidirectional" | "downgrade"),
            offset_metadata_max_bytes: settings.long("offset.metadata.max.bytes") as usize,
            offsets_retention_ms: settings.long("offsets.retention.minutes") * 60_000,
            offsets_retention_check_interval_ms: settings.long("offsets.retention.check.interval.ms"),
            settings: settings.clone(),
        }
    }
}
