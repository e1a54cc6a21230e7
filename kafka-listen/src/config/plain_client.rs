//! The properties that a configuration shares with a plain rdkafka client.

use super::catalog::Side;
use super::defaults::{MAX_IN_FLIGHT, check_consumer, consumer};
use super::{KafkaConfig, Properties, StartFrom};
use crate::error::ConfigError;

/// The kind of rdkafka client that [`KafkaConfig::to_rdkafka`] makes a configuration for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientKind {
    /// `FutureProducer`, `ThreadedProducer` or `BaseProducer`.
    Producer,
    /// `StreamConsumer` or `BaseConsumer`.
    Consumer,
    /// `AdminClient`.
    Admin,
}

impl KafkaConfig {
    /// Reads librdkafka properties as if they were in a file named `origin`.
    pub(crate) fn from_properties<'a>(
        origin: &str,
        properties: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, ConfigError> {
        let mut config = Self::empty();
        for (name, value) in properties {
            let applied = config.apply(name, value, &Some(origin.into()));
            applied.map_err(|reason| ConfigError::for_key(name, reason).found_in(Some(origin)))?;
        }
        Ok(config)
    }

    /// What our own client of this kind gets, less what only works with a listener or a template around it.
    pub(crate) fn plain_properties(&self, kind: ClientKind) -> Result<Properties, ConfigError> {
        let settings = self.producer_settings()?;
        match kind {
            ClientKind::Admin => self.admin_properties(),
            ClientKind::Producer => {
                // A template keeps these limits itself. A plain producer needs librdkafka to keep them.
                let mut properties = settings.properties;
                properties.set("message.max.bytes", settings.max_record_bytes);
                properties.set("queue.buffering.max.messages", settings.queue.records.min(i32::MAX as u64));
                properties.set("queue.buffering.max.kbytes", settings.queue.bytes >> 10);
                // With more, a retry can reorder records or, despite idempotence, repeat them.
                properties.set_default(MAX_IN_FLIGHT, 1);
                Ok(properties)
            }
            ClientKind::Consumer => {
                let users = self.properties_for(Side::Consumer);
                check_consumer(&users)?;
                let group = self.listener_defaults.group.as_ref().map(|group| self.expand(group)).transpose();
                let group = group.map_err(|reason| ConfigError::for_key("group.id", reason))?;
                let mut properties = consumer(&users, "consumer", group.as_deref().unwrap_or_default(), 0);
                if group.is_none() {
                    properties.remove("group.id");
                }
                properties.remove("enable.auto.commit");
                properties.remove("enable.auto.offset.store");
                if self.listener_defaults.from == Some(StartFrom::Latest) {
                    properties.set("auto.offset.reset", "latest");
                }
                Ok(properties)
            }
        }
    }
}
