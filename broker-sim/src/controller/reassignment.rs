//! Moving a partition to other brokers: add the new replicas, wait until they are in sync, drop the old.

use kafka_protocol::ResponseError;

use super::{Controller, PartitionState};
use crate::error::ApiError;

impl Controller {
    /// Starts to move a partition to `target`, in place of any move in progress.
    pub fn reassign(
        &mut self,
        topic: &str,
        index: i32,
        target: &[i32],
        may_change_size: bool,
    ) -> Result<(), ApiError> {
        let (id, mut state) = self.find(topic, index)?;
        self.check_replicas(target)?;
        let size = state.replicas.len() - state.removing.len();
        if !may_change_size && target.len() != size {
            let message = format!("The replication factor would change from {size} to {}.", target.len());
            return Err(ApiError::new(ResponseError::InvalidReplicationFactor, message));
        }
        // The effective minimum ISR is capped at the number of replicas. That number is about to change, so
        // the eligible replicas may not stay safe.
        state.eligible.clear();
        state.adding.extend(without(target, &state.replicas));
        state.removing = without(&state.replicas, target);
        state.replicas = [target, &state.removing].concat();
        state.adding.sort_unstable();
        state.removing.sort_unstable();
        self.update(id, state);
        Ok(())
    }

    pub fn cancel_reassignment(&mut self, topic: &str, index: i32) -> Result<(), ApiError> {
        let (id, mut state) = self.find(topic, index)?;
        if !state.is_reassigning() {
            let message = "The partition is not being reassigned.";
            return Err(ApiError::new(ResponseError::NoReassignmentInProgress, message));
        }
        state.replicas = without(&state.replicas, &state.adding);
        state.isr = without(&state.isr, &state.adding);
        if state.isr.is_empty() {
            if !self.allows_unclean_election(id) {
                let message = "Only the new replicas are in sync, so going back would lose records.";
                return Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message));
            }
            state.isr.push(state.replicas[0]);
        }
        state.adding.clear();
        state.removing.clear();
        self.update(id, state);
        Ok(())
    }
}

impl PartitionState {
    pub(super) fn finish_reassignment_if_ready(&mut self) {
        if !self.is_reassigning() {
            return;
        }
        let replicas = without(&self.replicas, &self.removing);
        let isr = without(&self.isr, &self.removing);
        let has_arrived = |replica| isr.contains(replica) || self.removing.contains(replica);
        // If the replication factor is shrinking, all of the remaining replicas must be in sync before the
        // others are removed.
        let needed = if self.removing.len() > self.adding.len() { replicas.len() } else { 1 };
        if self.adding.iter().all(has_arrived) && isr.len() >= needed {
            (self.replicas, self.isr, self.adding, self.removing) = (replicas, isr, Vec::new(), Vec::new());
        }
    }
}

fn without(brokers: &[i32], unwanted: &[i32]) -> Vec<i32> {
    brokers.iter().copied().filter(|broker| !unwanted.contains(broker)).collect()
}
