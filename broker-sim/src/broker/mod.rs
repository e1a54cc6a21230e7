//! One running broker: its replicas, its coordinators and its replica fetcher.
//!
//! Locks are taken in this order: the controller, a broker's set of replicas, one partition, a fetcher's queue.
//! No code holds two partitions at once.

mod coordinator;
mod fetch_queue;
mod fetch_sessions;
mod fetcher;
mod partition;
mod recent_batches;
mod replicas;
mod scheduler;
mod shared;
mod tasks;
mod topic_config;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use coordinator::Coordinator;
use fetch_sessions::FetchSessions;
pub(crate) use fetch_sessions::{FetchKey, FetchSession, PartitionFetch};
pub(crate) use partition::{LeaderAppend, Partition, Watcher};
use replicas::{ChangeScope, Replicas};
pub(crate) use shared::SharedState;
use tasks::Tasks;

use crate::acl::Authorizer;
use crate::clock::Clock;
use crate::config::{ConfigResource, Settings};
use crate::controller::{Controller, Metadata, NewTopic, PartitionId, Topic};
use crate::error::{ApiError, Result};
use crate::faults::Faults;
use crate::group::GroupCoordinator;
use crate::log::{LogStore, Shutdown};
use crate::replica::Replica;
use crate::txn::TxnCoordinator;

pub(crate) struct Broker {
    pub id: i32,
    pub clock: Clock,
    pub groups: Coordinator<GroupCoordinator>,
    pub transactions: Coordinator<TxnCoordinator>,
    /// `None` unless ACLs are enforced.
    pub authorizer: Option<Authorizer>,
    pub fetch_sessions: FetchSessions,
    /// `fetch.max.bytes`, which each fetch needs.
    pub fetch_max_bytes: usize,
    /// Whether `replica.selector.class` is set. The rack-aware selector is its only valid value.
    selects_by_rack: bool,
    shared: Arc<SharedState>,
    settings: RwLock<Settings>,
    /// The latest metadata that this broker has received from the controller.
    metadata: watch::Sender<Arc<Metadata>>,
    replicas: Replicas,
    producer_ids: Mutex<Range<i64>>,
    tasks: Tasks,
}

pub(crate) type LogEnds = BTreeMap<PartitionId, (Option<i32>, i64)>;

/// How a broker stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopKind {
    Clean,
    Killed,
    PowerLoss,
}

impl Broker {
    /// Recovers the broker's logs. The broker neither leads nor follows until [`SharedState::join`] has
    /// registered it.
    pub fn open(
        id: i32,
        shared: &Arc<SharedState>,
        settings: &Settings,
        store: LogStore,
    ) -> Result<Arc<Broker>> {
        let metadata = shared.metadata();
        let settings = with_dynamic(settings, id, &metadata);
        let replicas = Replicas::recover(id, store, shared, &metadata, &settings)?;
        Ok(Arc::new(Broker {
            id,
            clock: shared.clock.clone(),
            groups: Coordinator::default(),
            transactions: Coordinator::default(),
            authorizer: Authorizer::new(&settings),
            fetch_sessions: FetchSessions::default(),
            fetch_max_bytes: settings.long("fetch.max.bytes") as usize,
            selects_by_rack: settings.optional("replica.selector.class").is_some(),
            shared: shared.clone(),
            settings: RwLock::new(settings),
            metadata: watch::Sender::new(metadata),
            replicas,
            producer_ids: Mutex::default(),
            tasks: Tasks::new(shared.runtime.clone()),
        }))
    }

    /// Starts the background tasks. Call it once the broker is registered.
    pub fn run(self: &Arc<Self>) {
        self.spawn(fetcher::run(self.clone()));
        self.spawn(scheduler::propose_isr_changes(self.clone()));
        self.spawn(scheduler::maintain_replicas(self.clone()));
        let broker = self.clone();
        self.spawn(async move { broker.groups.run(&broker).await });
        let broker = self.clone();
        self.spawn(async move { broker.transactions.run(&broker).await });
    }

    /// Ends every task, which closes the broker's sockets.
    pub async fn halt(&self) {
        self.tasks.end().await;
    }

    /// Closes the logs. Call it after [`Broker::halt`].
    pub fn close(&self, end: StopKind) {
        self.replicas.close(|high_watermark| match end {
            StopKind::Clean => Shutdown::Clean { high_watermark },
            StopKind::Killed => Shutdown::Killed,
            StopKind::PowerLoss => Shutdown::PowerLoss,
        });
    }

    /// Runs `task` until it or the broker ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub fn metadata_changes(&self) -> watch::Receiver<Arc<Metadata>> {
        self.metadata.subscribe()
    }

    /// The broker's settings, including those that were changed at run time.
    pub fn settings(&self) -> Settings {
        self.settings.read().clone()
    }

    pub fn faults(&self) -> &Faults {
        &self.shared.faults
    }

    pub fn log_dirs(&self) -> &[PathBuf] {
        &self.replicas.folders
    }

    /// Runs `decide` on the controller. When this returns, the changes are stored, and applied on every
    /// reachable broker.
    pub fn control<R>(&self, decide: impl FnOnce(&mut Controller) -> R) -> Result<R, ApiError> {
        if self.faults().is_isolated(self.id) {
            let message = format!("Broker {} cannot reach the controller.", self.id);
            return Err(ApiError::new(ResponseError::RequestTimedOut, message));
        }
        // A decision can create or delete thousands of files, so let another thread serve this thread's
        // clients meanwhile.
        tokio::task::block_in_place(|| self.shared.control(decide)).map_err(|error| {
            tracing::error!(%error, "the controller cannot store its metadata");
            ApiError::new(ResponseError::UnknownServerError, error.to_string())
        })
    }

    /// This broker's replica of a partition, whether it leads or follows.
    pub fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ResponseError> {
        let metadata = self.metadata();
        self.partition_of(metadata.topic(topic).ok_or(ResponseError::UnknownTopicOrPartition)?, index)
    }

    pub fn partition_of(&self, topic: &Topic, index: i32) -> Result<Arc<Partition>, ResponseError> {
        topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        self.replicas.get(PartitionId { topic: topic.id, index })
    }

    pub fn partitions(&self) -> Vec<Arc<Partition>> {
        self.replicas.all()
    }

    /// The last leader epoch and the end offset of each log.
    pub fn log_ends(&self) -> LogEnds {
        let end = |it: &Arc<Partition>| (it.id, it.inspect(|_, log| (log.last_epoch(), log.end_offset())));
        self.partitions().iter().map(end).collect()
    }

    /// Creates one of Kafka's internal topics, unless it exists.
    pub fn ensure_internal_topic(&self, name: &str) -> Result<(), ApiError> {
        if self.metadata().topic(name).is_some() {
            return Ok(());
        }
        let topic = NewTopic::automatic(name, &self.settings());
        match self.control(|controller| controller.create_topic(topic, false))? {
            Err(api_error) if api_error.error != ResponseError::TopicAlreadyExists => Err(api_error),
            _ => Ok(()),
        }
    }

    pub fn next_producer_id(&self) -> Result<i64, ApiError> {
        let mut ids = self.producer_ids.lock();
        if ids.is_empty() {
            *ids = self.control(Controller::reserve_producer_ids)?;
        }
        ids.next().ok_or(ResponseError::UnknownServerError.into())
    }

    /// Applies `metadata` to the broker's settings and to the replicas in `scope`.
    fn apply_metadata(&self, metadata: &Metadata, scope: &ChangeScope) {
        if scope.everything {
            let settings = with_dynamic(&self.settings(), self.id, metadata);
            *self.settings.write() = settings;
        }
        self.replicas.reconcile(metadata, &self.settings(), &self.shared.settings(metadata), scope);
    }

    /// The preferred read replica for a consumer in `rack` that is at `offset`, or `None` if it should keep
    /// reading from this broker. The choice is that of Kafka's `RackAwareReplicaSelector`.
    pub fn read_replica(&self, replica: &Replica, offset: i64, rack: &str, listener: &str) -> Option<i32> {
        if !self.selects_by_rack || rack.is_empty() {
            return None;
        }
        let metadata = self.metadata();
        let is_near = |id| {
            metadata.address_of(id, listener).is_some() && metadata.brokers[&id].rack.as_deref() == Some(rack)
        };
        if is_near(self.id) { None } else { replica.follower_to_read(offset, is_near) }
    }
}

fn with_dynamic(settings: &Settings, id: i32, metadata: &Metadata) -> Settings {
    settings.with_dynamic(
        metadata.configs(&ConfigResource::Cluster),
        metadata.configs(&ConfigResource::Broker(id)),
    )
}
