//! CreateTopics, DeleteTopics and CreatePartitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use uuid::Uuid;
use wire::text;

use super::{metadata, produce};
use crate::run::{Run, TIMEOUT_MS, ids, placed, topic_configs};

pub fn sized(name: &str, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

/// Only one step keeps the list of every setting, so that a difference in it is reported once.
fn create(run: &mut Run, step: &str, topics: Vec<CreatableTopic>, validate_only: bool) {
    let request = CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
    let mut reply = run.call(0, &request.with_validate_only(validate_only));
    for topic in &mut reply.topics {
        topic
            .configs
            .iter_mut()
            .for_each(|configs| configs.retain(|config| config.name == *"cleanup.policy"));
        if !topic.topic_id.is_nil() {
            run.alias(topic.topic_id, "<an id>");
        }
    }
    run.note(step, &reply);
}

pub fn create_topics(run: &mut Run) {
    let name = run.name("with_settings");
    let configs = topic_configs(&[("cleanup.policy", "compact,delete"), ("retention.ms", "1000")]);
    let request = CreateTopicsRequest::default().with_topics(vec![sized(&name, 3, 2).with_configs(configs)]);
    run.ask("with settings", 1, &request.with_timeout_ms(TIMEOUT_MS));
    run.await_topic(&name, 3);

    let [defaults, by_hand, new] = ["defaults", "by-hand", "new"].map(|stem| run.name(stem));
    create(run, "defaults", vec![sized(&defaults, -1, -1)], false);
    create(run, "placed by hand", vec![placed(&by_hand, &[&[2, 0], &[1, 2]])], false);
    run.await_topic(&by_hand, 2);
    run.ask("placed by hand: afterwards", 0, &metadata::request(&[&by_hand]));
    create(run, "validate only", vec![sized(&new, 2, 1)], true);
    create(run, "validate one that exists", vec![sized(&name, 1, 1)], true);
    run.note("validating creates nothing", &run.client().partition_count(&new));

    let with_config = |key, value| sized(&new, 1, 1).with_configs(topic_configs(&[(key, value)]));
    let mut null_value = with_config("retention.ms", "");
    null_value.configs[0].value = None;
    let [mut gap, mut repeated] = [(); 2].map(|()| placed(&new, &[&[0], &[1]]));
    gap.assignments[1].partition_index = 2;
    repeated.assignments[1].partition_index = 0;
    let refused = [
        ("exists", sized(&name, 1, 1)),
        ("differs only by dot and underscore", sized(&name.replace('_', "."), 1, 1)),
        ("empty name", sized("", 1, 1)),
        ("dots", sized("..", 1, 1)),
        ("a path", sized("../x", 1, 1)),
        ("not ASCII", sized("größe", 1, 1)),
        ("long name", sized(&"x".repeat(250), 1, 1)),
        ("the name of the metadata log", sized("__cluster_metadata", 1, 1)),
        ("no partitions", sized(&new, 0, 1)),
        ("negative partitions", sized(&new, -2, 1)),
        ("a million partitions", sized(&new, 1_000_000, 1)),
        ("no replicas", sized(&new, 1, 0)),
        ("negative replicas", sized(&new, 1, -2)),
        ("more replicas than brokers", sized(&new, 1, 4)),
        ("placed and counted", placed(&new, &[&[0]]).with_num_partitions(1)),
        ("placed with a replica count", placed(&new, &[&[0]]).with_replication_factor(1)),
        ("placed on no broker", placed(&new, &[&[]])),
        ("placed on an unknown broker", placed(&new, &[&[9]])),
        ("placed twice on a broker", placed(&new, &[&[0, 0]])),
        ("placed unevenly", placed(&new, &[&[0, 1], &[2]])),
        ("placed with a gap", gap),
        ("one partition placed twice", repeated),
        ("unknown setting", with_config("no.such.setting", "1")),
        ("not a number", with_config("retention.ms", "soon")),
        ("out of range", with_config("min.insync.replicas", "0")),
        ("small segments", with_config("segment.bytes", "1000")),
        ("not a choice", with_config("cleanup.policy", "shred")),
        ("null setting", null_value),
    ];
    for (step, topic) in refused {
        create(run, step, vec![topic], false);
    }
    create(run, "one name twice", vec![sized(&new, 1, 1), sized(&new, 2, 1)], false);
    create(run, "good and bad together", vec![sized(&new, 1, 1), sized("a b", 1, 1)], false);
    create(run, "no topics", vec![], false);
}

pub fn delete_topics(run: &mut Run) {
    let version = run.version;
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let named = |name: &str| DeleteTopicState::default().with_name(Some(text(name)));
    let by_name = |names: &[&str]| match version {
        ..6 => request.clone().with_topic_names(names.iter().map(|name| text(name)).collect()),
        _ => request.clone().with_topics(names.iter().map(|name| named(name)).collect()),
    };
    let topic = run.topic("plain", &[&[0, 1]], &[]);
    let missing = run.missing_topic();
    run.client().write_batch(&topic.name, 0, &produce::batch(&[0]));

    run.ask("one name twice", 0, &by_name(&[&topic.name, &topic.name]));
    run.ask("good and bad together", 1, &by_name(&[&topic.name, &missing.name, "a b"]));
    run.client().await_partitions(&topic.name, 0);
    run.ask("again", 0, &by_name(&[&topic.name]));
    run.ask("no topics", 0, &by_name(&[]));
    run.ask("a write to the deleted topic", 0, &produce::request(&topic, 0, produce::batch(&[0]).encode()));

    let reborn = run.topic("plain", &[&[0, 1]], &[]);
    run.note(
        "made again, it is new and empty",
        &(reborn.id != topic.id, run.client().end_offset(&reborn.name, 0)),
    );
    if version >= 6 {
        let with_id = |id| DeleteTopicState::default().with_name(None).with_topic_id(id);
        let cases = [
            ("neither name nor id", vec![with_id(Uuid::nil())]),
            ("both name and id", vec![named(&reborn.name).with_topic_id(reborn.id)]),
            ("one id twice", vec![with_id(reborn.id), with_id(reborn.id)]),
            ("once by name and once by id", vec![named(&reborn.name), with_id(reborn.id)]),
            ("no such id", vec![with_id(missing.id)]),
            ("by id", vec![with_id(reborn.id)]),
        ];
        for (step, topics) in cases {
            run.ask(step, 0, &request.clone().with_topics(topics));
        }
    }
}

pub fn create_partitions(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1]], &[]);
    let grow = |name: &str, count, replicas: Option<&[&[i32]]>| {
        let assignment =
            |brokers: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(ids(brokers));
        let assignments = replicas.map(|replicas| replicas.iter().map(assignment).collect());
        let topic = CreatePartitionsTopic::default()
            .with_name(text(name))
            .with_count(count)
            .with_assignments(assignments);
        CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
    };
    let name = &topic.name;
    run.ask("validate only", 0, &grow(name, 9, None).with_validate_only(true));
    run.ask("placed by hand", 1, &grow(name, 3, Some(&[&[2, 0], &[1, 2]])));
    run.await_topic(name, 3);
    run.ask("afterwards", 0, &metadata::request(&[name]));
    run.ask("the same count", 0, &grow(name, 3, None));
    run.ask("fewer", 0, &grow(name, 2, None));
    run.ask("negative", 0, &grow(name, -1, None));
    run.ask("too few placed", 0, &grow(name, 5, Some(&[&[0, 1]])));
    run.ask("another replica count", 0, &grow(name, 4, Some(&[&[0]])));
    run.ask("on an unknown broker", 0, &grow(name, 4, Some(&[&[0, 9]])));
    run.ask("twice on a broker", 0, &grow(name, 4, Some(&[&[0, 0]])));
    run.ask("no such topic", 0, &grow(&run.missing_topic().name, 2, None));
    let mut twice = grow(name, 4, None);
    twice.topics.extend(grow(name, 5, None).topics);
    run.ask("one name twice", 0, &twice);
    run.ask("placed by the cluster", 0, &grow(name, 4, None));
    run.await_topic(name, 4);
    let replicas = run.client().describe_topic(name).map(|topic| topic.partitions[3].replica_nodes.len());
    run.note("its replica count", &replicas);
}
