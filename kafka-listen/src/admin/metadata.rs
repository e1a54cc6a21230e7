//! The questions that every listener keeps asking. All the listeners of an app share the requests for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::batcher::Batcher;
use super::{Admin, TopicInfo, checked_action, distinct};
use crate::client::rdkafka::admin::groups::Group;
use crate::client::rdkafka::admin::offsets::LogEnd;
use crate::client::rdkafka::admin::topics::{Layout, Layouts};
use crate::client::rdkafka::admin::{AdminClient, AdminError};
use crate::error::Error;
use crate::record::{TopicName, TopicPartition};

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

#[derive(Default)]
pub(super) struct Batchers {
    topic_names: Batcher<(), Vec<TopicName>>,
    layouts: Batcher<TopicName, Layouts>,
    log_ends: Batcher<TopicPartition, LogEnds>,
    groups: Batcher<String, Vec<Group>>,
}

impl Admin {
    pub(crate) async fn topic_names(&self) -> Result<Vec<TopicName>, Error> {
        let admin = self.clone();
        let request = move |_: &[()]| admin.retry(admin.reads, &|| true, AdminClient::topic_names);
        let names = self.shared.batchers.topic_names.ask([], request).await;
        names
            .map(Arc::unwrap_or_clone)
            .map_err(|admin_error| admin_error.into_error("list the topics".to_owned()))
    }

    /// Describes those of `topics` that exist.
    pub(crate) async fn describe(
        &self,
        topics: &[TopicName],
    ) -> Result<BTreeMap<TopicName, TopicInfo>, Error> {
        let layouts = self.layouts(topics).await?;
        Ok(layouts.into_iter().map(|(name, layout)| (name, TopicInfo::from(&layout))).collect())
    }

    /// Where the partitions of those of `topics` that exist are.
    pub(crate) async fn layouts(&self, topics: &[TopicName]) -> Result<BTreeMap<TopicName, Layout>, Error> {
        let topics = distinct(topics.iter().cloned());
        let Some(action) = checked_action("describe", &topics)? else { return Ok(BTreeMap::new()) };
        let admin = self.clone();
        let request = move |topics: &[TopicName]| {
            admin.retry(admin.reads, &|| true, |client, timeout| {
                let started = Instant::now();
                let layouts = client.describe_each(topics, timeout);
                admin.note_describe_time(started.elapsed());
                layouts
            })
        };
        let all = self.shared.batchers.layouts.ask(topics.iter().cloned(), request).await;
        let ours = all.and_then(|all| {
            let found = topics.iter().filter_map(|name| all.get_key_value(name));
            found.map(|(name, layout)| Ok((name.clone(), layout.clone()?))).collect()
        });
        ours.map_err(|admin_error| admin_error.into_error(action))
    }

    /// Fails only if the cluster does not say who leads the partitions. Each leader is asked once.
    pub(crate) async fn log_ends(&self, partitions: &[TopicPartition]) -> Result<LogEnds, Error> {
        let Some(action) = checked_action("look up offsets in", &topics_of(partitions))? else {
            return Ok(LogEnds::new());
        };
        let admin = self.clone();
        let request = move |partitions: &[TopicPartition]| {
            admin.retry(admin.reads, &|| true, |client, timeout| log_ends(client, partitions, timeout))
        };
        let all = self.shared.batchers.log_ends.ask(partitions.iter().cloned(), request).await;
        let all = all.map_err(|admin_error| admin_error.into_error(action))?;
        Ok(partitions.iter().map(|name| (name.clone(), all[name].clone())).collect())
    }

    /// The state of a group as Kafka's tools spell it, and how many members the group has.
    pub(crate) async fn group_state(&self, group: &str) -> Result<(String, usize), Error> {
        let admin = self.clone();
        let request = move |groups: &[String]| {
            admin.retry(admin.reads, &|| true, |client, timeout| client.describe_groups(groups, timeout))
        };
        let all = self.shared.batchers.groups.ask([group.to_owned()], request).await;
        let ours = all.and_then(|all| {
            let found = all.iter().find(|found| found.listing.group == group);
            let found = found.ok_or_else(|| AdminError::retriable("the answer left it out"))?;
            Ok((found.listing.state.clone(), found.members.len()))
        });
        ours.map_err(|admin_error| admin_error.into_error(format!("describe group `{group}`")))
    }
}

pub(super) fn topics_of(partitions: &[TopicPartition]) -> Vec<TopicName> {
    distinct(partitions.iter().map(|name| name.topic.clone()))
}

pub(super) fn log_ends(
    client: &AdminClient,
    partitions: &[TopicPartition],
    timeout: std::time::Duration,
) -> Result<LogEnds, AdminError> {
    let layouts = client.describe_each(&topics_of(partitions), timeout)?;
    let leader_of = |name: &TopicPartition| {
        let layout = layouts.get(&name.topic).ok_or(NoLogEnd::Missing)?;
        let layout = layout.as_ref().map_err(|admin_error| NoLogEnd::Refused(admin_error.reason.clone()))?;
        layout.partition(name.partition).ok_or(NoLogEnd::Missing)?.leader.ok_or(NoLogEnd::Leaderless)
    };
    let mut by_leader = BTreeMap::<i32, Vec<TopicPartition>>::new();
    for name in partitions {
        if let Ok(leader) = leader_of(name) {
            by_leader.entry(leader).or_default().push(name.clone());
        }
    }
    let ends = client.log_ends(&Vec::from_iter(by_leader.into_values()), timeout);
    let end_of =
        |name| leader_of(name).and_then(|leader| ends.get(name).copied().ok_or(NoLogEnd::Silent(leader)));
    Ok(partitions.iter().map(|name| (name.clone(), end_of(name))).collect())
}
