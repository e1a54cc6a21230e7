//! What an operator asks and changes about brokers and topics.

use std::collections::BTreeMap;
use std::time::Duration;

use super::metadata::{NoLogEnd, log_ends, topics_of};
use super::{Admin, Patience, distinct};
use crate::client::rdkafka::admin::cluster::ClusterInfo;
use crate::client::rdkafka::admin::topics::{Layout, Settings};
use crate::client::rdkafka::admin::{AdminClient, AdminError};
use crate::config::NewTopic;
use crate::error::Error;
use crate::record::{TopicName, TopicPartition};

/// librdkafka matches an answer to its question in time that grows with the square of their length.
const TOPICS_AT_ONCE: usize = 500;

impl Admin {
    /// The same client, with this long for each request.
    pub(crate) fn waiting(self, in_all: Duration) -> Self {
        Self { reads: Patience { in_all, for_one_broker: in_all / 3, stretches: false }, ..self }
    }

    /// A change that got no answer may have been made, so it is given all the time and not asked for again.
    pub(super) fn changes(&self) -> Patience {
        Patience { for_one_broker: self.reads.in_all, ..self.reads }
    }

    pub(crate) async fn cluster(&self) -> Result<ClusterInfo, Error> {
        self.ask("list the brokers".to_owned(), self.reads, AdminClient::cluster).await
    }

    /// The settings of those of `topics` that exist.
    pub(crate) async fn settings(
        &self,
        topics: &[TopicName],
    ) -> Result<BTreeMap<TopicName, Settings>, Error> {
        let mut found = BTreeMap::new();
        for some in distinct(topics.iter().cloned()).chunks(TOPICS_AT_ONCE) {
            let read = self.ask_about(
                "read the settings of",
                some.to_vec(),
                self.reads,
                AdminClient::topic_settings,
            );
            found.extend(read.await?);
        }
        Ok(found)
    }

    /// The end of the log, open transactions included, for those of `partitions` that exist and have a leader.
    pub(crate) async fn high_watermarks(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let (topics, partitions) = (topics_of(partitions), distinct(partitions.iter().cloned()));
        self.ask_about("look up offsets in", topics, self.reads, move |client, _, timeout| {
            let mut found = BTreeMap::new();
            for (name, end) in log_ends(client, &partitions, timeout)? {
                match end {
                    Ok(end) => drop(found.insert(name, end.high_watermark)),
                    Err(NoLogEnd::Missing | NoLogEnd::Leaderless) => {}
                    Err(NoLogEnd::Refused(reason)) => return Err(AdminError::fatal(reason)),
                    Err(silent) => return Err(AdminError::retriable(format!("`{name}`: {silent}"))),
                }
            }
            Ok(found)
        })
        .await
    }

    /// Returns false if the topic existed already. `placement` is empty, or has the brokers of each partition.
    pub(crate) async fn create_new(&self, topic: NewTopic, placement: Vec<Vec<i32>>) -> Result<bool, Error> {
        let names = vec![topic.name.clone()];
        let create = move |client: &AdminClient, _: &[TopicName], timeout| {
            client.create(&[&topic], &placement, timeout)
        };
        let existed = self.ask_about("create", names.clone(), self.changes(), create).await?;
        self.until_shown(names, |layout| layout.is_some()).await?;
        Ok(existed == 0)
    }

    /// Gives a topic `total` partitions. `placement` is empty, or has the brokers of each added one.
    pub(crate) async fn grow(
        &self,
        topic: &TopicName,
        total: usize,
        placement: Vec<Vec<i32>>,
    ) -> Result<(), Error> {
        let grow = move |client: &AdminClient, names: &[TopicName], timeout| {
            client.grow(&names[0], total, &placement, timeout)
        };
        self.ask_about("add partitions to", vec![topic.clone()], self.changes(), grow).await?;
        self.until_shown(vec![topic.clone()], move |layout| {
            layout.is_some_and(|it| it.partitions.len() >= total)
        })
        .await
    }

    /// `topics` have the ids that they had before, since a producer may make a broker create one again at once.
    pub(crate) async fn delete(&self, topics: &BTreeMap<TopicName, Layout>) -> Result<(), Error> {
        let names: Vec<_> = topics.keys().cloned().collect();
        for some in names.chunks(TOPICS_AT_ONCE) {
            let ids: Vec<_> = some.iter().map(|name| topics[name].id).collect();
            let delete = |client: &AdminClient, names: &[TopicName], timeout| client.delete(names, timeout);
            self.ask_about("delete", some.to_vec(), self.changes(), delete).await?;
            self.until_shown(some.to_vec(), move |layout| layout.is_none_or(|it| !ids.contains(&it.id)))
                .await?;
        }
        Ok(())
    }

    /// Brokers hear of a change a moment after the controller has accepted it.
    async fn until_shown(
        &self,
        topics: Vec<TopicName>,
        is_shown: impl Fn(Option<&Layout>) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        self.ask_about("confirm the change to", topics, self.reads, move |client, topics, timeout| {
            let layouts = client.describe(topics, timeout)?;
            let shown = topics.iter().all(|topic| is_shown(layouts.get(topic)));
            shown.then_some(()).ok_or_else(|| AdminError::retriable("it was accepted, but does not show"))
        })
        .await
    }
}
