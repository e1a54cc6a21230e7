//! Reads a Spring Boot `application.properties`.

use super::KafkaConfig;
use super::file::Pairs;
use super::keys::{Applied, ApplyResult};
use super::properties::Origin;
use super::value::{duration, size, suggestion};

const PREFIX: &str = "spring.kafka.";

/// Turns a value as Spring writes it into ours.
type Convert = fn(&str) -> Result<String, String>;

/// Spring's names, without the prefix and `consumer.` or `producer.`, and the keys that they stand for.
const KEYS: &[(&str, &str, Convert)] = &[
    ("acks", "acks", same),
    ("auto-commit-interval", "auto.commit.interval.ms", same),
    ("auto-offset-reset", "auto.offset.reset", same),
    ("batch-size", "batch.size", bytes),
    ("bootstrap-servers", "bootstrap.servers", same),
    ("buffer-memory", "buffer.memory", bytes),
    ("client-id", "client.id", same),
    ("compression-type", "compression.type", same),
    ("enable-auto-commit", "enable.auto.commit", same),
    ("fetch-max-wait", "fetch.max.wait.ms", millis),
    ("fetch-min-size", "fetch.min.bytes", bytes),
    ("group-id", "group.id", same),
    ("heartbeat-interval", "heartbeat.interval.ms", millis),
    ("isolation-level", "isolation.level", |level| Ok(level.replace('-', "_"))),
    ("key-deserializer", "key.deserializer", same),
    ("key-serializer", "key.serializer", same),
    ("listener.auto-startup", "listener.auto_start", same),
    ("max-poll-interval", "max.poll.interval.ms", millis),
    ("max-poll-records", "max.poll.records", same),
    ("retries", "retries", same),
    ("security.protocol", "security.protocol", same),
    ("ssl.key-password", "ssl.key.password", same),
    ("ssl.key-store-certificate-chain", "ssl.keystore.certificate.chain", same),
    ("ssl.key-store-key", "ssl.keystore.key", same),
    ("ssl.key-store-location", "ssl.keystore.location", path),
    ("ssl.key-store-password", "ssl.keystore.password", same),
    ("ssl.key-store-type", "ssl.keystore.type", same),
    ("ssl.protocol", "ssl.protocol", same),
    ("ssl.trust-store-certificates", "ssl.truststore.certificates", same),
    ("ssl.trust-store-location", "ssl.truststore.location", path),
    ("ssl.trust-store-password", "ssl.truststore.password", same),
    ("ssl.trust-store-type", "ssl.truststore.type", same),
    ("value-deserializer", "value.deserializer", same),
    ("value-serializer", "value.serializer", same),
];

/// Switches whose effect in Spring would be missed here.
const REFUSED: &[(&str, &str)] = &[
    ("jaas.enabled", "is for Java; set `sasl.username` and `sasl.password`"),
    ("retry.topic.enabled", "has no counterpart; give the listeners `retry_topics`"),
    (
        "spring.config.activate.on-profile",
        "starts a profile's section; keep each profile in a file of its own",
    ),
    ("ssl.bundle", "names a Spring bundle; set `ssl.ca.location` and the other PEM files"),
    (
        "transaction-id-prefix",
        "turns on transactions in Spring; remove it, and mark the listeners `transactional`",
    ),
];

/// Settings of Spring's own containers and beans.
const IGNORED: [&str; 6] = ["admin.", "jaas.", "listener.", "retry.", "streams.", "template."];

pub(super) fn is_spring(pairs: &Pairs) -> bool {
    pairs.iter().any(|(key, _)| key.starts_with(PREFIX))
}

impl KafkaConfig {
    /// Keeps the application's own keys as the values of placeholders, and returns the rest.
    pub(super) fn take_spring_values(&mut self, pairs: Pairs) -> Pairs {
        let (ours, mut values): (Pairs, Pairs) =
            pairs.into_iter().partition(|(key, _)| key.starts_with(PREFIX) || refusal(key).is_some());
        values.sort_by_key(|(_, value)| value.contains("${"));
        for (name, value) in values {
            // One that cannot be filled in, such as a database's password, only matters if something asks for it.
            if let Ok(value) = self.expand(value.trim()) {
                self.values.insert(name, value);
            }
        }
        ours
    }

    pub(super) fn apply_spring(&mut self, key: &str, value: &str, origin: &Origin) -> ApplyResult {
        let name = key.strip_prefix(PREFIX).unwrap_or(key);
        let section = ["consumer.", "producer."].into_iter().find(|section| name.starts_with(section));
        let (section, name) = name.split_at(section.map_or(0, str::len));
        if let Some(reason) = refusal(name) {
            let is_off = value.is_empty() || value.eq_ignore_ascii_case("false");
            return if is_off { Ok(Applied::Ignored) } else { Err(reason.to_owned()) };
        }
        let (ours, convert) = if let Some(property) = client_property(name) {
            (property, same as Convert)
        } else if let Some((_, ours, convert)) = KEYS.iter().find(|(known, ..)| is_spelling_of(known, name)) {
            (*ours, *convert)
        } else if IGNORED.iter().any(|start| name.starts_with(start)) {
            return Ok(Applied::Ignored);
        } else {
            let hint = suggestion(name, KEYS.iter().map(|(known, ..)| *known));
            return Err(format!("is not a setting of Spring Kafka{hint}"));
        };
        let value = self.expand(value).map_err(|reason| format!("cannot be filled in: {reason}"))?;
        self.apply(&format!("{section}{ours}"), &convert(&value)?, origin)
    }
}

fn refusal(name: &str) -> Option<&'static str> {
    REFUSED.iter().find(|(known, _)| is_spelling_of(known, name)).map(|(_, reason)| *reason)
}

/// The name in `properties.<name>` or `properties[<name>]`.
fn client_property(name: &str) -> Option<&str> {
    let rest = name.strip_prefix("properties")?;
    Some(rest.trim_start_matches(['.', '[']).trim_end_matches(']'))
}

/// Spring reads `group-id`, `group_id` and `groupId` alike.
fn is_spelling_of(known: &str, written: &str) -> bool {
    known.replace('-', "").eq_ignore_ascii_case(&written.replace(['-', '_'], ""))
}

fn same(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

fn millis(text: &str) -> Result<String, String> {
    if text.parse::<u64>().is_ok() { same(text) } else { Ok(duration(text)?.as_millis().to_string()) }
}

/// Spring's kilobyte has 1,024 bytes.
fn bytes(text: &str) -> Result<String, String> {
    let binary = text.strip_suffix('B').filter(|rest| rest.ends_with(['K', 'M', 'G']));
    Ok(size(&binary.map_or(text.to_owned(), |rest| format!("{rest}iB")))?.to_string())
}

fn path(resource: &str) -> Result<String, String> {
    if resource.starts_with("classpath:") {
        return Err("is on Java's class path; give the path of the file".to_owned());
    }
    same(resource.strip_prefix("file://").or(resource.strip_prefix("file:")).unwrap_or(resource))
}
