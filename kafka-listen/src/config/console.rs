//! Settings for the `kafka-listen` binary, which uses a service's connection settings but not its consumer group.

use std::path::Path;

use super::{DEFAULT_PREFIX, KafkaConfig, Properties, StartFrom, file};
use crate::error::{ConfigError, Error};

impl KafkaConfig {
    /// What [`load`](Self::load) reads, if anything, less the group: joining it would take the service's records.
    pub(crate) fn for_console() -> Result<Self, Error> {
        let mut config = Self::from_surroundings(DEFAULT_PREFIX)?;
        (config.listener_defaults.group, config.listener_defaults.from) = (None, None);
        Ok(config)
    }

    /// The value of `group.id`.
    pub(crate) fn default_group(&self) -> Option<&str> {
        self.listener_defaults.group.as_deref()
    }

    /// The value of `auto.offset.reset`.
    pub(crate) fn default_start(&self) -> Option<StartFrom> {
        self.listener_defaults.from
    }

    /// For a console consumer of about this many partitions.
    pub(crate) fn console_properties(
        &self,
        group: &str,
        partitions: usize,
    ) -> Result<Properties, ConfigError> {
        self.standalone_consumer("console-consumer", group, partitions)
    }
}

/// A file's value for a key that [`KafkaConfig`] ignores.
pub(crate) fn value_in_file(path: &Path, key: &str) -> Result<Option<String>, ConfigError> {
    let pairs = file::read(path).map_err(ConfigError::new)?;
    Ok(pairs.into_iter().rfind(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned()))
}
