//! Drives a group coordinator through its shard, with a log in memory and a clock in a field.

mod classic;
mod consumer;
mod migration;
mod offsets;
mod transactions;

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Assigned;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as Owned;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use uuid::Uuid;

use super::admin::GroupDescription;
use super::*;
use crate::config::{ConfigResource, Overrides, Settings};
use crate::shard::{Catalog, Completion, Env, PartitionWriter, RequestId, Shard, TopicMetadata, Wait, Write};
use crate::strings::text;

const GROUP: &str = "lottery";
const TOPIC: &str = "invoices";
const TOPIC_ID: Uuid = Uuid::from_u128(1);
const SESSION_MS: i64 = 10_000;
const REBALANCE_MS: i64 = 30_000;
const WRITE_TIMEOUT_MS: i64 = 5_000;
const DAY_MS: i64 = 86_400_000;

/// Kafka's defaults, but with no pause between two target assignments.
fn config() -> GroupConfig {
    GroupConfig::new(&Settings::of(&[("group.consumer.assignment.interval.ms", "0")]))
}

impl Catalog for BTreeMap<&'static str, TopicMetadata> {
    fn topic_metadata(&self, name: &str) -> Option<TopicMetadata> {
        self.get(name).copied()
    }

    fn name_of(&self, id: Uuid) -> Option<&str> {
        self.iter().find(|(_, topic_metadata)| topic_metadata.id == id).map(|(name, _)| *name)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.keys().copied())
    }

    fn overrides(&self, _resource: &ConfigResource) -> Option<&Overrides> {
        None
    }
}

#[derive(Default)]
struct MemoryLog {
    /// Each record or marker, on its own.
    records: Vec<Write>,
    api_error: Option<ResponseError>,
}

impl PartitionWriter for MemoryLog {
    fn append(&mut self, write: Write, _now: i64) -> Result<i64, ResponseError> {
        self.api_error.map_or(Ok(()), Err)?;
        match write {
            Write::Records { records, transaction } => self.records.extend(
                records.into_iter().map(|record| Write::Records { records: vec![record], transaction }),
            ),
            marker => self.records.push(marker),
        }
        Ok(self.records.len() as i64)
    }
}

struct Rig {
    config: GroupConfig,
    shard: Shard<GroupCoordinator>,
    topics: BTreeMap<&'static str, TopicMetadata>,
    log: MemoryLog,
    now: i64,
    replicating: bool,
    outcomes: BTreeMap<RequestId, Completion<GroupReply>>,
}

impl Rig {
    fn new() -> Self {
        Self::with(config())
    }

    fn with(config: GroupConfig) -> Self {
        let topics = BTreeMap::from([(TOPIC, TopicMetadata { id: TOPIC_ID, partitions: 4 })]);
        let (mut log, now) = (MemoryLog::default(), 1_000_000);
        let machine = GroupCoordinator::new(config.clone(), 0);
        let shard =
            Shard::new(machine, 0, WRITE_TIMEOUT_MS, &mut Env { now, catalog: &topics, writer: &mut log });
        Rig { config, shard, topics, log, now, replicating: true, outcomes: BTreeMap::new() }
    }

    fn drive<R>(&mut self, event: impl FnOnce(&mut Shard<GroupCoordinator>, &mut Env<'_>) -> R) -> R {
        let result =
            event(&mut self.shard, &mut Env { now: self.now, catalog: &self.topics, writer: &mut self.log });
        if self.replicating {
            self.shard.advance_high_watermark(self.log.records.len() as i64);
        }
        self.outcomes.extend(self.shard.take_finished());
        result
    }

    /// Replaces the coordinator with one that is loaded from the compacted log.
    fn fail_over(&mut self) {
        let records = &mut self.log.records;
        let mut latest = BTreeMap::new();
        for (at, write) in records.iter().enumerate() {
            if let Write::Records { records, transaction: None } = write {
                latest.insert(records[0].key.clone(), at);
            }
        }
        let mut machine = GroupCoordinator::new(self.config.clone(), records.len() as u64);
        for (at, write) in records.iter().cloned().enumerate() {
            match write {
                Write::Records { records, .. } if latest.get(&records[0].key) > Some(&at) => {}
                Write::Records { mut records, transaction } => {
                    machine.replay(records.remove(0), transaction.map(|producer| producer.id)).unwrap()
                }
                Write::Marker(marker) => machine.replay_marker(marker),
            }
        }
        let end_offset = records.len() as i64;
        self.drive(|shard, env| *shard = Shard::new(machine, end_offset, WRITE_TIMEOUT_MS, env));
        self.outcomes.clear();
    }

    fn wait(&mut self, ms: i64) {
        let until = self.now + ms;
        while self.shard.next_deadline() <= until {
            self.now = self.now.max(self.shard.next_deadline());
            self.drive(Shard::on_timer);
        }
        self.now = until;
    }

    fn set_topic(&mut self, name: &'static str, id: u128, partitions: i32) {
        self.topics.insert(name, TopicMetadata { id: Uuid::from_u128(id), partitions });
        self.drive(Shard::topics_changed);
    }

    /// Runs a request that must end at once.
    fn call<R>(&mut self, decide: impl FnOnce(&mut GroupCoordinator, &mut GroupStep<'_>) -> R) -> R {
        let (request_id, result) =
            self.drive(|shard, env| shard.submit(env, Wait::Written, |m, step, _| decide(m, step)));
        assert!(matches!(self.outcomes.remove(&request_id), Some(Ok(None))));
        result
    }

    fn summary(&mut self) -> Option<GroupDescription> {
        self.drive(|shard, env| shard.submit(env, Wait::Loaded, |m, step, _| m.summary(step.catalog, GROUP)))
            .1
    }

    fn state(&mut self) -> (GroupProtocol, GroupState, usize) {
        let summary = self.summary().unwrap();
        (summary.protocol, summary.state, summary.members.len())
    }

    fn send_join(&mut self, request: &JoinGroupRequest, version: i16) -> RequestId {
        let client = &ClientInfo { id: "client".into(), host: "/127.0.0.1".into() };
        let join = |m: &mut GroupCoordinator, step: &mut GroupStep<'_>, request_id| {
            m.join(step, &Join { request, version, client, request_id });
        };
        self.drive(|shard, env| shard.submit(env, Wait::Parked, join)).0
    }

    fn joined(&mut self, request_id: RequestId) -> JoinGroupResponse {
        match self.outcomes.remove(&request_id) {
            Some(Ok(Some(GroupReply::Join(response)))) => response,
            other => panic!("expected a reply to the join, not {other:?}"),
        }
    }

    /// Joins at the last version that needs no member id.
    fn join(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let request_id = self.send_join(request, 3);
        self.joined(request_id)
    }

    fn send_sync(
        &mut self,
        member: &JoinGroupResponse,
        shares: &[(&JoinGroupResponse, &[i32])],
    ) -> RequestId {
        let shares = shares.iter().map(|(member, indexes)| {
            let topic = Assigned::default().with_topic(text(TOPIC)).with_partitions(indexes.to_vec());
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(embedded::encode_assignment(vec![topic], &[]))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id)
            .with_assignments(shares.collect());
        self.drive(|shard, env| {
            shard.submit(env, Wait::Parked, |m, step, request_id| m.sync(step, &request, request_id))
        })
        .0
    }

    fn synced(&mut self, request_id: RequestId) -> Result<Vec<i32>, ResponseError> {
        let Some(GroupReply::Sync(response)) =
            self.outcomes.remove(&request_id).expect("the sync is still parked")?
        else {
            panic!("expected a reply to the sync");
        };
        ResponseError::try_from_code(response.error_code).map_or(Ok(()), Err)?;
        let topics = embedded::assignment(&response.assignment).unwrap().assigned_partitions;
        Ok(topics.into_iter().flat_map(|topic| topic.partitions).collect())
    }

    fn sync(
        &mut self,
        member: &JoinGroupResponse,
        shares: &[(&JoinGroupResponse, &[i32])],
    ) -> Result<Vec<i32>, ResponseError> {
        let request_id = self.send_sync(member, shares);
        self.synced(request_id)
    }

    /// A stable classic group whose one member has every partition.
    fn lone_member(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let member = self.join(request);
        self.sync(&member, &[(&member, &[0, 1, 2, 3])]).unwrap();
        member
    }

    fn heartbeat(&mut self, member: &JoinGroupResponse) -> Result<(), ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id);
        self.call(|m, step| m.heartbeat(step, &request))
    }

    fn leave(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<(), ResponseError> {
        self.call(|m, step| m.leave(step, GROUP, &[MemberRef { member_id, instance_id }]))[0]
    }

    fn commit(
        &mut self,
        member_id: &str,
        generation: i32,
        partition: i32,
        offset: i64,
    ) -> Result<(), ResponseError> {
        let request = commit_request(partition, offset)
            .with_member_id(text(member_id))
            .with_generation_id_or_member_epoch(generation);
        self.call(|m, step| m.commit(step, &request, 9))?[0]
    }

    fn offsets(&mut self) -> Vec<(i32, i64)> {
        let offsets = self.summary().into_iter().flat_map(|summary| summary.offsets);
        offsets.map(|(_, index, committed)| (index, committed.offset)).collect()
    }

    /// One heartbeat of a client that takes on and gives up partitions as soon as it is told to.
    fn beat(&mut self, consumer: &mut Consumer) -> Result<(), ResponseError> {
        let response = self.call(|m, step| {
            m.consumer_heartbeat(step, &consumer.0, &ClientInfo::default(), &BTreeSet::new())
        })?;
        consumer.0.member_epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let topics = topics
                .map(|t| TopicPartitions::default().with_topic_id(t.topic_id).with_partitions(t.partitions));
            consumer.0.topic_partitions = Some(topics.collect());
        }
        Ok(())
    }
}

/// A member under the consumer protocol, as the heartbeat that it sends next.
#[derive(Clone)]
struct Consumer(ConsumerGroupHeartbeatRequest);

impl Consumer {
    fn new(member_id: &str) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP))
            .with_member_id(text(member_id))
            .with_rebalance_timeout_ms(REBALANCE_MS as i32)
            .with_subscribed_topic_names(Some(vec![text(TOPIC)]))
            .with_topic_partitions(Some(Vec::new()));
        Consumer(request)
    }

    fn owned(&self) -> Vec<i32> {
        self.0.topic_partitions.iter().flatten().flat_map(|topic| topic.partitions.clone()).collect()
    }
}

fn join_request(member_id: &str, protocols: &[&str], owned: &[i32]) -> JoinGroupRequest {
    let owned = Owned::default().with_topic(text(TOPIC)).with_partitions(owned.to_vec());
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text(TOPIC)]);
    let mut metadata = BytesMut::new();
    metadata.put_i16(1);
    subscription.with_owned_partitions(vec![owned]).encode(&mut metadata, 1).unwrap();
    let offer = JoinGroupRequestProtocol::default().with_metadata(metadata.freeze());
    JoinGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_member_id(text(member_id))
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocols.iter().map(|name| offer.clone().with_name(text(name))).collect())
}

fn newcomer() -> JoinGroupRequest {
    join_request("", &["range"], &[])
}

fn rejoin(member: &JoinGroupResponse, owned: &[i32]) -> JoinGroupRequest {
    join_request(&member.member_id, &["range"], owned)
}

fn commit_request(partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition =
        OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(vec![topic])
}
