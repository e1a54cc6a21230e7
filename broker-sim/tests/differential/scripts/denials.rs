//! What each API answers a client that lacks a right, and which right lets it through.
//!
//! These scripts cross every API, so they borrow the versions of CreateAcls: at its oldest, each request goes at
//! its own oldest. `alice` gets rights on the names of a run. `bob` never has any.

use std::sync::OnceLock;

use kafka_protocol::messages::*;
use wire::text;

use super::acls::{self, DENY, DESCRIBE, GROUP, READ, TOPIC, TRANSACTIONAL_ID, WRITE, allow, grant};
use super::{classic_groups, commits, consumer_groups, fetch, log_offsets, metadata, produce};
use crate::run::{Group, Run, Scripted, TIMEOUT_MS, Topic, placed};
use crate::side::Versions;

const ALL: i8 = 2;
const CREATE: i8 = 5;
const DELETE: i8 = 6;
const ALTER: i8 = 7;
const DESCRIBE_CONFIGS: i8 = 10;
const ALTER_CONFIGS: i8 = 11;

const TRANSACTIONAL_BATCH: i16 = 1 << 4;

/// Sends requests to one broker, and names each step after the rights in force and the API.
struct Trial<'r, 'a> {
    run: &'r mut Run<'a>,
    rights: String,
    broker: i32,
}

impl Trial<'_, '_> {
    fn ask<R: Scripted>(&mut self, detail: &str, request: &R) {
        let api = ApiKey::try_from(R::KEY).expect("a request has a key");
        self.run.ask(&format!("{}: {api:?} {detail}", self.rights), self.broker, request);
    }

    fn is_from<R: Scripted>(&self, version: i16) -> bool {
        self.run.version_of::<R>() >= version
    }

    fn settings(&mut self, kind: i8, name: &str, key: &str, value: &str) {
        let described = describe_configs_request::DescribeConfigsResource::default().with_resource_type(kind);
        let described =
            described.with_resource_name(text(name)).with_configuration_keys(Some(vec![text(key)]));
        self.ask("", &DescribeConfigsRequest::default().with_resources(vec![described]));
        let whole = alter_configs_request::AlterConfigsResource::default().with_resource_type(kind);
        let request =
            AlterConfigsRequest::default().with_resources(vec![whole.with_resource_name(text(name))]);
        self.ask("", &request.with_validate_only(true));
        let change = incremental_alter_configs_request::AlterableConfig::default().with_name(text(key));
        let changed = incremental_alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(vec![change.with_value(Some(text(value)))]);
        self.ask(
            "",
            &IncrementalAlterConfigsRequest::default().with_resources(vec![changed]).with_validate_only(true),
        );
    }

    fn find_coordinator(&mut self, key_type: i8, key: &str) {
        let request = FindCoordinatorRequest::default().with_key_type(key_type);
        if self.is_from::<FindCoordinatorRequest>(4) {
            self.ask("", &request.with_coordinator_keys(vec![text(key)]));
        } else if key_type == 0 {
            self.ask("", &request.with_key(text(key)));
        }
    }
}

fn log_in(run: &mut Run, user: &'static str) {
    static OLDEST: OnceLock<Versions> = OnceLock::new();
    if run.version == *run.served[&(ApiKey::CreateAcls as i16)].start() {
        let oldest = run.served.iter().map(|(&key, versions)| (key, *versions.start()..=*versions.start()));
        run.served = OLDEST.get_or_init(|| oldest.collect());
    }
    run.log_in(Some(user));
}

pub fn denials_on_topics(run: &mut Run) {
    let operations = [DESCRIBE, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE_CONFIGS, ALTER_CONFIGS];
    let (mut cases, mut acls) = (Vec::new(), Vec::new());
    for operation in [0].into_iter().chain(operations) {
        let (topic, new) =
            (run.topic(&format!("old{operation}"), &[&[0]], &[]), run.name(&format!("new{operation}")));
        if operation != 0 {
            acls.extend([&topic.name, &new].map(|name| allow("alice", operation, TOPIC, name)));
        }
        cases.push((format!("operation {operation}"), topic, new));
    }
    let (topic, new) = (run.topic("denied", &[&[0]], &[]), run.name("unborn"));
    for name in [&topic.name, &new] {
        acls.extend([
            allow("alice", ALL, TOPIC, name),
            allow("*", DESCRIBE, TOPIC, name).with_permission_type(DENY),
        ]);
    }
    cases.push(("all but describe".to_owned(), topic, new));
    grant(run, acls);
    log_in(run, "alice");

    let listed = run.call(0, &metadata::describe_request(&[])).topics;
    let listed = listed.into_iter().filter_map(|topic| topic.name).filter(|name| run.owns(name));
    run.note("listed in pages", &listed.collect::<Vec<_>>());
    let everything = if run.version_of::<MetadataRequest>() == 0 { Some(vec![]) } else { None };
    let listed = run.call(0, &MetadataRequest::default().with_topics(everything)).topics;
    let mut listed: Vec<_> =
        listed.into_iter().filter_map(|topic| topic.name).filter(|name| run.owns(name)).collect();
    listed.sort();
    run.note("listed", &listed);
    for (rights, topic, new) in cases {
        use_topic(&mut Trial { run, rights, broker: 0 }, &topic, &new);
    }
}

fn use_topic(trial: &mut Trial, topic: &Topic, new: &str) {
    let name = || text::<TopicName>(&topic.name);
    let with_operations = trial.is_from::<MetadataRequest>(8);
    trial.ask(
        "",
        &metadata::request(&[&topic.name])
            .with_allow_auto_topic_creation(true)
            .with_include_topic_authorized_operations(with_operations),
    );
    if trial.is_from::<MetadataRequest>(12) {
        let by_id = metadata_request::MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
        trial.ask("by id", &MetadataRequest::default().with_topics(Some(vec![by_id])));
    }
    trial.ask("", &metadata::describe_request(&[&topic.name, new]));
    trial.ask("", &produce::request(topic, 0, produce::batch(&[0]).encode()));
    fetch::ask(trial.run, &format!("{}: Fetch", trial.rights), 0, &fetch::request(topic, &[(0, 0)]));
    trial.ask("", &log_offsets::list_request(topic, 0, -2));
    trial.ask("", &log_offsets::epoch_request(topic, 0, 9));
    let producers =
        describe_producers_request::TopicRequest::default().with_name(name()).with_partition_indexes(vec![0]);
    trial.ask("", &DescribeProducersRequest::default().with_topics(vec![producers]));
    trial.settings(2, &topic.name, "retention.ms", "1000");

    let grown = create_partitions_request::CreatePartitionsTopic::default().with_name(name()).with_count(2);
    trial.ask(
        "",
        &CreatePartitionsRequest::default()
            .with_topics(vec![grown.with_assignments(None)])
            .with_validate_only(true)
            .with_timeout_ms(TIMEOUT_MS),
    );
    let trimmed = delete_records_request::DeleteRecordsTopic::default()
        .with_name(name())
        .with_partitions(vec![Default::default()]);
    trial.ask("", &DeleteRecordsRequest::default().with_topics(vec![trimmed]).with_timeout_ms(TIMEOUT_MS));
    let create =
        CreateTopicsRequest::default().with_topics(vec![placed(new, &[&[0]])]).with_validate_only(true);
    let mut created = trial.run.call(0, &create.with_timeout_ms(TIMEOUT_MS));
    created.topics[0].topic_id = Default::default();
    trial.run.note(&format!("{}: CreateTopics", trial.rights), &created);

    let delete = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    if trial.is_from::<DeleteTopicsRequest>(6) {
        let state = delete_topics_request::DeleteTopicState::default;
        trial.ask("missing", &delete.clone().with_topics(vec![state().with_name(Some(text(new)))]));
        trial.ask("by id", &delete.with_topics(vec![state().with_name(None).with_topic_id(topic.id)]));
    } else {
        trial.ask("", &delete.with_topic_names(vec![name(), text(new)]));
    }
    trial.ask("auto-creation", &metadata::request(&[new]).with_allow_auto_topic_creation(true));
}

pub fn denials_on_groups(run: &mut Run) {
    let (open, closed) = (run.topic("open", &[&[0]], &[]), run.topic("closed", &[&[0]], &[]));
    let (mut cases, mut acls) = (Vec::new(), Vec::new());
    for operation in [0, DESCRIBE, READ, DELETE, DESCRIBE_CONFIGS] {
        let group = run.group(&format!("group{operation}"));
        for topic in [&open, &closed] {
            run.client().commit(&group.name, &topic.name, 0, 0, "");
        }
        acls.extend((operation != 0).then(|| allow("alice", operation, GROUP, &group.name)));
        cases.push((operation, group));
    }
    acls.push(allow("alice", READ, TOPIC, &open.name));
    grant(run, acls);
    log_in(run, "alice");

    let listed = (0..3).flat_map(|broker| run.call(broker, &ListGroupsRequest::default()).groups);
    let mut listed: Vec<_> = listed.map(|group| group.group_id).collect();
    listed.retain(|id| run.owns(id));
    listed.sort();
    run.note("listed", &listed);
    for (operation, group) in cases {
        let trial = &mut Trial { run, rights: format!("operation {operation}"), broker: group.coordinator };
        if operation == 0 {
            trial.find_coordinator(0, &group.name);
        }
        use_group(trial, &group, &open, &closed);
    }
}

fn use_group(trial: &mut Trial, group: &Group, open: &Topic, closed: &Topic) {
    let (id, stranger) = (|| text::<GroupId>(&group.name), classic_groups::stranger());
    // Those that get through fail for another reason, and so leave the group as it is.
    trial.ask("", &classic_groups::join_request(group, &open.name).with_session_timeout_ms(1));
    trial.ask(
        "",
        &SyncGroupRequest::default()
            .with_group_id(id())
            .with_member_id(stranger.id.clone())
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(Some(text("range"))),
    );
    trial.ask("", &HeartbeatRequest::default().with_group_id(id()).with_member_id(stranger.id.clone()));
    let leave = classic_groups::leave_request(trial.run, group, &stranger.id);
    trial.ask("", &leave);
    trial.ask(
        "",
        &consumer_groups::beat(group, "member", 0)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_topic_partitions(Some(vec![]))
            .with_subscribed_topic_names(Some(vec![text(&closed.name)])),
    );

    let with_operations = trial.is_from::<DescribeGroupsRequest>(3);
    trial.ask(
        "",
        &DescribeGroupsRequest::default()
            .with_groups(vec![id()])
            .with_include_authorized_operations(with_operations),
    );
    trial.ask("", &ConsumerGroupDescribeRequest::default().with_group_ids(vec![id()]));
    trial.settings(32, &group.name, "consumer.session.timeout.ms", "50000");
    if trial.is_from::<OffsetFetchRequest>(2) {
        let all = commits::fetch(trial.run, &group.name, None);
        trial.ask("all", &all);
    }
    for (detail, topic) in [("open", open), ("closed", closed)] {
        trial.ask(detail, &commits::commit(group, topic, &[(0, 1, Some(""))]));
        let fetch = commits::fetch(trial.run, &group.name, Some((topic, &[0])));
        trial.ask(detail, &fetch);
        let deleted = offset_delete_request::OffsetDeleteRequestTopic::default().with_name(text(&topic.name));
        let deleted = deleted.with_partitions(vec![Default::default()]);
        trial.ask(detail, &OffsetDeleteRequest::default().with_group_id(id()).with_topics(vec![deleted]));
    }
    trial.ask("", &DeleteGroupsRequest::default().with_groups_names(vec![id()]));
}

pub fn denials_on_transactions(run: &mut Run) {
    let (topic, closed, open) =
        (run.topic("closed", &[&[0]], &[]), run.group("closed-group"), run.group("open-group"));
    let (theirs, hers) = (run.name("theirs"), run.name("hers"));
    grant(run, vec![allow("alice", WRITE, TRANSACTIONAL_ID, &hers), allow("alice", READ, GROUP, &open.name)]);
    log_in(run, "alice");

    for (rights, id) in [("nothing", &theirs), ("the id alone", &hers)] {
        let trial = &mut Trial { run, rights: rights.to_owned(), broker: 0 };
        let partitions =
            add_partitions_to_txn_request::AddPartitionsToTxnTopic::default().with_name(text(&topic.name));
        let partitions = vec![partitions.with_partitions(vec![0])];
        let request = AddPartitionsToTxnRequest::default();
        let request = if trial.is_from::<AddPartitionsToTxnRequest>(4) {
            let one = add_partitions_to_txn_request::AddPartitionsToTxnTransaction::default()
                .with_topics(partitions);
            request.with_transactions(vec![one.with_transactional_id(text(id))])
        } else {
            request.with_v3_and_below_transactional_id(text(id)).with_v3_and_below_topics(partitions)
        };
        trial.ask("", &request);
        trial.ask(
            "",
            &AddOffsetsToTxnRequest::default()
                .with_transactional_id(text(id))
                .with_group_id(text(&closed.name)),
        );
        for (detail, group) in [("closed", &closed), ("open", &open)] {
            let offsets = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default()
                .with_name(text(&topic.name));
            let request = TxnOffsetCommitRequest::default()
                .with_transactional_id(text(id))
                .with_group_id(text(&group.name));
            trial.ask(detail, &request.with_topics(vec![offsets.with_partitions(vec![Default::default()])]));
        }
        let mut batch = produce::batch(&[0]).with_producer(1, 0, 0);
        batch.flags |= TRANSACTIONAL_BATCH;
        trial.ask("", &produce::request(&topic, 0, batch.encode()).with_transactional_id(Some(text(id))));
    }
    let trial = &mut Trial { run, rights: "nothing".to_owned(), broker: 0 };
    trial.find_coordinator(1, &theirs);
    trial.ask(
        "",
        &InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&theirs)))
            .with_transaction_timeout_ms(TIMEOUT_MS),
    );
    trial.ask("", &EndTxnRequest::default().with_transactional_id(text(&theirs)));
    trial.ask("", &DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&theirs)]));
}

pub fn denials_on_the_cluster(run: &mut Run) {
    let (topic, user) = (run.topic("plain", &[&[0]], &[]), run.name("user"));
    let name = || text::<TopicName>(&topic.name);
    log_in(run, "bob");
    let trial = &mut Trial { run, rights: "nothing".to_owned(), broker: 0 };

    trial.ask("", &CreateAclsRequest::default().with_creations(vec![allow(&user, READ, TOPIC, &topic.name)]));
    trial.ask("", &acls::filter(&user));
    trial.ask("", &acls::deletion(&[acls::filter(&user)]));
    trial.ask("", &acls::credentials_of(&[&user]));
    trial.ask(
        "",
        &AlterUserScramCredentialsRequest::default().with_upsertions(vec![acls::upsertion(&user, 1, 4096)]),
    );
    trial.settings(4, "0", "log.cleaner.backoff.ms", "1000");
    trial.ask("", &ListConfigResourcesRequest::default());
    trial.ask("", &DescribeClusterRequest::default().with_include_cluster_authorized_operations(true));
    trial.ask("", &DescribeLogDirsRequest::default().with_topics(None));
    trial.ask("", &ListGroupsRequest::default());
    trial.ask("", &ListTransactionsRequest::default());
    trial.ask("", &InitProducerIdRequest::default().with_transactional_id(None));

    let elected =
        elect_leaders_request::TopicPartitions::default().with_topic(name()).with_partitions(vec![0]);
    trial.ask("", &ElectLeadersRequest::default().with_topic_partitions(Some(vec![elected])));
    let moved = alter_partition_reassignments_request::ReassignableTopic::default().with_name(name());
    trial.ask(
        "",
        &AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![moved.with_partitions(vec![Default::default()])]),
    );
    trial.ask("", &ListPartitionReassignmentsRequest::default().with_topics(None));
    let marked = write_txn_markers_request::WritableTxnMarkerTopic::default()
        .with_name(name())
        .with_partition_indexes(vec![0]);
    let marker = write_txn_markers_request::WritableTxnMarker::default().with_topics(vec![marked]);
    trial.ask("", &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
}
