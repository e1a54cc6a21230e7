//! The properties that each kind of client gets: the user's, over defaults that are safe and quick.

use std::fmt;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::catalog::Side;
use super::properties::Properties;
use super::value::{flag, number};
use super::{BearerToken, KafkaConfig, Provider, Tokens};
use crate::error::ConfigError;

pub(super) const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";

/// The highest `message.max.bytes` that librdkafka takes.
pub(crate) const LARGEST_RECORD: usize = 1_000_000_000;

/// The heartbeat interval in a test. It is short because a member learns of a rebalance only at its next heartbeat.
pub(crate) const TEST_HEARTBEAT_MS: u32 = 25;

/// Under the new group protocol the broker decides these.
const CLASSIC_ONLY: [&str; 4] =
    ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy", "group.protocol.type"];

/// An amount of sends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SendLoad {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct ProducerSettings {
    pub(crate) properties: Properties,
    /// The most bytes of key, value and headers in one of the user's records.
    pub(crate) max_record_bytes: usize,
    /// Beyond this many unresolved sends, a caller that waits for room is held back.
    pub(crate) queue: SendLoad,
    /// This many more sends may wait for room in the queue. Any further send fails.
    pub(crate) line: SendLoad,
    pub(crate) transaction_id_prefix: String,
    pub(crate) transaction_timeout: Duration,
    pub(crate) max_transactions: NonZeroU16,
    /// The `batch.size` of transactions: the user's, or else Java's default.
    transaction_batch_bytes: usize,
}

impl ProducerSettings {
    /// These settings, for the transactional producer with this id.
    pub(crate) fn transactional(&self, id: &str) -> Result<Self, ConfigError> {
        let (mut properties, timeout) = (self.properties.clone(), self.transaction_timeout.as_millis());
        properties.set("transactional.id", id);
        properties.set("transaction.timeout.ms", timeout);
        // Transactions need idempotence, so any setting that turned it off is removed. When librdkafka renumbers
        // batches it aborts the transaction, so several requests in flight cannot repeat a record.
        properties.set("enable.idempotence", true);
        properties.set("acks", "all");
        properties.remove("retries");
        properties.remove(MAX_IN_FLIGHT);
        // The client makes larger batches for topics that are known to take them.
        properties.set("batch.size", self.transaction_batch_bytes);
        // A broker refuses a transaction until the markers of the last one are written, which takes far less than 100 ms.
        properties.set_default("retry.backoff.ms", 20);
        // A request to commit offsets at a coordinator that has left the cluster waits until some connection closes.
        // Until then the producer cannot be destroyed, even after it has been replaced.
        properties.set_default(
            "connections.max.idle.ms",
            if properties.has_test_defaults { 1_000 } else { 30_000 },
        );
        for name in ["delivery.timeout.ms", "socket.timeout.ms"] {
            if properties.read(name, number::<u128>)?.is_some_and(|millis| millis == 0 || millis > timeout) {
                properties.remove(name); // librdkafka then derives it from the transaction's timeout.
            }
        }
        Ok(Self { properties, ..self.clone() })
    }
}

impl KafkaConfig {
    pub(crate) fn producer_settings(&self) -> Result<ProducerSettings, ConfigError> {
        self.check_keys()?;
        let mut properties = self.properties_for(Side::Producer);
        require_servers(&properties)?;
        connection_defaults(&mut properties, "kafka-listen");
        choose_idempotence(&mut properties)?;
        properties.set_default("partitioner", "murmur2_random");
        // Batches still form under load, while earlier ones are in flight.
        properties.set_default("linger.ms", 0);
        // In librdkafka, records that stick to a partition bypass a custom partitioner.
        properties.set_default("sticky.partitioning.linger.ms", 0);
        properties.set_default("delivery.timeout.ms", 120_000);
        // Keys reach the partitions that were added to a topic only after a refresh.
        properties.set_default("topic.metadata.refresh.interval.ms", 30_000);

        // The template keeps these limits itself, so that a send can wait its turn, and an error can name its limit.
        let max_record_bytes = properties.read("message.max.bytes", number)?.unwrap_or(1 << 20);
        let records = properties.read("queue.buffering.max.messages", number)?.unwrap_or(100_000);
        let kibibytes: u32 = properties.read("queue.buffering.max.kbytes", number)?.unwrap_or(32 << 10);
        let queue = SendLoad {
            records: if records == 0 { u32::MAX.into() } else { records },
            bytes: u64::from(kibibytes) << 10,
        };
        properties.set("message.max.bytes", LARGEST_RECORD);
        properties.set("queue.buffering.max.messages", 0);
        properties.set("queue.buffering.max.kbytes", i32::MAX);
        // To Java, 0 means no batching.
        let batch_size = properties.read("batch.size", number::<usize>)?;
        let batch_size_or = |usual| batch_size.unwrap_or(usual).min(max_record_bytes).max(1);
        properties.set("batch.size", batch_size_or(1_000_000));
        // A process that crashes holds readers of its partitions back for this long.
        let transaction_timeout = Duration::from_millis(
            properties.read("transaction.timeout.ms", number::<u32>)?.unwrap_or(30_000).into(),
        );
        let transaction_id_prefix = self
            .transaction_id_prefix
            .as_deref()
            .or(properties.get("client.id"))
            .unwrap_or_default()
            .to_owned();
        let (line, max_transactions) = (self.line, self.max_transactions);
        Ok(ProducerSettings {
            properties,
            max_record_bytes,
            queue,
            line,
            transaction_id_prefix,
            transaction_timeout,
            max_transactions,
            transaction_batch_bytes: batch_size_or(16 << 10),
        })
    }

    pub(crate) fn admin_properties(&self) -> Result<Properties, ConfigError> {
        self.check_keys()?;
        let mut properties = self.properties_for(Side::Producer).only(|side| side == Side::Both);
        require_servers(&properties)?;
        connection_defaults(&mut properties, "kafka-listen-admin");
        properties.set("allow.auto.create.topics", false);
        properties.remove("message.max.bytes");
        Ok(properties)
    }

    /// For the consumer that reads a reply topic. librdkafka requires a `group.id`, but this consumer joins no group.
    pub(crate) fn reply_properties(&self, partitions: usize) -> Result<Properties, ConfigError> {
        let group = self.listener_defaults.group.as_ref().and_then(|group| self.expand(group).ok());
        self.standalone_consumer("replies-0", group.as_deref().unwrap_or("kafka-listen-replies"), partitions)
    }

    /// For a consumer of about this many partitions that is not a listener's.
    pub(super) fn standalone_consumer(
        &self,
        client_id: &str,
        group: &str,
        partitions: usize,
    ) -> Result<Properties, ConfigError> {
        self.check_keys()?;
        let mut users = self.properties_for(Side::Consumer);
        // A consumer with the service's instance id would fence the service.
        users.remove("group.instance.id");
        users.set_default("client.id", client_id);
        check_consumer(&users)?;
        let mut properties = consumer(&users, client_id, group, 0);
        properties.share_prefetch(Properties::DEFAULT_PREFETCH_BYTES, partitions);
        Ok(properties)
    }

    /// Authenticates with SASL/OAUTHBEARER, and gets tokens from `provider`. It needs the cargo feature `tls`.
    ///
    /// The provider runs on the tokio runtime that the app or template starts on: at the start, and again before each
    /// token expires. All clients share its tokens. `security.protocol` is `sasl_ssl` unless it is set.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use kafka_listen::{BearerToken, KafkaConfig};
    /// let config = KafkaConfig::new("kafka:9093").token_provider(async || {
    ///     let token = std::fs::read_to_string("/var/run/secrets/kafka/token")?;
    ///     anyhow::Ok(BearerToken::new(token.trim(), Duration::from_secs(600)))
    /// });
    /// ```
    #[must_use = "this returns the changed configuration"]
    pub fn token_provider<Fetch, E>(mut self, provider: impl Fn() -> Fetch + Send + Sync + 'static) -> Self
    where
        Fetch: Future<Output = Result<BearerToken, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.provider = Some(Arc::new(Provider::new(move || {
            let fetching = provider();
            Box::pin(async move { fetching.await.map_err(|error| format!("{error:#}")) })
        })));
        self
    }

    /// The properties that the user has set for one kind of client.
    pub(super) fn properties_for(&self, client: Side) -> Properties {
        let mut properties = self.common.only(|side| side == Side::Both || side == client);
        properties.overlay(if client == Side::Consumer { &self.consumer } else { &self.producer });
        if let Some(provider) = &self.provider {
            properties.set("sasl.mechanism", "OAUTHBEARER");
            properties.set_default("security.protocol", "sasl_ssl");
            properties.tokens =
                Some(Tokens { provider: Arc::clone(provider), runtime: Handle::try_current().ok() });
        }
        properties
    }
}

pub(super) fn consumer(users: &Properties, listener: &str, group: &str, index: usize) -> Properties {
    let mut properties = users.clone();
    connection_defaults(&mut properties, &format!("{listener}-{index}"));
    properties.set("group.id", group);
    properties.set("enable.auto.commit", false);
    properties.set("enable.auto.offset.store", false);
    // librdkafka uses this only for an offset that is out of range, where `latest` would skip records.
    properties.set("auto.offset.reset", "earliest");
    properties.set_default("check.crcs", true);
    // A partition whose queue was full sleeps this long, however soon the queue is drained.
    properties.set_default("fetch.queue.backoff.ms", 1);
    properties.set_default("fetch.error.backoff.ms", 100);
    properties.set_default("group.protocol", "classic");
    if properties.get("group.protocol") == Some("classic") {
        properties.set_default("partition.assignment.strategy", "cooperative-sticky");
        let millis = |name, usual: u32| users.get(name).map_or(Ok(usual), str::parse);
        // A value that is no number is left for librdkafka to refuse.
        if let (Ok(session), Ok(poll)) =
            (millis("session.timeout.ms", 45_000), millis("max.poll.interval.ms", 300_000))
        {
            properties.set_default(
                "heartbeat.interval.ms",
                (session / 3).clamp(1, if users.has_test_defaults { TEST_HEARTBEAT_MS } else { 3_000 }),
            );
            // Java allows it below the session timeout. Handlers never hold up polling, so raising it is harmless.
            properties.set("max.poll.interval.ms", poll.max(session));
        }
    }
    // Two members with one instance id would fence each other. The first keeps its id when `consumers` changes.
    if let Some(instance) = users.get("group.instance.id").filter(|_| index > 0) {
        properties.set("group.instance.id", format!("{instance}-{index}"));
    }
    properties
}

pub(super) fn check_consumer(users: &Properties) -> Result<(), ConfigError> {
    require_servers(users)?;
    match CLASSIC_ONLY.iter().find(|name| users.get(name).is_some()) {
        Some(name) if users.get("group.protocol") == Some("consumer") => Err(users.error(
            name,
            "has no effect with `group.protocol=consumer`, where the broker decides; remove it",
        )),
        _ => Ok(()),
    }
}

fn connection_defaults(properties: &mut Properties, client_id: &str) {
    properties.set_default("client.id", client_id);
    properties.set_default("socket.keepalive.enable", true);
    // A vendored OpenSSL looks for the system's certificates where it was built, and finds none.
    let uses_tls =
        properties.get("security.protocol").is_some_and(|it| it.to_ascii_lowercase().ends_with("ssl"));
    if cfg!(feature = "tls-vendored") && uses_tls && properties.get("ssl.ca.pem").is_none() {
        properties.set_default("ssl.ca.location", "probe");
    }
    // librdkafka also waits half of this between its first connections, so it decides how soon a client is ready.
    properties.set_default("reconnect.backoff.ms", 20);
    let least = properties.get("reconnect.backoff.ms").and_then(|text| text.parse().ok()).unwrap_or(0);
    properties.set_default("reconnect.backoff.max.ms", least.max(1_000));
}

fn require_servers(properties: &Properties) -> Result<(), ConfigError> {
    let missing = "is not set; put it in kafka.toml, or set KAFKA_BOOTSTRAP_SERVERS";
    properties
        .get("bootstrap.servers")
        .map(drop)
        .ok_or_else(|| ConfigError::for_key("bootstrap.servers", missing))
}

/// Turns idempotence on unless, as in Java, `acks` or `retries` rule it out.
fn choose_idempotence(properties: &mut Properties) -> Result<(), ConfigError> {
    properties.set_default("acks", "all");
    let all_acks =
        properties.get("acks").is_some_and(|acks| acks == "-1" || acks.eq_ignore_ascii_case("all"));
    let retries = properties.read("retries", number::<u32>)? != Some(0);
    properties.set_default("enable.idempotence", all_acks && retries);
    properties.read("enable.idempotence", flag).map(drop)
}
