//! Broker settings that Kafka lets clients change at run time, and that have no effect in broker-sim.
//!
//! They are checked, stored and reported, so that admin tools work.

use super::*;

const CACHED_BUFFER_BYTES: &str = "1048588";

#[rustfmt::skip]
pub(super) const SETTINGS: &[Definition] = &[
    // The JVM's threads, buffers and plug-ins
    int("background.threads", "10").min(1),
    int("log.cleaner.threads", "1").min(0),
    int("num.io.threads", "8").min(1),
    int("num.network.threads", "3").min(1),
    int("num.recovery.threads.per.data.dir", "2").min(1),
    int("num.replica.fetchers", "1").min(1),
    long("log.cleaner.dedupe.buffer.size", "134217728"),
    double("log.cleaner.io.buffer.load.factor", "0.9"),
    int("log.cleaner.io.buffer.size", "524288").min(0),
    double("log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308"),
    int("group.coordinator.cached.buffer.max.bytes", CACHED_BUFFER_BYTES).min(524_288),
    flag("group.consumer.assignor.offload.enable", true).hidden(),
    list("config.providers", ""),
    list("metric.reporters", "org.apache.kafka.common.metrics.JmxReporter"),

    // Share and streams groups
    int("group.share.assignment.interval.ms", "1000").min(0),
    flag("group.share.assignor.offload.enable", true).hidden(),
    int("group.streams.assignment.interval.ms", "1000").min(0),
    flag("group.streams.assignor.offload.enable", true).hidden(),
    int("share.coordinator.cached.buffer.max.bytes", CACHED_BUFFER_BYTES).min(524_288),
    flag("errors.deadletterqueue.auto.create.topics.enable", false),
    text("errors.deadletterqueue.topic.name.prefix", "dlq."),

    // Tiered storage
    flag("follower.fetch.last.tiered.offset.enable", false),
    int("remote.fetch.max.wait.ms", "500").min(1),
    long("remote.list.offsets.request.timeout.ms", "30000").min(1),
    long("remote.log.index.file.cache.total.size.bytes", "1073741824").min(1),
    int("remote.log.manager.copier.thread.pool.size", "10").min(1),
    long("remote.log.manager.copy.max.bytes.per.second", LONG_MAX).min(1),
    int("remote.log.manager.expiration.thread.pool.size", "10").min(1),
    long("remote.log.manager.fetch.max.bytes.per.second", LONG_MAX).min(1),
    int("remote.log.manager.follower.thread.pool.size", "2").min(1),
    int("remote.log.reader.threads", "10").min(1),

    // Kerberos, the brokers' own logins, and Java's TLS library
    text("sasl.kerberos.kinit.cmd", "/usr/bin/kinit").per_broker(),
    long("sasl.kerberos.min.time.before.relogin", "60000").per_broker(),
    list("sasl.kerberos.principal.to.local.rules", "DEFAULT").per_broker(),
    unset("sasl.kerberos.service.name", Kind::String).per_broker(),
    double("sasl.kerberos.ticket.renew.jitter", "0.05").per_broker(),
    double("sasl.kerberos.ticket.renew.window.factor", "0.8").per_broker(),
    short("sasl.login.refresh.buffer.seconds", "300").per_broker(),
    short("sasl.login.refresh.min.period.seconds", "60").per_broker(),
    double("sasl.login.refresh.window.factor", "0.8").per_broker(),
    double("sasl.login.refresh.window.jitter", "0.05").per_broker(),
    text("sasl.mechanism.inter.broker.protocol", "GSSAPI").per_broker(),
    text("ssl.endpoint.identification.algorithm", "https").per_broker(),
    text("ssl.keymanager.algorithm", "SunX509").per_broker(),
    text("ssl.protocol", "TLSv1.3").per_broker(),
    unset("ssl.provider", Kind::String).per_broker(),
    unset("ssl.secure.random.implementation", Kind::String).per_broker(),
    text("ssl.trustmanager.algorithm", "PKIX").per_broker(),
];
