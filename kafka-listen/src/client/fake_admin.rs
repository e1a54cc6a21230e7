//! An admin client for unit tests. It answers from a cluster in memory, logs each call, and fails or blocks on demand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::admin::{
    AdminAttempt, AdminClient, AdminError, AdminResult, ClusterInfo, GroupDescription, GroupListing,
    LayoutResults, LogEnd, OffsetSpec, PartitionErrors, PartitionInfo, PartitionOffsets, Positions, SetBy,
    SettingsByTopic, TopicId, TopicLayout,
};
use crate::config::NewTopic;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

const DEADLINE: Duration = Duration::from_secs(60);

/// Its clones share one cluster.
#[derive(Clone, Default)]
pub(crate) struct FakeAdmin(Arc<(Mutex<FakeCluster>, Condvar)>);

#[derive(Default)]
pub(crate) struct FakeCluster {
    pub(crate) topics: LayoutResults,
    pub(crate) settings: SettingsByTopic,
    /// Each log runs from 0 to this offset, or is empty if it has no entry. Its records are older than any time asked for.
    pub(crate) ends: PartitionOffsets,
    /// The committed offsets of each group. No group has members.
    pub(crate) groups: BTreeMap<String, Positions>,
    pub(crate) silent_brokers: BTreeSet<i32>,
    pub(crate) connection_error: Option<String>,
    /// The errors of the next calls of each method, in order.
    pub(crate) failures: BTreeMap<&'static str, VecDeque<AdminError>>,
    /// While this is set, each call blocks after it has been logged.
    pub(crate) is_blocked: bool,
    /// Each call as `method(name, ...)`, with its timeout.
    pub(crate) calls: Vec<(String, Duration)>,
    topics_created: u128,
}

impl FakeCluster {
    /// Creates a topic with a new id, and a partition for each of `leaders`.
    pub(crate) fn add_topic(&mut self, name: &str, leaders: &[Option<i32>]) {
        self.topics_created += 1;
        let partitions =
            (0..).zip(leaders).map(|(partition, leader)| partition_info(partition, *leader)).collect();
        let layout = TopicLayout { id: Some(TopicId(self.topics_created)), is_internal: false, partitions };
        self.topics.insert(name.into(), Ok(layout));
    }

    pub(crate) fn fail(&mut self, method: &'static str, errors: impl IntoIterator<Item = AdminError>) {
        self.failures.entry(method).or_default().extend(errors);
    }

    fn partition(&self, name: &TopicPartition) -> Option<&PartitionInfo> {
        self.topics.get(&name.topic)?.as_ref().ok()?.partition(name.partition)
    }

    fn end(&self, name: &TopicPartition) -> i64 {
        self.ends.get(name).copied().unwrap_or(0)
    }

    fn listing(&self, group: &str) -> GroupListing {
        let state = if self.groups.contains_key(group) { "Empty" } else { "Dead" };
        GroupListing { group: group.to_owned(), kind: "Classic".to_owned(), state: state.to_owned() }
    }
}

fn partition_info(partition: i32, leader: Option<i32>) -> PartitionInfo {
    PartitionInfo { partition, leader, replicas: Vec::from_iter(leader), isr: Vec::from_iter(leader) }
}

impl FakeAdmin {
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut FakeCluster) -> T) -> T {
        let result = change(&mut self.0.0.lock());
        self.0.1.notify_all();
        result
    }

    pub(crate) fn calls(&self) -> Vec<String> {
        self.0.0.lock().calls.iter().map(|(call, _)| call.clone()).collect()
    }

    pub(crate) fn wait_for_calls(&self, count: usize) {
        drop(self.wait_until(|cluster| cluster.calls.len() >= count));
    }

    pub(crate) fn wait_until(&self, holds: impl Fn(&FakeCluster) -> bool) -> MutexGuard<'_, FakeCluster> {
        let (mut cluster, deadline) = (self.0.0.lock(), Instant::now() + DEADLINE);
        while !holds(&cluster) {
            assert!(!self.0.1.wait_until(&mut cluster, deadline).timed_out(), "calls: {:?}", cluster.calls);
        }
        cluster
    }
}

impl AdminClient for FakeAdmin {
    fn cluster_id(&self) -> String {
        "fake-cluster".to_owned()
    }

    fn take_connection_error(&self) -> Option<String> {
        self.change(|cluster| cluster.connection_error.take())
    }

    fn attempt(&self, timeout: Duration) -> Box<dyn AdminAttempt + '_> {
        Box::new(FakeAttempt { fake: self, timeout })
    }
}

struct FakeAttempt<'a> {
    fake: &'a FakeAdmin,
    timeout: Duration,
}

impl FakeAttempt<'_> {
    fn call(
        &self,
        method: &'static str,
        names: impl IntoIterator<Item = impl ToString>,
    ) -> AdminResult<MutexGuard<'_, FakeCluster>> {
        let names = Vec::from_iter(names.into_iter().map(|name| name.to_string())).join(", ");
        self.fake.change(|cluster| cluster.calls.push((format!("{method}({names})"), self.timeout)));
        let mut cluster = self.fake.wait_until(|cluster| !cluster.is_blocked);
        let failure = cluster.failures.get_mut(method).and_then(VecDeque::pop_front);
        // A waiter wakes only once the caller has made its change and released the lock.
        self.fake.0.1.notify_all();
        failure.map_or(Ok(cluster), Err)
    }
}

impl AdminAttempt for FakeAttempt<'_> {
    fn describe_cluster(&self) -> AdminResult<ClusterInfo> {
        drop(self.call("describe_cluster", [""; 0])?);
        Ok(ClusterInfo { cluster_id: self.fake.cluster_id(), brokers: Vec::new() })
    }

    fn list_topics(&self) -> AdminResult<Vec<TopicName>> {
        Ok(self.call("list_topics", [""; 0])?.topics.keys().cloned().collect())
    }

    fn describe_topics(&self, topics: &[TopicName]) -> AdminResult<LayoutResults> {
        let mut found = self.call("describe_topics", topics)?.topics.clone();
        found.retain(|name, _| topics.contains(name));
        Ok(found)
    }

    fn topic_settings(&self, topics: &[TopicName]) -> AdminResult<SettingsByTopic> {
        let cluster = self.call("topic_settings", topics)?;
        let existing = topics.iter().filter(|name| cluster.topics.contains_key(*name));
        Ok(existing
            .map(|name| (name.clone(), cluster.settings.get(name).cloned().unwrap_or_default()))
            .collect())
    }

    fn create_topics(&self, topics: &[&NewTopic], _: &[Vec<i32>]) -> AdminResult<usize> {
        let mut cluster = self.call("create_topics", topics.iter().map(|topic| &topic.name))?;
        let new = Vec::from_iter(topics.iter().filter(|topic| !cluster.topics.contains_key(&topic.name)));
        for topic in &new {
            cluster.add_topic(&topic.name, &vec![Some(1); topic.partitions.unwrap_or(1) as usize]);
            let settings =
                topic.config.iter().map(|(name, value)| (name.clone(), (value.clone(), SetBy::Topic)));
            cluster.settings.insert(topic.name.clone(), settings.collect());
        }
        Ok(topics.len() - new.len())
    }

    fn create_partitions(&self, topic: &str, total: usize, _: &[Vec<i32>]) -> AdminResult<()> {
        let mut cluster = self.call("create_partitions", [topic])?;
        let Some(Ok(layout)) = cluster.topics.get_mut(topic) else {
            return Err(AdminError::retriable("no such topic"));
        };
        let added = layout.partition_count()..total as i32;
        layout.partitions.extend(added.map(|partition| partition_info(partition, Some(1))));
        Ok(())
    }

    fn delete_topics(&self, topics: &[TopicName]) -> AdminResult<()> {
        self.call("delete_topics", topics)?.topics.retain(|name, _| !topics.contains(name));
        Ok(())
    }

    fn list_offsets(&self, partitions: &[TopicPartition], spec: OffsetSpec) -> AdminResult<Positions> {
        let cluster = self.call("list_offsets", partitions)?;
        if let Some(name) = partitions.iter().find(|name| cluster.partition(name).is_none()) {
            return Err(AdminError::retriable(format!("there is no partition {name}")));
        }
        let offset = |name| match spec {
            OffsetSpec::Earliest => Some(0),
            OffsetSpec::Latest => Some(cluster.end(name)),
            OffsetSpec::Time(_) => None,
        };
        Ok(partitions
            .iter()
            .filter_map(|name| Some((name.clone(), Position::without_epoch(offset(name)?))))
            .collect())
    }

    fn log_ends(&self, by_leader: &[Vec<TopicPartition>]) -> BTreeMap<TopicPartition, LogEnd> {
        let mut ends = BTreeMap::new();
        for partitions in by_leader {
            let Ok(cluster) = self.call("log_ends", partitions) else { continue };
            let leader = cluster.partition(&partitions[0]).and_then(|info| info.leader);
            if leader.is_some_and(|leader| !cluster.silent_brokers.contains(&leader)) {
                let end = |name| LogEnd { high_watermark: cluster.end(name), last_stable: cluster.end(name) };
                ends.extend(partitions.iter().map(|name| (name.clone(), end(name))));
            }
        }
        ends
    }

    fn list_groups(&self) -> AdminResult<Vec<GroupListing>> {
        let cluster = self.call("list_groups", [""; 0])?;
        Ok(cluster.groups.keys().map(|group| cluster.listing(group)).collect())
    }

    fn describe_groups(&self, groups: &[String]) -> AdminResult<Vec<GroupDescription>> {
        let cluster = self.call("describe_groups", groups)?;
        let describe = |group: &String| GroupDescription {
            listing: cluster.listing(group),
            coordinator: None,
            assignment_strategy: String::new(),
            members: Vec::new(),
        };
        Ok(groups.iter().map(describe).collect())
    }

    fn group_offsets(&self, groups: &[String]) -> AdminResult<Vec<Positions>> {
        let cluster = self.call("group_offsets", groups)?;
        Ok(groups.iter().map(|group| cluster.groups.get(group).cloned().unwrap_or_default()).collect())
    }

    fn alter_group_offsets(&self, group: &str, offsets: &PartitionOffsets) -> AdminResult<()> {
        let positions = offsets.iter().map(|(name, offset)| (name.clone(), Position::without_epoch(*offset)));
        let mut cluster = self.call("alter_group_offsets", [group])?;
        cluster.groups.entry(group.to_owned()).or_default().extend(positions);
        Ok(())
    }

    fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> AdminResult<PartitionErrors> {
        let mut cluster = self.call("delete_group_offsets", [group])?;
        let offsets = cluster.groups.get_mut(group).ok_or_else(|| AdminError::fatal("no such group"))?;
        offsets.retain(|name, _| !partitions.contains(name));
        Ok(BTreeMap::new())
    }

    fn delete_group(&self, group: &str) -> AdminResult<()> {
        let removed = self.call("delete_group", [group])?.groups.remove(group);
        removed.map(drop).ok_or_else(|| AdminError::fatal("no such group"))
    }
}
