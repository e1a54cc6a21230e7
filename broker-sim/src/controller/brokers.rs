//! Registering, fencing and unfencing brokers.

use std::collections::BTreeMap;

use super::{Change, Controller, PartitionId, PartitionState, Registration};
use crate::config::Endpoint;

impl Controller {
    /// Registers a broker that has started and may have lost records. Returns its new broker epoch.
    pub fn register(&mut self, id: i32, rack: Option<String>, endpoints: BTreeMap<String, Endpoint>) -> i64 {
        // If the controller did not notice the broker stop, the broker is still in its ISRs.
        self.fence(id);
        self.remove_eligible(|broker| broker == id);
        self.register_intact(id, rack, endpoints)
    }

    /// Registers a broker that has started with every record that it had at its clean stop. Returns its new
    /// broker epoch.
    pub fn register_intact(
        &mut self,
        id: i32,
        rack: Option<String>,
        endpoints: BTreeMap<String, Endpoint>,
    ) -> i64 {
        let epoch = self.add_registration(id, rack, endpoints);
        self.elect_where_leaderless();
        epoch
    }

    /// Fences a broker that has died, is stopping, or has missed its heartbeats. Its partitions get other
    /// leaders.
    pub fn fence(&mut self, broker: i32) {
        if self.set_alive(broker, false) {
            for (id, mut state) in self.select(|state| state.isr.contains(&broker)) {
                if state.isr.len() > 1 {
                    state.set_isr(state.isr.iter().copied().filter(|&member| member != broker).collect());
                }
                self.update(id, state);
            }
        }
    }

    /// Unfences a broker that is reachable again and has not restarted.
    pub fn unfence(&mut self, broker: i32) {
        if self.set_alive(broker, true) {
            self.elect_where_leaderless();
        }
    }

    /// Starts the whole cluster with the `starting` brokers, after a stop that the controller did not record.
    ///
    /// Any broker may have lost records, so each ISR keeps only the members with the longest log. `log_end`
    /// gives the last leader epoch and the end offset of a broker's replica.
    pub fn start_cluster(
        &mut self,
        starting: Vec<(i32, Option<String>, BTreeMap<String, Endpoint>)>,
        log_end: impl Fn(i32, PartitionId) -> Option<(Option<i32>, i64)>,
    ) {
        for broker in self.metadata.brokers.keys().copied().collect::<Vec<_>>() {
            self.set_alive(broker, false);
        }
        for (id, rack, endpoints) in starting {
            self.add_registration(id, rack, endpoints);
        }
        for (id, mut state) in self.select(|_| true) {
            let ends: Vec<_> =
                state.isr.iter().filter_map(|&member| Some((log_end(member, id)?, member))).collect();
            if let Some(&(longest, _)) = ends.iter().max() {
                state.isr.retain(|&member| ends.contains(&(longest, member)));
            }
            state.leader = state.leader.filter(|leader| ends.iter().any(|(_, member)| member == leader));
            state.eligible.clear();
            // Bump the epoch, so that offsets that the old leader lost are not reused in the same epoch.
            state.leader_epoch += 1;
            self.update(id, state);
        }
    }

    fn add_registration(
        &mut self,
        id: i32,
        rack: Option<String>,
        endpoints: BTreeMap<String, Endpoint>,
    ) -> i64 {
        let epoch = self.metadata.brokers.get(&id).map_or(0, |earlier| earlier.epoch + 1);
        self.record(Change::Broker {
            id,
            registration: Registration { epoch, alive: true, rack, endpoints },
        });
        epoch
    }

    /// Returns whether the broker's state changed.
    fn set_alive(&mut self, id: i32, alive: bool) -> bool {
        let Some(broker) = self.metadata.brokers.get(&id).filter(|broker| broker.alive != alive) else {
            return false;
        };
        self.record(Change::Broker { id, registration: Registration { alive, ..broker.clone() } });
        true
    }

    pub(super) fn select(
        &self,
        pick: impl Fn(&PartitionState) -> bool,
    ) -> Vec<(PartitionId, PartitionState)> {
        let picked = self.metadata.partitions().filter(|(_, state)| pick(state));
        picked.map(|(id, state)| (id, state.clone())).collect()
    }
}
