//! Kafka's other broker settings, which broker-sim knows by name only.

use crate::config::definition::Support;

/// Settings that are refused, each with its reason, because ignoring them would change what clients see.
const REFUSED: &[(&str, &str)] = &[
    ("principal.builder.class", "which cannot run Java classes"),
    ("delegation.token.secret.key", "which has no delegation tokens"),
    ("alter.config.policy.class.name", "which cannot run Java classes"),
    ("create.topic.policy.class.name", "which cannot run Java classes"),
    ("client.quota.callback.class", "which cannot run Java classes"),
    ("max.connections.per.ip.overrides", "which has one limit for every address"),
    ("cordoned.log.dirs", "which uses every log folder"),
    ("max.connection.creation.rate", "which has no quotas"),
    ("quota.consumer.default", "which has no quotas"),
    ("quota.producer.default", "which has no quotas"),
    ("log.message.timestamp.difference.max.ms", "or in Kafka 4: use log.message.timestamp.before.max.ms"),
];

/// The prefixes of ignored settings, for features that broker-sim lacks: ZooKeeper, KRaft, JMX, tiered
/// storage, share and streams groups, and the Java libraries behind TLS and SASL.
const IGNORED_PREFIXES: &[&str] = &[
    "config.providers.",
    "controller.",
    "delegation.token.",
    "errors.deadletterqueue.",
    "group.share.",
    "group.streams.",
    "internal.metadata.",
    "kafka.metrics.",
    "metadata.",
    "metrics.",
    "password.encoder.",
    "remote.",
    "rlmm.config.",
    "rsm.config.",
    "sasl.",
    "share.",
    "ssl.",
    "zookeeper.",
];

const IGNORED: &str = "
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
    auto.include.jmx.reporter broker.heartbeat.interval.ms broker.id.generation.enable
    control.plane.listener.name controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
    delete.records.purgatory.purge.interval.requests early.start.listeners
    fetch.purgatory.purge.interval.requests group.coordinator.append.linger.ms
    group.coordinator.background.threads group.coordinator.threads initial.broker.registration.timeout.ms
    inter.broker.protocol.version leader.imbalance.per.broker.percentage log.dir.failure.timeout.ms
    log.flush.offset.checkpoint.interval.ms log.flush.start.offset.checkpoint.interval.ms
    log.initial.task.delay.ms log.message.downconversion.enable log.message.format.version
    max.incremental.fetch.session.cache.slots num.replica.alter.log.dirs.threads offsets.commit.required.acks
    offsets.load.buffer.size offsets.topic.compression.codec
    producer.purgatory.purge.interval.requests queued.max.request.bytes queued.max.requests quota.window.num
    quota.window.size.seconds replica.fetch.backoff.ms replica.fetch.min.bytes replica.fetch.wait.max.ms
    replica.high.watermark.checkpoint.interval.ms replica.socket.receive.buffer.bytes
    replica.socket.timeout.ms replication.quota.window.num replication.quota.window.size.seconds
    request.timeout.ms reserved.broker.max.id security.inter.broker.protocol security.providers
    server.max.startup.time.ms socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
    socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes telemetry.max.bytes
    transaction.state.log.load.buffer.size unclean.leader.election.interval.ms unstable.api.versions.enable
    unstable.feature.versions.enable
";

/// How broker-sim treats a broker setting that has no row in the table. Returns `None` if Kafka has no such
/// setting.
pub(in crate::config) fn support_of_other(name: &str) -> Option<Support> {
    if let Some((_, reason)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
        return Some(Support::DefaultOnly(reason));
    }
    let is_known = IGNORED_PREFIXES.iter().any(|family| name.starts_with(family))
        || IGNORED.split_whitespace().any(|known| known == name);
    is_known.then_some(Support::Ignored)
}
