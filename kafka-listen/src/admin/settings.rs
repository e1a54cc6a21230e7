//! Reads the settings of a topic.

use std::collections::BTreeMap;

use super::Admin;
use crate::client::admin::AdminClient;
use crate::error::Error;
use crate::record::TopicName;

impl Admin {
    /// Empty for a topic that does not exist, or whose settings we have no right to read.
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
}
