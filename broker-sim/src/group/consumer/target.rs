//! From subscriptions to the group epoch, and from that to each member's target.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::assignor::Candidate;
use super::member::{Member, Subscription};
use super::{Assignor, ConsumerGroup, record};
use crate::group::GroupConfig;
use crate::group::context::Context;
use crate::group::record::Key;
use crate::shard::whole_match;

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
        let (mut resubscribed, mut new_assignor) = (false, false);
        if self.members.get(member_id).is_none_or(|member| member.subscription != next) {
            let assignor = self.assignor(cx.config);
            let current = &mut self.members.entry(member_id.to_owned()).or_default().subscription;
            resubscribed = (&current.topics, &current.regex) != (&next.topics, &next.regex);
            next.store(cx, member_id);
            *current = next;
            new_assignor = assignor != self.assignor(cx.config);
        }
        if resubscribed || new_assignor || !self.topics_checked {
            self.check_topics(cx, resubscribed || new_assignor);
        }
        resubscribed
    }

    /// Starts a new epoch if the members or the subscribed topics have changed.
    pub(super) fn check_topics(&mut self, cx: &mut Context<'_>, members_changed: bool) {
        let matches_changed = std::mem::take(&mut self.matches_changed);
        self.forget_unused_regexes(cx);
        self.topics_checked = true;
        let names: BTreeSet<&str> = self.members.values().flat_map(|member| self.topics_of(member)).collect();
        let mut shapes = Vec::new();
        for shape in names.into_iter().filter_map(|name| cx.catalog.shape(name)) {
            shapes.extend(shape.id.as_bytes().iter().chain(&shape.partitions.to_be_bytes()));
        }
        let hash = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, &shapes) as i64;
        if members_changed || matches_changed || hash != self.topics_hash {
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

    /// Matches the regex of a member that is heartbeating if it is new, and all of them if topics have changed.
    pub(super) fn match_regexes(&mut self, cx: &mut Context<'_>, own: &str, hidden: &BTreeSet<String>) {
        let mut due: Vec<String> = self.regexes.keys().filter(|_| !self.regexes_checked).cloned().collect();
        due.extend((!own.is_empty() && !self.regexes.contains_key(own)).then(|| own.to_owned()));
        self.regexes_checked = true;
        for regex in due {
            let Ok(compiled) = whole_match(&regex) else { continue };
            let matched =
                cx.catalog.names().filter(|name| compiled.is_match(name) && !hidden.contains(*name));
            let topics: BTreeSet<String> = matched.map(str::to_owned).collect();
            if self.regexes.get(&regex) != Some(&topics) {
                record::store_regex(cx, &regex, &topics);
                self.regexes.insert(regex, topics);
                (self.matches_changed, self.topics_checked) = (true, false);
            }
        }
    }

    fn forget_unused_regexes(&mut self, cx: &mut Context<'_>) {
        let used: BTreeSet<&String> =
            self.members.values().map(|member| &member.subscription.regex).collect();
        self.regexes.retain(|regex, _| {
            if !used.contains(regex) {
                cx.erase(Key::Regex { regex: regex.into() });
            }
            used.contains(regex)
        });
    }
}
