//! The conditions that a caller can wait for.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::http::StatusCode;

use super::arguments::DurationArg;
use super::call::{WaitGroup, WaitPartition, WaitTopic};
use super::reply::HttpError;
use crate::{Cluster, GroupInfo, GroupState, PartitionInfo, TopicInfo};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The observed state if the condition holds, or else the first part of the condition that does not.
type CheckResult<T> = Result<T, Box<dyn std::error::Error>>;

/// Polls `check` until the condition holds, the timeout passes or the caller disconnects.
pub(super) fn until<T>(
    cluster: &Cluster,
    timeout: Option<DurationArg>,
    is_abandoned: &dyn Fn() -> bool,
    check: impl Fn() -> CheckResult<T>,
) -> Result<T, HttpError> {
    let timeout = timeout.map_or(DEFAULT_TIMEOUT, |span| span.0);
    let mut latest = Err("nothing was seen".into());
    // The timeout error is not needed: `latest` then holds the unmet condition.
    let _ = cluster.wait_until(timeout, |_| {
        latest = check();
        latest.is_ok() || is_abandoned()
    });
    let waited = humantime::format_duration(timeout);
    latest.map_err(|unmet| {
        HttpError::new(StatusCode::GATEWAY_TIMEOUT, format!("timed out after {waited}: {unmet}"))
    })
}

macro_rules! require {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err(format!($($otherwise)+).into());
        }
    };
}

impl WaitTopic {
    pub(super) fn check(&self, cluster: &Cluster) -> CheckResult<TopicInfo> {
        let topic = cluster.topic(&self.topic)?;
        for PartitionInfo { partition, leader, replicas, isr, .. } in &topic.partitions {
            require!(leader.is_some(), "partition {partition} has no leader");
            let is_in_sync = isr.len() == replicas.len();
            require!(
                is_in_sync || !self.in_sync,
                "partition {partition} has {isr:?} of {replicas:?} in sync"
            );
        }
        let records: i64 = topic.partitions.iter().map(|partition| partition.high_watermark).sum();
        require!(
            self.records.is_none_or(|least| records >= least),
            "the high watermarks add up to {records}"
        );
        Ok(topic)
    }
}

impl WaitPartition {
    pub(super) fn check(&self, cluster: &Cluster) -> CheckResult<PartitionInfo> {
        let partition = cluster.partition(&self.topic, self.partition)?;
        let leader = partition.leader.ok_or("the partition has no leader")?;
        let (isr, committed) = (BTreeSet::from_iter(&partition.isr), partition.high_watermark);
        require!(self.leader.is_none_or(|wanted| wanted == leader), "the leader is broker {leader}");
        require!(
            self.isr.as_ref().is_none_or(|wanted| BTreeSet::from_iter(&wanted.0) == isr),
            "the ISR is {isr:?}"
        );
        require!(
            self.high_watermark.is_none_or(|least| committed >= least),
            "the high watermark is {committed}"
        );
        Ok(partition)
    }
}

impl WaitGroup {
    pub(super) fn check(&self, cluster: &Cluster) -> CheckResult<GroupInfo> {
        let group = cluster.group(&self.group)?;
        let (state, members) = (group.state, group.members.len());
        require!(matches!(state, GroupState::Stable | GroupState::Empty), "the group is in state {state}");
        require!(self.members.is_none_or(|wanted| wanted == members), "the group has {members} member(s)");
        let Some(topic) = &self.consumed else { return Ok(group) };
        for PartitionInfo { partition, leader, start_offset, high_watermark, .. } in
            cluster.topic(topic)?.partitions
        {
            require!(leader.is_some(), "partition {partition} has no leader");
            // A partition with no commit adds nothing to the group's lag, but its records are still unread.
            let next = group
                .committed(topic, partition)
                .map_or(start_offset, |commit| commit.offset.max(start_offset));
            // Markers and aborted records have offsets too, but a consumer never gets them, so its commit may
            // stay below the high watermark.
            require!(
                next >= high_watermark || cluster.read(topic, partition, next, 1)?.is_empty(),
                "the group is at {next} of {high_watermark} in partition {partition}"
            );
        }
        Ok(group)
    }
}
