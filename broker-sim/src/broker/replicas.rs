//! The replicas that a broker holds, kept in step with the controller's metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::RwLock;
use uuid::Uuid;

use super::SharedState;
use super::fetch_queue::FetchQueue;
use super::partition::{Partition, ReplicaHost};
use super::topic_config::TopicConfig;
use crate::config::{ConfigResource, Settings};
use crate::controller::{Change, Metadata, PartitionId, Topic};
use crate::error::{Error, Result};
use crate::log::{LogStore, Shutdown};

/// The partitions that a set of metadata changes affects.
#[derive(Default)]
pub(super) struct ChangeScope {
    pub everything: bool,
    topics: BTreeSet<Uuid>,
    partitions: BTreeSet<PartitionId>,
}

impl ChangeScope {
    pub fn everything() -> Self {
        ChangeScope { everything: true, ..ChangeScope::default() }
    }

    pub fn of(changes: &[Change], metadata: &Metadata) -> Self {
        let mut scope = ChangeScope::default();
        for change in changes {
            match change {
                Change::Partition { id, .. } => drop(scope.partitions.insert(*id)),
                Change::TopicDeleted { id } => drop(scope.topics.insert(*id)),
                Change::Configs { resource: ConfigResource::Topic(name), .. } => {
                    scope.topics.extend(metadata.topic(name).map(|topic| topic.id));
                }
                Change::Configs { resource: ConfigResource::Broker(_) | ConfigResource::Cluster, .. } => {
                    scope.everything = true;
                }
                _ => {}
            }
        }
        scope
    }
}

pub(super) struct Replicas {
    pub folders: Vec<PathBuf>,
    host: Arc<ReplicaHost>,
    store: LogStore,
    open: RwLock<BTreeMap<PartitionId, Arc<Partition>>>,
    /// The replicas that are assigned to this broker, but whose logs could not be opened. Each `reconcile`
    /// tries again.
    offline: RwLock<BTreeSet<PartitionId>>,
}

impl Replicas {
    /// Opens the logs that `metadata` assigns to the broker, and deletes those that were taken from it while
    /// it was down.
    pub fn recover(
        broker: i32,
        store: LogStore,
        shared: &SharedState,
        metadata: &Metadata,
        settings: &Settings,
    ) -> Result<Self> {
        let host = Arc::new(ReplicaHost::new(broker, shared.clock.clone()));
        let replicas = Replicas {
            folders: store.folders(),
            host,
            store,
            open: RwLock::default(),
            offline: RwLock::default(),
        };
        for (topic, index) in replicas.store.stored() {
            if !metadata.brokers.contains_key(&broker) {
                let reason =
                    format!("holds {topic}-{index}, but the cluster's metadata has no broker {broker}");
                return Err(Error::folder(&replicas.folders[0], reason));
            }
            if !metadata.partition(&topic, index).is_some_and(|state| state.replicas.contains(&broker)) {
                replicas.store.remove(&topic, index)?;
            }
        }
        let cluster = shared.settings(metadata);
        for topic in metadata.topics() {
            let config = TopicConfig::new(topic, settings, &cluster);
            for (index, _) in topic.indexed().filter(|(_, state)| state.replicas.contains(&broker)) {
                replicas.open(topic, index, &config)?;
            }
        }
        Ok(replicas)
    }

    pub fn get(&self, id: PartitionId) -> Result<Arc<Partition>, ResponseError> {
        let found = self.open.read().get(&id).cloned();
        found.ok_or_else(|| match self.offline.read().contains(&id) {
            true => ResponseError::KafkaStorageError,
            false => ResponseError::NotLeaderOrFollower,
        })
    }

    pub fn all(&self) -> Vec<Arc<Partition>> {
        self.open.read().values().cloned().collect()
    }

    pub fn has_offline(&self) -> bool {
        !self.offline.read().is_empty()
    }

    pub fn host(&self) -> &ReplicaHost {
        &self.host
    }

    pub fn fetch_queue(&self) -> &FetchQueue {
        &self.host.fetch_queue
    }

    /// Opens, removes and gives roles to the replicas in `scope`. Called under the controller's lock.
    pub fn reconcile(
        &self,
        metadata: &Metadata,
        settings: &Settings,
        cluster: &Settings,
        scope: &ChangeScope,
    ) {
        let assigned =
            |id| metadata.partition_by_id(id).filter(|state| state.replicas.contains(&self.host.broker));
        let (kept, gone): (Vec<_>, Vec<_>) =
            self.within(scope, metadata).into_iter().partition(|&id| assigned(id).is_some());
        // Removals come first, since a new topic may need the folders of an old one of the same name.
        gone.into_iter().for_each(|id| self.remove(id));
        for ids in kept.chunk_by(|a, b| a.topic == b.topic) {
            let Some(topic) = metadata.topic_by_id(ids[0].topic) else { continue };
            let config = TopicConfig::new(topic, settings, cluster);
            for (&id, state) in ids.iter().filter_map(|id| Some((id, assigned(*id)?))) {
                match self.get(id).or_else(|_| self.open(topic, id.index, &config)) {
                    Ok(partition) => partition.assign(state, &config),
                    Err(error) if self.offline.write().insert(id) => {
                        tracing::error!(broker = self.host.broker, topic.name, id.index, %error, "a replica is offline");
                    }
                    Err(_) => {}
                }
            }
        }
    }

    /// Closes each log in the way that `how` picks from its high watermark, and unlocks the folders.
    pub fn close(&self, how: impl Fn(i64) -> Shutdown) {
        let open = std::mem::take(&mut *self.open.write());
        open.values().for_each(|partition| partition.close(&how));
        self.store.release();
    }

    fn within(&self, scope: &ChangeScope, metadata: &Metadata) -> BTreeSet<PartitionId> {
        let open = self.open.read();
        let mut ids = &scope.partitions | &self.offline.read();
        if scope.everything {
            ids.extend(open.keys().copied().chain(metadata.partitions().map(|(id, _)| id)));
        }
        for &topic in &scope.topics {
            let all = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
            ids.extend(open.range(all).map(|(&id, _)| id));
        }
        ids
    }

    fn open(&self, topic: &Topic, index: i32, config: &TopicConfig) -> Result<Arc<Partition>> {
        let log = self.store.open_log(&topic.name, index, topic.id, config.log, self.host.clock.now_ms())?;
        let id = PartitionId { topic: topic.id, index };
        let partition = Partition::new(self.host.clone(), &topic.name, id, log, config.replica);
        self.open.write().insert(id, partition.clone());
        self.offline.write().remove(&id);
        Ok(partition)
    }

    fn remove(&self, id: PartitionId) {
        self.offline.write().remove(&id);
        let Some(partition) = self.open.write().remove(&id) else { return };
        partition.close(|_| Shutdown::Killed);
        if let Err(error) = self.store.remove(&partition.topic, id.index) {
            tracing::error!(broker = self.host.broker, %error, "cannot remove a replica's folder");
        }
    }
}
