//! The APIs that list, describe and change settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};
use wire::text;

use super::produce;
use crate::run::Run;
use crate::side::Side;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A broker setting that can change at run time, and that no other script would notice.
const HARMLESS: &str = "log.cleaner.backoff.ms";

fn describe(kind: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

/// Writes down one setting once a broker reports this value for it.
fn expect(run: &mut Run, step: &str, broker: i32, (kind, name): (i8, &str), key: &str, value: &str) {
    let request = describe(kind, name, Some(&[key])).with_include_synonyms(true);
    run.ask_until(&format!("{step}: afterwards"), broker, &request, |reply| {
        reply.results[0].configs.iter().all(|config| config.value.as_deref() == Some(value))
    });
}

pub fn describe_configs(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[("cleanup.policy", "compact"), ("segment.ms", "60000")]);
    let of_topic = |keys| describe(TOPIC, &topic.name, keys);
    run.ask("every setting of a topic", 0, &of_topic(None));
    run.ask("with synonyms", 0, &of_topic(None).with_include_synonyms(true));
    run.ask("some settings, one unknown", 0, &of_topic(Some(&["segment.ms", "flush.ms", "no.such.setting"])));
    let counted = run.call(0, &of_topic(Some(&[]))).results.remove(0).configs;
    run.note("an empty list of settings means all", &(counted.len() > 10));
    run.ask("no such topic", 0, &describe(TOPIC, &run.missing_topic().name, None));
    run.ask("an illegal topic name", 0, &describe(TOPIC, "a b", None));

    let defaults = [
        "auto.create.topics.enable",
        "auto.leader.rebalance.enable",
        "delete.topic.enable",
        "group.consumer.heartbeat.interval.ms",
        "group.consumer.session.timeout.ms",
        "group.max.session.timeout.ms",
        "group.min.session.timeout.ms",
        "log.cleanup.policy",
        "log.retention.hours",
        "log.retention.ms",
        "log.segment.bytes",
        "message.max.bytes",
        "num.partitions",
        "offset.metadata.max.bytes",
        "offsets.retention.minutes",
        "replica.lag.time.max.ms",
        "socket.request.max.bytes",
        "unclean.leader.election.enable",
    ];
    run.ask("a broker's defaults", 0, &describe(BROKER, "0", Some(&defaults)).with_include_synonyms(true));
    run.ask("another broker", 0, &describe(BROKER, "1", Some(&defaults)));
    run.ask("not a broker id", 0, &describe(BROKER, "first", None));
    run.ask("the settings of all brokers", 0, &describe(BROKER, "", None));
    run.ask("an unknown kind of resource", 0, &describe(99, "x", None));
}

pub fn alter_configs(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[("segment.ms", "60000")]);
    let this = (TOPIC, topic.name.as_str());
    let alter = |(kind, name): (i8, &str), configs: &[(&str, Option<&str>)]| {
        let configs = configs.iter().map(|(key, value)| {
            whole::AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
        });
        let resource = whole::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(configs.collect());
        AlterConfigsRequest::default().with_resources(vec![resource])
    };
    run.ask("validate only", 0, &alter(this, &[("flush.ms", Some("7"))]).with_validate_only(true));
    run.ask("replace", 1, &alter(this, &[("retention.ms", Some("5000"))]));
    expect(run, "replace", 0, this, "retention.ms", "5000");
    run.ask(
        "the others are back at their defaults",
        0,
        &describe(TOPIC, &topic.name, Some(&["segment.ms", "flush.ms"])),
    );
    run.ask("unknown setting", 0, &alter(this, &[("no.such.setting", Some("1"))]));
    run.ask("not a number", 0, &alter(this, &[("retention.ms", Some("soon"))]));
    run.ask("null value", 0, &alter(this, &[("retention.ms", None)]));
    run.ask(
        "one setting twice",
        0,
        &alter(this, &[("retention.ms", Some("1")), ("retention.ms", Some("2"))]),
    );
    run.ask("no such topic", 0, &alter((TOPIC, &run.missing_topic().name), &[]));
    run.ask("an unknown kind of resource", 0, &alter((99, "x"), &[]));

    let broker = (BROKER, "1");
    run.ask("a broker", 1, &alter(broker, &[(HARMLESS, Some("14000"))]));
    expect(run, "a broker", 1, broker, HARMLESS, "14000");
    run.ask("a broker, through another", 0, &alter(broker, &[]));
    run.ask(
        "a setting that needs a restart",
        1,
        &alter(broker, &[("auto.create.topics.enable", Some("false"))]),
    );
    run.ask("clear a broker", 1, &alter(broker, &[]));
    expect(run, "clear a broker", 1, broker, HARMLESS, "15000");
}

fn change((kind, name): (i8, &str), changes: &[(i8, &str, Option<&str>)]) -> IncrementalAlterConfigsRequest {
    let configs = changes.iter().map(|(operation, key, value)| {
        incremental::AlterableConfig::default()
            .with_config_operation(*operation)
            .with_name(text(key))
            .with_value(value.map(text))
    });
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

pub fn incremental_alter_configs(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[("segment.ms", "60000")]);
    let this = (TOPIC, topic.name.as_str());
    run.ask("validate only", 0, &change(this, &[(SET, "flush.ms", Some("7"))]).with_validate_only(true));
    let steps = [
        ("set", (SET, "max.message.bytes", Some("70")), "70"),
        ("append", (APPEND, "cleanup.policy", Some("compact")), "delete,compact"),
        ("append again", (APPEND, "cleanup.policy", Some("compact")), "delete,compact"),
        ("subtract", (SUBTRACT, "cleanup.policy", Some("delete")), "compact"),
        ("delete", (DELETE, "cleanup.policy", None), "delete"),
    ];
    for (step, operation, value) in steps {
        run.ask(step, 1, &change(this, &[operation]));
        expect(run, step, 0, this, operation.1, value);
    }
    run.ask("the others are untouched", 0, &describe(TOPIC, &topic.name, Some(&["segment.ms", "flush.ms"])));
    run.ask("the new limit holds", 0, &produce::request(&topic, 0, produce::batch(&[0]).encode()));

    let odd = [
        ("delete one that is not set", (DELETE, "flush.ms", None)),
        ("unknown setting", (SET, "no.such.setting", Some("1"))),
        ("delete an unknown setting", (DELETE, "no.such.setting", None)),
        ("not a number", (SET, "retention.ms", Some("soon"))),
        ("out of range", (SET, "min.cleanable.dirty.ratio", Some("2"))),
        ("null value", (SET, "retention.ms", None)),
        ("append to a number", (APPEND, "retention.ms", Some("1"))),
        ("append what is not a choice", (APPEND, "cleanup.policy", Some("shred"))),
        ("unknown operation", (9, "retention.ms", Some("1"))),
    ];
    for (step, operation) in odd {
        run.ask(step, 0, &change(this, &[operation]));
    }
    run.ask(
        "one setting twice",
        0,
        &change(this, &[(SET, "flush.ms", Some("1")), (DELETE, "flush.ms", None)]),
    );
    run.ask("no such topic", 0, &change((TOPIC, &run.missing_topic().name), &[(SET, "flush.ms", Some("1"))]));
    run.ask("an unknown kind of resource", 0, &change((99, "x"), &[]));
    let mut twice = change(this, &[]);
    twice.resources.extend(change(this, &[]).resources);
    run.ask("one resource twice", 0, &twice);

    let broker = (BROKER, "2");
    run.ask("a broker", 2, &change(broker, &[(SET, HARMLESS, Some("14000"))]));
    expect(run, "a broker", 2, broker, HARMLESS, "14000");
    run.ask(
        "a setting that needs a restart",
        2,
        &change(broker, &[(SET, "auto.create.topics.enable", Some("false"))]),
    );
    run.ask("not a broker id", 2, &change((BROKER, "first"), &[(SET, HARMLESS, Some("1"))]));
    run.ask("all brokers", 2, &change((BROKER, ""), &[(SET, HARMLESS, Some("1"))]).with_validate_only(true));
    run.ask("clear a broker", 2, &change(broker, &[(DELETE, HARMLESS, None)]));
    expect(run, "clear a broker", 2, broker, HARMLESS, "15000");
    what_can_change(run);
}

/// Tries the default of each setting that broker-sim lets change, for one broker and for all.
fn what_can_change(run: &mut Run) {
    const FOR_KERBEROS: &str = "sasl.kerberos.min.time.before.relogin";
    let broker = (BROKER, "2");
    run.ask("a setting with no effect", 2, &change(broker, &[(SET, FOR_KERBEROS, Some("59000"))]));
    expect(run, "a setting with no effect", 2, broker, FOR_KERBEROS, "59000");
    run.ask("of the wrong type", 2, &change(broker, &[(SET, FOR_KERBEROS, Some("soon"))]));
    run.call(2, &change(broker, &[(DELETE, FOR_KERBEROS, None)]));
    expect(run, "cleared", 2, broker, FOR_KERBEROS, "60000");

    let ours = Side::broker_sim().client.broker(0).call(4, &describe(BROKER, "0", None));
    let ours = ours.expect("DescribeConfigs is served").results.remove(0).configs;
    for setting in ours.iter().filter(|setting| !setting.read_only) {
        let (name, Some(value)) = (setting.name.as_str(), setting.value.as_deref()) else { continue };
        run.ask(name, 0, &describe(BROKER, "0", Some(&[name])));
        for (whom, id) in [("one broker", "0"), ("all brokers", "")] {
            let request = change((BROKER, id), &[(SET, name, Some(value))]).with_validate_only(true);
            run.ask(&format!("{name} for {whom}"), 0, &request);
        }
    }
}

pub fn list_config_resources(run: &mut Run) {
    run.topic("plain", &[&[0]], &[]);
    let mut cases = vec![];
    if run.version == 0 {
        cases.push(("client metrics", vec![]));
    } else {
        cases.extend([
            ("topics and brokers", vec![TOPIC, BROKER]),
            ("groups", vec![GROUP]),
            ("an unknown kind", vec![99]),
        ]);
    }
    for (step, kinds) in cases {
        let mut reply = run.call(0, &ListConfigResourcesRequest::default().with_resource_types(kinds));
        reply
            .config_resources
            .retain(|resource| resource.resource_type != TOPIC || run.owns(&resource.resource_name));
        run.note(step, &reply);
    }
}
