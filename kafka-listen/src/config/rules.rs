//! What becomes of a client property: it is kept, translated from Java, ignored or refused.

use super::catalog::{self, Side};
use super::mistakes;
use super::value::{choice, flag, items, size};

pub(super) enum Placement {
    Property {
        name: &'static str,
        side: Side,
        value: String,
    },
    /// Another way to write this listener option.
    Option {
        name: &'static str,
        value: String,
    },
    /// It means nothing here, and nothing is lost without it.
    Ignored,
}

/// Whether a key that was accepted has any effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Applied {
    Taken,
    Ignored,
}

/// Keys of Java clients, and beginnings of keys, that have no use here.
const IGNORED: &str = "
    auto.commit.interval.ms auto.include.jmx.reporter config.providers consumer.timeout.ms default.api.timeout.ms
    deserializer.encoding exclude.internal.topics internal.leave.group.on.close key.deserializer key.serializer
    max.block.ms max.poll.records metadata.max.idle.ms metric.reporters metrics. partitioner.adaptive.
    partitioner.availability. producer.type receive.buffer.bytes send.buffer.bytes serializer.
    socket.connection.setup.timeout.max.ms spring.deserializer. spring.json. value.deserializer value.serializer
    zookeeper. schema.registry. specific.avro.reader auto.register.schemas basic.auth. use.latest.version
    bearer.auth. confluent. key.subject.name.strategy value.subject.name.strategy
    bootstrap.resolve.timeout.ms buffer.memory.allocation.strategy compression.gzip.level compression.lz4.level
    compression.zstd.level internal.throw.on.fetch.stable.offset.unsupported metadata.cluster.check.enable
    partitioner.rack.aware share.acquire.mode
    sasl.kerberos.ticket. sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.refresh. sasl.login.retry.
    sasl.oauthbearer.allow. sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.
    sasl.oauthbearer.header.urlencode sasl.oauthbearer.jwks. sasl.oauthbearer.jwt.validator.class
    sasl.oauthbearer.scope.claim.name security.providers ssl.enabled.protocols ssl.keymanager.algorithm
    ssl.keystore.type ssl.protocol ssl.provider ssl.secure.random.implementation ssl.trustmanager.algorithm
    ssl.truststore.password ssl.truststore.type";

const JAVA_LOGIN: &str = "names a Java class; get the token in Rust, with `KafkaConfig::token_provider`";

/// Keys that are refused whatever their value.
const REFUSED: &[(&str, &str)] = &[
    (
        "partitioner.class",
        "names a Java class; write the partitioner in Rust and give it to `KafkaTemplate::with_partitioner`",
    ),
    (
        "interceptor.classes",
        "names Java classes; use `KafkaTemplate::with_interceptor` or `KafkaApp::interceptor`",
    ),
    (
        "sasl.jaas.config",
        "is only read if it has just a user name and a password (each line of it but the last must end in `\\`); set `sasl.username` and `sasl.password`, or use `KafkaConfig::token_provider`",
    ),
    ("sasl.client.callback.handler.class", JAVA_LOGIN),
    ("sasl.login.callback.handler.class", JAVA_LOGIN),
    ("sasl.login.class", JAVA_LOGIN),
    ("sasl.oauthbearer.jwt.retriever.class", JAVA_LOGIN),
    (
        "sasl.oauthbearer.assertion.template.file",
        "is Java's name; set `sasl.oauthbearer.assertion.jwt.template.file`",
    ),
    ("ssl.engine.factory.class", "names a Java class; set `ssl.ca.location` and the other PEM files"),
    ("ssl.keystore.certificate.chain", "is Java's name; set `ssl.certificate.pem`"),
    ("ssl.keystore.key", "is Java's name; set `ssl.key.pem`"),
    ("ssl.truststore.certificates", "is Java's name; set `ssl.ca.pem`"),
    ("ssl.truststore.location", "is for Java; export the certificates as PEM and set `ssl.ca.location`"),
    ("bootstrap.controllers", "is for Kafka's own admin tools; set `bootstrap.servers`"),
    (
        "transactional.id",
        "is refused: each producer gets an id of its own; to say how those begin, set `transaction_id_prefix`",
    ),
    ("enabled_events", "is refused: sends and rebalances depend on the events that the library picks"),
    ("log.queue", "is refused: the library passes librdkafka's log to `tracing` itself"),
    ("enable.partition.eof", "is refused: the library tracks the end of each partition itself"),
];

/// Properties that may only have one value, and what any other would do.
const FIXED: &[(&str, &str, &str)] = &[
    ("enable.auto.commit", "false", "offsets would be committed for records that are not handled yet"),
    ("enable.auto.offset.store", "false", "offsets would be stored for records that are not handled yet"),
    ("delivery.report.only.error", "false", "a send that succeeds would never resolve"),
    ("transaction.two.phase.commit.enable", "false", "a transaction would wait for an outside coordinator"),
    ("queuing.strategy", "fifo", "records would be written out of order"),
    ("offset.store.method", "broker", "the rest of the group would not see the offsets"),
    (
        "partitioner.ignore.keys",
        "false",
        "one key would not stay on one partition; use `KafkaTemplate::with_partitioner`",
    ),
];

/// Returns `None` for an unknown property. An error completes a sentence that starts with the property's name.
///
/// `in_code` is false for files and variables, which are often shared with Java services.
pub(super) fn place(written: &str, value: &str, in_code: bool) -> Result<Option<Placement>, String> {
    let known = catalog::look_up(written);
    let name = known.map_or(written, |(name, _)| name);
    let is_named = |key: &str| name == key || (key.ends_with('.') && name.starts_with(key));

    if IGNORED.split_whitespace().any(is_named) || (name == "enable.auto.commit" && !in_code) {
        return Ok(Some(Placement::Ignored));
    }
    if let Some((_, reason)) = REFUSED.iter().find(|(key, _)| is_named(key)) {
        return if value.is_empty() { Ok(Some(Placement::Ignored)) } else { Err((*reason).to_owned()) };
    }
    if let Some((_, only, harm)) = FIXED.iter().find(|(key, ..)| is_named(key)) {
        let is_harmless = value.is_empty() || value.eq_ignore_ascii_case(only);
        return if is_harmless {
            Ok(Some(Placement::Ignored))
        } else {
            Err(format!("must be {only}, or {harm}"))
        };
    }
    if known.is_some() && !in_code {
        mistakes::check_filled_in(name, value)?;
    }
    let for_producer =
        |name, value: usize| Placement::Property { name, side: Side::Producer, value: value.to_string() };
    Ok(Some(match (name, known) {
        ("max.request.size", _) => for_producer("message.max.bytes", size(value)?),
        ("buffer.memory", _) => for_producer("queue.buffering.max.kbytes", size(value)?.div_ceil(1024)),
        ("fetch.max.wait.ms", _) => translate("fetch.wait.max.ms", Side::Consumer, value)?,
        (_, Some((name, side))) => translate(name, side, value)?,
        (_, None) => return Ok(None),
    }))
}

/// The keys of Java clients that a file may have, beyond librdkafka's.
pub(super) fn java_names<'a>() -> impl Iterator<Item = &'a str> {
    let translated = [
        "buffer.memory",
        "fetch.max.wait.ms",
        "max.request.size",
        "sasl.jaas.config",
        "ssl.truststore.location",
    ];
    IGNORED.split_whitespace().filter(|name| !name.ends_with('.')).chain(translated)
}

/// Checks the value of one of librdkafka's properties, and rewrites Java's forms of it.
fn translate(name: &'static str, side: Side, value: &str) -> Result<Placement, String> {
    let value = match name {
        "ssl.endpoint.identification.algorithm" if value.is_empty() => "none".to_owned(),
        _ if value.is_empty() => return Ok(Placement::Ignored),
        _ if value.contains("-----BEGIN") && !value.contains("-----END") => {
            return Err("is cut short; in a properties file, end each line of it with `\\n\\`".to_owned());
        }
        "sasl.mechanism" => value.to_ascii_uppercase(),
        "group.id" => return Ok(Placement::Option { name: "group", value: value.to_owned() }),
        "auto.offset.reset" => {
            return Ok(Placement::Option { name: "from", value: start(value)?.to_owned() });
        }
        "acks" if value.parse() == Ok(0) => {
            return Err("must be all or 1, or no broker would confirm a send".to_owned());
        }
        "enable.idempotence" => flag(value)?.to_string(),
        "group.protocol" => choice(value, &[("classic", "classic"), ("consumer", "consumer")])?.to_owned(),
        "bootstrap.servers" => servers(value)?,
        "partition.assignment.strategy" => assignors(value)?,
        _ => value.to_owned(),
    };
    Ok(Placement::Property { name, side, value })
}

fn start(value: &str) -> Result<&'static str, String> {
    match value.to_ascii_lowercase().as_str() {
        "earliest" | "smallest" | "beginning" => Ok("earliest"),
        "latest" | "largest" | "end" => Ok("latest"),
        _ => Err(format!("takes earliest or latest, not {value:?}")),
    }
}

/// librdkafka would skip a malformed address with a log line, and read a bad port as 0.
fn servers(value: &str) -> Result<String, String> {
    let addresses: Vec<&str> = items(value).flat_map(str::split_whitespace).collect();
    let is_address = |address: &str| {
        let address = address.split_once("://").map_or(address, |(_, rest)| rest);
        let (host, port) =
            address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "9092"));
        let is_legal = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
        host.chars().all(is_legal) && port.parse::<u16>().is_ok_and(|port| port > 0)
    };
    match addresses.iter().find(|address| !is_address(address)) {
        Some(wrong) => Err(format!("takes `host:port` addresses with commas between them, not {wrong:?}")),
        None if addresses.is_empty() => Err("has no address".to_owned()),
        None => Ok(addresses.join(",")),
    }
}

fn assignors(value: &str) -> Result<String, String> {
    const COOPERATIVE: &str = "cooperative-sticky";
    let mut names = Vec::new();
    for item in items(value) {
        names.push(match item.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(item) {
            "range" | "RangeAssignor" => "range",
            "roundrobin" | "RoundRobinAssignor" => "roundrobin",
            COOPERATIVE | "CooperativeStickyAssignor" => COOPERATIVE,
            _ => {
                return Err(format!(
                    "takes {COOPERATIVE}, range or roundrobin, or their Java classes, not {item:?}"
                ));
            }
        });
    }
    // Java rebalances eagerly if any of its assignors does. librdkafka refuses the mixture.
    if names.iter().any(|name| *name != COOPERATIVE) {
        names.retain(|name| *name != COOPERATIVE);
    }
    Ok(names.join(","))
}
