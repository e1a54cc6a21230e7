//! Metadata and DescribeTopicPartitions.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, MetadataRequest};
use wire::text;

use crate::run::Run;

pub fn request(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

pub fn metadata(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1], &[2, 1], &[1, 0]], &[]);
    run.ask("one topic", 0, &request(&[&topic.name]));
    run.ask("one topic twice", 2, &request(&[&topic.name, &topic.name]));
    run.ask("illegal names", 0, &request(&["a b", "..", "", "../x", &"x".repeat(250)]));

    let no_list = if run.version == 0 { Some(vec![]) } else { None };
    let mut all = run.call(0, &MetadataRequest::default().with_topics(no_list));
    all.topics.retain(|topic| topic.name.as_ref().is_some_and(|name| run.owns(name)));
    run.note("all topics", &all);
    if run.version >= 1 {
        run.ask("no topics", 0, &request(&[]));
    }

    let created = run.name("created");
    run.ask("a topic that asking creates", 0, &request(&[&created]));
    run.await_topic(&created, 1);
    let replicas = run.client().describe_topic(&created).map(|topic| topic.partitions[0].replica_nodes.len());
    run.note("its replica count", &replicas);

    run.group("any");
    let internal = run.call(0, &request(&["__consumer_offsets"])).topics.remove(0);
    run.note(
        "the offsets topic",
        &(internal.error_code, internal.is_internal, internal.partitions[0].replica_nodes.len()),
    );

    let missing = run.missing_topic();
    if run.version >= 4 {
        run.ask("no such topic", 0, &request(&[&missing.name, "a b"]).with_allow_auto_topic_creation(false));
    }
    if run.version >= 8 {
        let request = request(&[&topic.name, &missing.name])
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(run.version <= 10);
        run.ask("authorized operations", 0, &request);
    }
    if run.version >= 10 {
        for (step, id) in [("by id", topic.id), ("no such id", missing.id)] {
            let by_id = MetadataRequestTopic::default().with_topic_id(id).with_name(None);
            run.ask(step, 0, &MetadataRequest::default().with_topics(Some(vec![by_id])));
        }
    }
}

pub fn describe_request(names: &[&str]) -> DescribeTopicPartitionsRequest {
    let topics = names.iter().map(|name| TopicRequest::default().with_name(text(name)));
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
}

pub fn describe_topic_partitions(run: &mut Run) {
    let first = run.topic("first", &[&[0, 1], &[2, 1], &[1, 0]], &[]);
    let second = run.topic("second", &[&[1], &[0]], &[]);
    let both = || describe_request(&[&second.name, &first.name]);
    let from = |name: &str, partition| {
        Some(Cursor::default().with_topic_name(text(name)).with_partition_index(partition))
    };

    let topics = run.ask("two topics", 0, &both()).topics;
    run.note("their order", &topics.into_iter().map(|topic| topic.name).collect::<Vec<_>>());
    run.ask("no such topic", 0, &describe_request(&[&run.missing_topic().name, "a b"]));
    for limit in [0, 2, 3, 4, 5] {
        run.ask(&format!("at most {limit} partitions"), 0, &both().with_response_partition_limit(limit));
    }
    run.ask("from a cursor", 0, &both().with_cursor(from(&first.name, 2)));
    run.ask("from a cursor in the second topic", 0, &both().with_cursor(from(&second.name, 1)));
    run.ask("a cursor past the last partition", 0, &both().with_cursor(from(&first.name, 9)));
    run.ask("a negative cursor", 0, &both().with_cursor(from(&first.name, -1)));
    run.ask("a cursor in a topic not asked for", 0, &both().with_cursor(from("other", 0)));
    let mut all = run.call(0, &describe_request(&[]).with_cursor(from(&first.name, 1)));
    all.topics.retain(|topic| topic.name.as_ref().is_some_and(|name| **name == *first.name));
    run.note("all topics from a cursor", &all.topics);
}
