//! From subscriptions to the group epoch, and from that to each member's target.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::assignor::Candidate;
use super::member::{Member, Subscription};
use super::{Assignor, ConsumerGroup, record};
use crate::group::GroupConfig;
use crate::group::context::Context;

impl ConsumerGroup {
    /// The assignor that most members ask for.
    pub fn assignor(&self, config: &GroupConfig) -> Assignor {
        let votes = |assignor: &&Assignor| {
            Reverse(
                self.members
                    .values()
                    .filter(|member| member.subscription.assignor == Some(**assignor))
                    .count(),
            )
        };
        config.assignors.iter().min_by_key(votes).copied().unwrap_or(Assignor::Uniform)
    }

    pub(super) fn topics_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a str> {
        let matched = self.regexes.get(&member.subscription.regex).into_iter().flatten();
        member.subscription.topics.iter().chain(matched).map(String::as_str)
    }

    /// Adds the member if it is new. Returns whether its topics have changed.
    pub(super) fn subscribe(&mut self, cx: &mut Context<'_>, member_id: &str, next: Subscription) -> bool {
        let (mut resubscribed, mut needs_epoch) = (false, false);
        if self.members.get(member_id).is_none_or(|member| member.subscription != next) {
            let assignor = self.assignor(cx.config);
            let current = &mut self.members.entry(member_id.to_owned()).or_default().subscription;
            resubscribed = (&current.topics, &current.regex) != (&next.topics, &next.regex);
            // A regex that is new to the group starts its epoch when it has been matched.
            let is_matched = next.regex.is_empty() || self.regexes.contains_key(&next.regex);
            needs_epoch = current.topics != next.topics || resubscribed && is_matched;
            next.store(cx, member_id);
            *current = next;
            needs_epoch |= assignor != self.assignor(cx.config);
        }
        if needs_epoch || !self.topics_checked {
            self.check_topics(cx, needs_epoch);
        }
        resubscribed
    }

    /// Starts a new epoch if the members or the subscribed topics have changed.
    pub(super) fn check_topics(&mut self, cx: &mut Context<'_>, members_changed: bool) {
        self.forget_unused_regexes(cx);
        self.topics_checked = true;
        let names: BTreeSet<&str> = self.members.values().flat_map(|member| self.topics_of(member)).collect();
        let mut shapes = Vec::new();
        for shape in names.into_iter().filter_map(|name| cx.catalog.shape(name)) {
            shapes.extend(shape.id.as_bytes().iter().chain(&shape.partitions.to_be_bytes()));
        }
        let hash = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, &shapes) as i64;
        if members_changed || hash != self.topics_hash {
            (self.epoch, self.topics_hash) = (self.epoch.saturating_add(1), hash);
            self.store_epoch(cx);
        }
    }

    pub(super) fn update_target(&mut self, cx: &mut Context<'_>) {
        let too_soon = self.target_computed_at != 0
            && (0..cx.consumer_timing().assignment_interval_ms).contains(&(cx.now - self.target_computed_at));
        if self.target_epoch >= self.epoch || too_soon {
            return;
        }
        let candidates = self.members.values().map(|member| Candidate {
            instance_id: member.instance_id().as_deref(),
            topics: self
                .topics_of(member)
                .filter_map(|name| cx.catalog.shape(name))
                .map(|t| (t.id, t.partitions))
                .collect(),
            current: &member.target,
        });
        let targets = self.assignor(cx.config).assign(&candidates.collect::<Vec<_>>());
        for ((member_id, member), target) in self.members.iter_mut().zip(targets) {
            if member.target != target {
                record::store_target(cx, member_id, &target);
                member.target = target;
            }
        }
        (self.target_epoch, self.target_computed_at) = (self.epoch, cx.now);
        self.store_target_epoch(cx);
    }
}
