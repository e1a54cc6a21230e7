//! Keeps the history that the page shows. It looks at the cluster only while someone has the page open.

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
/// A large cluster is looked at less often, so that watching takes about this fraction of a core at most.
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

    /// Samples from now until the history would be out of date, so that a reload or a hidden tab leaves no gap.
    pub fn keep_going(self: &Arc<Self>) {
        if self.last_visit.lock().replace(Instant::now()).is_none() {
            tokio::spawn(self.clone().sample_while_visited());
        }
    }

    /// Blocks. The groups are those of the latest sample, since a coordinator in trouble can take seconds to answer.
    pub fn overview(&self) -> Overview {
        // Held while looking, or two looks could be noted in the wrong order.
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
        // Changes from here on would get the time of the next visit.
        let _ = tokio::task::spawn_blocking(move || *self.changes.lock() = ChangeLog::default()).await;
    }

    fn sample(&self) {
        let groups = self.cluster.groups();
        self.lag.lock().note(now_ms(), groups);
        let mut changes = self.changes.lock();
        changes.note(now_ms(), &self.cluster.brokers(), &self.cluster.topics());
    }
}

/// By the browser's clock, not by the cluster's, which `advance_time` moves.
fn now_ms() -> u64 {
    real_time().as_millis() as u64
}
