//! Brokers coming and going.

use std::collections::BTreeMap;

use super::{Change, Controller, PartitionId, PartitionState, Registration};
use crate::config::Endpoint;

impl Controller {
    /// A broker has started, and may have lost bytes. Returns its new epoch.
    pub fn register(&mut self, id: i32, rack: Option<String>, endpoints: BTreeMap<String, Endpoint>) -> i64 {
        // If its end went unnoticed, it still counts as in sync.
        self.fence(id);
        self.disqualify(|broker| broker == id);
        self.register_intact(id, rack, endpoints)
    }

    /// A broker has started with all that it had when it was stopped.
    pub fn register_intact(
        &mut self,
        id: i32,
        rack: Option<String>,
        endpoints: BTreeMap<String, Endpoint>,
    ) -> i64 {
        let epoch = self.enrol(id, rack, endpoints);
        self.elect_where_leaderless();
        epoch
    }

    /// A broker has died, is stopping, or has not been heard from. Its partitions get other leaders.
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

    /// A fenced broker, which has been running all along, is heard from again.
    pub fn unfence(&mut self, broker: i32) {
        if self.set_alive(broker, true) {
            self.elect_where_leaderless();
        }
    }

    /// The whole cluster starts, with the `starting` brokers, after an end that the controller did not see.
    ///
    /// Any of them may have lost bytes, so of each ISR only the members with the longest log stay.
    /// `log_end` gives the last leader epoch and the end offset of a broker's copy of a partition.
    pub fn start_cluster(
        &mut self,
        starting: Vec<(i32, Option<String>, BTreeMap<String, Endpoint>)>,
        log_end: impl Fn(i32, PartitionId) -> Option<(Option<i32>, i64)>,
    ) {
        for broker in self.metadata.brokers.keys().copied().collect::<Vec<_>>() {
            self.set_alive(broker, false);
        }
        for (id, rack, endpoints) in starting {
            self.enrol(id, rack, endpoints);
        }
        for (id, mut state) in self.select(|_| true) {
            let ends: Vec<_> =
                state.isr.iter().filter_map(|&member| Some((log_end(member, id)?, member))).collect();
            if let Some(&(longest, _)) = ends.iter().max() {
                state.isr.retain(|&member| ends.contains(&(longest, member)));
            }
            state.leader = state.leader.filter(|leader| ends.iter().any(|(_, member)| member == leader));
            state.eligible.clear();
            // Whatever the old leader lost must not be written again under the same epoch.
            state.leader_epoch += 1;
            self.update(id, state);
        }
    }

    fn enrol(&mut self, id: i32, rack: Option<String>, endpoints: BTreeMap<String, Endpoint>) -> i64 {
        let epoch = self.metadata.brokers.get(&id).map_or(0, |earlier| earlier.epoch + 1);
        self.record(Change::Broker {
            id,
            registration: Registration { epoch, alive: true, rack, endpoints },
        });
        epoch
    }

    /// Returns whether that was news.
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
