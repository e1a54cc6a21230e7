//! What an operator asks and changes about consumer groups.

use std::collections::BTreeMap;

use super::Admin;
use crate::client::rdkafka::admin::AdminClient;
use crate::client::rdkafka::admin::groups::{Commits, Group, Listing};
use crate::error::Error;
use crate::record::TopicPartition;

/// librdkafka makes requests of its own for each group, and walks all that are open at each answer.
const GROUPS_AT_ONCE: usize = 100;

impl Admin {
    /// Sorted by name.
    pub(crate) async fn groups(&self) -> Result<Vec<Listing>, Error> {
        let mut groups = self.ask("list the groups".to_owned(), self.reads, AdminClient::groups).await?;
        groups.sort_unstable_by(|a, b| a.group.cmp(&b.group));
        // Two brokers list a group that is moving between them.
        groups.dedup_by(|a, b| a.group == b.group);
        Ok(groups)
    }

    /// Describes each of `groups`, which are distinct, with its commits.
    pub(crate) async fn describe_groups(&self, groups: &[String]) -> Result<Vec<(Group, Commits)>, Error> {
        let mut found = Vec::new();
        for some in groups.chunks(GROUPS_AT_ONCE).map(<[String]>::to_vec) {
            let action = match &some[..] {
                [group] => format!("describe group `{group}`"),
                _ => "describe the groups".to_owned(),
            };
            let described = self.ask(action, self.reads, move |client, timeout| {
                let (groups, mut commits) =
                    (client.describe_groups(&some, timeout)?, client.commits(&some, timeout)?);
                let commits = some.iter().map(|name| commits.remove(name).unwrap_or_default());
                Ok(groups.into_iter().zip(commits).collect::<Vec<_>>())
            });
            found.extend(described.await?);
        }
        Ok(found)
    }

    /// Commits for a group that has no members.
    pub(crate) async fn commit(
        &self,
        group: &str,
        offsets: BTreeMap<TopicPartition, i64>,
    ) -> Result<(), Error> {
        let (action, group) = (format!("reset group `{group}`"), group.to_owned());
        if offsets.is_empty() {
            return Ok(());
        }
        self.ask(action, self.reads, move |client, timeout| client.commit(&group, &offsets, timeout)).await
    }

    /// Returns the partitions that were refused, with the reason.
    pub(crate) async fn delete_commits(
        &self,
        group: &str,
        partitions: Vec<TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, String>, Error> {
        let (action, group) = (format!("delete offsets of group `{group}`"), group.to_owned());
        self.ask(action, self.reads, move |client, timeout| {
            client.delete_commits(&group, &partitions, timeout)
        })
        .await
    }

    pub(crate) async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let (action, group) = (format!("delete group `{group}`"), group.to_owned());
        self.ask(action, self.changes(), move |client, timeout| client.delete_group(&group, timeout)).await
    }
}
