//! One node, from its start to its end: its replicas, its coordinators and its fetcher.
//!
//! Locks are taken in this order: the controller, a broker's set of replicas, one partition, a fetcher's queue.
//! No code holds two partitions at once.

mod coordinator;
mod fetch_queue;
mod fetch_sessions;
mod fetcher;
mod hub;
mod partition;
mod read_replica;
mod replicas;
mod scheduler;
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
pub(crate) use fetch_sessions::{FetchKey, FetchSession, Wanted};
pub(crate) use hub::Hub;
pub(crate) use partition::{Partition, Watcher, Written};
use replicas::{Replicas, Scope};
use tasks::Tasks;

use crate::acl::Authorizer;
use crate::clock::Clock;
use crate::config::{ConfigResource, Settings};
use crate::controller::{Controller, Metadata, NewTopic, PartitionId, Topic};
use crate::error::{Refusal, Result};
use crate::faults::Faults;
use crate::group::GroupCoordinator;
use crate::log::{LogStore, Shutdown};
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
    /// Whether `replica.selector.class` is set, to the one selector that there is.
    selects_by_rack: bool,
    hub: Arc<Hub>,
    settings: RwLock<Settings>,
    /// The controller's latest word to reach this broker.
    metadata: watch::Sender<Arc<Metadata>>,
    replicas: Replicas,
    producer_ids: Mutex<Range<i64>>,
    tasks: Tasks,
}

pub(crate) type LogEnds = BTreeMap<PartitionId, (Option<i32>, i64)>;

/// How a broker ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Clean,
    Killed,
    PowerLoss,
}

impl Broker {
    /// Recovers the broker's logs. It has no role in any partition until it has joined the hub.
    pub fn open(id: i32, hub: &Arc<Hub>, settings: &Settings, store: LogStore) -> Result<Arc<Broker>> {
        let metadata = hub.metadata();
        let settings = with_dynamic(settings, id, &metadata);
        let replicas = Replicas::recover(id, store, hub, &metadata, &settings)?;
        Ok(Arc::new(Broker {
            id,
            clock: hub.clock.clone(),
            groups: Coordinator::default(),
            transactions: Coordinator::default(),
            authorizer: Authorizer::new(&settings),
            fetch_sessions: FetchSessions::default(),
            fetch_max_bytes: settings.long("fetch.max.bytes") as usize,
            selects_by_rack: settings.optional("replica.selector.class").is_some(),
            hub: hub.clone(),
            settings: RwLock::new(settings),
            metadata: watch::Sender::new(metadata),
            replicas,
            producer_ids: Mutex::default(),
            tasks: Tasks::new(hub.runtime.clone()),
        }))
    }

    /// Starts the background work, once the broker has joined the hub.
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

    /// Lets go of the files, after [`Broker::halt`].
    pub fn close(&self, end: End) {
        self.replicas.close(|high_watermark| match end {
            End::Clean => Shutdown::Clean { high_watermark },
            End::Killed => Shutdown::Killed,
            End::PowerLoss => Shutdown::PowerLoss,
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

    /// With those that were changed at run time.
    pub fn settings(&self) -> Settings {
        self.settings.read().clone()
    }

    pub fn faults(&self) -> &Faults {
        &self.hub.faults
    }

    pub fn log_dirs(&self) -> &[PathBuf] {
        &self.replicas.folders
    }

    /// Asks the controller. What it decides is stored, and known to every broker in reach, when this returns.
    pub fn control<R>(&self, decide: impl FnOnce(&mut Controller) -> R) -> Result<R, Refusal> {
        if self.faults().is_isolated(self.id) {
            let message = format!("Broker {} cannot reach the controller.", self.id);
            return Err(Refusal::new(ResponseError::RequestTimedOut, message));
        }
        // A decision can make or delete thousands of files. Another thread serves the clients meanwhile.
        tokio::task::block_in_place(|| self.hub.control(decide)).map_err(|error| {
            tracing::error!(%error, "the controller cannot store its metadata");
            Refusal::new(ResponseError::UnknownServerError, error.to_string())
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
        let end = |it: &Arc<Partition>| (it.id, it.look(|_, log| (log.last_epoch(), log.end_offset())));
        self.partitions().iter().map(end).collect()
    }

    /// Creates one of Kafka's own topics, if this is the first need of it.
    pub fn ensure_internal_topic(&self, name: &str) -> Result<(), Refusal> {
        if self.metadata().topic(name).is_some() {
            return Ok(());
        }
        let topic = NewTopic::automatic(name, &self.settings());
        match self.control(|controller| controller.create_topic(topic, false))? {
            Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => Err(refusal),
            _ => Ok(()),
        }
    }

    pub fn next_producer_id(&self) -> Result<i64, Refusal> {
        let mut ids = self.producer_ids.lock();
        if ids.is_empty() {
            *ids = self.control(Controller::reserve_producer_ids)?;
        }
        ids.next().ok_or(ResponseError::UnknownServerError.into())
    }

    /// Makes the replicas in `scope` what `metadata` says that they are.
    fn obey(&self, metadata: &Metadata, scope: &Scope) {
        if scope.everything {
            let settings = with_dynamic(&self.settings(), self.id, metadata);
            *self.settings.write() = settings;
        }
        self.replicas.reconcile(metadata, &self.settings(), &self.hub.settings(metadata), scope);
    }
}

fn with_dynamic(settings: &Settings, id: i32, metadata: &Metadata) -> Settings {
    settings.with_dynamic(
        metadata.configs(&ConfigResource::Cluster),
        metadata.configs(&ConfigResource::Broker(id)),
    )
}
