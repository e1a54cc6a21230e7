//! Leaders and in-sync replicas.

use kafka_protocol::ResponseError;

use super::{Change, Controller, PartitionId, PartitionState};
use crate::error::ApiError;
use crate::replica::IsrProposal;

/// Which replica an election is to choose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Election {
    /// The first replica, which must be in sync.
    Preferred,
    /// For a partition with no leader: any live replica, even if records are lost.
    Unclean,
    /// This broker, which must be in sync.
    Broker(i32),
}

impl Controller {
    pub fn elect(&mut self, topic: &str, index: i32, election: Election) -> Result<(), ApiError> {
        let (id, state) = self.find(topic, index)?;
        self.hold_election(id, state, election)
    }

    /// Gives each partition back to its preferred leader, where that one is in sync.
    pub fn elect_preferred_leaders(&mut self) {
        for (id, state) in self.select(|state| state.leader != state.replicas.first().copied()) {
            let _ = self.hold_election(id, state, Election::Preferred);
        }
    }

    /// A leader asks to change its ISR.
    pub fn alter_isr(&mut self, id: PartitionId, proposal: &IsrProposal) -> Result<(), ResponseError> {
        let mut state = self.metadata.partition_by_id(id).ok_or(ResponseError::UnknownTopicId)?.clone();
        if state.leader != Some(proposal.leader) || state.leader_epoch != proposal.leader_epoch {
            return Err(ResponseError::FencedLeaderEpoch);
        }
        if state.partition_epoch != proposal.partition_epoch {
            return Err(ResponseError::InvalidUpdateVersion);
        }
        // A broker that has restarted since the leader saw it catch up may have lost those records.
        let is_current = |&(broker, epoch): &(i32, i64)| {
            self.metadata.brokers.get(&broker).is_some_and(|found| found.alive && found.epoch == epoch)
        };
        if !proposal.joining.iter().all(is_current) {
            return Err(ResponseError::IneligibleReplica);
        }
        state.set_isr(proposal.isr.clone());
        self.update(id, state);
        Ok(())
    }

    pub(super) fn elect_where_leaderless(&mut self) {
        for (id, state) in self.select(|state| state.leader.is_none()) {
            self.update(id, state);
        }
    }

    /// Every change to a partition's state goes through here. It finishes a reassignment that is ready,
    /// replaces a leader that can no longer lead, and bumps the epochs.
    pub(super) fn update(&mut self, id: PartitionId, mut state: PartitionState) {
        state.finish_reassignment_if_ready();
        if !state.leader.is_some_and(|leader| self.can_lead(&state, leader)) {
            state.leader = state.replicas.iter().copied().find(|&replica| self.can_lead(&state, replica));
        }
        state.eligible.retain(|replica| state.replicas.contains(replica));
        let mut eligible_replicas =
            state.replicas.iter().copied().filter(|replica| state.eligible.contains(replica));
        if let (None, Some(eligible_leader)) =
            (state.leader, eligible_replicas.find(|&replica| self.metadata.is_alive(replica)))
        {
            state.set_isr(vec![eligible_leader]);
            state.leader = Some(eligible_leader);
        }
        if state.leader.is_none() && self.allows_unclean_election(id) {
            self.elect_uncleanly(&mut state);
        }
        if !state.eligible.is_empty() && state.isr.len() >= self.min_isr(id).min(state.replicas.len()) {
            state.eligible.clear();
        }
        let Some(before) = self.metadata.partition_by_id(id).filter(|&before| *before != state) else {
            return;
        };
        let lost_a_replica = before.replicas.iter().any(|replica| !state.replicas.contains(replica));
        if state.leader != before.leader || lost_a_replica {
            state.leader_epoch = before.leader_epoch + 1;
        }
        state.partition_epoch = before.partition_epoch + 1;
        self.record(Change::Partition { id, state });
    }

    pub(super) fn allows_unclean_election(&self, id: PartitionId) -> bool {
        self.metadata
            .topic_by_id(id.topic)
            .is_some_and(|topic| self.settings.topic(&topic.configs).flag("unclean.leader.election.enable"))
    }

    /// Removes the brokers for which `pick` is true from each partition's eligible leader replicas.
    pub(super) fn remove_eligible(&mut self, pick: impl Fn(i32) -> bool) {
        for (id, mut state) in self.select(|state| state.eligible.iter().any(|&replica| pick(replica))) {
            state.eligible.retain(|&replica| !pick(replica));
            self.update(id, state);
        }
    }

    fn min_isr(&self, id: PartitionId) -> usize {
        self.metadata.topic_by_id(id.topic).map_or(1, |topic| topic.min_isr(&self.settings))
    }

    fn hold_election(
        &mut self,
        id: PartitionId,
        mut state: PartitionState,
        election: Election,
    ) -> Result<(), ApiError> {
        let (candidate, unavailable) = match election {
            Election::Preferred => (state.replicas[0], ResponseError::PreferredLeaderNotAvailable),
            Election::Broker(broker) => (broker, ResponseError::EligibleLeadersNotAvailable),
            Election::Unclean if state.leader.is_some() => {
                return Err(ApiError::new(ResponseError::ElectionNotNeeded, "The partition has a leader."));
            }
            Election::Unclean => {
                self.elect_uncleanly(&mut state);
                let none = ApiError::new(ResponseError::EligibleLeadersNotAvailable, "No replica is alive.");
                return state.leader.map(|_| self.update(id, state)).ok_or(none);
            }
        };
        if state.leader == Some(candidate) {
            let message = format!("Broker {candidate} already leads the partition.");
            return Err(ApiError::new(ResponseError::ElectionNotNeeded, message));
        }
        if !self.can_lead(&state, candidate) {
            let message = format!("Broker {candidate} is not a live, in-sync replica of the partition.");
            return Err(ApiError::new(unavailable, message));
        }
        state.leader = Some(candidate);
        self.update(id, state);
        Ok(())
    }

    fn can_lead(&self, state: &PartitionState, broker: i32) -> bool {
        state.isr.contains(&broker) && self.metadata.is_alive(broker)
    }

    fn elect_uncleanly(&self, state: &mut PartitionState) {
        if let Some(&survivor) = state.replicas.iter().find(|&&replica| self.metadata.is_alive(replica)) {
            state.leader = Some(survivor);
            (state.isr, state.eligible) = (vec![survivor], Vec::new());
        }
    }
}
