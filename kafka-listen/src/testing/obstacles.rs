//! What keeps a test's listeners from being settled, in words.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use broker_sim::{Cluster, GroupInfo, GroupState};
use tokio::time::Instant;

use super::logs::{self, Extent, Extents};
use crate::census::Census;
use crate::config::ListenerSettings;
use crate::container::{Container, Held, Inspection};
use crate::error::Unsent;
use crate::health::{ListenerHealth, ListenerState};
use crate::record::{TopicName, TopicPartition};
use crate::recovery;

#[derive(Default)]
pub(super) struct Obstacles {
    pub(super) findings: Vec<String>,
    /// One of them will not pass.
    pub(super) is_hopeless: bool,
}

/// A listener of this process, at one look.
pub(super) struct ListenerView {
    settings: ListenerSettings,
    health: ListenerHealth,
    is_starting: bool,
    /// One for each running consumer, with `None` for one that did not answer.
    members: Vec<Option<Inspection>>,
}

impl ListenerView {
    /// Puts its questions at once, and waits for the answers when it is awaited.
    pub(super) fn of(container: &Container, give_up_at: Instant) -> impl Future<Output = Self> {
        let (is_starting, answers) = (container.is_starting(), container.inspect(give_up_at));
        async move {
            let members = answers.await;
            Self { settings: container.settings().clone(), health: container.health(), is_starting, members }
        }
    }

    pub(super) fn consumers(&self) -> usize {
        self.members.len()
    }

    pub(super) fn has_topics_to_discover(&self, extents: &Extents) -> bool {
        let partitions = self.partitions_of_its_topics(extents).count();
        self.members.iter().flatten().any(|member| member.known_partitions != partitions)
    }

    /// Its retry topics included.
    fn partitions_of_its_topics<'a>(&self, extents: &'a Extents) -> impl Iterator<Item = &'a TopicPartition> {
        let names: BTreeSet<&TopicName> = extents.keys().map(|name| &name.topic).collect();
        let mut topics = BTreeSet::new();
        for source in names.into_iter().filter(|topic| self.settings.is_source(topic)) {
            topics.insert(source.clone());
            topics.extend(
                (0..self.settings.retry_topics.len()).map(|hop| self.settings.retry_topic(source, hop)),
            );
        }
        extents.keys().filter(move |name| topics.contains(&name.topic))
    }

    fn should_read<'a>(&self, extents: &'a Extents) -> impl Iterator<Item = &'a TopicPartition> {
        let fixed = self.settings.partitions.as_ref();
        self.partitions_of_its_topics(extents)
            .filter(move |name| fixed.is_none_or(|it| it.contains(&name.partition)))
    }

    fn held(&self) -> impl Iterator<Item = &Held> {
        self.members.iter().flatten().flat_map(|member| &member.held)
    }

    /// The members that it should have in its group.
    fn subscribers(&self) -> usize {
        let subscribed = self.members.iter().flatten().filter(|member| member.known_partitions > 0);
        if self.settings.partitions.is_some() { 0 } else { subscribed.count() }
    }

    fn name(&self) -> String {
        format!("group `{}`, listener `{}`", self.health.group, self.health.id)
    }
}

pub(super) fn of_producers(census: &Census) -> Vec<String> {
    let mut findings = Vec::new();
    for unsent in census.busy_producers() {
        if unsent.is_empty() {
            findings.push("a send's callback has not returned".to_owned());
        }
        findings.extend(
            unsent
                .iter()
                .map(|Unsent { topic, records }| format!("{records} send(s) to `{topic}` are not confirmed")),
        );
    }
    findings
}

/// Holds the groups and `listeners` against the logs as they were `before` the listeners were asked.
pub(super) fn in_cluster(cluster: &Cluster, before: &Extents, listeners: &[ListenerView]) -> Obstacles {
    let mut obstacles = Obstacles::default();
    match cluster.groups() {
        Ok(groups) => {
            let ours = listeners.iter().map(|listener| &listener.health.group);
            for id in ours.chain(groups.iter().map(|group| &group.id)).collect::<BTreeSet<_>>() {
                let group = Group {
                    cluster,
                    extents: before,
                    id,
                    stored: groups.iter().find(|group| group.id == *id),
                    listeners: listeners.iter().filter(|listener| listener.health.group == *id).collect(),
                };
                group.judge(&mut obstacles);
            }
        }
        Err(error) => obstacles.findings.push(format!("the groups cannot be read: {error}")),
    }
    obstacles.findings.extend(before.iter().filter_map(|(name, extent)| in_log(name, extent.as_ref()?)));
    if obstacles.findings.is_empty() && logs::extents(cluster) != *before {
        obstacles.findings.push("records are still being written".to_owned());
    }
    obstacles
}

fn in_log(name: &TopicPartition, Extent { stable, replicated, end, .. }: &Extent) -> Option<String> {
    if stable < replicated {
        Some(format!("{name} has a transaction open from offset {stable}"))
    } else {
        (replicated < end).then(|| format!("{name} is not replicated from offset {replicated} on"))
    }
}

pub(super) fn topic_sizes(cluster: &Cluster) -> String {
    let topics = cluster.topics().into_iter().filter(|topic| !topic.internal);
    let size =
        |topic: &str| cluster.records(topic).map_or_else(|_| "?".to_owned(), |all| all.len().to_string());
    let sizes: Vec<String> = topics.map(|topic| format!("`{}` {}", topic.name, size(&topic.name))).collect();
    if sizes.is_empty() {
        "there are no topics".to_owned()
    } else {
        format!("records by topic: {}", sizes.join(", "))
    }
}

/// A group, as its coordinator and as its listeners in this process see it.
struct Group<'a> {
    cluster: &'a Cluster,
    extents: &'a Extents,
    id: &'a str,
    stored: Option<&'a GroupInfo>,
    listeners: Vec<&'a ListenerView>,
}

impl Group<'_> {
    fn judge(&self, obstacles: &mut Obstacles) {
        let mut findings = Vec::new();
        // Each partition that somebody should read, and the listener that answers for it, if it is one of ours.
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

    /// Why the first unsettled record is that.
    fn holdup(&self, listener: &ListenerView, held: &Held) -> String {
        let state = match held.due_in {
            _ if listener.health.state == ListenerState::Paused => "the listener is paused".to_owned(),
            _ if held.is_handling => "the handler is running".to_owned(),
            _ if held.trouble.is_some() => "waiting to be tried again".to_owned(),
            _ if held.is_dispatched => "waiting for its turn or its acknowledgment".to_owned(),
            Some(wait) => format!(
                "due in {}, which `max_retry_delay` would shorten",
                humantime::format_duration(Duration::from_secs(wait.as_secs() + 1))
            ),
            None => "not fetched yet".to_owned(),
        };
        let is_retry = !listener.settings.is_source(&held.name.topic);
        let earlier = is_retry.then(|| self.failures_before(held)).flatten();
        match [earlier, held.trouble.clone()].into_iter().flatten().reduce(|a, b| (a.0 + b.0, b.1)) {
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
