//! Describing a test's cluster, starting it, and running a test on it.

use std::sync::Arc;
use std::time::Duration;

use broker_sim::{Cluster, ClusterBuilder};
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};

use super::faults::injector::{Injector, Plan};
use super::kafka::{Rig, TestKafka};
use super::open_files;
use crate::config::NewTopic;
use crate::config::observer::Observer;
use crate::config::test_defaults::TEST_HEARTBEAT_MS;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// As a count of partitions or replicas.
const CLUSTER_DEFAULT: i32 = -1;

/// Describes a [`TestKafka`]. The options of [`#[kafka_listen::test]`](macro@crate::test) are calls of this.
///
/// ```
/// use kafka_listen::prelude::*;
///
/// # fn main() -> anyhow::Result<()> {
/// TestKafka::builder().brokers(3).topic(("orders", 6)).run(async |kafka| {
///     KafkaTemplate::new(&kafka.config()).await?.send("orders", "soup").await?;
///     assert_eq!(kafka.records("orders").len(), 1);
///     Ok(())
/// })
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use = "nothing runs until `start` or `run` is called"]
pub struct TestKafkaBuilder {
    cluster: ClusterBuilder,
    pub(super) brokers: Option<usize>,
    max_retry_delay: Option<Duration>,
    timeout: Duration,
    worker_threads: Option<usize>,
    pub(super) seed: Option<u64>,
    pub(super) runs: Option<u64>,
}

impl Default for TestKafkaBuilder {
    fn default() -> Self {
        let builder = Self {
            cluster: Cluster::builder(),
            brokers: None,
            max_retry_delay: None,
            timeout: DEFAULT_TIMEOUT,
            worker_threads: None,
            seed: None,
            runs: None,
        };
        // Under `group.protocol=consumer` it is the broker that sets the pace of a rebalance.
        builder
            .broker_config("group.consumer.min.heartbeat.interval.ms", 1)
            .broker_config("group.consumer.heartbeat.interval.ms", TEST_HEARTBEAT_MS)
            .broker_config("group.consumer.assignment.interval.ms", 0)
    }
}

impl TestKafka {
    /// Describes a cluster to start. By default it has one broker, and creates a topic at the first send to it.
    pub fn builder() -> TestKafkaBuilder {
        TestKafkaBuilder::default()
    }
}

impl TestKafkaBuilder {
    /// How many brokers to start, with ids from 0. The default is 1, and 3 under faults.
    pub fn brokers(self, count: usize) -> Self {
        Self { brokers: Some(count), ..self }
    }

    /// Creates a topic at the start: `"orders"`, `("orders", 6)` for six partitions, or a [`NewTopic`].
    ///
    /// It has a replica on each broker, up to three.
    pub fn topic(self, topic: impl Into<NewTopic>) -> Self {
        let NewTopic { name, partitions, replicas, config } = topic.into();
        let [partitions, replicas] = [partitions, replicas].map(|count| count.unwrap_or(CLUSTER_DEFAULT));
        self.cluster(|cluster| cluster.topic_with(name.as_str(), partitions, replicas, config))
    }

    /// The partitions of each topic that is not given a number of its own. The default is 1.
    pub fn partitions(self, count: i32) -> Self {
        self.broker_config("num.partitions", count)
    }

    /// Sets one of Kafka's broker settings, such as `min.insync.replicas`, for every broker.
    pub fn broker_config(self, name: impl Into<String>, value: impl ToString) -> Self {
        self.cluster(|cluster| cluster.config(name, value.to_string()))
    }

    /// Says anything else that broker-sim's own builder can.
    pub fn cluster(self, describe: impl FnOnce(ClusterBuilder) -> ClusterBuilder) -> Self {
        Self { cluster: describe(self.cluster), ..self }
    }

    /// Has [`TestKafka::config`] cap every wait for a retry: back-offs, nacks and retry topics, which keep their names.
    pub fn max_retry_delay(self, delay: Duration) -> Self {
        Self { max_retry_delay: Some(delay), ..self }
    }

    /// How long each wait lasts before it gives up. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has [`run`](Self::run) use a runtime with this many threads, in place of a current-thread one.
    pub fn worker_threads(self, count: usize) -> Self {
        Self { worker_threads: Some(count), ..self }
    }

    /// The first seed of [`run_under_faults`](Self::run_under_faults). By default it is random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// How many seeds in a row it tries. The default is 8, and it takes 4 to meet every kind of fault.
    pub fn runs(self, count: u64) -> Self {
        Self { runs: Some(count), ..self }
    }

    /// Starts the cluster, for a test that has a runtime of its own. It blocks for a few milliseconds.
    ///
    /// # Errors
    /// If a setting or a topic is refused, or the system has no port or file to spare.
    pub fn start(self) -> broker_sim::Result<TestKafka> {
        self.start_with(None, Arc::default())
    }

    /// Runs `test` with a new cluster on a new runtime, and returns when all that it used has been freed.
    ///
    /// It raises the process's limit on open files as far as allowed, and waits its turn if other tests need them all.
    ///
    /// # Panics
    /// If the cluster cannot start, or this is called inside a runtime. A panic of `test` goes on after the clean-up.
    #[track_caller]
    pub fn run<T>(self, test: impl AsyncFnOnce(TestKafka) -> T) -> T {
        self.run_with(None, test)
    }

    #[track_caller]
    pub(super) fn run_with<T>(self, plan: Option<Plan>, test: impl AsyncFnOnce(TestKafka) -> T) -> T {
        assert!(
            runtime::Handle::try_current().is_err(),
            "this makes a runtime of its own, so call it from a plain `#[test]`; inside a runtime, use `start()`"
        );
        let _room = open_files::wait_for_room(self.brokers.unwrap_or(1));
        let observer = Arc::default();
        let runtime = self.runtime(Arc::clone(&observer));
        let running = match self.start_with(plan, observer) {
            Ok(kafka) => RunningTest { runtime, kafka },
            Err(error) => panic!("cannot start the test's cluster: {error}"),
        };
        running.runtime.block_on(test(running.kafka.clone()))
    }

    fn runtime(&self, observer: Arc<Observer>) -> Runtime {
        let mut builder = runtime::Builder::new_current_thread();
        if let Some(count) = self.worker_threads {
            builder = runtime::Builder::new_multi_thread();
            builder.worker_threads(count);
        }
        builder
            .enable_all()
            .on_thread_start(move || observer.attach_to_this_thread())
            .build()
            .unwrap_or_else(|error| panic!("cannot start the test's runtime: {error}"))
    }

    fn start_with(self, plan: Option<Plan>, observer: Arc<Observer>) -> broker_sim::Result<TestKafka> {
        let cluster = Arc::new(self.brokers.into_iter().fold(self.cluster, ClusterBuilder::brokers).start()?);
        let injector = plan.map(|plan| Injector::install(plan, &cluster, &observer));
        let (max_retry_delay, cursors) = (self.max_retry_delay, Mutex::default());
        let rig = Rig { observer, cluster, max_retry_delay, injector, cursors };
        Ok(TestKafka { rig: Arc::new(rig), timeout: self.timeout, states: Default::default() })
    }
}

/// Takes a test down in order, also when it panics: its apps, then its tasks, then the cluster.
struct RunningTest {
    runtime: Runtime,
    kafka: TestKafka,
}

impl Drop for RunningTest {
    fn drop(&mut self) {
        self.kafka.rig.stop_clients();
    }
}

impl From<&str> for NewTopic {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// A name and a number of partitions.
impl From<(&str, i32)> for NewTopic {
    fn from((name, partitions): (&str, i32)) -> Self {
        Self::new(name).partitions(partitions)
    }
}
