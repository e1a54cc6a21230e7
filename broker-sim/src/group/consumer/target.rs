//! Resolves subscriptions and regexes to topics, bumps the group epoch, and computes the target assignment.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::assignor::MemberSpec;
use super::member::{ConsumerMember, Subscription};
use super::{Assignor, ConsumerGroup, record};
use crate::group::GroupConfig;
use crate::group::context::Context;
use crate::group::record::Key;
use crate::strings::whole_match;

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

    pub(super) fn topics_of<'a>(&'a self, member: &'a ConsumerMember) -> impl Iterator<Item = &'a str> {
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
            // A regex that is new to the group bumps the epoch later, once it has been resolved.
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
        let mut hash_input = Vec::new();
        for topic_metadata in names.into_iter().filter_map(|name| cx.catalog.topic_metadata(name)) {
            hash_input
                .extend(topic_metadata.id.as_bytes().iter().chain(&topic_metadata.partitions.to_be_bytes()));
        }
        let hash = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, &hash_input) as i64;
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
        let candidates = self.members.values().map(|member| MemberSpec {
            instance_id: member.instance_id().as_deref(),
            topics: self
                .topics_of(member)
                .filter_map(|name| cx.catalog.topic_metadata(name))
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

    /// Resolves `own`, the regex of the member that sent the heartbeat, if it is new to the group. Resolves
    /// every regex if a refresh is due.
    ///
    /// Kafka matches in the background, so members learn of the result from a later heartbeat.
    pub(super) fn match_regexes(&mut self, cx: &mut Context<'_>, own: &str, hidden: &BTreeSet<String>) {
        let mut due = Vec::new();
        if self.regexes_due_at <= cx.now {
            self.regexes_due_at = cx.now.saturating_add(cx.config.regex_refresh_interval_ms);
            due.extend(self.regexes.keys().cloned());
        }
        due.extend((!own.is_empty() && !self.regexes.contains_key(own)).then(|| own.to_owned()));
        let mut has_changed = false;
        for regex in due {
            let Ok(compiled) = whole_match(&regex) else { continue };
            let matched =
                cx.catalog.names().filter(|name| compiled.is_match(name) && !hidden.contains(*name));
            let topics: BTreeSet<String> = matched.map(str::to_owned).collect();
            if self.regexes.get(&regex) != Some(&topics) {
                record::store_regex(cx, &regex, &topics);
                self.regexes.insert(regex, topics);
                has_changed = true;
            }
        }
        if has_changed {
            self.check_topics(cx, true);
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
