//! From subscriptions to the group epoch, and from that to each member's target.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;

use super::assignor::Candidate;
use super::member::{Member, Subscription};
use super::{Assignor, ConsumerGroup, record};
use crate::group::GroupConfig;
use crate::group::context::Context;
use crate::group::record::Key;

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
        let matches_changed = self.resolve_regexes(cx);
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

    /// Returns whether some regex matches other topics than before.
    fn resolve_regexes(&mut self, cx: &mut Context<'_>) -> bool {
        let wanted = self.members.values().map(|member| &member.subscription.regex);
        let wanted: BTreeSet<&String> = wanted.filter(|regex| !regex.is_empty()).collect();
        let mut before = std::mem::take(&mut self.regexes);
        let mut changed = false;
        let mut resolved = BTreeMap::new();
        for regex in wanted {
            let known = before.remove(regex);
            let topics = match (&known, self.topics_checked) {
                (Some(topics), true) => topics.clone(),
                _ => matching_topics(cx, regex),
            };
            if known.as_ref() != Some(&topics) {
                record::store_regex(cx, regex, &topics);
                changed = true;
            }
            resolved.insert(regex.clone(), topics);
        }
        before.into_keys().for_each(|regex| cx.erase(Key::Regex { regex: regex.into() }));
        self.regexes = resolved;
        changed
    }
}

/// A subscription's regex must match the whole of a name.
pub(super) fn compile(regex: &str) -> Result<Regex, regex_lite::Error> {
    // On its own first, or unbalanced brackets could pair up with the ones added here.
    Regex::new(regex)?;
    Regex::new(&format!("^(?:{regex})$"))
}

fn matching_topics(cx: &Context<'_>, regex: &str) -> BTreeSet<String> {
    let Ok(regex) = compile(regex) else { return BTreeSet::new() };
    cx.catalog.names().filter(|name| regex.is_match(name)).map(str::to_owned).collect()
}
