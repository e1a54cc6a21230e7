//! What the actors say to each other.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
};

use kafka_protocol::protocol::StrBytes;

use super::SimPartitionId;
use super::checker::ObservedRecord;
use super::node::{ProducerFields, SimEntry};
use crate::batch::Marker;
use crate::controller::Metadata;
use crate::group::MarkerGuard;
use crate::replica::{EpochEnd, FetchAnswer, FollowerFetch, IsrProposal};
use crate::shard::{NEVER, ProducerIdAndEpoch};
use crate::txn::InitProducer;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Address {
    Controller,
    Broker(i32),
    Client(usize),
    /// Sends requests and ignores the responses.
    Operator,
}

/// The controller's metadata, and how many changes it holds.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub version: usize,
    pub metadata: Arc<Metadata>,
}

pub(super) enum Message {
    Heartbeat { broker_epoch: i64, known_version: usize },
    Metadata(Snapshot),
    Propose(SimPartitionId, IsrProposal),
    Refused(SimPartitionId, IsrProposal),
    Fetch(SimPartitionId, FollowerFetch),
    Fetched(SimPartitionId, FollowerFetch, Result<(FetchAnswer, Vec<SimEntry>), ResponseError>),
    Request(SimCall, SimPartitionId, SimRequest),
    Response(SimCall, Result<SimResponse, ResponseError>),
}

/// One attempt at a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SimCall {
    pub caller: Address,
    /// If a broker sent the request, the partition on whose behalf it did.
    pub asker: Option<SimPartitionId>,
    pub serial: u64,
    /// When the caller times out and closes the connection. A request that is still in transit is then lost.
    pub deadline: i64,
}

impl SimCall {
    pub const UNANSWERED: SimCall =
        SimCall { caller: Address::Operator, asker: None, serial: 0, deadline: NEVER };
}

pub(super) enum SimRequest {
    Produce { value: u64, stamp: ProducerFields, acks_all: bool, transactional_id: Option<String> },
    Read { leader_epoch: i32, offset: i64, last_epoch: Option<i32> },
    Group(Box<GroupRequest>),
    Transaction(String, TxnRequest),
    CommitInTransaction { id: String, producer: ProducerIdAndEpoch, request: Box<OffsetCommitRequest> },
    Mark(Marker),
}

pub(super) enum TxnRequest {
    Init(InitProducer),
    Add(ProducerIdAndEpoch, Vec<SimPartitionId>),
    Verify(ProducerIdAndEpoch, SimPartitionId),
    End { producer: ProducerIdAndEpoch, commit: bool },
}

pub(super) enum GroupRequest {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Commit(OffsetCommitRequest),
    CommitInTransaction {
        request: OffsetCommitRequest,
        producer: ProducerIdAndEpoch,
        guard: MarkerGuard,
    },
    Mark(Marker),
    FetchOffsets {
        group: StrBytes,
        stable: bool,
    },
    /// Removes one of the members, as `Cluster::evict_member` does.
    Evict {
        nth: usize,
    },
}

#[derive(Debug)]
pub(super) enum SimResponse {
    Done,
    Written(ObservedRecord),
    /// `next` is the offset to read next, with the leader epoch of the record before it.
    Records {
        records: Vec<ObservedRecord>,
        next: Option<(i64, i32)>,
    },
    Initialised(ProducerIdAndEpoch),
    Diverged(EpochEnd),
    Joined(Box<JoinGroupResponse>),
    Synced(Box<SyncGroupResponse>),
    ConsumerHeartbeat(Box<ConsumerGroupHeartbeatResponse>),
    /// `record` holds the commit in `__consumer_offsets`.
    Committed {
        leader_epoch: i32,
        record: ObservedRecord,
    },
    Offsets {
        leader_epoch: i32,
        offsets: Vec<(i32, i64)>,
    },
}
