//! What in this process talks to a test's cluster: its apps, producers, poll threads and clients.
//!
//! They are found by the addresses that they connect to, so it does not matter how their configuration was made.
//! Entries are weak and of any type, so that each layer can enrol its own without this one importing it.

use std::any::Any;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

static OPEN: Mutex<Vec<Weak<Census>>> = Mutex::new(Vec::new());

pub(crate) struct Census {
    addresses: Vec<String>,
    entries: Mutex<Vec<Weak<dyn Any + Send + Sync>>>,
}

/// Held by each librdkafka client until it has been destroyed.
pub(crate) struct Client;

pub(crate) type ClientGuard = Arc<Client>;

impl super::Properties {
    pub(crate) fn observe_client(&self) -> ClientGuard {
        enrol(self.get("bootstrap.servers"), Arc::new(Client))
    }
}

impl Census {
    /// Starts to count what connects to any of `servers`, until the result is dropped.
    pub(crate) fn open(servers: &str) -> Arc<Self> {
        let census = Arc::new(Self { addresses: addresses(servers).collect(), entries: Mutex::default() });
        let mut open = OPEN.lock();
        open.retain(|census| census.strong_count() > 0);
        open.push(Arc::downgrade(&census));
        census
    }

    /// The census of the cluster at `servers`, if that is a test's.
    pub(crate) fn of(servers: Option<&str>) -> Option<Arc<Self>> {
        let wanted: Vec<String> = addresses(servers?).collect();
        // The newest first: a port that has been freed may be given out again.
        let open = OPEN.lock();
        let mut open = open.iter().rev().filter_map(Weak::upgrade);
        open.find(|census| census.addresses.iter().any(|address| wanted.contains(address)))
    }

    pub(crate) fn add<T: Any + Send + Sync>(&self, entry: &Arc<T>) {
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.strong_count() > 0);
        entries.push(Arc::<T>::downgrade(entry));
    }

    /// The entries of one type that still exist, oldest first.
    pub(crate) fn all<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        // Copied out, because dropping an entry that has been looked at may run any destructor.
        let entries = self.entries.lock().clone();
        entries.iter().filter_map(|entry| entry.upgrade()?.downcast().ok()).collect()
    }
}

/// Counts `entry` for as long as it exists, if `servers` are those of a test's cluster.
pub(crate) fn enrol<T: Any + Send + Sync>(servers: Option<&str>, entry: Arc<T>) -> Arc<T> {
    Census::of(servers).inspect(|census| census.add(&entry));
    entry
}

fn addresses(servers: &str) -> impl Iterator<Item = String> {
    let bare = servers.split(',').map(|address| address.split_once("://").map_or(address, |(_, rest)| rest));
    bare.map(|address| address.replace("localhost:", "127.0.0.1:"))
}
