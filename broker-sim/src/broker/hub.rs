//! What the brokers of a cluster have between them: the controller, the links and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::block_in_place;

use super::{Broker, Scope};
use crate::clock::Clock;
use crate::config::{ConfigResource, Settings};
use crate::controller::{Controller, Metadata, Store};
use crate::error::Result;
use crate::faults::Faults;
use crate::random::fresh_seed;

pub(crate) struct Hub {
    pub clock: Clock,
    pub faults: Arc<Faults>,
    pub runtime: Handle,
    settings: Settings,
    state: Mutex<ControllerState>,
    /// The controller's, as last stored and passed on.
    metadata: RwLock<Arc<Metadata>>,
    running: RwLock<BTreeMap<i32, Arc<Broker>>>,
    faults_changed: Notify,
}

/// The controller, with what it needs to make a decision last and to make it known.
struct ControllerState {
    controller: Controller,
    store: Store,
    /// The brokers that have heard every decision so far.
    informed: BTreeSet<i32>,
}

impl Hub {
    pub fn new(store: Store, metadata: Metadata, settings: Settings, runtime: Handle) -> Hub {
        let controller = Controller::new(metadata, &settings, fresh_seed());
        Hub {
            clock: Clock::default(),
            faults: Arc::default(),
            runtime,
            settings,
            metadata: RwLock::new(controller.metadata().clone()),
            state: Mutex::new(ControllerState { controller, store, informed: BTreeSet::new() }),
            running: RwLock::default(),
            faults_changed: Notify::new(),
        }
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.read().clone()
    }

    /// The controller's settings, with those that `metadata` has for the whole cluster.
    pub fn settings(&self, metadata: &Metadata) -> Settings {
        self.settings.with_dynamic(metadata.configs(&ConfigResource::Cluster), None)
    }

    pub fn broker(&self, id: i32) -> Option<Arc<Broker>> {
        self.running.read().get(&id).cloned()
    }

    /// Lets the controller decide something, stores it, and passes it on to each broker that is in reach.
    pub fn control<R>(&self, decide: impl FnOnce(&mut Controller) -> R) -> Result<R> {
        self.join(&[], decide)
    }

    /// The same, for the decision that registers `newcomers`.
    pub fn join<R>(&self, newcomers: &[Arc<Broker>], decide: impl FnOnce(&mut Controller) -> R) -> Result<R> {
        self.decide(&mut self.state.lock(), newcomers, decide)
    }

    fn decide<R>(
        &self,
        state: &mut ControllerState,
        newcomers: &[Arc<Broker>],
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
        for broker in newcomers {
            state.informed.remove(&broker.id);
            self.running.write().insert(broker.id, broker.clone());
        }

        let mut in_reach: Vec<_> = self.running.read().values().cloned().collect();
        in_reach.retain(|broker| !self.faults.is_isolated(broker.id));
        let informed =
            std::mem::replace(&mut state.informed, in_reach.iter().map(|broker| broker.id).collect());
        in_reach.retain(|broker| !changes.is_empty() || !informed.contains(&broker.id));
        let (news, everything) = (Scope::of(&changes, &metadata), Scope::everything());
        for broker in &in_reach {
            broker.obey(&metadata, if informed.contains(&broker.id) { &news } else { &everything });
        }
        // Only now, so that no client is sent to a leader that does not yet know that it leads.
        for broker in &in_reach {
            broker.metadata.send_replace(metadata.clone());
            broker.replicas.fetch_queue().retry_stalled();
        }
        *self.metadata.write() = metadata;
        Ok(result)
    }

    /// Cuts off a broker that is ending, and gives its partitions other leaders. If it `hands_over`, it is
    /// told of that, and so sends the clients that wait for it to those leaders.
    pub fn leave(&self, id: i32, hands_over: bool) -> Result<()> {
        let mut state = self.state.lock();
        if !hands_over {
            self.running.write().remove(&id);
        }
        let fenced = self.decide(&mut state, &[], |controller| controller.fence(id));
        self.running.write().remove(&id);
        fenced
    }

    /// Cuts off every broker, and returns them.
    pub fn disband(&self) -> Vec<Arc<Broker>> {
        let _no_decision_in_flight = self.state.lock();
        std::mem::take(&mut *self.running.write()).into_values().collect()
    }

    /// Whether some broker that has not been slowed down has batches to ask for, or to write.
    pub fn is_copying(&self) -> bool {
        self.running.read().values().any(|broker| {
            !broker.replicas.fetch_queue().is_idle() && self.faults.replication_delay(broker.id).is_zero()
        })
    }

    /// Acts on a change in [`Hub::faults`].
    pub fn faults_changed(&self) -> Result<()> {
        self.faults_changed.notify_one();
        for broker in self.running.read().values() {
            broker.replicas.fetch_queue().retry_stalled();
        }
        self.review_sessions().map(drop)
    }

    /// Fences the brokers that have been isolated for a whole session, and takes back those that no longer are.
    /// Returns when the next session runs out.
    pub fn review_sessions(&self) -> Result<i64> {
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
        let mut review_at = i64::MAX;
        loop {
            tokio::select! {
                () = self.clock.sleep_until(rebalance_at.min(review_at)) => {}
                () = self.faults_changed.notified() => {}
            }
            let now = self.clock.now_ms();
            let mut outcome = block_in_place(|| self.review_sessions());
            if rebalance_at <= now {
                rebalance_at = now.saturating_add(interval_ms);
                outcome = block_in_place(|| self.control(Controller::elect_preferred_leaders)).and(outcome);
            }
            review_at = outcome.unwrap_or_else(|error| {
                tracing::error!(%error, "the controller cannot store its metadata");
                now.saturating_add(RETRY_MS)
            });
        }
    }
}
