//! What the clones of a `TestKafka` share, and the order in which it is taken down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use broker_sim::Cluster;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::faults::Injector;
use crate::config::observer::{Census, Client};
use crate::record::TopicPartition;

/// How long the end of a test waits for its consumers, and then for its other clients.
const PATIENCE: Duration = Duration::from_secs(3);

const PAUSE: Duration = Duration::from_micros(200);

pub(super) struct Rig {
    // Dropped before the cluster, whose ports may then go to another.
    pub(super) census: Arc<Census>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) max_retry_delay: Option<Duration>,
    pub(super) injector: Option<Arc<Injector>>,
    /// Where `next` goes on.
    pub(super) cursors: Mutex<HashMap<TopicPartition, i64>>,
}

impl Rig {
    /// Stops the faults, apps and producers. It needs nothing of the runtime, which may be this very thread.
    pub(super) fn stop_clients(&self) {
        self.injector.iter().for_each(|injector| injector.end());
        self.census.stop_apps();
        // A consumer whose brokers vanish before it has left its group lingers.
        wait_for(|| self.census.poll_threads() == 0);
        self.census.close_producers();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop_clients();
        // Tasks hold clients, and those of a runtime that this is inside end only with it.
        if Handle::try_current().is_err() && !wait_for(|| self.census.all::<Client>().is_empty()) {
            eprintln!(
                "kafka-listen: a client outlives its test; does a static or a thread keep an app's handle?"
            );
        }
    }
}

fn wait_for(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(PAUSE);
    }
    true
}
