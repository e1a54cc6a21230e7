//! The handle on a running cluster, and its builder.

mod builder;
mod faults;
mod groups;
mod inspect;
mod node;
mod partitions;
mod records;
mod security;
mod threads;
mod transactions;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tempfile::TempDir;

pub use builder::ClusterBuilder;
pub use groups::{GroupInfo, GroupMember, GroupOffset};
pub use inspect::{BrokerInfo, PartitionInfo, ReplicaInfo, TopicInfo};
use node::Node;
pub use records::Record;
use security::SecurityOptions;
use threads::Threads;
pub use transactions::TransactionInfo;

use crate::broker::{Broker, SharedState, StopKind};
use crate::config::ResolvedSettings;
use crate::controller::{Controller, Metadata, OFFSETS_TOPIC, PartitionState, Topic};
use crate::error::{Error, Result};
use crate::limits::MAX_BROKERS;
use crate::log::Folder;
use crate::security::Passwords;
use crate::shard::partition_for;

/// A running Kafka cluster.
///
/// It runs on threads of its own, so it serves sync tests, any async runtime and blocking clients alike. Its
/// calls block until they have taken effect, which takes milliseconds. Dropping it stops the brokers and frees
/// every port, thread and temporary file.
///
/// ```
/// # fn main() -> broker_sim::Result<()> {
/// let cluster = broker_sim::Cluster::builder().brokers(3).topic("orders", 1, 3).start()?;
/// assert_eq!(cluster.partition("orders", 0)?.leader, Some(0));
///
/// cluster.kill(0)?;
/// assert_eq!(cluster.partition("orders", 0)?.isr, [1, 2]);
/// # Ok(()) }
/// ```
pub struct Cluster {
    shared: Arc<SharedState>,
    /// The lock is held throughout a broker's start or stop, so that those happen one at a time.
    nodes: Mutex<BTreeMap<i32, Node>>,
    settings: ResolvedSettings,
    security: SecurityOptions,
    /// The passwords for SASL PLAIN, which every listener shares.
    passwords: Passwords,
    #[cfg(feature = "tls")]
    authority: Mutex<Option<Arc<crate::security::CertificateAuthority>>>,
    // Fields are dropped in this order, so the threads have stopped before the folder is unlocked or deleted.
    threads: Threads,
    folder: Folder,
    temporary: Option<TempDir>,
}

impl Cluster {
    /// Describes a cluster to start. By default it has one broker, a free loopback port and a temporary folder.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// The value for a client's `bootstrap.servers`: the first listener of each broker, running or not.
    pub fn bootstrap_servers(&self) -> String {
        self.nodes.lock().values().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// The data folder. It holds the controller's metadata, and `broker-<id>` for each broker that has no
    /// `log.dirs`.
    pub fn data_dir(&self) -> &Path {
        self.folder.path()
    }

    /// Starts one more broker, on a free port, and returns its id. It gets replicas of new topics, and of
    /// partitions that are [reassigned](Cluster::reassign) to it.
    pub fn add_broker(&self) -> Result<i32> {
        let mut nodes = self.nodes.lock();
        let id =
            nodes.keys().max().and_then(|last| last.checked_add(1)).filter(|_| nodes.len() < MAX_BROKERS);
        let id = id.ok_or_else(|| Error::Invalid(format!("a cluster has at most {MAX_BROKERS} brokers")))?;
        let mut node = Node::new(id, self.settings.for_new_broker(id)?, 0, self)?;
        self.start_node(&mut node)?;
        nodes.insert(id, node);
        Ok(id)
    }

    /// Stops the cluster, as dropping it does.
    pub fn shutdown(self) {}

    fn start_node(&self, node: &mut Node) -> Result<()> {
        let prepared = node.prepare(self)?;
        let is_intact = node.stopped_at.take().is_some_and(|before| {
            prepared.broker.log_ends().iter().all(|(id, end)| before.get(id).is_none_or(|ended| ended == end))
        });
        let register = if is_intact { Controller::register_intact } else { Controller::register };
        let joined = self.shared.join(std::slice::from_ref(&prepared.broker), |controller| {
            register(controller, node.id, node.rack(), node.endpoints());
        });
        joined.map(|()| prepared.serve())
    }

    /// Whether the files are meant to outlast the process.
    fn is_durable(&self) -> bool {
        self.temporary.is_none()
    }

    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.shared.metadata()
    }

    pub(crate) fn runtime(&self) -> &tokio::runtime::Handle {
        &self.shared.runtime
    }

    /// Runs `future` on the cluster's threads, and so must not be called from one of its tasks.
    pub(crate) fn block_on<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> T {
        self.threads.block_on(future)
    }

    fn running(&self, broker: i32) -> Result<Arc<Broker>> {
        self.shared.broker(broker).ok_or_else(|| match self.metadata().brokers.contains_key(&broker) {
            true => Error::BrokerDown(broker),
            false => Error::UnknownBroker(broker),
        })
    }

    /// The broker that the controller has made the partition's leader.
    fn leader(&self, topic: &str, partition: i32) -> Result<Arc<Broker>> {
        let leader =
            find_partition(&self.metadata(), topic, partition)?.leader.and_then(|id| self.shared.broker(id));
        leader.ok_or_else(|| Error::NoLeader { topic: topic.to_owned(), partition })
    }

    /// Returns `None` until a client's request has created `__consumer_offsets`.
    fn group_coordinator(&self, group_id: &str) -> Result<Option<Arc<Broker>>> {
        match self.metadata().partitions_in(OFFSETS_TOPIC) {
            0 => Ok(None),
            count => self.coordinator_of(OFFSETS_TOPIC, partition_for(group_id, count)).map(Some),
        }
    }

    /// The brokers that lead the partitions of an internal topic.
    fn coordinators(&self, topic: &str) -> Result<Vec<Arc<Broker>>> {
        let indexes = 0..self.metadata().partitions_in(topic);
        let mut brokers =
            indexes.map(|index| self.coordinator_of(topic, index)).collect::<Result<Vec<_>>>()?;
        brokers.sort_by_key(|broker| broker.id);
        brokers.dedup_by_key(|broker| broker.id);
        Ok(brokers)
    }

    fn coordinator_of(&self, topic: &str, index: i32) -> Result<Arc<Broker>> {
        self.leader(topic, index).map_err(|error| Error::NoCoordinator(error.to_string()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The controller is not told, so that the next start finds the leaders and ISRs as they were.
        let end = if self.is_durable() { StopKind::Clean } else { StopKind::Killed };
        let brokers = self.shared.remove_all_brokers();
        let halting = brokers.clone();
        self.block_on(async move {
            for broker in halting {
                broker.halt().await;
            }
        });
        brokers.iter().for_each(|broker| broker.close(end));
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cluster");
        fields
            .field("bootstrap_servers", &self.bootstrap_servers())
            .field("data_dir", &self.data_dir())
            .finish()
    }
}

fn find_topic<'a>(metadata: &'a Metadata, topic: &str) -> Result<&'a Topic> {
    metadata.topic(topic).ok_or_else(|| Error::UnknownTopic(topic.to_owned()))
}

fn find_partition<'a>(metadata: &'a Metadata, topic: &str, partition: i32) -> Result<&'a PartitionState> {
    let found = find_topic(metadata, topic)?.partition(partition);
    found.ok_or_else(|| Error::UnknownPartition { topic: topic.to_owned(), partition })
}

fn no_coordinator(error: ResponseError) -> Error {
    Error::NoCoordinator(error.to_string())
}
