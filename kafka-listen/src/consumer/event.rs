//! What a [`Member`](super::state::Member) hears, and what it asks for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use super::partition::Partition;
use super::topics::Topics;
use crate::admin::TopicId;
use crate::client::consumer::{ConsumerError, ConsumerEvent, Fetched, Offsets};
use crate::dispatch::assigned_partition::AssignedPartition;
use crate::error::Uncommitted;
use crate::health::ProblemKind;
use crate::policy::record_slice::RecordSlice;
use crate::policy::schedule::AssignmentId;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

pub(super) enum MemberEvent {
    /// The member has a new consumer.
    Connected,
    Consumer(ConsumerEvent),
    Fetched(TopicPartition, Vec<Fetched>),
    /// The answer to [`ClientAction::FetchOffsets`], which comes before any other event.
    Offsets(Vec<TopicPartition>, Result<Offsets, ConsumerError>),
    /// What the latest metadata refresh found.
    Topics(Arc<Topics>),
    Finished(RequestId, MemberResponse),
    /// `moved` gets the number of the partitions that this member will move. `pending` is dropped once they have.
    Seek {
        targets: BTreeMap<TopicPartition, Position>,
        moved: oneshot::Sender<usize>,
        pending: mpsc::Sender<()>,
    },
    /// `skipped` is told whether this member had the record, unsettled.
    Skip {
        partition: TopicPartition,
        offset: i64,
        skipped: oneshot::Sender<bool>,
    },
    /// The test kit asks how things stand. It is answered once no rebalance is under way, and hurries the next commit.
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    Inspect(Inspector),
    /// The listener stops, and its handlers have until this time.
    Stop(Instant),
}

pub(super) type Inspector = Box<dyn FnOnce(&[Partition], &Topics) + Send>;

pub(super) enum MemberAction {
    Client(ClientAction),
    Listener(ListenerAction),
}

/// A call on the member's [`Consumer`](crate::client::consumer::Consumer).
pub(super) enum ClientAction {
    Subscribe(Vec<TopicName>),
    FetchOffsets(Vec<TopicPartition>),
    Assign(Vec<(TopicPartition, Option<Position>)>),
    Unassign(Vec<TopicPartition>),
    Seek(TopicPartition, Position),
    Commit(Offsets),
    Close { deadline: Instant, forces_rebalance: bool },
}

/// Something for the rest of the listener to do or to know.
pub(super) enum ListenerAction {
    Open(Arc<AssignedPartition>),
    Dispatch(AssignmentId, RecordSlice),
    /// Has the lane of a record that the user has skipped go on.
    Skip(AssignmentId, RecordSlice),
    /// Starts no more calls on these partitions, and marks each as drained when its last call has ended.
    StopDispatch(Vec<AssignmentId>),
    Close(Arc<AssignedPartition>),
    /// To be answered with [`MemberEvent::Finished`].
    Request(RequestId, MemberRequest),
    RefreshTopics,
    /// Publishes the health of the partitions.
    Report,
    /// Lets the caller of a control go on. It is an action so that the caller sees the effects of those before it.
    Reply(Box<dyn FnOnce()>),
    Inspect(Inspector),
    Reach(Phase),
    Raise(ProblemKind, String, String),
    Withdraw(ProblemKind, String),
    /// Keeps an error of the consumer, which may come to explain a stall.
    NoteError(String),
    /// Stops the listener, for this reason.
    Fail(String),
    /// Progress that the broker had not stored when the listener stopped.
    Uncommitted(Vec<Uncommitted>),
}

/// Work that may take long, so that the member must go on polling meanwhile.
pub(super) enum MemberRequest {
    OnAssigned(Vec<TopicPartition>),
    OnRevoked(Vec<TopicPartition>),
    /// Waits for the sends that handlers made through the app's template, which no record waits for.
    FlushSends,
    TopicIds(Vec<TopicName>),
    LogEnds(Vec<TopicPartition>),
}

pub(super) enum MemberResponse {
    Done,
    /// It lacks the topics for which the cluster gave no id.
    TopicIds(BTreeMap<TopicName, TopicId>),
    LogEnds(Result<BTreeMap<TopicPartition, Position>, String>),
}

/// Tells the answer to the latest request from that to one which the member no longer waits for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RequestId(u64);

/// How far a member has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Joining,
    /// It has its first assignment, and the hook for that is running.
    Assigned,
    Joined,
    Ended,
}

/// The actions that a member has asked for, in their order.
#[derive(Default)]
pub(super) struct Actions {
    queue: VecDeque<MemberAction>,
    last_request: RequestId,
    awaits_response: bool,
}

impl Actions {
    pub(super) fn client(&mut self, action: ClientAction) {
        self.queue.push_back(MemberAction::Client(action));
    }

    pub(super) fn listener(&mut self, action: ListenerAction) {
        self.queue.push_back(MemberAction::Listener(action));
    }

    pub(super) fn raise(&mut self, kind: ProblemKind, subject: impl ToString, message: String) {
        self.listener(ListenerAction::Raise(kind, subject.to_string(), message));
    }

    pub(super) fn withdraw(&mut self, kind: ProblemKind, subject: impl ToString) {
        self.listener(ListenerAction::Withdraw(kind, subject.to_string()));
    }

    pub(super) fn reply(&mut self, reply: impl FnOnce() + 'static) {
        self.listener(ListenerAction::Reply(Box::new(reply)));
    }

    pub(super) fn request(&mut self, request: MemberRequest) {
        (self.last_request, self.awaits_response) = (RequestId(self.last_request.0 + 1), true);
        self.listener(ListenerAction::Request(self.last_request, request));
    }

    /// Notes a response, and says whether it is that to the latest request.
    pub(super) fn accept_response(&mut self, id: RequestId) -> bool {
        self.awaits_response &= id != self.last_request;
        id == self.last_request
    }

    pub(super) fn forget_request(&mut self) {
        self.awaits_response = false;
    }

    pub(super) fn awaits_response(&self) -> bool {
        self.awaits_response
    }

    pub(super) fn pop(&mut self) -> Option<MemberAction> {
        self.queue.pop_front()
    }
}
