//! Describing a cluster, and starting it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;

use super::partitions::new_topic;
use super::{Cluster, Node, SecurityOptions, Threads};
use crate::broker::SharedState;
use crate::config::{ResolvedSettings, StartupSettings};
use crate::controller::{Controller, Metadata, NewTopic, Store};
use crate::error::{ApiError, Error, Result};
use crate::log::Folder;
use crate::security::Password;

/// Describes a [`Cluster`]. Nothing is checked until [`start`](ClusterBuilder::start).
#[derive(Debug, Clone, Default)]
#[must_use = "nothing runs until `start` is called"]
pub struct ClusterBuilder {
    brokers: Option<usize>,
    topics: Vec<NewTopic>,
    settings: StartupSettings,
    has_files: bool,
    data_dir: Option<PathBuf>,
    first_port: u16,
    pub(super) security: SecurityOptions,
    pub(super) users: Vec<(String, Password)>,
}

impl ClusterBuilder {
    /// How many brokers to start, with ids from 0. The default is one per properties file. With no files, it
    /// is as many as the data folder has had, or one for a new folder.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = Some(count);
        self
    }

    /// Creates a topic at start-up, unless the data folder already has a topic of that name. A count of -1
    /// means the cluster's default.
    pub fn topic(self, name: impl Into<String>, partitions: i32, replicas: i32) -> Self {
        self.topic_with(name, partitions, replicas, std::iter::empty::<(&str, &str)>())
    }

    /// Like [`topic`](Self::topic), with topic settings by Kafka's names, such as `cleanup.policy`.
    pub fn topic_with(
        mut self,
        name: impl Into<String>,
        partitions: i32,
        replicas: i32,
        settings: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.topics.push(new_topic(name.into(), partitions, replicas, settings));
        self
    }

    /// Sets one of Kafka's broker settings, such as `min.insync.replicas`, for every broker.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.set(name, value);
        self
    }

    /// Sets a broker setting for a single broker, such as its `broker.rack` or `listeners`.
    pub fn broker_config(mut self, broker: i32, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.set_for(broker, name, value);
        self
    }

    /// Adds a broker that a `server.properties` file describes. [`config`](Self::config) overrules the file.
    pub fn properties_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.add_file(path);
        self.has_files = true;
        self
    }

    /// Keeps the data in this folder, and resumes from what an earlier cluster left there. By default the
    /// data is in a temporary folder, which is deleted when the cluster stops.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// Gives the brokers consecutive ports, starting with this one, unless they have `listeners`. The
    /// default, 0, takes free ports.
    pub fn port(mut self, first: u16) -> Self {
        self.first_port = first;
        self
    }

    /// Returns once clients can work: every broker listens, and every topic has its leaders.
    pub fn start(mut self) -> Result<Cluster> {
        let mut settings = self.settings.resolve(self.brokers)?;
        let (path, temporary) = match &self.data_dir {
            Some(path) => (path.clone(), None),
            None => {
                let made = tempfile::Builder::new().prefix("broker-sim-").tempdir();
                let temporary = made.map_err(Error::at(&std::env::temp_dir()))?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let folder = Folder::claim_data(&path)?;
        if temporary.is_none() {
            folder.sync()?;
        }
        let mut metadata = Metadata::new(BASE64_URL_SAFE_NO_PAD.encode(folder.cluster_id()));
        let store = Store::open(folder.path(), temporary.is_none(), &mut metadata)?;
        if self.brokers.is_none() && !self.has_files && metadata.brokers.len() > 1 {
            settings = self.settings.resolve(Some(metadata.brokers.len()))?;
        }
        let settings = self.with_secured_listeners(settings)?;
        let threads = Threads::start(settings.brokers.len())?;
        let shared =
            Arc::new(SharedState::new(store, metadata, settings.cluster.clone(), threads.handle().clone()));
        let cluster = Cluster {
            shared,
            nodes: Mutex::default(),
            settings,
            security: self.security,
            passwords: Default::default(),
            #[cfg(feature = "tls")]
            authority: Mutex::default(),
            threads,
            folder,
            temporary,
        };
        self.start_brokers(&cluster)?;
        cluster.runtime().spawn(cluster.shared.clone().run(cluster.shared.clock.now_ms()));
        Ok(cluster)
    }

    /// Gives each broker that has no `listeners` a listener with the security protocol that the builder asked
    /// for.
    fn with_secured_listeners(&mut self, settings: ResolvedSettings) -> Result<ResolvedSettings> {
        let Some(name) = self.security.listener_name() else { return Ok(settings) };
        for (nth, (&id, own)) in (0..).zip(&settings.brokers) {
            if own.list("listeners").is_empty() {
                let listener = format!("{name}://:{}", self.port_of(nth)?);
                self.settings.set_for(id, "listeners", listener);
            }
        }
        self.settings.resolve(Some(settings.brokers.len()))
    }

    fn port_of(&self, nth: u16) -> Result<u16> {
        let port = if self.first_port == 0 { Some(0) } else { self.first_port.checked_add(nth) };
        port.ok_or_else(|| Error::Invalid("the last broker would need a port above 65535".to_owned()))
    }

    fn start_brokers(self, cluster: &Cluster) -> Result<()> {
        let mut nodes = cluster.nodes.lock();
        for (nth, (&id, settings)) in (0..).zip(&cluster.settings.brokers) {
            nodes.insert(id, Node::new(id, settings.clone(), self.port_of(nth)?, cluster)?);
        }
        let prepared = nodes.values_mut().map(|node| node.prepare(cluster)).collect::<Result<Vec<_>>>()?;
        let brokers: Vec<_> = prepared.iter().map(|prepared| prepared.broker.clone()).collect();
        let log_ends: BTreeMap<_, _> = brokers.iter().map(|broker| (broker.id, broker.log_ends())).collect();
        cluster.shared.join(&brokers, |controller| {
            let starting = nodes.values().map(|node| (node.id, node.rack(), node.endpoints()));
            controller
                .start_cluster(starting.collect(), |broker, id| log_ends.get(&broker)?.get(&id).copied());
            create_missing(controller, self.topics)
        })??;
        self.users.iter().try_for_each(|(user, Password(password))| cluster.set_password(user, password))?;
        prepared.into_iter().for_each(|prepared| prepared.serve());
        Ok(())
    }
}

fn create_missing(controller: &mut Controller, mut topics: Vec<NewTopic>) -> Result<(), ApiError> {
    topics.retain(|topic| controller.metadata().topic(&topic.name).is_none());
    topics.into_iter().try_for_each(|topic| {
        let name = topic.name.clone();
        controller.create_topic(topic, false).map(drop).map_err(|ApiError { error, message }| {
            ApiError::new(error, format!("cannot create topic {name:?}: {}", message.unwrap_or_default()))
        })
    })
}
