//! What the brokers of a cluster share: the controller, the faults and the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::block_in_place;

use super::{Broker, ChangeScope};
use crate::clock::Clock;
use crate::config::{ConfigResource, Settings};
use crate::controller::{Controller, Metadata, Store};
use crate::error::Result;
use crate::faults::Faults;
use crate::random::fresh_seed;

pub(crate) struct SharedState {
    pub clock: Clock,
    pub faults: Arc<Faults>,
    pub runtime: Handle,
    settings: Settings,
    state: Mutex<ControllerState>,
    /// The controller's metadata, as last stored and sent to the brokers.
    metadata: RwLock<Arc<Metadata>>,
    running: RwLock<BTreeMap<i32, Arc<Broker>>>,
    faults_changed: Notify,
}

/// The controller, with its metadata log and the state that it needs to publish changes.
struct ControllerState {
    controller: Controller,
    store: Store,
    /// The brokers that have received every metadata change so far.
    up_to_date: BTreeSet<i32>,
}

impl SharedState {
    pub fn new(store: Store, metadata: Metadata, settings: Settings, runtime: Handle) -> SharedState {
        let controller = Controller::new(metadata, &settings, fresh_seed());
        SharedState {
            clock: Clock::default(),
            faults: Arc::default(),
            runtime,
            settings,
            metadata: RwLock::new(controller.metadata().clone()),
            state: Mutex::new(ControllerState { controller, store, up_to_date: BTreeSet::new() }),
            running: RwLock::default(),
            faults_changed: Notify::new(),
        }
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.read().clone()
    }

    /// The controller's settings, including the cluster-wide dynamic settings in `metadata`.
    pub fn settings(&self, metadata: &Metadata) -> Settings {
        self.settings.with_dynamic(metadata.configs(&ConfigResource::Cluster), None)
    }

    pub fn broker(&self, id: i32) -> Option<Arc<Broker>> {
        self.running.read().get(&id).cloned()
    }

    /// Runs `decide` on the controller, stores the changes, and applies them on each reachable broker.
    pub fn control<R>(&self, decide: impl FnOnce(&mut Controller) -> R) -> Result<R> {
        self.join(&[], decide)
    }

    /// Like [`control`](Self::control), for the decision that registers `new_brokers`.
    pub fn join<R>(
        &self,
        new_brokers: &[Arc<Broker>],
        decide: impl FnOnce(&mut Controller) -> R,
    ) -> Result<R> {
        self.decide(&mut self.state.lock(), new_brokers, decide)
    }

    fn decide<R>(
        &self,
        state: &mut ControllerState,
        new_brokers: &[Arc<Broker>],
        decide: impl FnOnce(&mut Controller) -> R,
    ) -> Result<R> {
        let result = decide(&mut state.controller);
        let (changes, metadata) = (state.controller.take_changes(), state.controller.metadata().clone());
        if !changes.is_empty() {
            state.store.append(&changes, &metadata).inspect_err(|_| {
                state.controller =
                    Controller::new(Metadata::clone(&self.metadata()), &self.settings, fresh_seed());
            })?;
        }
        for broker in new_brokers {
            state.up_to_date.remove(&broker.id);
            self.running.write().insert(broker.id, broker.clone());
        }

        let mut reachable: Vec<_> = self.running.read().values().cloned().collect();
        reachable.retain(|broker| !self.faults.is_isolated(broker.id));
        let up_to_date =
            std::mem::replace(&mut state.up_to_date, reachable.iter().map(|broker| broker.id).collect());
        reachable.retain(|broker| !changes.is_empty() || !up_to_date.contains(&broker.id));
        let (changed, everything) = (ChangeScope::of(&changes, &metadata), ChangeScope::everything());
        for broker in &reachable {
            broker.apply_metadata(
                &metadata,
                if up_to_date.contains(&broker.id) { &changed } else { &everything },
            );
        }
        // Publish the metadata only after every broker has applied it, so that no client is sent to a leader
        // that does not yet know that it leads.
        for broker in &reachable {
            broker.metadata.send_replace(metadata.clone());
            broker.replicas.fetch_queue().retry_stalled();
        }
        *self.metadata.write() = metadata;
        Ok(result)
    }

    /// Removes a broker that is stopping, and elects other leaders for its partitions. In a controlled
    /// shutdown the broker receives that change too, so it redirects its waiting clients to the new leaders.
    pub fn leave(&self, id: i32, is_controlled: bool) -> Result<()> {
        let mut state = self.state.lock();
        if !is_controlled {
            self.running.write().remove(&id);
        }
        let fenced = self.decide(&mut state, &[], |controller| controller.fence(id));
        self.running.write().remove(&id);
        fenced
    }

    /// Removes every broker without telling the controller, and returns them.
    pub fn remove_all_brokers(&self) -> Vec<Arc<Broker>> {
        let _no_decision_in_flight = self.state.lock();
        std::mem::take(&mut *self.running.write()).into_values().collect()
    }

    /// Whether any broker that is not a slowed follower has batches to fetch or to append.
    pub fn is_replicating(&self) -> bool {
        self.running.read().values().any(|broker| {
            !broker.replicas.fetch_queue().is_idle() && self.faults.replication_delay(broker.id).is_zero()
        })
    }

    /// Applies a change in [`SharedState::faults`].
    pub fn faults_changed(&self) -> Result<()> {
        self.faults_changed.notify_one();
        for broker in self.running.read().values() {
            broker.replicas.fetch_queue().retry_stalled();
        }
        self.check_sessions().map(drop)
    }

    /// Fences the brokers that have been isolated for a whole session timeout, and unfences those that are no
    /// longer isolated. Returns when the next session expires.
    pub fn check_sessions(&self) -> Result<i64> {
        self.control(|controller| {
            let (now, mut next) = (self.clock.now_ms(), i64::MAX);
            for broker in self.running.read().values() {
                let session_ms = broker.settings().long("broker.session.timeout.ms");
                match self.faults.isolated_since_ms(broker.id).map(|since| since.saturating_add(session_ms)) {
                    None => controller.unfence(broker.id),
                    Some(expiry) if expiry <= now => controller.fence(broker.id),
                    Some(expiry) => next = next.min(expiry),
                }
            }
            next
        })
    }

    /// Runs the controller's timers, which count from `started_ms`.
    pub async fn run(self: Arc<Self>, started_ms: i64) {
        const RETRY_MS: i64 = 1000;
        let interval_ms = match self.settings.flag("auto.leader.rebalance.enable") {
            true => self.settings.long("leader.imbalance.check.interval.seconds").saturating_mul(1000),
            false => i64::MAX,
        };
        let mut rebalance_at = started_ms.saturating_add(interval_ms);
        let mut session_check_at = i64::MAX;
        loop {
            tokio::select! {
                () = self.clock.sleep_until(rebalance_at.min(session_check_at)) => {}
                () = self.faults_changed.notified() => {}
            }
            let now = self.clock.now_ms();
            let mut outcome = block_in_place(|| self.check_sessions());
            if rebalance_at <= now {
                rebalance_at = now.saturating_add(interval_ms);
                outcome = block_in_place(|| self.control(Controller::elect_preferred_leaders)).and(outcome);
            }
            session_check_at = outcome.unwrap_or_else(|error| {
                tracing::error!(%error, "the controller cannot store its metadata");
                now.saturating_add(RETRY_MS)
            });
        }
    }
}
