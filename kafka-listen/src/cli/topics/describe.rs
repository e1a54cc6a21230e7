//! `topics --describe`.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use clap::Args;
use serde::Serialize;

use crate::admin::Admin;
use crate::cli::output::{Output, note};
use crate::cli::table::commas;
use crate::client::admin::{PartitionInfo, SetBy, TopicLayout, TopicLayouts, TopicSettings};
use crate::error::Error;
use crate::record::TopicName;

#[derive(Args)]
#[group(multiple = true, conflicts_with_all = ["list", "create", "alter", "delete"])]
#[command(next_help_heading = "With --describe, show only")]
pub(super) struct DescribeFilter {
    /// The topic with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    topic_id: Option<String>,
    /// Partitions with a replica that is not in sync
    #[arg(long)]
    under_replicated_partitions: bool,
    /// Partitions with no leader
    #[arg(long)]
    unavailable_partitions: bool,
    /// Partitions with fewer in-sync replicas than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,
    /// Partitions with just min.insync.replicas in sync
    #[arg(long)]
    at_min_isr_partitions: bool,
    /// Topics with settings of their own, without their partitions
    #[arg(long, conflicts_with_all = [
        "under_replicated_partitions", "unavailable_partitions", "under_min_isr_partitions", "at_min_isr_partitions"
    ])]
    topics_with_overrides: bool,
}

impl DescribeFilter {
    fn needs_min_isr(&self) -> bool {
        self.under_min_isr_partitions || self.at_min_isr_partitions
    }

    fn picks_partitions(&self) -> bool {
        self.under_replicated_partitions || self.unavailable_partitions || self.needs_min_isr()
    }

    fn picks(&self, PartitionInfo { leader, replicas, isr, .. }: &PartitionInfo, min_isr: usize) -> bool {
        (self.under_replicated_partitions && isr.len() < replicas.len())
            || (self.unavailable_partitions && leader.is_none())
            || (self.under_min_isr_partitions && (leader.is_none() || isr.len() < min_isr))
            || (self.at_min_isr_partitions && isr.len() == min_isr)
    }
}

#[derive(Serialize)]
struct TopicReport {
    topic: TopicName,
    topic_id: Option<String>,
    internal: bool,
    partition_count: usize,
    replication_factor: usize,
    /// The settings that are not at Kafka's default.
    configs: BTreeMap<String, String>,
    partitions: Vec<PartitionInfo>,
}

pub(super) async fn print(
    admin: &Admin,
    mut topics: TopicLayouts,
    only: &DescribeFilter,
    out: Output,
) -> Result<()> {
    if let Some(id) = &only.topic_id {
        topics.retain(|_, layout| id_of(layout).as_ref() == Some(id));
        anyhow::ensure!(!topics.is_empty(), "no topic has the id `{id}`");
    }
    let mut settings = match admin.settings(&Vec::from_iter(topics.keys().cloned())).await {
        // Reading settings needs a permission of its own, DescribeConfigs.
        Err(error @ Error::Admin { retriable: false, .. })
            if !only.needs_min_isr() && !only.topics_with_overrides =>
        {
            note(format_args!("warning: settings are left out: {error}"));
            BTreeMap::new()
        }
        settings => settings?,
    };
    let described: Vec<_> = topics
        .into_iter()
        .filter_map(|(name, layout)| describe(settings.remove(&name).unwrap_or_default(), name, layout, only))
        .collect();
    out.print(&described, || described.iter().map(|topic| lines(topic, only)).collect())
}

fn describe(
    settings: TopicSettings,
    topic: TopicName,
    layout: TopicLayout,
    only: &DescribeFilter,
) -> Option<TopicReport> {
    let min_isr = settings.get("min.insync.replicas").and_then(|(count, _)| count.parse().ok()).unwrap_or(1);
    let has_overrides = settings.values().any(|(_, set_by)| *set_by == SetBy::Topic);
    let changed = settings.into_iter().filter(|(_, (_, set_by))| *set_by != SetBy::Nobody);
    let mut description = TopicReport {
        topic,
        topic_id: id_of(&layout),
        internal: layout.is_internal,
        partition_count: layout.partitions.len(),
        replication_factor: layout.partitions.first().map_or(0, |first| first.replicas.len()),
        configs: changed.map(|(name, (value, _))| (name, value)).collect(),
        partitions: layout.partitions,
    };
    if only.picks_partitions() {
        description.partitions.retain(|placement| only.picks(placement, min_isr));
        return Some(description).filter(|it| !it.partitions.is_empty());
    }
    Some(description).filter(|_| has_overrides || !only.topics_with_overrides)
}

fn id_of(layout: &TopicLayout) -> Option<String> {
    layout.id.map(|id| URL_SAFE_NO_PAD.encode(id.0.to_be_bytes()))
}

fn lines(description: &TopicReport, only: &DescribeFilter) -> String {
    let TopicReport { topic, topic_id, partition_count, replication_factor, configs, partitions, .. } =
        description;
    let mut text = String::new();
    if !only.picks_partitions() {
        let id = topic_id.as_ref().map(|id| format!("\tTopicId: {id}")).unwrap_or_default();
        let configs = commas(configs.iter().map(|(name, value)| format!("{name}={value}")));
        let _ = writeln!(
            text,
            "Topic: {topic}{id}\tPartitionCount: {partition_count}\tReplicationFactor: {replication_factor}\tConfigs: {configs}"
        );
    }
    for PartitionInfo { partition, leader, replicas, isr } in
        partitions.iter().filter(|_| !only.topics_with_overrides)
    {
        let leader = leader.map_or_else(|| "none".to_owned(), |id| id.to_string());
        // The admin client does not report eligible leader replicas. Kafka's tool also prints N/A for unknown ones.
        let _ = writeln!(
            text,
            "\tTopic: {topic}\tPartition: {partition}\tLeader: {leader}\tReplicas: {}\tIsr: {}\tElr: N/A\tLastKnownElr: N/A",
            commas(replicas),
            commas(isr)
        );
    }
    text
}
