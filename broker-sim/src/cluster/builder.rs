//! Describing a cluster, and starting it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;

use super::partitions::new_topic;
use super::{Cluster, Demands, Node, Threads};
use crate::broker::Hub;
use crate::config::{Given, Resolved};
use crate::controller::{Controller, Metadata, NewTopic, Store};
use crate::error::{Error, Refusal, Result};
use crate::log::Folder;
use crate::security::Password;

/// Describes a [`Cluster`]. Nothing is checked until [`start`](ClusterBuilder::start).
#[derive(Debug, Clone, Default)]
#[must_use = "nothing runs until `start` is called"]
pub struct ClusterBuilder {
    brokers: Option<usize>,
    topics: Vec<NewTopic>,
    settings: Given,
    has_files: bool,
    data_dir: Option<PathBuf>,
    first_port: u16,
    pub(super) demands: Demands,
    pub(super) users: Vec<(String, Password)>,
}

impl ClusterBuilder {
    /// How many brokers to start, with ids from 0. The default is one for each properties file; failing that,
    /// those that the data folder has had before; failing that, one.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = Some(count);
        self
    }

    /// Creates a topic at the start. One of that name in the data folder is left as it is. A count of -1 is the default.
    pub fn topic(self, name: impl Into<String>, partitions: i32, replicas: i32) -> Self {
        self.topic_with(name, partitions, replicas, std::iter::empty::<(&str, &str)>())
    }

    /// The same, with topic settings by Kafka's names, such as `cleanup.policy`.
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

    /// Sets one for a single broker, such as its `broker.rack` or `listeners`.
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

    /// Keeps the data in this folder, and carries on from what an earlier cluster left there. By default the
    /// data is in a temporary folder, which goes when the cluster does.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// Gives the first broker this port, the next broker the next, and so on, unless they have `listeners`.
    /// The default, 0, takes free ports.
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
        let hub = Arc::new(Hub::new(store, metadata, settings.cluster.clone(), threads.handle().clone()));
        let cluster = Cluster {
            hub,
            nodes: Mutex::default(),
            settings,
            demands: self.demands,
            passwords: Default::default(),
            #[cfg(feature = "tls")]
            authority: Mutex::default(),
            threads,
            folder,
            temporary,
        };
        self.start_brokers(&cluster)?;
        cluster.runtime().spawn(cluster.hub.clone().run(cluster.hub.clock.now_ms()));
        Ok(cluster)
    }

    /// Gives each broker that has no `listeners` the one that the demands call for.
    fn with_secured_listeners(&mut self, settings: Resolved) -> Result<Resolved> {
        let Some(name) = self.demands.listener_name() else { return Ok(settings) };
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
        let ready = nodes.values_mut().map(|node| node.prepare(cluster)).collect::<Result<Vec<_>>>()?;
        let brokers: Vec<_> = ready.iter().map(|ready| ready.broker.clone()).collect();
        let log_ends: BTreeMap<_, _> = brokers.iter().map(|broker| (broker.id, broker.log_ends())).collect();
        cluster.hub.join(&brokers, |controller| {
            let starting = nodes.values().map(|node| (node.id, node.rack(), node.endpoints()));
            controller
                .start_cluster(starting.collect(), |broker, id| log_ends.get(&broker)?.get(&id).copied());
            create_missing(controller, self.topics)
        })??;
        self.users.iter().try_for_each(|(user, Password(password))| cluster.set_password(user, password))?;
        ready.into_iter().for_each(|ready| ready.serve());
        Ok(())
    }
}

fn create_missing(controller: &mut Controller, mut topics: Vec<NewTopic>) -> Result<(), Refusal> {
    topics.retain(|topic| controller.metadata().topic(&topic.name).is_none());
    topics.into_iter().try_for_each(|topic| {
        let name = topic.name.clone();
        controller.create_topic(topic, false).map(drop).map_err(|Refusal { error, message }| {
            Refusal::new(error, format!("cannot create topic {name:?}: {}", message.unwrap_or_default()))
        })
    })
}
