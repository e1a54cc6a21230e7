//! One member of a consumer group, and the rule by which partitions pass between members.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::{Assignor, Partition, Partitions};
use crate::group::context::{Client, Context};
use crate::group::embedded::Protocol;
use crate::shard::NEVER;

#[derive(Debug)]
pub(in crate::group) struct Member {
    pub(super) subscription: Subscription,
    pub(super) target: Partitions,
    pub(super) progress: Progress,
    pub(super) expires_at: i64,
    /// By when it must have given up partitions or, under the classic protocol, joined again.
    pub(super) rebalance_deadline: i64,
    /// By when a classic member must follow its join with a sync.
    pub(super) sync_deadline: i64,
}

impl Default for Member {
    fn default() -> Self {
        Member {
            subscription: Subscription::default(),
            target: Partitions::new(),
            progress: Progress::default(),
            expires_at: NEVER,
            rebalance_deadline: NEVER,
            sync_deadline: NEVER,
        }
    }
}

impl Member {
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

/// What a member has said about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Subscription {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client: Client,
    pub topics: BTreeSet<String>,
    /// Empty for none.
    pub regex: String,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<ClassicTerms>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ClassicTerms {
    pub session_timeout_ms: i32,
    /// Never empty.
    pub protocols: Vec<Protocol>,
}

/// The numbers are those of Kafka's record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Stable = 0,
    /// It stays at its old epoch until it confirms that it has given up `revoking`.
    Revoking = 1,
    /// It is at the target's epoch, but others still hold part of its target.
    Waiting = 2,
}

/// How far a member has come towards its target.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub epoch: i32,
    /// Still accepted from the member, which may have missed a reply.
    pub previous_epoch: i32,
    pub stage: Stage,
    /// Each partition has the epoch at which the member was given it.
    pub assigned: BTreeMap<Partition, i32>,
    pub revoking: BTreeMap<Partition, i32>,
}

impl Progress {
    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.stage == Stage::Stable && self.epoch == target_epoch
    }

    pub fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub fn held_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or_else(|| self.revoking.get(&partition)).copied()
    }

    /// The next step towards `target`. A member gains nothing until it has given up what it must, and gains
    /// no partition that another still holds. If it does not say what it owns, it may own all that it held.
    pub fn towards(
        &self,
        target: &Partitions,
        target_epoch: i32,
        owned: Option<&Partitions>,
        held: &Partitions,
    ) -> Self {
        let owns_any = |partitions: &BTreeMap<Partition, i32>| {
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
                stage: Stage::Revoking,
                assigned,
                revoking,
                ..*self
            };
        }
        let mut stage = Stage::Stable;
        for partition in target {
            if held.contains(partition) && self.held_since(*partition).is_none() {
                stage = Stage::Waiting;
            } else {
                assigned.entry(*partition).or_insert(target_epoch);
            }
        }
        Progress {
            epoch: target_epoch,
            previous_epoch: self.epoch,
            stage,
            assigned,
            revoking: BTreeMap::new(),
        }
    }
}
