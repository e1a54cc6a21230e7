//! The test kit: a cluster for each test, and waits in place of sleeps.
//!
//! ```test_harness
//! use kafka_listen::prelude::*;
//!
//! #[kafka_listener(topic = "orders", group = "kitchen", send_to = "served")]
//! async fn on_order(dish: String) -> String {
//!     dish.to_uppercase()
//! }
//!
//! #[kafka_listen::test(brokers = 3)]
//! async fn an_order_is_served(kafka: TestKafka) -> anyhow::Result<()> {
//!     let app = KafkaApp::new(kafka.config()).listeners(listeners![on_order]).start().await?;
//!     app.template().send("orders", "soup").await?;
//!     kafka.settled().await?;
//!     assert_eq!(kafka.values::<String>("served").await?, ["SOUP"]);
//!     Ok(())
//! }
//! ```

mod builder;
mod error;
mod faults;
mod logs;
mod obstacles;
mod open_files;
mod overview;
mod records;
mod rig;
mod wait;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use broker_sim;
use broker_sim::Cluster;

pub use self::builder::TestKafkaBuilder;
pub use self::error::WaitError;
pub use self::faults::{FaultError, FaultRun, Outcome};
use self::rig::Rig;
use crate::config::KafkaConfig;

/// A Kafka cluster for one test, and waits that know what the test's apps are doing. It is cheap to clone.
///
/// [`#[kafka_listen::test]`](macro@crate::test) gives a test one, and [`TestKafka::builder`] makes one anywhere else.
/// Dropping the last clone stops the apps that still run, then the cluster, and frees its ports and files.
#[derive(Clone)]
pub struct TestKafka {
    rig: Arc<Rig>,
    timeout: Duration,
}

impl TestKafka {
    /// Describes a cluster to start. By default it has one broker, and creates a topic at the first send to it.
    pub fn builder() -> TestKafkaBuilder {
        TestKafkaBuilder::default()
    }

    /// A configuration for this cluster. Its clients poll, retry and hear of rebalances sooner than by default.
    pub fn config(&self) -> KafkaConfig {
        self.configure(KafkaConfig::new(self.bootstrap_servers()))
    }

    /// Like [`config`](Self::config), but keeps what a service's own configuration says, apart from its servers.
    pub fn configure(&self, config: KafkaConfig) -> KafkaConfig {
        let config = config.test_defaults(&self.bootstrap_servers());
        match self.rig.max_retry_delay {
            Some(delay) => config.set("listener.max_retry_delay", humantime::format_duration(delay)),
            None => config,
        }
    }

    /// The value for any client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.cluster().bootstrap_servers()
    }

    /// The cluster, with all its faults and inspection calls. Those block, for milliseconds.
    pub fn cluster(&self) -> &Cluster {
        &self.rig.cluster
    }

    /// Kills the broker that leads a partition, and returns its id. Its partitions have new leaders by then.
    ///
    /// # Errors
    /// If there is no such partition, or it has no leader.
    pub fn kill_leader(&self, topic: &str, partition: i32) -> broker_sim::Result<i32> {
        let leader = faults::leader_of(self.cluster(), topic, partition)?;
        self.cluster().kill(leader).map(|()| leader)
    }

    /// Evicts every member of a group, as if their sessions had timed out, and returns how many there were.
    ///
    /// They join again, and repeat what they had not committed.
    ///
    /// # Errors
    /// If there is no such group, or it has no coordinator.
    pub fn rebalance(&self, group: &str) -> broker_sim::Result<usize> {
        faults::evict_members(self.cluster(), group)
    }

    /// The same cluster, with waits that give up after `timeout`.
    #[must_use = "this returns a new handle, and leaves this one as it is"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }
}

impl fmt::Debug for TestKafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestKafka").field(&self.bootstrap_servers()).finish()
    }
}
