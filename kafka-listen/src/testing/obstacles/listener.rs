//! What a listener of this process reads, and how far it says that it has come.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::config::ListenerSettings;
use crate::consumer::{Container, Held, Inspection};
use crate::health::ListenerHealth;
use crate::record::{TopicName, TopicPartition};
use crate::testing::logs::Extents;

/// A snapshot of a listener of this process.
pub(in crate::testing) struct ListenerView {
    pub(super) settings: ListenerSettings,
    pub(super) health: ListenerHealth,
    pub(super) is_starting: bool,
    /// One for each running consumer, with `None` for one that did not answer.
    pub(super) members: Vec<Option<Inspection>>,
}

impl ListenerView {
    /// Asks the consumers at once, and waits for the answers when it is awaited.
    pub(in crate::testing) fn of(container: &Container, give_up_at: Instant) -> impl Future<Output = Self> {
        let (is_starting, answers) = (container.is_starting(), container.inspect(give_up_at));
        async move {
            let members = answers.await;
            Self { settings: container.settings().clone(), health: container.health(), is_starting, members }
        }
    }

    pub(in crate::testing) fn consumers(&self) -> usize {
        self.members.len()
    }

    pub(in crate::testing) fn has_topics_to_discover(&self, extents: &Extents) -> bool {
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

    pub(super) fn should_read<'a>(&self, extents: &'a Extents) -> impl Iterator<Item = &'a TopicPartition> {
        let fixed = self.settings.partitions.as_ref();
        self.partitions_of_its_topics(extents)
            .filter(move |name| fixed.is_none_or(|it| it.contains(&name.partition)))
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &Held> {
        self.members.iter().flatten().flat_map(|member| &member.held)
    }

    /// The members that it should have in its group.
    pub(super) fn subscribers(&self) -> usize {
        let subscribed = self.members.iter().flatten().filter(|member| member.known_partitions > 0);
        if self.settings.partitions.is_some() { 0 } else { subscribed.count() }
    }

    pub(super) fn name(&self) -> String {
        format!("group `{}`, listener `{}`", self.health.group, self.health.id)
    }
}
