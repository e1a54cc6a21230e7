//! Keeps the history that the dashboard shows. It samples the cluster only while the page is in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::changes::ChangeLog;
use super::lag::{self, LagHistory, Sample};
use super::overview::{self, Overview};
use crate::Cluster;
use crate::clock::real_time;

const LEAST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a sample is this many times as long as the sample took, so that sampling a large cluster
/// uses about a tenth of a core at most.
const PAUSE_TO_WORK: u32 = 10;

pub(super) struct Watch {
    pub cluster: Arc<Cluster>,
    /// `None` while no task is sampling.
    last_visit: Mutex<Option<Instant>>,
    changes: Mutex<ChangeLog>,
    lag: Mutex<LagHistory>,
}

impl Watch {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Watch { cluster, last_visit: Mutex::default(), changes: Mutex::default(), lag: Mutex::default() }
    }

    /// Notes a visit, and starts sampling if needed. Sampling continues for [`lag::KEPT_FOR`] after the last
    /// visit, so that a reload or a hidden tab leaves no gap.
    pub fn note_visit(self: &Arc<Self>) {
        if self.last_visit.lock().replace(Instant::now()).is_none() {
            tokio::spawn(self.clone().sample_while_visited());
        }
    }

    /// This call blocks. It reports the groups of the latest sample, because an unhealthy coordinator can
    /// take seconds to answer.
    pub fn overview(&self) -> Overview {
        // Hold the lock while taking the snapshot, or two snapshots could be recorded in the wrong order.
        let mut changes = self.changes.lock();
        let (brokers, topics) = (self.cluster.brokers(), self.cluster.topics());
        changes.note(now_ms(), &brokers, &topics);
        Overview {
            bootstrap_servers: self.cluster.bootstrap_servers(),
            brokers: overview::brokers(brokers, &topics),
            topics: topics.iter().map(overview::topic).collect(),
            groups: self.lag.lock().groups(),
            changes: changes.newest_first(),
        }
    }

    pub fn lag_of(&self, group: &str) -> Vec<Sample> {
        self.lag.lock().samples(group)
    }

    async fn sample_while_visited(self: Arc<Self>) {
        while self.last_visit.lock().take_if(|visit| visit.elapsed() > lag::KEPT_FOR).is_none() {
            let (watch, started) = (self.clone(), Instant::now());
            let _ = tokio::task::spawn_blocking(move || watch.sample()).await;
            tokio::time::sleep((started.elapsed() * PAUSE_TO_WORK).clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
        }
        *self.lag.lock() = LagHistory::default();
        // Drop the last snapshot too. Otherwise the changes made while sampling is off would be dated to the
        // next visit.
        let _ = tokio::task::spawn_blocking(move || *self.changes.lock() = ChangeLog::default()).await;
    }

    fn sample(&self) {
        let groups = self.cluster.groups();
        self.lag.lock().note(now_ms(), groups);
        let mut changes = self.changes.lock();
        changes.note(now_ms(), &self.cluster.brokers(), &self.cluster.topics());
    }
}

/// The real time, which matches the browser's clock. The cluster's clock would not, after `advance_time`.
fn now_ms() -> u64 {
    real_time().as_millis() as u64
}
