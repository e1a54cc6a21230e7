//! What a broker keeps from one start to the next: its settings, its addresses and its folders.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpListener;

use super::Cluster;
use crate::broker::{Broker, LogEnds};
use crate::config::{Endpoint, Listener, Settings};
use crate::error::Result;
use crate::log::{LogStore, StoreOptions};
use crate::net::{self, ListenerSecurity, Port};

pub(super) struct Node {
    pub id: i32,
    pub settings: Settings,
    pub log_dirs: Vec<PathBuf>,
    /// The end of each of its logs, if its last stop was clean.
    pub stopped_at: Option<LogEnds>,
    /// Never empty.
    listeners: Vec<(Listener, Port)>,
}

/// A broker that has its logs and its sockets, and has yet to join the cluster.
pub(super) struct PreparedBroker {
    pub broker: Arc<Broker>,
    listeners: Vec<(Arc<ListenerSecurity>, TcpListener)>,
}

impl Node {
    /// `default_port` is used if the settings have no `listeners`.
    pub fn new(id: i32, settings: Settings, default_port: u16, cluster: &Cluster) -> Result<Node> {
        let take = |listener: Listener| {
            Port::take(&listener.bind.host, listener.bind.port).map(|port| (listener, port))
        };
        let listeners = settings.listeners(default_port);
        cluster.security.check(&listeners)?;
        let listeners = listeners.into_iter().map(take).collect::<Result<_>>()?;
        let mut log_dirs = settings.log_dirs();
        if log_dirs.is_empty() {
            log_dirs.push(cluster.data_dir().join(format!("broker-{id}")));
        }
        Ok(Node { id, settings, log_dirs, stopped_at: None, listeners })
    }

    /// The advertised address of the first listener.
    pub fn address(&self) -> Endpoint {
        let (listener, port) = &self.listeners[0];
        listener.advertised(port.number())
    }

    pub fn endpoints(&self) -> BTreeMap<String, Endpoint> {
        self.listeners.iter().map(|(it, port)| (it.name.clone(), it.advertised(port.number()))).collect()
    }

    pub fn rack(&self) -> Option<String> {
        self.settings.optional("broker.rack").map(str::to_owned)
    }

    pub fn prepare(&mut self, cluster: &Cluster) -> Result<PreparedBroker> {
        let store = LogStore::open(StoreOptions {
            broker: self.id,
            cluster_id: cluster.folder.cluster_id(),
            folders: self.log_dirs.clone(),
            // Explicit `log.dirs` outlast a temporary data folder, but are useless without its metadata, so
            // they need not be durable either.
            durable: cluster.is_durable(),
            faults: cluster.shared.faults.clone(),
        })?;
        let broker = Broker::open(self.id, &cluster.shared, &self.settings, store)?;
        let _in_runtime = cluster.runtime().enter();
        let listeners = self.listeners.iter_mut().map(|(listener, port)| {
            let listener_security = cluster.listener_security(
                &self.settings,
                listener,
                &listener.advertised(port.number()).host,
            )?;
            Ok((Arc::new(listener_security), port.listen()?))
        });
        Ok(PreparedBroker { broker, listeners: listeners.collect::<Result<_>>()? })
    }

    pub fn hold_ports(&mut self) {
        self.listeners.iter_mut().for_each(|(_, port)| port.hold());
    }
}

impl PreparedBroker {
    pub fn serve(self) {
        self.broker.run();
        net::serve(&self.broker, self.listeners);
    }
}
