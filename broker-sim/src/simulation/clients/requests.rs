//! The Kafka messages that clients send to the group coordinator.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Assigned;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    HeartbeatRequest, JoinGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use uuid::Uuid;

use super::REBALANCE_TIMEOUT_MS;
use crate::simulation::message::GroupRequest;
use crate::simulation::{GROUP, TOPIC, TOPIC_PARTITIONS};

const SESSION_TIMEOUT_MS: i32 = 1500;
const EMBEDDED_VERSION: i16 = 1;

/// How a member names itself.
#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    /// The generation, or the member epoch under the consumer protocol.
    pub generation: i32,
}

fn name<T: From<StrBytes>>(name: &'static str) -> T {
    StrBytes::from(name).into()
}

impl Credentials {
    /// The member is an eager one, so it owns nothing when it joins.
    pub fn join(&self) -> GroupRequest {
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![name(TOPIC)]);
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(name("roundrobin"))
            .with_metadata(embed(&subscription));
        let request = JoinGroupRequest::default()
            .with_group_id(name(GROUP))
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(name("consumer"))
            .with_protocols(vec![protocol]);
        GroupRequest::Join(request)
    }

    /// A leader assigns the partitions to `members` round-robin, starting with a different member in each
    /// generation.
    pub fn sync(&self, members: &[StrBytes]) -> GroupRequest {
        let shares = (0..).zip(members).map(|(member_index, member_id)| {
            let share = (0..TOPIC_PARTITIONS)
                .filter(|index| (index + self.generation) % members.len() as i32 == member_index);
            let topic = Assigned::default().with_topic(name(TOPIC)).with_partitions(share.collect());
            let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
            SyncGroupRequestAssignment::default()
                .with_member_id(member_id.clone())
                .with_assignment(embed(&assignment))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(name(GROUP))
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(shares.collect());
        GroupRequest::Sync(request)
    }

    pub fn heartbeat(&self) -> GroupRequest {
        let request = HeartbeatRequest::default()
            .with_group_id(name(GROUP))
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation);
        GroupRequest::Heartbeat(request)
    }

    pub fn consumer_heartbeat(&self, topic_id: Uuid, owned: Vec<i32>) -> GroupRequest {
        let owned = TopicPartitions::default().with_topic_id(topic_id).with_partitions(owned);
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(name(GROUP))
            .with_member_id(self.member_id.clone())
            .with_instance_id(self.instance_id.clone())
            .with_member_epoch(self.generation)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![name(TOPIC)]))
            .with_topic_partitions(Some(vec![owned]));
        GroupRequest::ConsumerHeartbeat(request)
    }

    pub fn commit(&self, partition: i32, offset: i64) -> GroupRequest {
        let request = commit(name(GROUP), partition, offset)
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        GroupRequest::Commit(request)
    }
}

/// A commit that names no member.
pub(super) fn commit(group: StrBytes, partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition =
        OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(name(TOPIC)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(group.into()).with_topics(vec![topic])
}

/// The partitions in a classic member's assignment.
pub(super) fn assigned(mut assignment: Bytes) -> Vec<i32> {
    let Ok(version) = assignment.try_get_i16() else { return Vec::new() };
    let assignment =
        ConsumerProtocolAssignment::decode(&mut assignment, version).expect("an assignment decodes");
    assignment.assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(EMBEDDED_VERSION);
    message.encode(&mut bytes, EMBEDDED_VERSION).expect("an embedded message encodes");
    bytes.freeze()
}
