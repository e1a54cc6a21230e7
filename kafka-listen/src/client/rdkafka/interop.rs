//! Converts between a [`KafkaConfig`] and the rdkafka crate's `ClientConfig`.

use rdkafka::ClientConfig;

use super::native::client_config;
use crate::config::{ClientKind, KafkaConfig};
use crate::error::{ConfigError, Error};

impl KafkaConfig {
    /// Takes over the properties of a plain rdkafka client.
    ///
    /// `partitioner`, `auto.offset.reset` and `partition.assignment.strategy` keep librdkafka's defaults, so that keys
    /// stay on their partitions, and a listener starts and shares its group as the plain consumer did.
    ///
    /// # Errors
    /// If a property is unknown or refused, as `transactional.id` is, or `bootstrap.servers` is missing.
    pub fn from_rdkafka(config: &ClientConfig) -> Result<Self, Error> {
        let mut defaults = vec![("partitioner", "consistent_random"), ("auto.offset.reset", "latest")];
        if config.get("group.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic")) {
            defaults.push(("partition.assignment.strategy", "range,roundrobin"));
        }
        // The values in `config_map` are masked if they are secret.
        let given = config.config_map().into_keys().filter_map(|name| Some((name, config.get(name)?)));
        // Many plain consumers spell this default out. A listener never shows its handler the end of a partition.
        let given = given.filter(|property| *property != ("enable.partition.eof", "false"));
        let converted = Self::from_properties("rdkafka's ClientConfig", defaults.into_iter().chain(given))?;
        converted.validate()?;
        Ok(converted)
    }

    /// The configuration for a plain rdkafka client of this kind: the same connection, properties and defaults that
    /// a template or a listener would have. How a consumer commits is left at librdkafka's defaults.
    ///
    /// # Errors
    /// If this configuration is not valid, or has a token provider.
    pub fn to_rdkafka(&self, kind: ClientKind) -> Result<ClientConfig, Error> {
        let properties = self.plain_properties(kind)?;
        if properties.tokens.is_some() {
            let reason = "rdkafka's ClientConfig cannot hold a token provider; convert the configuration before \
                          adding that, and give the client a context that implements `generate_oauth_token`";
            return Err(ConfigError::new(reason).into());
        }
        Ok(client_config(&properties)?)
    }
}
