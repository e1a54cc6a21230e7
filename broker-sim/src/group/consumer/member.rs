//! One member of a consumer group, and the rule by which partitions pass between members.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::{Assignor, PartitionSet, TopicIdPartition};
use crate::group::context::{ClientInfo, Context};
use crate::group::embedded::Protocol;
use crate::shard::NEVER;

#[derive(Debug)]
pub(in crate::group) struct ConsumerMember {
    pub(super) subscription: Subscription,
    pub(super) target: PartitionSet,
    pub(super) progress: Progress,
    pub(super) expires_at: i64,
    /// The deadline for the member to revoke its partitions or, under the classic protocol, to rejoin.
    pub(super) rebalance_deadline: i64,
    /// The deadline for a classic member to send SyncGroup after its join.
    pub(super) sync_deadline: i64,
}

impl Default for ConsumerMember {
    fn default() -> Self {
        ConsumerMember {
            subscription: Subscription::default(),
            target: PartitionSet::new(),
            progress: Progress::default(),
            expires_at: NEVER,
            rebalance_deadline: NEVER,
            sync_deadline: NEVER,
        }
    }
}

impl ConsumerMember {
    pub(super) fn instance_id(&self) -> &Option<String> {
        &self.subscription.instance_id
    }

    pub(super) fn renew_session(&mut self, cx: &mut Context<'_>) {
        let own_timeout = self.subscription.classic.as_ref().map(|classic| classic.session_timeout_ms.into());
        self.expires_at = cx.after(own_timeout.unwrap_or(cx.consumer_timing().session_timeout_ms));
    }

    pub(super) fn wrong_epoch(&self) -> ResponseError {
        match self.subscription.classic {
            Some(_) => ResponseError::IllegalGeneration,
            None => ResponseError::StaleMemberEpoch,
        }
    }
}

/// The subscription and the other details that a member has sent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Subscription {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client: ClientInfo,
    pub topics: BTreeSet<String>,
    /// Empty if the member has no regex.
    pub regex: String,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<ClassicMemberMetadata>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ClassicMemberMetadata {
    pub session_timeout_ms: i32,
    /// Never empty.
    pub protocols: Vec<Protocol>,
}

/// The numbers are those of Kafka's record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum MemberState {
    #[default]
    Stable = 0,
    /// The member stays at its old epoch until it confirms that it has revoked the partitions in `revoking`.
    Revoking = 1,
    /// The member is at the target epoch, but other members still hold some of its target partitions.
    Waiting = 2,
}

/// A member's current assignment, and how far it has been reconciled with the target assignment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub epoch: i32,
    /// This epoch is still accepted, because the member may have missed a response.
    pub previous_epoch: i32,
    pub state: MemberState,
    /// Each partition has the epoch at which the member was given it.
    pub assigned: BTreeMap<TopicIdPartition, i32>,
    pub revoking: BTreeMap<TopicIdPartition, i32>,
}

impl Progress {
    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == target_epoch
    }

    pub fn held(&self) -> impl Iterator<Item = TopicIdPartition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub fn held_since(&self, partition: TopicIdPartition) -> Option<i32> {
        self.assigned.get(&partition).or_else(|| self.revoking.get(&partition)).copied()
    }

    /// The next reconciliation step towards `target`. A member gets no new partitions until it has revoked
    /// those that it must, and never gets a partition that another member still holds. If `owned` is `None`,
    /// the member is assumed to own everything that it held.
    pub fn towards(
        &self,
        target: &PartitionSet,
        target_epoch: i32,
        owned: Option<&PartitionSet>,
        held: &PartitionSet,
    ) -> Self {
        let owns_any = |partitions: &BTreeMap<TopicIdPartition, i32>| {
            !partitions.is_empty()
                && owned.is_none_or(|owned| partitions.keys().any(|key| owned.contains(key)))
        };
        if owns_any(&self.revoking) {
            return self.clone();
        }
        let (mut assigned, revoking) =
            self.assigned.iter().partition(|(partition, _)| target.contains(partition));
        if owns_any(&revoking) {
            return Progress {
                previous_epoch: self.epoch,
                state: MemberState::Revoking,
                assigned,
                revoking,
                ..*self
            };
        }
        let mut state = MemberState::Stable;
        for partition in target {
            if held.contains(partition) && self.held_since(*partition).is_none() {
                state = MemberState::Waiting;
            } else {
                assigned.entry(*partition).or_insert(target_epoch);
            }
        }
        Progress {
            epoch: target_epoch,
            previous_epoch: self.epoch,
            state,
            assigned,
            revoking: BTreeMap::new(),
        }
    }
}
