//! Async requests to the cluster about topics and groups, each retried through transient errors up to a deadline.

mod batcher;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use self::batcher::Batcher;
use self::retry::{MOST_SLOWDOWN, RetryingClient, Timeouts};
use crate::client::admin::{
    AdminAttempt, AdminClient, AdminError, AdminResult, ClusterInfo, GROUPS_PER_CALL, GroupDescription,
    GroupListing, LayoutResults, PartitionErrors, PartitionOffsets, Positions, SettingsByTopic,
    TOPICS_PER_CALL, TopicLayout, TopicLayouts, topics_of,
};
pub(crate) use crate::client::admin::{LogEnd, OffsetSpec, TopicId};
use crate::client::connect_admin;
use crate::client::thread::on_thread;
use crate::config::{KafkaConfig, NewTopic, check_topic_name};
use crate::error::Error;
use crate::record::{TopicName, TopicPartition};

const READ: Timeouts =
    Timeouts { total: Duration::from_secs(5), per_attempt: Duration::from_secs(3), is_adaptive: true };
const CREATE: Timeouts = Timeouts { total: Duration::from_secs(30), ..READ };

/// A broker answers one connection's requests in order, so with more in flight the last one would time out.
const REQUESTS_AT_ONCE: usize = 4;

/// For each partition, where its log ends or why that is not known.
pub(crate) type LogEnds = BTreeMap<TopicPartition, Result<LogEnd, NoLogEnd>>;

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum NoLogEnd {
    #[error("it does not exist")]
    Missing,
    #[error("it has no leader")]
    Leaderless,
    #[error("its leader, broker {0}, does not answer")]
    Silent(i32),
    #[error("{0}")]
    Refused(String),
}

/// A handle on an admin client, which unlike a producer never makes a broker create a topic. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Admin {
    inner: Arc<AdminInner>,
    reads: Timeouts,
}

struct AdminInner {
    client: RetryingClient,
    permits: Semaphore,
    // Every listener repeats these four requests, so the listeners of an app share them.
    topic_names: Batcher<(), Vec<TopicName>>,
    layouts: Batcher<TopicName, LayoutResults>,
    log_ends: Batcher<TopicPartition, LogEnds>,
    groups: Batcher<String, Vec<GroupDescription>>,
}

impl Admin {
    /// Returns once the cluster has answered.
    pub(crate) async fn connect(config: &KafkaConfig) -> Result<Self, Error> {
        let (properties, longest_attempt) =
            (config.admin_properties()?, READ.per_attempt.mul_f64(MOST_SLOWDOWN));
        on_thread(move |_| connect_admin(properties, longest_attempt).map(Self::new)).await
    }

    pub(crate) fn new(client: impl AdminClient + 'static) -> Self {
        let (client, permits) = (RetryingClient::new(Box::new(client)), Semaphore::new(REQUESTS_AT_ONCE));
        let (topic_names, layouts, log_ends, groups) = Default::default();
        let inner = AdminInner { client, permits, topic_names, layouts, log_ends, groups };
        Self { inner: Arc::new(inner), reads: READ }
    }

    /// The id is empty if the brokers are too old to have one.
    pub(crate) fn cluster_id(&self) -> String {
        self.inner.client.client().cluster_id()
    }

    pub(crate) async fn topic_names(&self) -> Result<Vec<TopicName>, Error> {
        let names = self.ask_shared(&self.inner.topic_names, [], |client, _| client.list_topics());
        names.await.map(Arc::unwrap_or_clone).map_err(failed_to("list the topics"))
    }

    /// The layout of each of `topics` that exists.
    pub(crate) async fn layouts(&self, topics: &[TopicName]) -> Result<TopicLayouts, Error> {
        let topics = distinct(topics);
        let Some(action) = checked_action("describe", &topics)? else { return Ok(TopicLayouts::new()) };
        let inner = Arc::clone(&self.inner);
        let all = self.ask_shared(&self.inner.layouts, topics.clone(), move |client, topics| {
            let started = Instant::now();
            let layouts = client.describe_topics(topics);
            inner.client.note_describe_time(started.elapsed());
            layouts
        });
        all.await.and_then(|all| pick_layouts(&all, &topics)).map_err(failed_to(action))
    }

    /// Fails only if the cluster does not say who leads the partitions. Each leader is asked once.
    pub(crate) async fn log_ends(&self, partitions: &[TopicPartition]) -> Result<LogEnds, Error> {
        let Some(action) = checked_action("look up offsets in", &topics_of(partitions))? else {
            return Ok(LogEnds::new());
        };
        let all = self.ask_shared(&self.inner.log_ends, partitions.to_vec(), log_ends).await;
        let all = all.map_err(failed_to(action))?;
        Ok(partitions.iter().map(|name| (name.clone(), all[name].clone())).collect())
    }

    /// The state of a group as Kafka's tools spell it, and how many members the group has.
    pub(crate) async fn group_state(&self, group: &str) -> Result<(String, usize), Error> {
        let all = self.ask_shared(&self.inner.groups, [group.to_owned()], |client, groups| {
            client.describe_groups(groups)
        });
        let ours = all.await.and_then(|all| {
            let found = all.iter().find(|found| found.listing.group == group);
            let found = found.ok_or_else(|| AdminError::retriable("the answer left it out"))?;
            Ok((found.listing.state.clone(), found.members.len()))
        });
        ours.map_err(failed_to(format!("describe group `{group}`")))
    }

    /// An offset for each partition. For a time, partitions with no record that late are left out.
    pub(crate) async fn offsets(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<PartitionOffsets, Error> {
        let positions = self.positions(partitions, spec).await?;
        Ok(positions.into_iter().map(|(name, position)| (name, position.offset)).collect())
    }

    /// Like [`offsets`](Self::offsets), with the leader epoch by which a later truncation can be detected.
    pub(crate) async fn positions(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<Positions, Error> {
        let (topics, partitions) = (topics_of(partitions), distinct(partitions));
        self.ask_about("look up offsets in", topics, self.reads, move |client, _| {
            client.list_offsets(&partitions, spec)
        })
        .await
    }

    /// The settings of `topics`, which are known to exist. `None` if we may not read the settings of one of them.
    pub(crate) async fn readable_settings(
        &self,
        topics: Vec<TopicName>,
    ) -> Result<Option<SettingsByTopic>, Error> {
        let read = self.ask_about("read the settings of", topics, self.reads, |client, topics| {
            let found = client.topic_settings(topics)?;
            match topics.iter().find(|topic| !found.contains_key(*topic)) {
                Some(topic) => Err(AdminError::retriable(format!("not every broker knows of `{topic}`"))),
                None => Ok(found),
            }
        });
        unless_refused(read.await)
    }

    /// Creates the topics that do not exist, and waits until the metadata shows them. Of two with one name, the last counts.
    pub(crate) async fn create(&self, topics: &[NewTopic]) -> Result<(), Error> {
        let topics = BTreeMap::from_iter(topics.iter().map(|topic| (topic.name.clone(), topic.clone())));
        let mut created = false;
        self.ask_about("create", topics.keys().cloned().collect(), CREATE, move |client, names| {
            // Describing first means that a service whose topics exist needs no permission to create them.
            let missing = || {
                let found = existing(client, names)?;
                AdminResult::Ok(Vec::from_iter(topics.values().filter(|it| !found.contains_key(&it.name))))
            };
            let mut left = missing()?;
            if !left.is_empty() && !created {
                client.create_topics(&left, &[])?;
                created = true;
                tracing::info!(topics = ?left.iter().map(|topic| &topic.name).collect::<Vec<_>>(), "created");
                left = missing()?;
            }
            left.first().map_or(Ok(()), |topic| {
                Err(AdminError::retriable(format!("`{}` was accepted, but does not show", topic.name)))
            })
        })
        .await
    }

    /// The partition count of a topic, which is created first if it is missing and `may_create`.
    pub(crate) async fn partitions_of(&self, topic: &NewTopic, may_create: bool) -> Result<i32, Error> {
        let names = std::slice::from_ref(&topic.name);
        if may_create {
            match self.layouts(names).await?.get(&topic.name).map(TopicLayout::partition_count) {
                Some(count @ 1..) => return Ok(count),
                _ => self.create(std::slice::from_ref(topic)).await?,
            }
        }
        self.ask_about("use", names.to_vec(), self.reads, move |client, names| {
            match existing(client, names)?.values().next().map(TopicLayout::partition_count) {
                Some(count @ 1..) => Ok(count),
                None if !may_create => {
                    Err(AdminError::fatal("it does not exist, and `create_topics` is false"))
                }
                _ => Err(AdminError::retriable("not every broker knows of it yet")),
            }
        })
        .await
    }

    /// Retries `attempt` on a thread of its own. `action` says what failed, if it fails.
    async fn ask<T: Send + 'static>(
        &self,
        action: String,
        timeouts: Timeouts,
        attempt: impl FnMut(&dyn AdminAttempt) -> AdminResult<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (inner, _permit) = (Arc::clone(&self.inner), self.inner.permits.acquire().await);
        on_thread(move |is_wanted| {
            inner.client.retry(timeouts, is_wanted, attempt).map_err(failed_to(action))
        })
        .await
    }

    /// Like [`ask`](Self::ask), after checking the topics' names. It makes no request for an empty list.
    async fn ask_about<T: Default + Send + 'static>(
        &self,
        verb: &str,
        topics: Vec<TopicName>,
        timeouts: Timeouts,
        mut attempt: impl FnMut(&dyn AdminAttempt, &[TopicName]) -> AdminResult<T> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(action) = checked_action(verb, &topics)? else { return Ok(T::default()) };
        self.ask(action, timeouts, move |client| attempt(client, &topics)).await
    }

    /// Retries `attempt` for `keys` together with the keys of other callers, and returns the answer for them all.
    async fn ask_shared<Key: Ord + Send + 'static, T: Send + Sync + 'static>(
        &self,
        batcher: &Batcher<Key, T>,
        keys: impl IntoIterator<Item = Key>,
        attempt: impl Fn(&dyn AdminAttempt, &[Key]) -> AdminResult<T> + Send + 'static,
    ) -> AdminResult<Arc<T>> {
        let Self { inner, reads } = self.clone();
        let request = move |keys: &[Key]| inner.client.retry(reads, &|| true, |client| attempt(client, keys));
        batcher.ask(keys, request).await
    }
}

/// The requests that only the binary makes.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
impl Admin {
    /// The same client, with a fixed time for each request and its retries.
    pub(crate) fn with_timeout(self, total: Duration) -> Self {
        Self { reads: Timeouts { total, per_attempt: total / 3, is_adaptive: false }, ..self }
    }

    /// A change that timed out may have been made, so its first attempt gets all the time.
    fn changes(&self) -> Timeouts {
        Timeouts { per_attempt: self.reads.total, ..self.reads }
    }

    pub(crate) async fn cluster(&self) -> Result<ClusterInfo, Error> {
        self.ask("list the brokers".to_owned(), self.reads, |client| client.describe_cluster()).await
    }

    /// The settings of each of `topics` that exists.
    pub(crate) async fn settings(&self, topics: &[TopicName]) -> Result<SettingsByTopic, Error> {
        let mut found = SettingsByTopic::new();
        for batch in distinct(topics).chunks(TOPICS_PER_CALL).map(<[_]>::to_vec) {
            let read = self.ask_about("read the settings of", batch, self.reads, |client, topics| {
                client.topic_settings(topics)
            });
            found.extend(read.await?);
        }
        Ok(found)
    }

    /// The value of one setting. `None` if the topic does not exist, or if we may not read its settings.
    pub(crate) async fn setting(&self, topic: &TopicName, name: &str) -> Result<Option<String>, Error> {
        let found = unless_refused(self.settings(std::slice::from_ref(topic)).await)?;
        Ok(found.and_then(|mut found| found.remove(topic)?.remove(name)).map(|(value, _)| value))
    }

    /// The high watermark of each of `partitions` that exists and has a leader.
    pub(crate) async fn high_watermarks(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<PartitionOffsets, Error> {
        let (topics, partitions) = (topics_of(partitions), distinct(partitions));
        self.ask_about("look up offsets in", topics, self.reads, move |client, _| {
            let watermark = |(name, end): (_, Result<LogEnd, _>)| match end {
                Ok(end) => Some(Ok((name, end.high_watermark))),
                Err(NoLogEnd::Missing | NoLogEnd::Leaderless) => None,
                Err(NoLogEnd::Refused(reason)) => Some(Err(AdminError::fatal(reason))),
                Err(silent) => Some(Err(AdminError::retriable(silent.to_string()).about(name))),
            };
            log_ends(client, &partitions)?.into_iter().filter_map(watermark).collect()
        })
        .await
    }

    /// Returns false if the topic existed already. `replicas` is empty, or lists the brokers of each partition.
    pub(crate) async fn create_new(&self, topic: NewTopic, replicas: Vec<Vec<i32>>) -> Result<bool, Error> {
        let names = vec![topic.name.clone()];
        let create = move |client: &dyn AdminAttempt, _: &_| client.create_topics(&[&topic], &replicas);
        Ok(self.change_topics("create", names, create, |layout| layout.is_some()).await? == 0)
    }

    /// Grows a topic to `total` partitions. `replicas` is empty, or lists the brokers of each added partition.
    pub(crate) async fn grow(
        &self,
        topic: TopicName,
        total: usize,
        replicas: Vec<Vec<i32>>,
    ) -> Result<(), Error> {
        let names = vec![topic.clone()];
        let grow = move |client: &dyn AdminAttempt, _: &_| client.create_partitions(&topic, total, &replicas);
        let has_grown =
            move |layout: Option<&TopicLayout>| layout.is_some_and(|it| it.partitions.len() >= total);
        self.change_topics("add partitions to", names, grow, has_grown).await
    }

    /// A topic counts as deleted once its old id is gone, since a producer may make a broker create it again at once.
    pub(crate) async fn delete(&self, topics: &TopicLayouts) -> Result<(), Error> {
        for batch in Vec::from_iter(topics.keys().cloned()).chunks(TOPICS_PER_CALL).map(<[_]>::to_vec) {
            let ids = Vec::from_iter(batch.iter().map(|name| topics[name].id));
            let is_gone = move |layout: Option<&TopicLayout>| layout.is_none_or(|it| !ids.contains(&it.id));
            self.change_topics("delete", batch, |client, names| client.delete_topics(names), is_gone).await?;
        }
        Ok(())
    }

    /// Makes a change, and waits until the metadata shows it. Brokers learn of a change a moment after the controller.
    async fn change_topics<T: Default + Send + 'static>(
        &self,
        verb: &str,
        topics: Vec<TopicName>,
        change: impl Fn(&dyn AdminAttempt, &[TopicName]) -> AdminResult<T> + Send + 'static,
        is_shown: impl Fn(Option<&TopicLayout>) -> bool + Send + 'static,
    ) -> Result<T, Error> {
        let result = self.ask_about(verb, topics.clone(), self.changes(), change).await?;
        let confirm = self.ask_about("confirm the change to", topics, self.reads, move |client, topics| {
            let layouts = existing(client, topics)?;
            let shown = topics.iter().all(|topic| is_shown(layouts.get(topic)));
            shown.then_some(()).ok_or_else(|| AdminError::retriable("it was accepted, but does not show"))
        });
        confirm.await.map(|()| result)
    }

    /// Every consumer group, sorted by name.
    pub(crate) async fn groups(&self) -> Result<Vec<GroupListing>, Error> {
        let action = "list the groups".to_owned();
        let mut groups = self.ask(action, self.reads, |client| client.list_groups()).await?;
        groups.sort_unstable_by(|a, b| a.group.cmp(&b.group));
        // A group that is moving between two coordinators is listed by both.
        groups.dedup_by(|a, b| a.group == b.group);
        Ok(groups)
    }

    /// Describes each of `groups`, which are distinct, with its committed offsets.
    pub(crate) async fn describe_groups(
        &self,
        groups: &[String],
    ) -> Result<Vec<(GroupDescription, Positions)>, Error> {
        let mut found = Vec::new();
        for batch in groups.chunks(GROUPS_PER_CALL).map(<[_]>::to_vec) {
            let action = match &batch[..] {
                [group] => format!("describe group `{group}`"),
                _ => "describe the groups".to_owned(),
            };
            let described = self.ask(action, self.reads, move |client| {
                Ok(client.describe_groups(&batch)?.into_iter().zip(client.group_offsets(&batch)?))
            });
            found.extend(described.await?);
        }
        Ok(found)
    }

    /// Commits offsets for a group that has no members.
    pub(crate) async fn commit(&self, group: &str, offsets: PartitionOffsets) -> Result<(), Error> {
        let (action, group) = (format!("reset group `{group}`"), group.to_owned());
        if offsets.is_empty() {
            return Ok(());
        }
        self.ask(action, self.reads, move |client| client.alter_group_offsets(&group, &offsets)).await
    }

    /// Returns the partitions that the coordinator refused, each with the reason.
    pub(crate) async fn delete_commits(
        &self,
        group: &str,
        partitions: Vec<TopicPartition>,
    ) -> Result<PartitionErrors, Error> {
        let (action, group) = (format!("delete offsets of group `{group}`"), group.to_owned());
        self.ask(action, self.reads, move |client| client.delete_group_offsets(&group, &partitions)).await
    }

    pub(crate) async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let (action, group) = (format!("delete group `{group}`"), group.to_owned());
        self.ask(action, self.changes(), move |client| client.delete_group(&group)).await
    }
}

/// One attempt to describe those of `topics` that exist.
fn existing(client: &dyn AdminAttempt, topics: &[TopicName]) -> AdminResult<TopicLayouts> {
    pick_layouts(&client.describe_topics(topics)?, topics)
}

/// Takes `topics` out of an answer that may cover other topics too. Only their own errors count.
fn pick_layouts(all: &LayoutResults, topics: &[TopicName]) -> AdminResult<TopicLayouts> {
    let found = topics.iter().filter_map(|name| all.get_key_value(name));
    found.map(|(name, layout)| Ok((name.clone(), layout.clone()?))).collect()
}

/// One attempt to find each partition's leader, and to ask the leaders where their logs end.
fn log_ends(client: &dyn AdminAttempt, partitions: &[TopicPartition]) -> AdminResult<LogEnds> {
    let layouts = client.describe_topics(&topics_of(partitions))?;
    let leader_of = |name: &TopicPartition| {
        let layout = layouts.get(&name.topic).ok_or(NoLogEnd::Missing)?;
        let layout = layout.as_ref().map_err(|error| NoLogEnd::Refused(error.reason.clone()))?;
        layout.partition(name.partition).ok_or(NoLogEnd::Missing)?.leader.ok_or(NoLogEnd::Leaderless)
    };
    let mut by_leader = BTreeMap::<i32, Vec<TopicPartition>>::new();
    for name in partitions {
        if let Ok(leader) = leader_of(name) {
            by_leader.entry(leader).or_default().push(name.clone());
        }
    }
    let ends = client.log_ends(&Vec::from_iter(by_leader.into_values()));
    let end_of =
        |name| leader_of(name).and_then(|leader| ends.get(name).copied().ok_or(NoLogEnd::Silent(leader)));
    Ok(partitions.iter().map(|name| (name.clone(), end_of(name))).collect())
}

fn failed_to(action: impl Into<String>) -> impl FnOnce(AdminError) -> Error {
    |error| Error::Admin { action: action.into(), reason: error.reason, retriable: error.is_retriable }
}

/// Turns the cluster's refusal into `None`.
fn unless_refused<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Admin { retriable: false, .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Checks the topics' names, and words the request for an error message. `None` if there are no topics.
fn checked_action(verb: &str, topics: &[TopicName]) -> Result<Option<String>, Error> {
    let action = match topics {
        [] => return Ok(None),
        [topic] => format!("{verb} topic `{}`", topic.escape_debug()),
        [first, rest @ ..] => format!("{verb} topic `{}` and {} more", first.escape_debug(), rest.len()),
    };
    match topics.iter().try_for_each(|topic| check_topic_name(topic)) {
        Ok(()) => Ok(Some(action)),
        Err(reason) => Err(Error::Admin { action, reason, retriable: false }),
    }
}

fn distinct<T: Ord + Clone>(items: &[T]) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().cloned().collect()
}
