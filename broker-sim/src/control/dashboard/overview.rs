//! A summary of the cluster. Its size does not depend on the number of partitions.

use std::collections::BTreeMap;

use serde::Serialize;

use super::changes::ClusterEvent;
use super::lag::Groups;
use crate::{BrokerInfo, PartitionInfo, TopicInfo};

#[derive(Serialize)]
pub(super) struct Overview {
    pub bootstrap_servers: String,
    pub brokers: Vec<BrokerSummary>,
    pub topics: Vec<TopicSummary>,
    /// `None` until the first sample.
    pub groups: Option<Groups>,
    pub changes: Vec<ClusterEvent>,
}

#[derive(Serialize)]
pub(super) struct BrokerSummary {
    #[serde(flatten)]
    info: BrokerInfo,
    #[serde(flatten)]
    load: Load,
}

/// Counts of partitions.
#[derive(Default, Serialize)]
struct Load {
    leads: usize,
    replicas: usize,
    in_sync: usize,
}

#[derive(Serialize)]
pub(super) struct TopicSummary {
    name: String,
    internal: bool,
    partitions: usize,
    replicas: usize,
    /// The sum of each partition's high watermark minus its start offset. `None` while a partition has no
    /// leader.
    offsets: Option<i64>,
    leaderless: usize,
    under_replicated: usize,
}

pub(super) fn brokers(brokers: Vec<BrokerInfo>, topics: &[TopicInfo]) -> Vec<BrokerSummary> {
    let mut loads = BTreeMap::<i32, Load>::new();
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        for replica in &partition.replicas {
            let load = loads.entry(*replica).or_default();
            load.replicas += 1;
            load.leads += usize::from(partition.leader == Some(*replica));
            load.in_sync += usize::from(partition.isr.contains(replica));
        }
    }
    let summarise =
        |info: BrokerInfo| BrokerSummary { load: loads.remove(&info.id).unwrap_or_default(), info };
    brokers.into_iter().map(summarise).collect()
}

pub(super) fn topic(topic: &TopicInfo) -> TopicSummary {
    let all = || topic.partitions.iter();
    let held = |it: &PartitionInfo| (it.high_watermark >= 0).then(|| it.high_watermark - it.start_offset);
    TopicSummary {
        name: topic.name.clone(),
        internal: topic.internal,
        partitions: topic.partitions.len(),
        replicas: all().map(|it| it.replicas.len()).max().unwrap_or(0),
        offsets: all().map(held).sum(),
        leaderless: all().filter(|it| it.leader.is_none()).count(),
        under_replicated: all().filter(|it| it.leader.is_some() && it.isr.len() < it.replicas.len()).count(),
    }
}
