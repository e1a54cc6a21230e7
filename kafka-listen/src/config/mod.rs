//! Settings, from files, the environment and code. Plain data: nothing here talks to a cluster.

mod batching;
pub(crate) mod catalog;
#[cfg(feature = "cli")]
mod console;
mod defaults;
mod environment;
mod file;
mod java_security;
mod keys;
mod mistakes;
#[cfg(feature = "testing")]
pub(crate) mod observer;
mod options;
mod placeholder;
mod plain_client;
mod prefetch;
mod properties;
mod rules;
mod settings;
mod spring;
#[cfg(feature = "testing")]
pub(crate) mod test_defaults;
#[cfg(test)]
mod tests;
mod token;
mod topic;
mod value;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::batching::{BatchSettings, MOST_BATCH_RECORDS};
#[cfg(feature = "cli")]
pub(crate) use self::console::value_in_file;
pub(crate) use self::defaults::{LARGEST_RECORD, ProducerSettings, SendLoad};
pub(crate) use self::options::{ListenerOptions, TopicSelection};
pub use self::options::{OnFailure, Ordering, StartFrom};
pub use self::plain_client::ClientKind;
use self::properties::Origin;
pub(crate) use self::properties::Properties;
use self::rules::Applied;
pub(crate) use self::settings::{ListenerSettings, Subscription};
pub use self::token::BearerToken;
use self::token::Provider;
pub(crate) use self::token::Tokens;
pub use self::topic::NewTopic;
pub(crate) use self::topic::check_topic_name;
#[cfg(feature = "cli")]
pub(crate) use self::topic::topic_pattern;
use self::value::variable_form;
use crate::error::{ConfigError, Error};

/// The file that [`KafkaConfig::load`] looks for in the working directory.
const DEFAULT_FILE: &str = "kafka.toml";

/// How the variables that it reads begin.
const DEFAULT_PREFIX: &str = "KAFKA";

/// Where the cluster is, and how clients and listeners behave.
///
/// The same keys work in TOML, in a `.properties` file, as environment variables and in [`set`](Self::set):
///
/// ```toml
/// bootstrap.servers = "kafka-1:9092,kafka-2:9092"   # any librdkafka property
/// group.id = "lottery"
/// drain_timeout = "20s"
///
/// [producer]                # for one kind of client; also [consumer]
/// compression.type = "lz4"
///
/// [listener]                # defaults for every listener
/// attempts = 3
///
/// [listeners.on_invoice]    # overrides the attribute of one listener
/// concurrency = 64
///
/// [topics.lottery_invoice]  # created at start
/// partitions = 6
///
/// [values]                  # for "${audit.topic}"
/// audit.topic = "audit"
/// ```
///
/// Its `Debug` output hides passwords and keys.
#[derive(Clone)]
pub struct KafkaConfig {
    common: Properties,
    producer: Properties,
    consumer: Properties,
    listener_defaults: ListenerOptions,
    /// In the order that they apply.
    overrides: Vec<Override>,
    topics: BTreeMap<String, NewTopic>,
    values: BTreeMap<String, String>,
    drain_timeout: Duration,
    create_topics: bool,
    line: SendLoad,
    transaction_id_prefix: Option<String>,
    max_transactions: NonZeroU16,
    provider: Option<Arc<Provider>>,
    /// The first mistake in a call of `set`.
    mistake: Option<ConfigError>,
}

/// Options for the listener with one id.
#[derive(Debug, Clone)]
struct Override {
    id: String,
    /// A variable's name cannot spell every id, so it matches loosely.
    from_environment: bool,
    origin: Origin,
    options: ListenerOptions,
}

impl Override {
    fn is_for(&self, id: &str) -> bool {
        if self.from_environment { variable_form(&self.id) == variable_form(id) } else { self.id == id }
    }
}

impl KafkaConfig {
    /// The defaults, for the cluster at `bootstrap`: `host:port` addresses with commas between them.
    pub fn new(bootstrap: impl AsRef<str>) -> Self {
        Self::empty().set("bootstrap.servers", bootstrap.as_ref())
    }

    /// Reads `kafka.toml` in the working directory, if there is one, then variables such as `KAFKA_BOOTSTRAP_SERVERS`.
    ///
    /// # Errors
    /// If a setting is unknown, malformed or refused, or none gives `bootstrap.servers`.
    pub fn load() -> Result<Self, Error> {
        Self::load_prefixed(DEFAULT_PREFIX)
    }

    /// Like [`load`](Self::load), with variables such as `<prefix>_BOOTSTRAP_SERVERS`.
    pub fn load_prefixed(prefix: &str) -> Result<Self, Error> {
        let config = Self::from_surroundings(prefix)?;
        if config.get("bootstrap.servers").is_none() {
            let variable = format!("{}_BOOTSTRAP_SERVERS", prefix.trim_end_matches('_'));
            let reason = format!("is not set; put it in {DEFAULT_FILE}, or set {variable}");
            return Err(ConfigError::for_key("bootstrap.servers", reason).into());
        }
        Ok(config)
    }

    /// Reads one file, and no variables: TOML if its name ends in `.toml`, and otherwise Java's properties format.
    /// A file with `spring.kafka.*` keys is read as Spring Boot's `application.properties`.
    ///
    /// # Errors
    /// If the file cannot be read, or a setting in it is unknown, malformed or refused.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::empty().with_file(path)
    }

    /// Reads a file over these settings, as when a service has both `consumer.properties` and `producer.properties`.
    pub fn with_file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.apply_file(path.as_ref())?;
        Ok(self)
    }

    /// Reads variables such as `<prefix>_BOOTSTRAP_SERVERS` over these settings.
    pub fn with_env(mut self, prefix: &str) -> Result<Self, Error> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        self.apply_variables(prefix, variables)?;
        Ok(self)
    }

    /// Sets a librdkafka property, or any other key that a file can have.
    ///
    /// A key that is unknown or refused fails [`validate`](Self::validate), and so the start of an app or a template.
    ///
    /// ```
    /// # use kafka_listen::KafkaConfig;
    /// let config = KafkaConfig::new("localhost:9092").set("compression.type", "lz4").set("listener.attempts", 3);
    /// assert!(config.validate().is_ok());
    /// assert!(config.set("enable.auto.offset.store", true).validate().is_err());
    /// ```
    #[must_use = "this returns the changed configuration"]
    pub fn set(mut self, property: impl AsRef<str>, value: impl ToString) -> Self {
        let key = property.as_ref();
        match self.apply(key, value.to_string().trim(), &None) {
            Ok(Applied::Taken) => {}
            Ok(Applied::Ignored) => log_ignored("code", &[key]),
            Err(reason) => drop(self.mistake.get_or_insert(ConfigError::for_key(key, reason))),
        }
        self
    }

    /// The value that was given for a librdkafka property, under any of its names.
    pub fn get(&self, property: &str) -> Option<&str> {
        [&self.common, &self.producer, &self.consumer]
            .into_iter()
            .find_map(|properties| properties.get(property))
    }

    /// Reports the first mistake that shows without a client. librdkafka checks the ranges of its own values at start.
    pub fn validate(&self) -> Result<(), Error> {
        Ok(self.producer_settings().map(drop)?)
    }

    /// How long a rebalance or a shutdown waits for work in progress.
    pub(crate) fn drain_timeout(&self) -> Duration {
        self.drain_timeout
    }

    /// Whether this is the test kit's configuration, whose cluster is in the same process.
    pub(crate) fn has_test_defaults(&self) -> bool {
        self.common.has_test_defaults
    }

    /// Whether dead-letter and retry topics are created when they are needed.
    pub(crate) fn creates_topics(&self) -> bool {
        self.create_topics
    }

    pub(crate) fn declared_topics(&self) -> Vec<NewTopic> {
        self.topics.values().cloned().collect()
    }

    /// Finds overrides for a listener that the app does not have.
    pub(crate) fn check_overrides(&self, ids: &HashSet<&str>) -> Result<(), Error> {
        for stray in self.overrides.iter().filter(|layer| !ids.iter().any(|id| layer.is_for(id))) {
            let hint = value::suggestion(&stray.id, ids.iter().copied());
            let hint = if hint.is_empty() {
                "; if it is another service's, give each a file of its own"
            } else {
                &hint
            };
            let reason = format!("names no listener of this app{hint}");
            let error = ConfigError::for_key(&format!("listeners.{}", stray.id), reason)
                .found_in(stray.origin.as_deref());
            // Several services often share one environment.
            if !stray.from_environment {
                return Err(error.into());
            }
            tracing::warn!("{error}");
        }
        Ok(())
    }

    fn check_keys(&self) -> Result<(), ConfigError> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        match [&self.common, &self.producer, &self.consumer].map(|layer| layer.get("bootstrap.servers")) {
            [None, None, Some(_)] => Err(self.consumer.error(
                "bootstrap.servers",
                "is set for consumers alone, but every app also sends; set it for all clients",
            )),
            _ => Ok(()),
        }
    }

    /// What the default file, if there is one, and then the variables say.
    fn from_surroundings(prefix: &str) -> Result<Self, Error> {
        let config =
            if Path::new(DEFAULT_FILE).exists() { Self::from_file(DEFAULT_FILE)? } else { Self::empty() };
        config.with_env(prefix)
    }

    fn empty() -> Self {
        Self {
            common: Properties::common(),
            producer: Properties::default(),
            consumer: Properties::default(),
            listener_defaults: ListenerOptions::default(),
            overrides: Vec::new(),
            topics: BTreeMap::new(),
            values: BTreeMap::new(),
            drain_timeout: Duration::from_secs(10),
            create_topics: true,
            line: SendLoad { records: 400_000, bytes: 128 << 20 },
            transaction_id_prefix: None,
            max_transactions: const { NonZeroU16::new(32).unwrap() },
            provider: None,
            mistake: None,
        }
    }
}

fn log_ignored(source: &str, keys: &[&str]) {
    if !keys.is_empty() {
        tracing::info!(source, ?keys, "ignoring settings that have no use here");
    }
}

impl fmt::Debug for KafkaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaConfig")
            .field("properties", &self.common)
            .field("producer", &self.producer)
            .field("consumer", &self.consumer)
            .field("listener", &self.listener_defaults)
            .field("listeners", &self.overrides)
            .field("topics", &self.topics)
            .field("values", &self.values.keys())
            .field("drain_timeout", &self.drain_timeout)
            .field("create_topics", &self.create_topics)
            .finish_non_exhaustive()
    }
}
