//! Consumer groups (KIP-848): the coordinator computes a target assignment, and each member moves towards
//! it on its own, one heartbeat at a time.

mod assignor;
mod classic_members;
mod heartbeat;
mod member;
mod migration;
mod record;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{OffsetCommitRequest, consumer_group_describe_response as wire};
use uuid::Uuid;

pub(crate) use assignor::Assignor;
pub(super) use heartbeat::{JOIN_EPOCH, check_subscription};
pub(super) use migration::{downgrade, upgrade};

use super::context::Context;
use super::{GroupConfig, GroupState, MemberRef, MemberSummary};
use crate::shard::{Catalog, NEVER};
use crate::strings::text;
use member::{ConsumerMember, MemberState, Progress, Subscription};

/// A topic id and a partition index.
type TopicIdPartition = (Uuid, i32);
type PartitionSet = BTreeSet<TopicIdPartition>;

#[derive(Debug, Default)]
pub(super) struct ConsumerGroup {
    /// Goes up whenever the members, their subscriptions or the subscribed topics change.
    pub epoch: i32,
    /// A digest of the subscribed topics, as they were at this epoch.
    topics_hash: i64,
    /// Whether the hash has been checked since the cluster's topics last changed.
    topics_checked: bool,
    /// When the regexes must be matched again, since ACLs may have changed. It is set to 0 when topics
    /// change.
    regexes_due_at: i64,
    /// The group epoch for which the members' targets were computed.
    target_epoch: i32,
    /// When the targets were computed, or 0 to allow the next computation at once.
    target_computed_at: i64,
    pub members: BTreeMap<String, ConsumerMember>,
    /// The topics that each subscribed regex matches.
    regexes: BTreeMap<String, BTreeSet<String>>,
    /// Partitions that some member may still be reading.
    held: PartitionSet,
}

impl ConsumerGroup {
    /// Kafka starts at epoch 1, so that the first member is never left at the epoch that means "joining".
    pub fn new() -> Self {
        ConsumerGroup { epoch: 1, target_epoch: 1, ..Self::default() }
    }

    pub fn state(&self) -> GroupState {
        let reconciled = |member: &ConsumerMember| member.progress.has_reached(self.target_epoch);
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
            if member.progress.state == MemberState::Revoking {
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
        leavers: &[MemberRef<'_>],
    ) -> Vec<Result<(), ResponseError>> {
        let resolve = |who: &MemberRef<'_>| who.resolve_leaver(&self.members, ConsumerMember::instance_id);
        let resolved: Vec<_> = leavers.iter().map(resolve).collect();
        self.remove(cx, &resolved.iter().flatten().cloned().collect::<Vec<_>>());
        resolved.into_iter().map(|member_id| member_id.map(drop)).collect()
    }

    /// A member may commit at an older epoch for partitions that it has held ever since (KIP-1251).
    pub fn validate_commit(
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
                let id = cx
                    .catalog
                    .topic_metadata(&topic.name)
                    .map(|topic_metadata| topic_metadata.id)
                    .unwrap_or_default();
                let mut since =
                    topic.partitions.iter().map(|entry| progress.held_since((id, entry.partition_index)));
                since.all(|since| since.is_some_and(|since| since <= epoch))
            })
        };
        let current = epoch == progress.epoch || epoch < progress.epoch && held_since_then();
        if current { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    /// Tools fetch offsets without naming a member.
    pub fn validate_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ResponseError> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.get(id)).ok_or(ResponseError::UnknownMemberId)?;
        if epoch == member.progress.epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    fn has_room_for(&self, cx: &Context<'_>, who: MemberRef<'_>) -> bool {
        self.members.len() < cx.config.consumer_max_size
            || self.members.contains_key(who.member_id)
            || who.holder(&self.members, ConsumerMember::instance_id).is_some()
    }

    /// Moves a static member's state, including its assignment, to its new member id.
    fn rename(&mut self, cx: &mut Context<'_>, old_id: &str, member_id: &str) {
        if old_id != member_id && self.members.contains_key(member_id) {
            self.remove(cx, &[member_id.to_owned()]);
        }
        let Some(mut member) = self.members.remove(old_id) else { return };
        record::erase_member(cx, old_id);
        (member.progress.epoch, member.progress.previous_epoch) = (JOIN_EPOCH, JOIN_EPOCH);
        (member.rebalance_deadline, member.sync_deadline) = (NEVER, NEVER);
        member.store(cx, member_id);
        self.members.insert(member_id.to_owned(), member);
    }

    /// The common part of a heartbeat and a classic join: records the member's subscription, updates the
    /// target assignment, and reconciles the member with it. `owned` is the set of partitions that the member
    /// reports owning.
    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        member_id: &str,
        subscription: Subscription,
        owned: Option<&PartitionSet>,
    ) -> &mut ConsumerMember {
        let resubscribed = self.subscribe(cx, member_id, subscription);
        self.update_target(cx);

        let member = &self.members[member_id];
        if resubscribed || !member.progress.has_reached(self.target_epoch) {
            // The target may be older than the subscription.
            let wanted: BTreeSet<Uuid> =
                self.topics_of(member).filter_map(|name| Some(cx.catalog.topic_metadata(name)?.id)).collect();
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

    pub fn describe(&self, config: &GroupConfig, catalog: &dyn Catalog) -> wire::DescribedGroup {
        let members = self.members.iter().map(|(member_id, member)| {
            let subscription = &member.subscription;
            wire::Member::default()
                .with_member_id(text(member_id))
                .with_instance_id(subscription.instance_id.as_deref().map(text))
                .with_rack_id(subscription.rack_id.as_deref().map(text))
                .with_member_epoch(member.progress.epoch)
                .with_client_id(text(&subscription.client.id))
                .with_client_host(text(&subscription.client.host))
                .with_subscribed_topic_names(subscription.topics.iter().map(|name| text(name)).collect())
                .with_subscribed_topic_regex(Some(text(&subscription.regex)))
                .with_assignment(assignment(catalog, &member.progress.held().collect()))
                .with_target_assignment(assignment(catalog, &member.target))
                .with_member_type(subscription.classic.is_none().into())
        });
        wire::DescribedGroup::default()
            .with_group_state(self.state().to_string().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(config).name().into())
            .with_members(members.collect())
    }

    pub fn member_summaries(&self, catalog: &dyn Catalog) -> Vec<MemberSummary> {
        let members = self.members.iter().map(|(member_id, member)| {
            let named = member
                .progress
                .held()
                .filter_map(|(id, index)| Some((catalog.name_of(id)?.to_owned(), index)));
            MemberSummary {
                member_id: member_id.clone(),
                instance_id: member.instance_id().clone(),
                client: member.subscription.client.clone(),
                partitions: named.collect(),
            }
        });
        members.collect()
    }
}

/// Groups sorted partitions by topic.
fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a TopicIdPartition>) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    for (topic, index) in partitions {
        topics.entry(*topic).or_default().push(*index);
    }
    topics
}

fn assignment(catalog: &dyn Catalog, partitions: &PartitionSet) -> wire::Assignment {
    let named = by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let topic = wire::TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
        Some(topic.with_topic_name(text(catalog.name_of(id)?)))
    });
    wire::Assignment::default().with_topic_partitions(named.collect())
}
