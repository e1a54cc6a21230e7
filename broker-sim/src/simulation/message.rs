//! What the actors say to each other.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
};

use kafka_protocol::protocol::StrBytes;

use super::Part;
use super::checker::Sighting;
use super::node::{Entry, Stamp};
use crate::batch::Marker;
use crate::controller::Metadata;
use crate::group::MarkerGuard;
use crate::replica::{EpochEnd, FetchAnswer, FollowerFetch, IsrProposal};
use crate::shard::{NEVER, Producer};
use crate::txn::Init;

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
    Propose(Part, IsrProposal),
    Refused(Part, IsrProposal),
    Fetch(Part, FollowerFetch),
    Fetched(Part, FollowerFetch, Result<(FetchAnswer, Vec<Entry>), ResponseError>),
    Request(Call, Part, Request),
    Response(Call, Result<Response, ResponseError>),
}

/// One attempt at a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Call {
    pub caller: Address,
    /// The partition of a broker that is asking.
    pub asker: Option<Part>,
    pub serial: u64,
    /// When the caller gives up and closes the connection, with whatever is still in it.
    pub deadline: i64,
}

impl Call {
    pub const UNANSWERED: Call = Call { caller: Address::Operator, asker: None, serial: 0, deadline: NEVER };
}

pub(super) enum Request {
    Produce { value: u64, stamp: Stamp, acks_all: bool, transactional_id: Option<String> },
    Read { leader_epoch: i32, offset: i64, last_epoch: Option<i32> },
    Group(Box<GroupRequest>),
    Transaction(String, TxnRequest),
    CommitInTransaction { id: String, producer: Producer, request: Box<OffsetCommitRequest> },
    Mark(Marker),
}

pub(super) enum TxnRequest {
    Init(Init),
    Add(Producer, Vec<Part>),
    Verify(Producer, Part),
    End { producer: Producer, commit: bool },
}

pub(super) enum GroupRequest {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Commit(OffsetCommitRequest),
    CommitInTransaction {
        request: OffsetCommitRequest,
        producer: Producer,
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
pub(super) enum Response {
    Done,
    Written(Sighting),
    /// `next` is where to read on, with the leader epoch of what lies before that.
    Records {
        records: Vec<Sighting>,
        next: Option<(i64, i32)>,
    },
    Initialised(Producer),
    Diverged(EpochEnd),
    Joined(Box<JoinGroupResponse>),
    Synced(Box<SyncGroupResponse>),
    ConsumerHeartbeat(Box<ConsumerGroupHeartbeatResponse>),
    /// `record` holds the commit in `__consumer_offsets`.
    Committed {
        leader_epoch: i32,
        record: Sighting,
    },
    Offsets {
        leader_epoch: i32,
        offsets: Vec<(i32, i64)>,
    },
}
