//! Waiting for a cluster to reach a state.

use std::time::{Duration, Instant};

use super::{Cluster, PartitionInfo};
use crate::error::{Error, Result};

impl Cluster {
    /// Blocks until `condition` holds, or fails with [`Error::Timeout`].
    ///
    /// ```
    /// # fn main() -> broker_sim::Result<()> {
    /// # use std::time::Duration;
    /// let cluster = broker_sim::Cluster::builder().brokers(3).topic("orders", 1, 3).start()?;
    /// cluster.restart(2)?;
    /// cluster.wait_until(Duration::from_secs(30), |cluster| {
    ///     cluster.partition("orders", 0).is_ok_and(|partition| partition.isr.len() == 3)
    /// })?;
    /// # Ok(()) }
    /// ```
    pub fn wait_until(&self, timeout: Duration, mut condition: impl FnMut(&Cluster) -> bool) -> Result<()> {
        let pauses = Duration::from_millis(1)..Duration::from_millis(50);
        let started = Instant::now();
        while !condition(self) {
            let left = timeout.checked_sub(started.elapsed()).ok_or(Error::Timeout(timeout))?;
            // Prompt for a short wait, and cheap for a long one.
            std::thread::sleep((started.elapsed() / 10).clamp(pauses.start, pauses.end).min(left));
        }
        Ok(())
    }

    /// Blocks until every partition has a leader and all of its replicas in sync, with all that they hold committed.
    pub fn wait_in_sync(&self, timeout: Duration) -> Result<()> {
        let is_in_sync = |it: &PartitionInfo| {
            it.end_offset >= 0 && it.isr.len() == it.replicas.len() && it.high_watermark == it.end_offset
        };
        self.wait_until(timeout, |cluster| {
            cluster.topics().iter().flat_map(|topic| &topic.partitions).all(is_in_sync)
        })
    }
}
