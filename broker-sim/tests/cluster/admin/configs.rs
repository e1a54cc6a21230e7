//! Describing and changing settings while the cluster runs.

use broker_sim::Cluster;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::{
    AlterConfigsRequest, ConsumerGroupHeartbeatRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest, ListConfigResourcesRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};
use wire::{Client, Connection, Record, text};

use super::start;

type Resource = (i8, &'static str);

const ORDERS: Resource = (2, "orders");
const CLUSTER: Resource = (4, "");
const BROKER_1: Resource = (4, "1");
const BILLING: Resource = (32, "billing");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn describe(broker: &mut Connection, (kind, name): Resource) -> Vec<DescribeConfigsResourceResult> {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true);
    let result = broker.call(4, &request).unwrap().results.remove(0);
    assert_eq!(result.error_code, 0);
    result.configs
}

/// The value and the number of its source.
fn value(broker: &mut Connection, resource: Resource, name: &str) -> (String, i8) {
    let entry = describe(broker, resource).into_iter().find(|entry| entry.name.as_str() == name).unwrap();
    (entry.value.unwrap().to_string(), entry.config_source)
}

fn alter(
    broker: &mut Connection,
    (kind, name): Resource,
    changes: &[(i8, &str, &str)],
) -> Option<ResponseError> {
    let configs = changes.iter().map(|&(operation, name, value)| {
        incremental::AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    let resource =
        incremental::AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(configs.collect())]);
    ResponseError::try_from_code(broker.call(1, &request).unwrap().responses[0].error_code)
}

#[test]
fn a_value_comes_from_the_nearest_level_that_sets_it() {
    let cluster = Cluster::builder()
        .brokers(2)
        .topic("orders", 1, 1)
        .config("log.retention.hours", "1")
        .start()
        .unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    let broker = &mut client.broker(1);
    assert_eq!(value(broker, ORDERS, "segment.ms"), ("604800000".into(), 5));
    // Kafka does not give the source of a value that is set in another unit.
    assert_eq!(value(broker, ORDERS, "retention.ms"), ("3600000".into(), 5));

    for (resource, name, ms, source) in [
        (CLUSTER, "log.retention.ms", "30", 3),
        (BROKER_1, "log.retention.ms", "20", 2),
        (ORDERS, "retention.ms", "10", 1),
    ] {
        assert_eq!(alter(broker, resource, &[(SET, name, ms)]), None);
        assert_eq!(value(broker, ORDERS, "retention.ms"), (ms.into(), source));
    }
    let entry =
        describe(broker, ORDERS).into_iter().find(|entry| entry.name.as_str() == "retention.ms").unwrap();
    let synonyms: Vec<_> = entry.synonyms.iter().map(|synonym| synonym.value.as_deref().unwrap()).collect();
    assert_eq!(synonyms, ["10", "20", "30", "1", "168"]);
    let cluster_wide = describe(broker, CLUSTER).into_iter().map(|entry| entry.name.to_string());
    assert_eq!(cluster_wide.collect::<Vec<_>>(), ["min.insync.replicas", "log.retention.ms"]);

    assert_eq!(alter(broker, ORDERS, &[(DELETE, "retention.ms", "")]), None);
    assert_eq!(value(broker, ORDERS, "retention.ms"), ("20".into(), 2));
    assert_eq!(value(&mut client.broker(0), ORDERS, "retention.ms"), ("30".into(), 3));
}

#[test]
fn a_change_takes_effect_at_once_and_outlives_the_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let stamp_of_next_record = |client: &Client| {
        client.write("orders", 0, [Record::new("a").with_timestamp(1000)]);
        client.read("orders").pop().unwrap().timestamp
    };
    let cluster = Cluster::builder().data_dir(folder.path()).topic("orders", 1, 1).start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    assert_eq!(alter(&mut client.any_broker(), ORDERS, &[(SET, "retention.ms", "-1")]), None);
    assert_eq!(stamp_of_next_record(&client), 1000);
    assert_eq!(
        alter(&mut client.any_broker(), CLUSTER, &[(SET, "log.message.timestamp.type", "LogAppendTime")]),
        None
    );
    assert!(stamp_of_next_record(&client) > 1000);
    drop(cluster);

    let cluster = Cluster::builder().data_dir(folder.path()).start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    assert!(stamp_of_next_record(&client) > 1000);
    assert_eq!(client.topic_config("orders")["retention.ms"], "-1");
}

#[test]
fn a_list_is_edited_from_the_value_that_it_inherits() {
    let (_cluster, client) = start(1);
    client.create_topic("orders", 1, 1, &[]);
    let broker = &mut client.any_broker();
    for (operation, item, list) in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "delete", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
    ] {
        assert_eq!(alter(broker, ORDERS, &[(operation, "cleanup.policy", item)]), None);
        assert_eq!(value(broker, ORDERS, "cleanup.policy").0, list);
    }
    assert_eq!(alter(broker, ORDERS, &[(APPEND, "retention.ms", "1")]), Some(InvalidConfig));
}

#[test]
fn a_refused_change_leaves_every_setting_as_it_was() {
    let (_cluster, client) = start(2);
    client.create_topic("orders", 1, 1, &[]);
    let broker = &mut client.broker(0);
    let before = describe(broker, ORDERS);
    let good = (SET, "retention.ms", "5");
    assert_eq!(alter(broker, ORDERS, &[good, (SET, "segment.ms", "soon")]), Some(InvalidConfig));
    assert_eq!(alter(broker, ORDERS, &[good, (SET, "remote.storage.enable", "true")]), Some(InvalidConfig));
    assert_eq!(alter(broker, ORDERS, &[good, good]), Some(InvalidRequest));
    assert_eq!(alter(broker, (2, "nothing"), &[good]), Some(UnknownTopicOrPartition));
    assert_eq!(alter(broker, BROKER_1, &[(SET, "log.retention.ms", "5")]), Some(InvalidRequest));
    assert_eq!(alter(broker, CLUSTER, &[(SET, "num.partitions", "5")]), Some(InvalidRequest));
    assert_eq!(describe(broker, ORDERS), before);
}

#[test]
fn a_setting_with_no_effect_can_change_where_kafka_lets_it() {
    const RELOGIN: &str = "sasl.kerberos.min.time.before.relogin";
    let (_cluster, client) = start(2);
    let broker = &mut client.broker(1);
    assert_eq!(alter(broker, BROKER_1, &[(SET, RELOGIN, "5")]), None);
    assert_eq!(alter(broker, BROKER_1, &[(SET, RELOGIN, "soon")]), Some(InvalidRequest));
    assert_eq!(alter(broker, CLUSTER, &[(SET, RELOGIN, "6")]), Some(InvalidRequest));
    assert_eq!(value(broker, BROKER_1, RELOGIN), ("5".into(), 2));
    assert_eq!(alter(broker, CLUSTER, &[(SET, "remote.fetch.max.wait.ms", "6")]), None);
    assert_eq!(alter(broker, BROKER_1, &[(SET, "queued.max.requests", "6")]), Some(InvalidRequest));
}

#[test]
fn a_running_coordinator_obeys_a_new_assignment_interval() {
    const INTERVAL: &str = "group.consumer.assignment.interval.ms";
    let builder = Cluster::builder().topic("orders", 1, 1).config(INTERVAL, "600000");
    let cluster = builder.config("group.consumer.max.assignment.interval.ms", "600000").start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    client.describe_group("billing");
    let broker = &mut client.any_broker();
    let epoch_on_joining = |broker: &mut Connection, member: &str| {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text("billing"))
            .with_member_id(text(member))
            .with_rebalance_timeout_ms(600_000)
            .with_subscribed_topic_names(Some(vec![text("orders")]))
            .with_topic_partitions(Some(vec![]));
        broker.call(1, &request).unwrap().member_epoch
    };
    assert_eq!([epoch_on_joining(broker, "a"), epoch_on_joining(broker, "b")], [2, 2]);
    assert_eq!(alter(broker, CLUSTER, &[(SET, INTERVAL, "0")]), None);
    assert_eq!(epoch_on_joining(broker, "c"), 4);
}

#[test]
fn the_older_call_replaces_all_settings() {
    let (_cluster, client) = start(1);
    client.create_topic("orders", 1, 1, &[("retention.ms", "5000")]);
    let config =
        whole::AlterableConfig::default().with_name(text("segment.ms")).with_value(Some(text("7000")));
    let resource =
        whole::AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("orders"));
    let request = AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    for (validate_only, expected) in [(true, ["5000", "604800000"]), (false, ["604800000", "7000"])] {
        let reply = client.any_broker().call(0, &request.clone().with_validate_only(validate_only)).unwrap();
        assert_eq!(reply.responses[0].error_code, 0);
        let config = client.topic_config("orders");
        assert_eq!([&config["retention.ms"], &config["segment.ms"]], expected);
    }
}

#[test]
fn a_group_is_listed_while_it_has_settings() {
    let (_cluster, client) = start(1);
    client.create_topic("orders", 1, 1, &[]);
    let listed = || {
        let reply = client.any_broker().call(1, &ListConfigResourcesRequest::default()).unwrap();
        reply.config_resources.iter().map(|resource| resource.resource_name.to_string()).collect::<Vec<_>>()
    };
    let broker = &mut client.any_broker();
    assert_eq!(alter(broker, BILLING, &[(SET, "consumer.session.timeout.ms", "50000")]), None);
    assert_eq!(value(broker, BILLING, "consumer.session.timeout.ms"), ("50000".into(), 8));
    assert_eq!(listed(), ["billing", "0", "orders"]);
    assert_eq!(alter(broker, BILLING, &[(DELETE, "consumer.session.timeout.ms", "")]), None);
    assert_eq!(listed(), ["0", "orders"]);
}
