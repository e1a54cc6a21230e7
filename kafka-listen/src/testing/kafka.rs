//! A test's handle on its cluster, and the order in which the cluster and its clients are stopped.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use broker_sim::Cluster;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::faults::injector::Injector;
use super::faults::strike::{evict_members, leader_of};
use crate::codec::States;
use crate::config::KafkaConfig;
use crate::config::observer::Observer;
use crate::record::TopicPartition;

/// How long the end of a test waits for its consumers, and then for its other clients.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

const PAUSE: Duration = Duration::from_micros(200);

/// A Kafka cluster for one test, and waits that know what the test's apps are doing. It is cheap to clone.
///
/// [`#[kafka_listen::test]`](macro@crate::test) gives a test one, and [`TestKafka::builder`] makes one anywhere else.
/// Dropping the last clone stops the apps that still run, then the cluster, and frees its ports and files.
#[derive(Clone)]
pub struct TestKafka {
    pub(super) rig: Arc<Rig>,
    pub(super) timeout: Duration,
    pub(super) states: States,
}

impl TestKafka {
    /// A configuration for this cluster. Its clients poll, retry and hear of rebalances sooner than by default.
    pub fn config(&self) -> KafkaConfig {
        self.configure(KafkaConfig::new(self.rig.cluster.bootstrap_servers()))
    }

    /// Like [`config`](Self::config), but keeps what a service's own configuration says, apart from its servers.
    pub fn configure(&self, config: KafkaConfig) -> KafkaConfig {
        let config = config.test_defaults(&self.rig.cluster.bootstrap_servers(), &self.rig.observer);
        match self.rig.max_retry_delay {
            Some(delay) => config.set("listener.max_retry_delay", humantime::format_duration(delay)),
            None => config,
        }
    }

    /// The value for any client's `bootstrap.servers`.
    ///
    /// From now on the kit also watches the apps and templates of each [`KafkaConfig`] that is made on this thread, or
    /// on a thread of the runtime that the kit made. On any other thread, use [`configure`](Self::configure).
    pub fn bootstrap_servers(&self) -> String {
        self.cluster().bootstrap_servers()
    }

    /// The cluster, with all its faults and inspection calls. Those block, for milliseconds.
    pub fn cluster(&self) -> &Cluster {
        self.rig.observer.note_address_shown();
        &self.rig.cluster
    }

    /// Kills the broker that leads a partition, and returns its id. Its partitions have new leaders by then.
    ///
    /// # Errors
    /// If there is no such partition, or it has no leader.
    pub fn kill_leader(&self, topic: &str, partition: i32) -> broker_sim::Result<i32> {
        let leader = leader_of(&self.rig.cluster, topic, partition)?;
        self.rig.cluster.kill(leader).map(|()| leader)
    }

    /// Evicts every member of a group, as if their sessions had timed out, and returns how many there were.
    ///
    /// They join again, and repeat what they had not committed.
    ///
    /// # Errors
    /// If there is no such group, or it has no coordinator.
    pub fn rebalance(&self, group: &str) -> broker_sim::Result<usize> {
        evict_members(&self.rig.cluster, group)
    }

    /// The same cluster, with waits that give up after `timeout`.
    #[must_use = "this returns a new handle, and leaves this one as it is"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The same cluster, with reads whose decoders get `state`, in place of any state of that type that an app has.
    #[must_use = "this returns a new handle, and leaves this one as it is"]
    pub fn with_state<T: Clone + Send + Sync + 'static>(&self, state: T) -> Self {
        Self { states: self.states.and(state), ..self.clone() }
    }
}

impl fmt::Debug for TestKafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestKafka").field(&self.rig.cluster.bootstrap_servers()).finish()
    }
}

/// What the clones of a [`TestKafka`] share.
pub(super) struct Rig {
    pub(super) observer: Arc<Observer>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) max_retry_delay: Option<Duration>,
    pub(super) injector: Option<Arc<Injector>>,
    /// The offset from which `next` reads each partition.
    pub(super) cursors: Mutex<HashMap<TopicPartition, i64>>,
}

impl Rig {
    /// Stops the faults, apps and producers. It does not use the runtime, because it may be blocking that runtime's thread.
    pub(super) fn stop_clients(&self) {
        self.injector.iter().for_each(|injector| injector.end());
        self.observer.apps.all().iter().for_each(|app| app.begin_shutdown(Instant::now()));
        // A consumer whose brokers vanish before it has left its group lingers.
        wait_for(|| self.observer.poll_threads.get() == 0);
        self.observer.producers.all().iter().for_each(|producer| producer.close_now());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop_clients();
        // Inside a runtime this cannot wait, because its tasks hold clients until the runtime ends.
        if Handle::try_current().is_err() && !wait_for(|| self.observer.clients.get() == 0) {
            eprintln!(
                "kafka-listen: a client outlives its test; does a static or a thread keep an app's handle?"
            );
        }
    }
}

fn wait_for(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + STOP_TIMEOUT;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(PAUSE);
    }
    true
}
