//! Consumer groups (KIP-848): the coordinator computes a target assignment, and each member moves towards
//! it on its own, one heartbeat at a time.

mod assignor;
mod classic_members;
mod describe;
mod heartbeat;
mod member;
mod migration;
mod record;
mod regexes;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;
use uuid::Uuid;

pub(crate) use assignor::Assignor;
pub(super) use heartbeat::{JOINING, check_subscription};
pub(super) use migration::{downgrade, upgrade};

use super::context::Context;
use super::{GroupState, Identity};
use crate::shard::NEVER;
use member::{Member, Progress, Stage, Subscription};

/// A topic id and a partition index.
type Partition = (Uuid, i32);
type Partitions = BTreeSet<Partition>;

#[derive(Debug, Default)]
pub(super) struct ConsumerGroup {
    /// Goes up whenever the members, their subscriptions or the subscribed topics change.
    pub epoch: i32,
    /// A digest of the subscribed topics, as they were at this epoch.
    topics_hash: i64,
    /// Whether the hash has been checked since the cluster's topics last changed.
    topics_checked: bool,
    /// When the regexes are to be matched again, since ACLs may have changed. 0 once topics have.
    regexes_due_at: i64,
    /// The group epoch for which the members' targets were computed.
    target_epoch: i32,
    /// When that was, or 0 to allow the next computation at once.
    target_computed_at: i64,
    pub members: BTreeMap<String, Member>,
    /// The topics that each subscribed regex matches.
    regexes: BTreeMap<String, BTreeSet<String>>,
    /// Partitions that some member may still be reading.
    held: Partitions,
}

impl ConsumerGroup {
    /// Kafka starts at epoch 1, so that the first member is never left at the epoch that means "joining".
    pub fn new() -> Self {
        ConsumerGroup { epoch: 1, target_epoch: 1, ..Self::default() }
    }

    pub fn state(&self) -> GroupState {
        let reconciled = |member: &Member| member.progress.has_reached(self.target_epoch);
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.epoch > self.target_epoch {
            GroupState::Assigning
        } else if self.members.values().all(reconciled) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub fn is_subscribed(&self, topic: &str) -> bool {
        self.members.values().any(|member| member.subscription.topics.contains(topic))
            || self.regexes.values().any(|topics| topics.contains(topic))
    }

    pub fn topics_changed(&mut self) {
        (self.topics_checked, self.regexes_due_at) = (false, 0);
    }

    pub fn loaded(&mut self, cx: &mut Context<'_>) {
        for member in self.members.values_mut() {
            self.held.extend(member.progress.held());
            member.renew_session(cx);
            if member.progress.stage == Stage::Revoking {
                member.rebalance_deadline = cx.after(member.subscription.rebalance_timeout_ms);
            }
        }
    }

    /// Returns whether it removed a member.
    pub fn on_timer(&mut self, cx: &mut Context<'_>) -> bool {
        let mut late = Vec::new();
        for (member_id, member) in &self.members {
            match member.expires_at.min(member.rebalance_deadline).min(member.sync_deadline) {
                deadline if deadline > cx.now => cx.wake_at(deadline),
                _ => {
                    tracing::info!(group = cx.group_id, member = member_id, "a group member timed out");
                    late.push(member_id.clone());
                }
            }
        }
        self.remove(cx, &late);
        !late.is_empty()
    }

    pub fn leave(
        &mut self,
        cx: &mut Context<'_>,
        leavers: &[Identity<'_>],
    ) -> Vec<Result<(), ResponseError>> {
        let resolve = |who: &Identity<'_>| who.resolve_leaver(&self.members, Member::instance_id);
        let resolved: Vec<_> = leavers.iter().map(resolve).collect();
        self.remove(cx, &resolved.iter().flatten().cloned().collect::<Vec<_>>());
        resolved.into_iter().map(|member_id| member_id.map(drop)).collect()
    }

    /// A member may commit at an older epoch for partitions that it has held ever since (KIP-1251).
    pub fn admit_commit(
        &self,
        cx: &Context<'_>,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<(), ResponseError> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.members.get(request.member_id.as_str()).ok_or(ResponseError::UnknownMemberId)?;
        if version < 9 && member.subscription.classic.is_none() {
            return Err(ResponseError::UnsupportedVersion);
        }
        let progress = &member.progress;
        let held_since_then = || {
            request.topics.iter().all(|topic| {
                let id = cx.catalog.shape(&topic.name).map(|shape| shape.id).unwrap_or_default();
                let mut since =
                    topic.partitions.iter().map(|entry| progress.held_since((id, entry.partition_index)));
                since.all(|since| since.is_some_and(|since| since <= epoch))
            })
        };
        let current = epoch == progress.epoch || epoch < progress.epoch && held_since_then();
        if current { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    /// Tools fetch offsets without naming a member.
    pub fn admit_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ResponseError> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.get(id)).ok_or(ResponseError::UnknownMemberId)?;
        if epoch == member.progress.epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    fn has_room_for(&self, cx: &Context<'_>, who: Identity<'_>) -> bool {
        self.members.len() < cx.config.consumer_max_size
            || self.members.contains_key(who.member_id)
            || who.holder(&self.members, Member::instance_id).is_some()
    }

    /// Gives a static member's place, assignment and all, to its next incarnation.
    fn rename(&mut self, cx: &mut Context<'_>, old_id: &str, member_id: &str) {
        if old_id != member_id && self.members.contains_key(member_id) {
            self.remove(cx, &[member_id.to_owned()]);
        }
        let Some(mut member) = self.members.remove(old_id) else { return };
        record::erase_member(cx, old_id);
        (member.progress.epoch, member.progress.previous_epoch) = (JOINING, JOINING);
        (member.rebalance_deadline, member.sync_deadline) = (NEVER, NEVER);
        member.store(cx, member_id);
        self.members.insert(member_id.to_owned(), member);
    }

    /// The step that every heartbeat and every classic join shares: takes in a member's subscription, brings
    /// the target up to date and moves the member towards it. `owned` is what the member says that it reads.
    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        member_id: &str,
        subscription: Subscription,
        owned: Option<&Partitions>,
    ) -> &mut Member {
        let resubscribed = self.subscribe(cx, member_id, subscription);
        self.update_target(cx);

        let member = &self.members[member_id];
        if resubscribed || !member.progress.has_reached(self.target_epoch) {
            // The target may be older than the subscription.
            let wanted: BTreeSet<Uuid> =
                self.topics_of(member).filter_map(|name| Some(cx.catalog.shape(name)?.id)).collect();
            let target = member.target.iter().filter(|(topic, _)| wanted.contains(topic)).copied().collect();
            let next = member.progress.towards(&target, self.target_epoch, owned, &self.held);
            self.set_progress(cx, member_id, next);
        }
        let member = self.members.entry(member_id.to_owned()).or_default();
        member.renew_session(cx);
        member
    }

    fn set_progress(&mut self, cx: &mut Context<'_>, member_id: &str, next: Progress) {
        let Some(member) = self.members.get_mut(member_id).filter(|member| member.progress != next) else {
            return;
        };
        for partition in member.progress.held() {
            self.held.remove(&partition);
        }
        self.held.extend(next.held());
        if member.subscription.classic.is_none() {
            member.rebalance_deadline = match next.revoking.is_empty() {
                true => NEVER,
                false => cx.after(member.subscription.rebalance_timeout_ms),
            };
        }
        next.store(cx, member_id);
        member.progress = next;
    }

    fn remove(&mut self, cx: &mut Context<'_>, member_ids: &[String]) {
        if member_ids.is_empty() {
            return;
        }
        for member_id in member_ids {
            let Some(member) = self.members.remove(member_id) else { continue };
            for partition in member.progress.held() {
                self.held.remove(&partition);
            }
            record::erase_member(cx, member_id);
        }
        self.check_topics(cx, true);
        if self.members.is_empty() {
            (self.target_epoch, self.target_computed_at) = (self.epoch, 0);
            self.store_target_epoch(cx);
        }
    }
}

/// Gathers partitions, which must be in order, into one entry a topic.
fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    for (topic, index) in partitions {
        topics.entry(*topic).or_default().push(*index);
    }
    topics
}
