//! The broker settings that broker-sim acts on or reports. The rest are in `dynamic_ignored` and `others`.

use super::*;
use crate::config::STANDARD_AUTHORIZER;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const PROTOCOL_MAP: &str = "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT";
/// `AclAuthorizer` is the ZooKeeper-era authorizer, which has the same rules.
const AUTHORIZERS: &[&str] = &[STANDARD_AUTHORIZER, "kafka.security.authorizer.AclAuthorizer", ""];
const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const MIGRATION_POLICIES: &[&str] = &["bidirectional", "upgrade", "downgrade", "disabled"];

#[rustfmt::skip]
pub(super) const SETTINGS: &[Definition] = &[
    // Identity, addresses and folders
    int("node.id", "-1").min(-1).or("broker.id"),
    int("broker.id", "-1").min(-1),
    unset("broker.rack", Kind::String),
    unset("listeners", Kind::List),
    unset("advertised.listeners", Kind::List),
    text("listener.security.protocol.map", PROTOCOL_MAP),
    unset("inter.broker.listener.name", Kind::String),
    unset("controller.listener.names", Kind::List),
    unset("process.roles", Kind::List).one_of(&["broker", "controller"]).ignored(),
    unset("log.dirs", Kind::List).or("log.dir"),
    unset("log.dir", Kind::List),

    // Connections and requests
    int("socket.request.max.bytes", "104857600").min(1),
    int("max.connections", INT_MAX).min(0).dynamic(),
    int("max.connections.per.ip", INT_MAX).min(0).dynamic(),
    long("connections.max.idle.ms", "600000"),
    int("fetch.max.bytes", "57671680").min(1024),
    int("max.request.partition.size.limit", "2000").min(1),

    // Topics
    flag("auto.create.topics.enable", true),
    flag("delete.topic.enable", true),
    int("num.partitions", "1").min(1),
    int("default.replication.factor", "1").min(1),

    // Replication and elections
    int("min.insync.replicas", "1").min(1).dynamic(),
    long("replica.lag.time.max.ms", "30000").min(1),
    int("replica.fetch.max.bytes", "1048576").min(0),
    int("replica.fetch.response.max.bytes", "10485760").min(0),
    unset("replica.selector.class", Kind::String).one_of(&[RACK_AWARE_SELECTOR]),
    int("broker.session.timeout.ms", "9000").min(1),
    flag("unclean.leader.election.enable", false).dynamic(),
    flag("auto.leader.rebalance.enable", true),
    long("leader.imbalance.check.interval.seconds", "300").min(1),
    flag("controlled.shutdown.enable", true),
    long("leader.replication.throttled.rate", LONG_MAX).min(0).dynamic().hidden().ignored(),
    long("follower.replication.throttled.rate", LONG_MAX).min(0).dynamic().hidden().ignored(),
    long("replica.alter.log.dirs.io.max.bytes.per.second", LONG_MAX).min(0).dynamic().hidden().ignored(),

    // Records
    int("message.max.bytes", "1048588").min(0).dynamic(),
    int("max.decompressed.message.bytes", "2147483639").dynamic().default_only(FIXED_DECOMPRESSION_LIMIT),
    text("compression.type", "producer").one_of(CODECS).dynamic(),
    int("compression.gzip.level", "-1").between(-1, 9).dynamic().ignored(),
    int("compression.lz4.level", "9").between(1, 17).dynamic().ignored(),
    int("compression.zstd.level", "3").between(-131_072, 22).dynamic().ignored(),
    text("log.message.timestamp.type", "CreateTime").one_of(TIMESTAMP_TYPES).dynamic(),
    long("log.message.timestamp.after.max.ms", "3600000").min(0).dynamic(),
    long("log.message.timestamp.before.max.ms", LONG_MAX).min(0).dynamic(),
    int("producer.id.expiration.ms", "86400000").min(1).dynamic(),
    int("producer.id.expiration.check.interval.ms", "600000").min(1).hidden(),

    // Segments and flushing
    int("log.segment.bytes", "1073741824").min(MIN_SEGMENT_BYTES).dynamic(),
    unset("log.roll.ms", Kind::Long).min(1).or_scaled("log.roll.hours", HOUR_MS).dynamic(),
    int("log.roll.hours", "168").min(1),
    unset("log.roll.jitter.ms", Kind::Long).min(0).or_scaled("log.roll.jitter.hours", HOUR_MS).dynamic().ignored(),
    int("log.roll.jitter.hours", "0").min(0).ignored(),
    int("log.index.interval.bytes", "4096").min(0).dynamic(),
    int("log.index.size.max.bytes", "10485760").min(4).dynamic(),
    long("log.flush.interval.messages", LONG_MAX).min(1).dynamic(),
    unset("log.flush.interval.ms", Kind::Long).min(0).or("log.flush.scheduler.interval.ms").dynamic(),
    long("log.flush.scheduler.interval.ms", LONG_MAX).min(0),
    flag("log.preallocate", false).dynamic().ignored(),
    long("log.segment.delete.delay.ms", "60000").min(0).dynamic().ignored(),

    // Retention and compaction
    list("log.cleanup.policy", "delete").one_of(CLEANUP_POLICIES).dynamic(),
    unset("log.retention.ms", Kind::Long).or_scaled("log.retention.minutes", MINUTE_MS).dynamic(),
    unset("log.retention.minutes", Kind::Int).or_scaled("log.retention.hours", 60),
    int("log.retention.hours", "168"),
    long("log.retention.bytes", "-1").dynamic(),
    long("log.retention.check.interval.ms", "300000").min(1),
    flag("log.cleaner.enable", true),
    long("log.cleaner.backoff.ms", "15000").min(0).dynamic(),
    long("log.cleaner.delete.retention.ms", "86400000").min(0).dynamic(),
    double("log.cleaner.min.cleanable.ratio", "0.5").ratio().dynamic(),
    long("log.cleaner.min.compaction.lag.ms", "0").min(0).dynamic(),
    long("log.cleaner.max.compaction.lag.ms", LONG_MAX).min(1).dynamic(),
    flag("remote.log.storage.system.enable", false).default_only(NO_TIERS),
    long("log.local.retention.bytes", "-2").min(-2).dynamic().ignored(),
    long("log.local.retention.ms", "-2").min(-2).dynamic().ignored(),
    long("log.remote.copy.lag.bytes", "-1").min(-1).dynamic().ignored(),
    long("log.remote.copy.lag.ms", "0").min(-1).dynamic().ignored(),

    // Classic groups
    int("group.initial.rebalance.delay.ms", "0").min(0),
    int("group.min.session.timeout.ms", "6000"),
    int("group.max.session.timeout.ms", "1800000"),
    int("group.max.size", INT_MAX).min(1),

    // Groups that use the consumer protocol
    list("group.coordinator.rebalance.protocols", "classic,consumer").one_of(&["classic", "consumer", "share", "streams"]),
    list("group.consumer.assignors", "uniform,range").one_of(&["uniform", "range"]),
    int("group.consumer.assignment.interval.ms", "1000").min(0).dynamic(),
    int("group.consumer.min.assignment.interval.ms", "0").min(0),
    int("group.consumer.max.assignment.interval.ms", "15000").min(0),
    int("group.consumer.heartbeat.interval.ms", "5000").min(1),
    int("group.consumer.min.heartbeat.interval.ms", "5000").min(1),
    int("group.consumer.max.heartbeat.interval.ms", "15000").min(1),
    int("group.consumer.session.timeout.ms", "45000").min(1),
    int("group.consumer.min.session.timeout.ms", "45000").min(1),
    int("group.consumer.max.session.timeout.ms", "60000").min(1),
    int("group.consumer.max.size", INT_MAX).min(1),
    int("group.consumer.regex.refresh.interval.ms", "600000").min(10_000).hidden(),
    text("group.consumer.migration.policy", "bidirectional").one_of_any_case(MIGRATION_POLICIES),

    // Offsets
    int("offset.metadata.max.bytes", "4096").min(0),
    int("offsets.commit.timeout.ms", "5000").min(1),
    int("offsets.retention.minutes", "10080").min(1),
    long("offsets.retention.check.interval.ms", "600000").min(1),
    int("offsets.topic.num.partitions", "3").min(1),
    short("offsets.topic.replication.factor", "1").min(1),
    int("offsets.topic.segment.bytes", "104857600").min(MIN_SEGMENT_BYTES),

    // Transactions
    int("transaction.max.timeout.ms", "900000").min(1),
    int("transactional.id.expiration.ms", "604800000").min(1),
    int("transaction.abort.timed.out.transaction.cleanup.interval.ms", "10000").min(1),
    int("transaction.remove.expired.transaction.cleanup.interval.ms", "3600000").min(1),
    flag("transaction.partition.verification.enable", true).dynamic(),
    flag("transaction.two.phase.commit.enable", false).default_only("which has no two-phase commit"),
    int("transaction.state.log.num.partitions", "3").min(1),
    short("transaction.state.log.replication.factor", "1").min(1),
    int("transaction.state.log.min.isr", "2").min(1),
    int("transaction.state.log.segment.bytes", "104857600").min(MIN_SEGMENT_BYTES),

    // TLS. `Settings::check_security` refuses the ignored ones if a TLS listener would depend on them.
    text("ssl.client.auth", "none").one_of(&["required", "requested", "none"]),
    list("ssl.enabled.protocols", "TLSv1.2,TLSv1.3"),
    text("ssl.keystore.type", "PEM"),
    unset("ssl.keystore.location", Kind::String),
    unset("ssl.keystore.key", Kind::Password),
    unset("ssl.keystore.certificate.chain", Kind::Password),
    text("ssl.truststore.type", "PEM"),
    unset("ssl.truststore.location", Kind::String),
    unset("ssl.truststore.certificates", Kind::Password),
    unset("ssl.key.password", Kind::Password).ignored(),
    unset("ssl.keystore.password", Kind::Password).ignored(),
    unset("ssl.truststore.password", Kind::Password).ignored(),
    list("ssl.cipher.suites", "").ignored(),
    text("ssl.principal.mapping.rules", "DEFAULT").ignored(),

    // SASL. `Settings::check_security` refuses the ignored ones if a SASL listener would depend on them.
    list("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"),
    unset("sasl.jaas.config", Kind::Password),
    int("sasl.server.max.receive.size", "524288").min(1),
    long("connections.max.reauth.ms", "0").min(0),
    int("connection.failed.authentication.delay.ms", "100").min(0),
    unset("sasl.server.callback.handler.class", Kind::String).ignored(),
    unset("sasl.oauthbearer.jwks.endpoint.url", Kind::String).ignored(),

    // Access control
    text("authorizer.class.name", "").one_of(AUTHORIZERS),
    text("super.users", "").hidden(),
    flag("allow.everyone.if.no.acl.found", false).hidden(),
];
