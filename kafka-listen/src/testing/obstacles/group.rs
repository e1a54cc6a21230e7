//! Whether a group has its members, and has handled and committed all that its partitions hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use broker_sim::{Cluster, GroupInfo, GroupState};

use super::Obstacles;
use super::listener::ListenerView;
use crate::consumer::Held;
use crate::health::ListenerState;
use crate::record::TopicPartition;
use crate::recovery;
use crate::testing::logs::{self, Extent, Extents};

/// A group, as its coordinator and as its listeners in this process see it.
pub(super) struct GroupView<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) extents: &'a Extents,
    pub(super) id: &'a str,
    pub(super) stored: Option<&'a GroupInfo>,
    pub(super) listeners: Vec<&'a ListenerView>,
}

impl GroupView<'_> {
    pub(super) fn judge(&self, obstacles: &mut Obstacles) {
        let mut findings = Vec::new();
        // Each partition that somebody should read, and the listener that should, if it is in this process.
        let mut wanted: BTreeMap<TopicPartition, Option<&ListenerView>> =
            self.assigned().map(|name| (name, None)).collect();
        let live = self.listeners.iter().filter(|listener| listener.health.state != ListenerState::Stopped);
        for listener in live {
            for name in listener.should_read(self.extents) {
                let reader = wanted.entry(name.clone()).or_default();
                if reader.is_none_or(|earlier| earlier.health.state == ListenerState::Failed) {
                    *reader = Some(listener);
                }
            }
        }
        let assigned: BTreeSet<TopicPartition> = self.assigned().collect();
        let mut held: BTreeMap<&TopicPartition, Vec<(&ListenerView, &Held)>> = BTreeMap::new();
        for listener in &self.listeners {
            listener.held().for_each(|it| held.entry(&it.name).or_default().push((listener, it)));
        }
        for (name, reader) in &wanted {
            let who = reader.map_or_else(|| format!("group `{}`", self.id), ListenerView::name);
            let finding = match (self.extents.get(name), held.get(name)) {
                (None, _) => None,
                (Some(None), _) => Some(format!("{who}, {name}: it has no leader")),
                (Some(Some(extent)), Some(holders)) => holders.iter().find_map(|(listener, held)| {
                    let why = self.of_holder(listener, held, extent, assigned.contains(name))?;
                    Some(format!("{}, {name}: {why}", listener.name()))
                }),
                (Some(Some(extent)), None) => {
                    let why = self.of_unheld(name, extent, *reader, assigned.contains(name));
                    why.map(|why| format!("{who}, {name}: {why}"))
                }
            };
            findings.extend(finding);
        }
        let is_left_behind = !findings.is_empty();
        findings.extend(self.of_membership());
        if !findings.is_empty() {
            for listener in &self.listeners {
                findings
                    .extend(listener.health.problems.iter().map(|it| format!("{}: {it}", listener.name())));
            }
        }
        let has_failed = |listener: &&ListenerView| listener.health.state == ListenerState::Failed;
        obstacles.is_hopeless |= is_left_behind
            && self.members() == 0
            && self.listeners.iter().any(has_failed)
            && self.listeners.iter().all(|listener| listener.consumers() == 0 && !listener.is_starting);
        obstacles.findings.extend(findings);
    }

    fn of_membership(&self) -> Vec<String> {
        let mut findings = Vec::new();
        for listener in &self.listeners {
            let why = if listener.members.iter().any(Option::is_none) {
                "it is in a rebalance or a seek, and waits for a handler, a hook or the cluster"
            } else if listener.is_starting || listener.health.state == ListenerState::Starting {
                "it is still joining"
            } else if listener.has_topics_to_discover(self.extents) {
                "it has not found all its topics and partitions yet"
            } else {
                continue;
            };
            findings.push(format!("{}: {why}", listener.name()));
        }
        let (id, members, subscribers) = (self.id, self.members(), self.subscribers());
        match self.stored.map(|group| group.state) {
            Some(state) if !matches!(state, GroupState::Stable | GroupState::Empty) => {
                findings.push(format!("group `{id}` is rebalancing ({state})"));
            }
            _ if members < subscribers => {
                findings.push(format!("group `{id}` has {members} of its {subscribers} member(s)"));
            }
            _ => {}
        }
        findings
    }

    /// For a partition that a listener of this process holds.
    fn of_holder(
        &self,
        listener: &ListenerView,
        held: &Held,
        extent: &Extent,
        is_assigned: bool,
    ) -> Option<String> {
        let (Held { name, position, .. }, end) = (held, extent.end);
        // A position beyond the end only means that the log has grown since it was read, or has lost records.
        if *position != end {
            Some(format!("at offset {position} of {end}, {}", self.holdup(listener, held)))
        } else if held.is_handling {
            Some(format!("every record is settled, up to offset {end}, but the handler has not returned"))
        } else if !is_assigned && listener.settings.partitions.is_none() {
            Some("the group has taken it away, and the listener has yet to join again".to_owned())
        } else if end > 0 && self.committed(name) != Some(end) {
            Some(format!("offset {end} is not committed yet"))
        } else {
            None
        }
    }

    /// Why the first unsettled record has not been settled.
    fn holdup(&self, listener: &ListenerView, held: &Held) -> String {
        // A record that has a reason and no failed attempt waits for its sends.
        let failed = held.failed.clone().filter(|(attempts, _)| *attempts > 0);
        let state = match held.due_in {
            _ if listener.health.state == ListenerState::Paused => "the listener is paused".to_owned(),
            _ if held.failed != failed => "waiting for a broker to confirm its sends".to_owned(),
            _ if held.is_handling => "the handler is running".to_owned(),
            _ if failed.is_some() => "waiting to be tried again".to_owned(),
            _ if held.is_dispatched => "waiting for its turn or its acknowledgment".to_owned(),
            Some(wait) => format!(
                "due in {}, which `max_retry_delay` would shorten",
                humantime::format_duration(Duration::from_secs(wait.as_secs() + 1))
            ),
            None => "not fetched yet".to_owned(),
        };
        let is_retry = !listener.settings.is_source(&held.name.topic);
        let earlier = is_retry.then(|| self.failures_before(held)).flatten();
        match [earlier, failed].into_iter().flatten().reduce(|a, b| (a.0 + b.0, b.1)) {
            Some((attempts, error)) => {
                format!("{state}; {attempts} failed attempt(s), the last with: {error}")
            }
            None => state,
        }
    }

    /// The attempts and the last error that a record brought to its retry topic.
    fn failures_before(&self, held: &Held) -> Option<(u32, String)> {
        let found = logs::first_from(self.cluster, &held.name, held.position).ok()??;
        let record = found.get(0);
        let error = record.headers().get_str("kafka_exception-message").unwrap_or("(not recorded)");
        Some((recovery::attempts_made(record), error.to_owned()))
    }

    /// For a partition that no listener of this process holds.
    fn of_unheld(
        &self,
        name: &TopicPartition,
        extent: &Extent,
        reader: Option<&ListenerView>,
        is_assigned: bool,
    ) -> Option<String> {
        let has_failed = reader.is_some_and(|listener| listener.health.state == ListenerState::Failed);
        let is_elsewhere = is_assigned && self.members() > self.subscribers();
        if !is_elsewhere && !has_failed {
            return Some("no member has it yet".to_owned());
        }
        // Other clients commit after a record, and so stop short of the marker that ends a transaction.
        let from = self.committed(name).unwrap_or(0).max(extent.start);
        let offset = match logs::first_from(self.cluster, name, from) {
            Ok(record) => record?.get(0).offset(),
            Err(error) => return Some(error.to_string()),
        };
        let why = if is_elsewhere {
            "another client has it, and has not committed that"
        } else {
            "the listener has failed"
        };
        Some(format!("at offset {offset} of {}, {why}", extent.end))
    }

    fn assigned(&self) -> impl Iterator<Item = TopicPartition> {
        let members = self.stored.into_iter().flat_map(|group| &group.members);
        members.flat_map(|member| &member.partitions).map(|(topic, index)| TopicPartition::new(topic, *index))
    }

    fn members(&self) -> usize {
        self.stored.map_or(0, |group| group.members.len())
    }

    fn subscribers(&self) -> usize {
        self.listeners.iter().map(|listener| listener.subscribers()).sum()
    }

    fn committed(&self, name: &TopicPartition) -> Option<i64> {
        Some(self.stored?.committed(&name.topic, name.partition)?.offset)
    }
}
