//! Reads the settings of a topic.

use std::collections::BTreeMap;

use super::Admin;
use crate::client::rdkafka::admin::topics::Settings;
use crate::client::rdkafka::admin::{AdminClient, AdminError};
use crate::error::Error;
use crate::record::TopicName;

impl Admin {
    /// Empty for a topic that does not exist, or whose settings we have no right to read.
    #[cfg(feature = "cli")]
    pub(crate) async fn topic_settings(&self, topic: &TopicName) -> Result<BTreeMap<String, String>, Error> {
        let found = self.ask_about(
            "read the settings of",
            vec![topic.clone()],
            self.reads,
            AdminClient::topic_settings,
        );
        match found.await {
            Err(Error::Admin { retriable: false, .. }) => Ok(BTreeMap::new()),
            found => Ok(found?.into_values().flatten().map(|(name, (value, _))| (name, value)).collect()),
        }
    }

    /// The settings of `topics`, which are known to exist. `None` if we have no right to read those of one.
    pub(crate) async fn readable_settings(
        &self,
        topics: Vec<TopicName>,
    ) -> Result<Option<BTreeMap<TopicName, Settings>>, Error> {
        let read_all = |client: &AdminClient, topics: &[TopicName], timeout| {
            let found = client.topic_settings(topics, timeout)?;
            match topics.iter().find(|topic| !found.contains_key(*topic)) {
                Some(topic) => Err(AdminError::retriable(format!("not every broker knows of `{topic}`"))),
                None => Ok(found),
            }
        };
        match self.ask_about("read the settings of", topics, self.reads, read_all).await {
            Err(Error::Admin { retriable: false, .. }) => Ok(None),
            found => found.map(Some),
        }
    }
}
