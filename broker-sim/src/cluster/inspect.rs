//! Inspecting brokers, topics and replicas, and waiting for them to reach a state.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Cluster, find_partition, find_topic};
use crate::controller::{PartitionState, Topic};
use crate::error::{Error, Result};

/// A broker, with the faults that it is under.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its `node.id`.
    pub id: i32,
    /// The advertised `host:port` of its first listener.
    pub address: String,
    /// The advertised address of each listener, by name.
    pub listeners: BTreeMap<String, String>,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// The folders that hold its replicas.
    pub log_dirs: Vec<PathBuf>,
    /// False once it has been killed or stopped, or has lost power.
    pub running: bool,
    /// Whether the controller counts it as gone, so that it cannot lead and clients are not told of it.
    pub fenced: bool,
    /// See [`Cluster::isolate`].
    pub isolated: bool,
    /// See [`Cluster::cut_link`].
    pub cut_from: Vec<i32>,
    /// See [`Cluster::slow_follower`].
    pub follower_delay: Duration,
    /// See [`Cluster::latency`].
    pub latency: Duration,
    /// See [`Cluster::disk_full`].
    pub disk_full: bool,
}

/// A topic and its partitions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub internal: bool,
    /// The settings that override the brokers' defaults.
    pub configs: BTreeMap<String, String>,
    /// The partitions, in order of number.
    pub partitions: Vec<PartitionInfo>,
}

/// A partition, as the controller and its leader see it. The offsets are -1 while it has no leader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// Its number.
    pub partition: i32,
    /// The broker that takes its writes.
    pub leader: Option<i32>,
    /// Goes up with each change of leader.
    pub leader_epoch: i32,
    /// The brokers that hold it. The first is the preferred leader.
    pub replicas: Vec<i32>,
    /// The replicas that have every committed record. One that rejoins comes last. Empty while there is no leader.
    pub isr: Vec<i32>,
    /// The replicas outside the ISR that still have every committed record, and so could lead.
    pub eligible: Vec<i32>,
    /// The replicas that a reassignment is bringing in.
    pub adding: Vec<i32>,
    /// The replicas that the reassignment will remove when it completes.
    pub removing: Vec<i32>,
    /// The first offset that can be read.
    pub start_offset: i64,
    /// The offset after the last committed record.
    pub high_watermark: i64,
    /// The offset after the last record in the leader's log.
    pub end_offset: i64,
}

/// One broker's copy of a partition, as that broker sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// The broker that holds it.
    pub broker: i32,
    /// Whether the broker believes that it leads. An isolated one can be wrong.
    pub leads: bool,
    /// The latest leader epoch that the broker has heard of.
    pub leader_epoch: i32,
    /// The first offset in this copy.
    pub start_offset: i64,
    /// The offset below which this broker knows the records to be committed.
    pub high_watermark: i64,
    /// The offset after the last record in this copy.
    pub end_offset: i64,
    /// The records below this offset would survive [`Cluster::power_loss`].
    pub flushed_offset: i64,
    /// How many segments it has.
    pub segments: usize,
    /// The size of its `.log` files.
    pub size_bytes: u64,
    /// Its `<topic>-<partition>` folder.
    pub path: PathBuf,
}

impl Cluster {
    /// Every broker, running or not, in order of id.
    pub fn brokers(&self) -> Vec<BrokerInfo> {
        let nodes = self.nodes.lock();
        let metadata = self.metadata();
        let brokers = nodes.iter().map(|(&id, node)| {
            let faults = self.shared.faults.of(id);
            BrokerInfo {
                id,
                address: node.address().to_string(),
                listeners: node.endpoints().into_iter().map(|(name, at)| (name, at.to_string())).collect(),
                rack: node.rack(),
                log_dirs: node.log_dirs.clone(),
                running: self.shared.broker(id).is_some(),
                fenced: !metadata.is_alive(id),
                isolated: faults.isolated_since_ms.is_some(),
                cut_from: faults.cut_from.into_iter().collect(),
                follower_delay: faults.replication_delay,
                latency: faults.latency,
                disk_full: faults.disk_full,
            }
        });
        brokers.collect()
    }

    /// One broker.
    pub fn broker(&self, id: i32) -> Result<BrokerInfo> {
        self.brokers().into_iter().find(|broker| broker.id == id).ok_or(Error::UnknownBroker(id))
    }

    /// Every topic, internal ones too, in order of name.
    pub fn topics(&self) -> Vec<TopicInfo> {
        self.metadata().topics().map(|topic| self.describe_topic(topic)).collect()
    }

    /// One topic.
    pub fn topic(&self, name: &str) -> Result<TopicInfo> {
        Ok(self.describe_topic(find_topic(&self.metadata(), name)?))
    }

    /// One partition.
    pub fn partition(&self, topic: &str, partition: i32) -> Result<PartitionInfo> {
        Ok(self.describe_partition(topic, partition, find_partition(&self.metadata(), topic, partition)?))
    }

    /// The copy of a partition that a running broker holds.
    pub fn replica(&self, topic: &str, partition: i32, broker: i32) -> Result<ReplicaInfo> {
        Ok(self.copy_on(topic, partition, broker)?.inspect(|replica, log| ReplicaInfo {
            broker,
            leads: replica.leader_epoch().is_some(),
            leader_epoch: replica.state().map_or(-1, |state| state.leader_epoch),
            start_offset: log.start_offset(),
            high_watermark: replica.high_watermark(),
            end_offset: log.end_offset(),
            flushed_offset: log.flushed_offset(),
            segments: log.segment_count(),
            size_bytes: log.size_bytes(),
            path: log.path().to_owned(),
        }))
    }

    fn describe_topic(&self, topic: &Topic) -> TopicInfo {
        TopicInfo {
            name: topic.name.clone(),
            internal: topic.is_internal(),
            configs: topic.configs.clone(),
            partitions: topic
                .indexed()
                .map(|(index, state)| self.describe_partition(&topic.name, index, state))
                .collect(),
        }
    }

    fn describe_partition(&self, topic: &str, partition: i32, state: &PartitionState) -> PartitionInfo {
        let led =
            state.leader.and_then(|leader| self.shared.broker(leader)?.partition(topic, partition).ok());
        let offsets = led.map(|led| {
            led.inspect(|replica, log| [log.start_offset(), replica.high_watermark(), log.end_offset()])
        });
        let [start_offset, high_watermark, end_offset] = offsets.unwrap_or([-1; 3]);
        let PartitionState { leader, leader_epoch, replicas, adding, removing, .. } = state.clone();
        let (isr, eligible) = (state.listed_isr().to_vec(), state.listed_eligible());
        PartitionInfo {
            partition,
            leader,
            leader_epoch,
            replicas,
            isr,
            eligible,
            adding,
            removing,
            start_offset,
            high_watermark,
            end_offset,
        }
    }

    /// Blocks until `condition` holds, or fails with [`Error::Timeout`].
    ///
    /// ```
    /// # fn main() -> broker_sim::Result<()> {
    /// # use std::time::Duration;
    /// let cluster = broker_sim::Cluster::builder().brokers(3).topic("orders", 1, 3).start()?;
    /// cluster.restart(2)?;
    /// cluster.wait_until(Duration::from_secs(30), |cluster| {
    ///     cluster.partition("orders", 0).is_ok_and(|partition| partition.isr.len() == 3)
    /// })?;
    /// # Ok(()) }
    /// ```
    pub fn wait_until(&self, timeout: Duration, mut condition: impl FnMut(&Cluster) -> bool) -> Result<()> {
        let pauses = Duration::from_millis(1)..Duration::from_millis(50);
        let started = Instant::now();
        while !condition(self) {
            let left = timeout.checked_sub(started.elapsed()).ok_or(Error::Timeout(timeout))?;
            // The pause grows with the time waited, so a short wait ends promptly and a long one costs
            // little.
            std::thread::sleep((started.elapsed() / 10).clamp(pauses.start, pauses.end).min(left));
        }
        Ok(())
    }

    /// Blocks until every partition has a leader, all of its replicas are in sync, and all of its records are
    /// committed.
    pub fn wait_in_sync(&self, timeout: Duration) -> Result<()> {
        let is_in_sync = |it: &PartitionInfo| {
            it.end_offset >= 0 && it.isr.len() == it.replicas.len() && it.high_watermark == it.end_offset
        };
        self.wait_until(timeout, |cluster| {
            cluster.topics().iter().flat_map(|topic| &topic.partitions).all(is_in_sync)
        })
    }
}
