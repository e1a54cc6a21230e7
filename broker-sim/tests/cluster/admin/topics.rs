//! Creating, growing, describing and deleting topics.

use broker_sim::Cluster;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeClusterRequest,
    DescribeTopicPartitionsRequest,
};
use wire::{Client, text};

use super::start;

fn topic(name: &str, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

fn assigned(name: &str, partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignments = partitions.iter().map(|&(index, replicas)| {
        let replicas = replicas.iter().map(|&id| id.into());
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(replicas.collect())
    });
    topic(name, -1, -1).with_assignments(assignments.collect())
}

fn create(client: &Client, topics: Vec<CreatableTopic>) -> Vec<Option<ResponseError>> {
    let reply = client.any_broker().call(7, &CreateTopicsRequest::default().with_topics(topics)).unwrap();
    reply.topics.iter().map(|topic| ResponseError::try_from_code(topic.error_code)).collect()
}

#[test]
fn a_topic_is_created_and_deleted_at_every_version() {
    let (_cluster, client) = start(3);
    for (create_version, delete_version) in (2..=7).zip(1..=6) {
        let request = CreateTopicsRequest::default().with_topics(vec![topic("again", 2, -1)]);
        let created = client.any_broker().call(create_version, &request).unwrap().topics.remove(0);
        assert_eq!(created.error_code, 0);
        if create_version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (2, 3));
            assert!(created.configs.unwrap().iter().any(|config| config.name.as_str() == "retention.ms"));
        }
        assert_eq!(client.end_offset("again", 1), 0, "nothing is left of the topic before");
        client.write("again", 1, ["a"]);

        let request = match delete_version {
            6 => DeleteTopicsRequest::default().with_topics(vec![
                DeleteTopicState::default().with_name(None).with_topic_id(created.topic_id),
            ]),
            _ => DeleteTopicsRequest::default().with_topic_names(vec![text("again")]),
        };
        let deleted = client.any_broker().call(delete_version, &request).unwrap().responses.remove(0);
        assert_eq!((deleted.error_code, deleted.name), (0, Some(text("again"))));
        assert!(client.describe_topic("again").is_none());
    }
}

#[test]
fn each_topic_of_a_request_fails_for_its_own_reason() {
    let (cluster, client) = start(2);
    let setting = |name, value: Option<&str>| {
        vec![CreatableTopicConfig::default().with_name(text(name)).with_value(value.map(text))]
    };
    let (topics, expected): (Vec<_>, Vec<_>) = [
        (topic("fine", 1, 2), None),
        (assigned("placed", &[(1, &[0]), (0, &[1])]), None),
        (topic("../outside", 1, 1), Some(InvalidTopicException)),
        (topic("empty", 0, 1), Some(InvalidPartitions)),
        (topic("wide", 1, 3), Some(InvalidReplicationFactor)),
        (topic("misspelt", 1, 1).with_configs(setting("retention.msec", Some("1"))), Some(InvalidConfig)),
        (topic("null", 1, 1).with_configs(setting("retention.ms", None)), Some(InvalidConfig)),
        (assigned("gap", &[(0, &[0]), (2, &[1])]), Some(InvalidReplicaAssignment)),
        (assigned("stranger", &[(0, &[7])]), Some(InvalidReplicaAssignment)),
        (assigned("both", &[(0, &[0])]).with_num_partitions(1), Some(InvalidRequest)),
    ]
    .into_iter()
    .unzip();
    assert_eq!(create(&client, topics), expected);
    assert_eq!(create(&client, vec![topic("fine", 1, 1)]), [Some(TopicAlreadyExists)]);
    assert_eq!(create(&client, vec![topic("twice", 1, 1), topic("twice", 2, 1)]), [Some(InvalidRequest)]);
    assert_eq!(create(&client, vec![topic("huge", i32::MAX, 1)]), [Some(PolicyViolation)]);

    let dry_run =
        CreateTopicsRequest::default().with_topics(vec![topic("dry", 1, 1)]).with_validate_only(true);
    assert_eq!(client.any_broker().call(7, &dry_run).unwrap().topics[0].error_code, 0);
    assert_eq!(cluster.topics().iter().map(|topic| &topic.name).collect::<Vec<_>>(), ["fine", "placed"]);
    assert_eq!(cluster.partition("placed", 0).unwrap().replicas, [1]);
}

#[test]
fn deletion_can_be_turned_off() {
    let cluster =
        Cluster::builder().topic("kept", 1, 1).config("delete.topic.enable", "false").start().unwrap();
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("kept")]);
    let reply = Client::new(cluster.bootstrap_servers()).any_broker().call(5, &request).unwrap();
    assert_eq!(reply.responses[0].error_code, TopicDeletionDisabled.code());
    assert!(cluster.topic("kept").is_ok());
}

#[test]
fn a_topic_only_grows() {
    let (_cluster, client) = start(2);
    client.create_topic("orders", 1, 2, &[]);
    let grow = |version, name, count| {
        let topic =
            CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
        let reply =
            client.any_broker().call(version, &CreatePartitionsRequest::default().with_topics(vec![topic]));
        ResponseError::try_from_code(reply.unwrap().results[0].error_code)
    };
    for version in 0..=3 {
        let count = i32::from(version) + 2;
        assert_eq!(grow(version, "orders", count), None);
        client.write("orders", count - 1, ["a"]);
    }
    assert_eq!(grow(3, "orders", 5), Some(InvalidPartitions));
    assert_eq!(grow(3, "orders", i32::MAX), Some(PolicyViolation));
    assert_eq!(grow(3, "nothing", 2), Some(UnknownTopicOrPartition));
    assert_eq!(client.partition_count("orders"), 5);
}

#[test]
fn pages_of_any_size_list_each_partition_once() {
    let cluster = Cluster::builder().topic("b", 2, 1).topic("a", 3, 1).topic("c", 1, 1).start().unwrap();
    let mut broker = Client::new(cluster.bootstrap_servers()).any_broker();
    for size in 1..=7 {
        let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(size);
        let mut listed = Vec::new();
        loop {
            let (page, before) = (broker.call(0, &request).unwrap(), listed.len());
            for topic in page.topics {
                let name = topic.name.unwrap();
                listed.extend(
                    topic
                        .partitions
                        .iter()
                        .map(|partition| format!("{}{}", name.0, partition.partition_index)),
                );
            }
            assert!(listed.len() - before <= size as usize);
            let Some(next) = page.next_cursor else { break };
            request.cursor = Some(
                Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index),
            );
        }
        assert_eq!(listed, ["a0", "a1", "a2", "b0", "b1", "c0"]);
    }
}

#[test]
fn a_dead_broker_is_listed_only_on_request() {
    let (cluster, client) = start(3);
    cluster.kill(1).unwrap();
    let brokers = |version, with_fenced| {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced);
        let reply = client.broker(0).call(version, &request).unwrap();
        reply.brokers.iter().map(|broker| (broker.broker_id.0, broker.is_fenced)).collect::<Vec<_>>()
    };
    assert_eq!(brokers(0, false), [(0, false), (2, false)]);
    assert_eq!(brokers(2, true), [(0, false), (1, true), (2, false)]);
}
