//! Makes sure that a dead-letter or retry topic is there, and creates none that is less durable than its source.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;

use super::durability::Durability;
use crate::admin::Admin;
use crate::client::admin::{TopicLayout, TopicLayouts, TopicSettings};
use crate::config::NewTopic;
use crate::error::Error;
use crate::record::TopicName;

pub(super) struct FailureTopics {
    admin: Admin,
    may_create: bool,
    /// The failure topics that are known to exist, by failure topic and source.
    known: Mutex<HashMap<(TopicName, TopicName), KnownTopic>>,
    /// The source topics of each dead-letter topic that the listener names explicitly, and so shares among its topics.
    sources: Mutex<HashMap<TopicName, BTreeSet<TopicName>>>,
    /// The failure topics and sources whose durability has been compared. The lock also keeps a burst of failures
    /// from all making the same requests.
    compared: tokio::sync::Mutex<HashSet<(TopicName, TopicName)>>,
}

#[derive(Clone, Copy)]
pub(super) struct KnownTopic {
    pub(super) partitions: i32,
    /// The size of the largest copy that it has taken at the first try.
    pub(super) largest_copy: usize,
}

/// A retry or dead-letter topic for the failures of `source`.
#[derive(Clone, Copy)]
pub(super) struct FailureTopic<'a> {
    pub(super) name: &'a TopicName,
    pub(super) source: &'a TopicName,
    /// The topic that the record was read from: the source, or a retry topic, which stands in for a deleted source.
    pub(super) read_from: &'a TopicName,
    /// Set for a retry topic.
    pub(super) delay: Option<Duration>,
}

impl FailureTopics {
    pub(super) fn new(admin: Admin, may_create: bool) -> Self {
        let (known, sources, compared) = Default::default();
        Self { admin, may_create, known, sources, compared }
    }

    /// Notes that `name` must be as durable as `source`, even if a failure on another source creates it.
    pub(super) fn add_source(&self, name: &TopicName, source: &TopicName) {
        self.sources.lock().entry(name.clone()).or_default().insert(source.clone());
    }

    /// Creates the topic if it is missing and that is allowed.
    pub(super) async fn ensure(&self, target: FailureTopic<'_>) -> Result<KnownTopic, Error> {
        let pair = (target.name.clone(), target.source.clone());
        let known = || self.known.lock().get(&pair).copied();
        if let Some(topic) = known() {
            return Ok(topic);
        }
        let mut compared = self.compared.lock().await;
        if let Some(topic) = known() {
            return Ok(topic);
        }
        let found = self.admin.layouts(&[target.name.clone(), target.source.clone()]).await?;
        let partitions = match found.get(target.name) {
            Some(existing) => {
                // A comparison that gets no answer must not hold up the copy.
                if !compared.contains(&pair) && self.warn_if_weaker(target, &found).await.is_ok() {
                    compared.insert(pair.clone());
                }
                existing.partition_count()
            }
            None if self.may_create => self.create(target, found).await?,
            None => return Err(unusable(target, "it does not exist, and `create_topics` is false")),
        };
        let topic = KnownTopic { partitions, largest_copy: 0 };
        self.known.lock().insert(pair, topic);
        Ok(topic)
    }

    pub(super) fn note_copy(&self, target: FailureTopic<'_>, size: usize) {
        if let Some(topic) = self.known.lock().get_mut(&(target.name.clone(), target.source.clone())) {
            topic.largest_copy = topic.largest_copy.max(size);
        }
    }

    /// Makes the next `ensure` describe the topic again.
    pub(super) fn forget(&self, name: &TopicName) {
        self.known.lock().retain(|(known, _), _| known != name);
    }

    /// An existing topic is never changed or refused, so lower durability than its source only causes a warning.
    async fn warn_if_weaker(&self, target: FailureTopic<'_>, found: &TopicLayouts) -> Result<(), Error> {
        let FailureTopic { name, source, .. } = target;
        let Some((existing, original)) = found.get(name).zip(found.get(source)) else { return Ok(()) };
        let mut settings =
            self.admin.readable_settings(found.keys().cloned().collect()).await?.unwrap_or_default();
        let mut settings_of = |topic| -> TopicSettings { settings.remove(topic).unwrap_or_default() };
        let wanted = Durability::of(replicas(original), &settings_of(source));
        let shortfalls = wanted.shortfalls_of(replicas(existing), &settings_of(name)).join(", ");
        if !shortfalls.is_empty() {
            tracing::warn!(topic = %name, %source, "a topic for failed records is less durable than its source: {shortfalls}");
        }
        Ok(())
    }

    /// `sources` holds the layout of the target's own source, if that exists. Returns how many partitions the new topic has.
    async fn create(&self, target: FailureTopic<'_>, mut sources: TopicLayouts) -> Result<i32, Error> {
        let mut others = self.sources.lock().get(target.name).cloned().unwrap_or_default();
        others.extend(sources.is_empty().then(|| target.read_from.clone()));
        others.remove(target.source);
        sources.extend(self.admin.layouts(&Vec::from_iter(others)).await?);
        let Some((partitions, most_replicas)) = sources
            .values()
            .map(TopicLayout::partition_count)
            .max()
            .zip(sources.values().map(replicas).max())
        else {
            let reason = "neither topic exists, so nothing says how durable it must be; create it yourself";
            return Err(unusable(target, reason));
        };

        let settings = self.admin.readable_settings(sources.keys().cloned().collect()).await?;
        let durability = match &settings {
            Some(settings) => {
                let each = settings.values().map(|settings| Durability::of(most_replicas, settings));
                each.fold(Durability::default(), Durability::merge)
            }
            None => Durability::strictest(most_replicas),
        };
        let [preferred, required] = [Durability::preferred, Durability::required]
            .map(|fit| fit(durability.clone(), target.delay).new_topic(target.name, partitions));
        match self.admin.create(&[preferred]).await {
            // A cluster's policy may refuse whatever goes beyond the source's own settings.
            Err(error @ Error::Admin { retriable: false, .. }) => {
                let created = self.admin.create(std::slice::from_ref(&required)).await;
                created.map_err(|error| with_advice(error, &required, target.source, settings.is_some()))?;
                tracing::warn!(topic = %target.name, %error, "created with no more room or retention than its source has");
            }
            created => created?,
        }
        if settings.is_none() {
            tracing::warn!(
                topic = %target.name,
                source = %target.source,
                "created with unlimited retention and min.insync.replicas={most_replicas}, the strictest that its source \
                 may have; with DescribeConfigs on the source, it would have taken the source's settings"
            );
        }
        Ok(partitions)
    }
}

/// The highest replica count of any partition. The counts can differ after a reassignment.
fn replicas(topic: &TopicLayout) -> i32 {
    let most = topic.partitions.iter().map(|partition| partition.replicas.len()).max();
    most.unwrap_or(0).try_into().unwrap_or(i32::MAX)
}

fn unusable(FailureTopic { name, source, .. }: FailureTopic<'_>, reason: &str) -> Error {
    let action = format!("use topic `{name}` for the failed records of `{source}`");
    Error::Admin { action, reason: reason.to_owned(), retriable: false }
}

/// Adds to the cluster's refusal of `topic` what an operator can do about it.
fn with_advice(mut error: Error, topic: &NewTopic, source: &TopicName, has_read_source: bool) -> Error {
    if let Error::Admin { reason, retriable: false, .. } = &mut error {
        let settings: Vec<_> = topic.config.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let alternative = if has_read_source {
            "allow this service to"
        } else {
            "grant this service DescribeConfigs on the source, whose settings it must otherwise take to be the strictest"
        };
        *reason = format!(
            "{}. It must be as durable as `{source}`: create it with {} replica(s) and {}, or {alternative}",
            reason.trim_end_matches('.'),
            topic.replicas.unwrap_or_default(),
            settings.join(", "),
        );
    }
    error
}
