//! One instance of a service: the real member and the real scheduler, with workers that the script moves.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::checker::{CLUSTER_ID, Checker, Promise, Violation, ensure};
use super::{DRAIN_TIMEOUT, PATIENCE, Scenario};
use crate::ack::CommitError;
use crate::admin::TopicId;
use crate::client::consumer::{Committed, Consumer};
use crate::client::fake_consumer::{self, FakeConsumer, FakeKafka, MissingSafeguard, RecordId, TOPIC};
use crate::consumer::event::{ListenerAction, MemberEvent, MemberRequest, MemberResponse, RequestId};
use crate::consumer::poll::{self, Host};
use crate::consumer::settings::MemberSettings;
use crate::consumer::state::{COMMIT_GRACE, LEAVE_GRACE, Member};
use crate::consumer::topics::{FoundTopic, Topics};
use crate::dispatch::assigned_partition::{AssignedPartition, CommitWaiter, PartitionFactory, Sends};
use crate::handler::Failure;
use crate::health::ProblemKind;
use crate::policy::commit_metadata::CommitMetadata;
use crate::policy::flow::Load;
use crate::policy::record_slice::RecordSlice;
use crate::policy::retry::RetryRules;
use crate::policy::schedule::{AssignmentId, Job, JobOutcome, Rules, Scheduler};
use crate::policy::unconfirmed::CallId;
use crate::policy::window::Position;
use crate::policy::work::{Handled, HandledAs, LaneIds};
use crate::record::TopicPartition;

/// As often as the real poll thread looks without being woken.
const IDLE_WAKE: Duration = Duration::from_secs(1);

const ALL_DONE: JobOutcome<()> = JobOutcome { done_below: i64::MAX, fault: None };
const NOTHING_DONE: JobOutcome<()> = JobOutcome { done_below: i64::MIN, fault: None };

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// What the topic watcher would find now.
pub(super) fn topics_of(cluster: &FakeKafka) -> Topics {
    let id = (!cluster.lacks(MissingSafeguard::VanishedPartitions)).then_some(TopicId(cluster.topic_id));
    let found = FoundTopic { id, partitions: cluster.logs.len() as i32, hops: 0 };
    Topics { found: [(TOPIC.into(), found)].into(), missing: Vec::new() }
}

pub(super) struct Service {
    member: Member,
    pub(super) consumer: FakeConsumer,
    pub(super) listener: SimulatedListener,
    /// When the member has asked to be polled.
    due_at: Option<Instant>,
    polled_at: Instant,
    rebalance_began: Option<Instant>,
    stop_deadline: Option<Instant>,
}

/// All of a listener but its member.
pub(super) struct SimulatedListener {
    cluster: Rc<RefCell<FakeKafka>>,
    woken: Arc<WakeFlag>,
    inbox: VecDeque<MemberEvent>,
    topics: Arc<Topics>,
    scheduler: Scheduler<()>,
    partitions: BTreeMap<AssignmentId, Arc<AssignedPartition>>,
    stopped: BTreeSet<AssignmentId>,
    pub(super) calls: Vec<RunningCall>,
    held_acks: Vec<(Arc<AssignedPartition>, RecordSlice)>,
    /// The unconfirmed sends of calls that have returned, oldest first.
    sends: VecDeque<(Arc<AssignedPartition>, CallId, Vec<RecordId>)>,
    awaited_commits: Vec<oneshot::Receiver<Result<(), CommitError>>>,
    requests: Vec<(RequestId, MemberRequest)>,
    problems: BTreeSet<(ProblemKind, String)>,
    /// Whether the current turn has dispatched anything, or begun a request.
    has_acted: bool,
}

pub(super) struct RunningCall {
    job: Job<()>,
    assigned: Arc<AssignedPartition>,
    /// It ends only if it is cancelled, or the faults are over.
    pub(super) hangs: bool,
    /// The transaction whose commit it waits for.
    transaction: Option<u64>,
}

impl RunningCall {
    fn is_cancelled(&self) -> bool {
        let slices: Vec<RecordSlice> = self.job.slices().cloned().collect();
        pin!(self.assigned.interrupted(&slices)).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn unsettled_ids(&self) -> Vec<RecordId> {
        self.job
            .slices()
            .flat_map(|slice| slice.unsettled().map(|index| fake_consumer::id_of(slice.get(index))))
            .collect()
    }

    fn settle(&self) {
        self.job
            .slices()
            .for_each(|slice| (0..slice.len()).for_each(|index| self.assigned.settle(slice, index)));
    }
}

impl Service {
    pub(super) fn start(cluster: &Rc<RefCell<FakeKafka>>, scenario: &Scenario) -> Self {
        let (now, topics, woken) =
            (cluster.borrow().now, Arc::new(topics_of(&cluster.borrow())), Arc::<WakeFlag>::default());
        let settings = MemberSettings {
            listener: "simulated".to_owned(),
            group: "simulated".to_owned(),
            cluster_id: CLUSTER_ID.to_owned(),
            index: 0,
            consumers: 1,
            fixed_partitions: None,
            start_at_end: topics.source_partitions().filter(|_| scenario.starts_at_end).collect(),
            transactional: scenario.transactional,
            settles_out_of_order: scenario.settles_out_of_order(),
            window_limit: Load { records: scenario.window, bytes: 1 << 20 },
            drain_timeout: DRAIN_TIMEOUT,
            patience: PATIENCE,
            assignors: String::new(),
            time_until_due: Box::new(|_| None),
        };
        let waker = Waker::from(Arc::clone(&woken));
        let factory = PartitionFactory {
            dispatcher: Weak::new(),
            poll_thread: waker.clone(),
            succeeded: Arc::default(),
        };
        let mut member = Member::new(settings, factory, Arc::clone(&topics), now);
        member.handle(MemberEvent::Connected, now);
        let retry = RetryRules {
            attempts: 1,
            backoff: Duration::ZERO,
            max_backoff: Duration::ZERO,
            longest_nack: Duration::ZERO,
            retry_topics: 0,
            forever: true,
        };
        let listener = SimulatedListener {
            cluster: Rc::clone(cluster),
            woken,
            inbox: VecDeque::new(),
            topics,
            scheduler: Scheduler::new(Rules { ordering: scenario.ordering, batch: None, retry }, 0),
            partitions: BTreeMap::new(),
            stopped: BTreeSet::new(),
            calls: Vec::new(),
            held_acks: Vec::new(),
            sends: VecDeque::new(),
            awaited_commits: Vec::new(),
            requests: Vec::new(),
            problems: BTreeSet::new(),
            has_acted: false,
        };
        let consumer = FakeConsumer::new(cluster, waker);
        Self {
            member,
            consumer,
            listener,
            due_at: Some(now),
            polled_at: now,
            rebalance_began: None,
            stop_deadline: None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.member.is_closed()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop_deadline.is_some()
    }

    pub(super) fn wakes_at(&self) -> Instant {
        self.due_at.into_iter().fold(self.polled_at + IDLE_WAKE, Instant::min)
    }

    /// Does what the poll thread would do at this instant, and nothing if it would be asleep.
    pub(super) fn run(&mut self) -> Result<(), Violation> {
        let now = self.listener.now();
        for _ in 0..1000 {
            let is_wanted =
                self.listener.woken.0.swap(false, SeqCst) || self.due_at.is_some_and(|at| at <= now);
            if self.has_ended() || (!is_wanted && now < self.wakes_at()) {
                return self.check_deadlines(now);
            }
            let (held_before, commits_before) =
                (self.assignments(), self.listener.cluster.borrow().pending_commits.len());
            self.listener.has_acted = false;
            (self.due_at, self.polled_at) =
                (poll::turn(&mut self.member, &mut self.consumer, &mut self.listener), now);
            let has_committed = self.listener.cluster.borrow().pending_commits.len() > commits_before;
            ensure(is_wanted || !(self.listener.has_acted || has_committed), Promise::NoSilentStall, || {
                "the member had work, and nothing woke it".to_owned()
            })?;
            let released = &held_before - &self.assignments();
            let overlaps = self
                .listener
                .calls
                .iter()
                .any(|call| released.contains(&call.assigned.id) && !call.is_cancelled());
            ensure(!overlaps, Promise::Membership, || {
                "a call outlives its hold on the partition".to_owned()
            })?;
            self.listener.end_cancelled_calls();
            if self.has_ended() && !self.is_stopping() {
                self.listener.cluster.borrow_mut().sessions.remove(&self.consumer.session);
                self.consumer =
                    FakeConsumer::new(&self.listener.cluster, Waker::from(Arc::clone(&self.listener.woken)));
                self.member.handle(MemberEvent::Connected, now);
                self.due_at = Some(now);
            }
        }
        Err(Violation { promise: Promise::NoSilentStall, what: "the member spins".to_owned() })
    }

    fn assignments(&self) -> BTreeSet<AssignmentId> {
        self.member.partitions().iter().map(|partition| partition.assigned.id).collect()
    }

    fn check_deadlines(&mut self, now: Instant) -> Result<(), Violation> {
        let cluster = self.listener.cluster.borrow();
        let session = &cluster.sessions[&self.consumer.session];
        let is_late = |allowed| self.stop_deadline.is_some_and(|deadline| now > deadline + allowed);
        ensure(session.is_closing || !is_late(COMMIT_GRACE), Promise::Membership, || {
            "it has not left in time".to_owned()
        })?;
        ensure(self.has_ended() || !is_late(COMMIT_GRACE + LEAVE_GRACE), Promise::Membership, || {
            "it has not ended in time".to_owned()
        })?;

        // A member that the cluster keeps waiting has to say so, and the wait is not its handlers' fault.
        let has_problem = |kind| self.listener.problems.iter().any(|(open, _)| *open == kind);
        let awaits_cluster = has_problem(ProblemKind::Fetch)
            || self
                .listener
                .requests
                .iter()
                .any(|(_, it)| matches!(it, MemberRequest::TopicIds(_) | MemberRequest::LogEnds(_)));
        self.rebalance_began =
            (session.has_open_rebalance && !awaits_cluster).then(|| self.rebalance_began.unwrap_or(now));
        ensure(
            self.rebalance_began.is_none_or(|began| now - began <= 2 * (DRAIN_TIMEOUT + COMMIT_GRACE)),
            Promise::Membership,
            || "it has kept its group waiting".to_owned(),
        )?;
        let mut ours = cluster
            .pending_commits
            .iter()
            .filter(|commit| fake_consumer::session_of(&commit.sender) == self.consumer.session);
        let is_overdue = ours.any(|commit| now - commit.sent_at > PATIENCE + 2 * IDLE_WAKE);
        ensure(
            !is_overdue || self.has_ended() || has_problem(ProblemKind::Commit),
            Promise::NoSilentStall,
            || "a commit has had no answer, and health does not say so".to_owned(),
        )
    }

    /// Checks that nothing is left waiting, and that no problem but a gap is still open.
    pub(super) fn check_at_rest(&mut self) -> Result<(), Violation> {
        let SimulatedListener { awaited_commits, problems, .. } = &mut self.listener;
        awaited_commits.retain_mut(|answer| answer.try_recv() == Err(oneshot::error::TryRecvError::Empty));
        ensure(awaited_commits.is_empty(), Promise::NoSilentStall, || {
            "`ack.commit()` has not returned".to_owned()
        })?;
        let healed = problems.iter().all(|(kind, _)| *kind == ProblemKind::Gap);
        ensure(healed, Promise::NoSilentStall, || format!("these problems are still open: {problems:?}"))
    }

    pub(super) fn has_reported_a_gap(&self) -> bool {
        self.listener.problems.iter().any(|(kind, _)| *kind == ProblemKind::Gap)
    }

    pub(super) fn stop(&mut self, deadline: Instant) {
        if !self.is_stopping() {
            self.stop_deadline = Some(deadline);
            self.listener.partitions.keys().for_each(|id| self.listener.scheduler.stop(*id));
            self.listener.inbox.push_front(MemberEvent::Stop(deadline));
            self.listener.woken.0.store(true, SeqCst);
        }
    }

    /// Skips the oldest record of one of its partitions, if there is any.
    pub(super) fn skip(&mut self, which: usize, checker: &mut Checker) {
        let partitions = self.member.partitions();
        let Some(record) = partitions.get(which % partitions.len().max(1)).and_then(|it| it.window.oldest())
        else {
            return;
        };
        checker.waived.insert(fake_consumer::id_of(record));
        let (partition, offset) = (TopicPartition::new(TOPIC, record.partition()), record.offset());
        self.member.handle(
            MemberEvent::Skip { partition, offset, skipped: oneshot::channel().0 },
            self.listener.now(),
        );
        self.listener.woken.0.store(true, SeqCst);
    }

    /// Takes one call a step further.
    pub(super) fn advance_call(
        &mut self,
        index: usize,
        ending: CallEnding,
        transactions: &mut BTreeMap<u64, Vec<RecordId>>,
        checker: &mut Checker,
    ) {
        let listener = &mut self.listener;
        let mut call = listener.calls.swap_remove(index);
        let outcome = match (ending, call.transaction) {
            (CallEnding::GiveBack, None) => NOTHING_DONE,
            (CallEnding::Settle, _) => {
                checker.note_handled(call.unsettled_ids());
                call.settle();
                ALL_DONE
            }
            (CallEnding::Send, _) => {
                let (lanes, records): (LaneIds, _) =
                    call.job.runs().map(|(lane, run)| (lane, run.clone())).unzip();
                let handled: Handled<Failure> =
                    Handled { records, was_alone: false, tries: call.job.tries(), kind: HandledAs::Success };
                let id = call.assigned.with_sends(|Sends { calls, .. }| {
                    let id = calls.follow(&lanes).unwrap_or_else(|| calls.open());
                    calls.begin_send(id);
                    calls.queue(id, &lanes, handled, true);
                    calls.release(id);
                    id
                });
                listener.sends.push_back((Arc::clone(&call.assigned), id, call.unsettled_ids()));
                ALL_DONE
            }
            (CallEnding::HoldAck, _) => {
                for slice in call.job.slices() {
                    call.assigned.hold_ack();
                    listener.held_acks.push((Arc::clone(&call.assigned), slice.clone()));
                }
                ALL_DONE
            }
            (_, None) => {
                let last = call
                    .job
                    .slices()
                    .last()
                    .and_then(|slice| slice.iter().next_back())
                    .expect("a job has work");
                let (name, position) = (TopicPartition::new(TOPIC, last.partition()), Position::after(last));
                let partition = self.member.partitions().iter().find(|it| it.assigned.id == call.assigned.id);
                let permit = self
                    .consumer
                    .group_metadata()
                    .zip(partition.and_then(|it| self.member.permit_transaction(it)));
                call.transaction = permit.and_then(|(membership, incarnation)| {
                    let metadata =
                        CommitMetadata { incarnation, done_map: "" }.encode(position.offset).into_bytes();
                    listener.cluster.borrow_mut().begin_transaction(
                        &membership,
                        name,
                        Committed { position, metadata },
                    )
                });
                if let Some(number) = call.transaction {
                    transactions.insert(number, call.unsettled_ids());
                    return listener.calls.push(call);
                }
                listener.doubt(&call)
            }
            (CallEnding::CommitTransaction, Some(number)) if transactions.contains_key(&number) => {
                listener.cluster.borrow_mut().end_transaction(number, true);
                checker.note_handled(transactions.remove(&number).into_iter().flatten());
                let last = call
                    .job
                    .slices()
                    .last()
                    .and_then(|slice| slice.iter().next_back())
                    .expect("a job has work");
                call.assigned.note_stored(Position::after(last));
                call.settle();
                ALL_DONE
            }
            // The transaction stays open, or has ended without the worker's knowledge.
            (_, Some(_)) => listener.doubt(&call),
        };
        listener.finish(call, outcome);
    }
}

#[derive(Clone, Copy)]
pub(super) enum CallEnding {
    Settle,
    HoldAck,
    /// Returns with a send that is confirmed later.
    Send,
    /// Writes the transaction's offset, or else commits the transaction.
    CommitTransaction,
    /// Fails, so that the records come again. If the transaction's offset was written, the outcome is in doubt.
    GiveBack,
}

impl SimulatedListener {
    fn now(&self) -> Instant {
        self.cluster.borrow().now
    }

    pub(super) fn send(&mut self, event: MemberEvent) {
        self.inbox.push_back(event);
        self.woken.0.store(true, SeqCst);
    }

    pub(super) fn refresh_topics(&mut self) {
        let found = topics_of(&self.cluster.borrow());
        if found != *self.topics {
            self.topics = Arc::new(found);
        }
        self.send(MemberEvent::Topics(Arc::clone(&self.topics)));
    }

    /// Returns whether there was a job.
    pub(super) fn start_call(&mut self, hangs: bool) -> bool {
        let Some(job) = self.scheduler.take(1, self.now()) else { return false };
        let assigned = Arc::clone(&self.partitions[&job.assigned]);
        self.calls.push(RunningCall { job, assigned, hangs, transaction: None });
        true
    }

    fn doubt(&mut self, call: &RunningCall) -> JobOutcome<()> {
        self.scheduler.stop(call.assigned.id);
        call.assigned.doubt();
        NOTHING_DONE
    }

    fn finish(&mut self, call: RunningCall, outcome: JobOutcome<()>) {
        self.scheduler.finish(call.job, outcome, self.now());
        self.mark_drained();
    }

    fn mark_drained(&mut self) {
        let drained = self.partitions.values().filter(|it| self.stopped.contains(&it.id) && !it.is_drained());
        drained.filter(|it| !self.scheduler.has_jobs_out(it.id)).for_each(|it| it.mark_drained());
    }

    fn end_cancelled_calls(&mut self) {
        // A skip does not cancel the commit of a transaction.
        let ends = |call: &mut RunningCall| {
            call.is_cancelled()
                && (call.transaction.is_none() || !self.partitions.contains_key(&call.assigned.id))
        };
        for call in Vec::from_iter(self.calls.extract_if(.., ends)) {
            self.finish(call, NOTHING_DONE);
        }
    }

    /// Gives one held acknowledgment, and returns whether there was one.
    pub(super) fn acknowledge(&mut self, which: usize, awaits_commit: bool, checker: &mut Checker) -> bool {
        let Some(index) = which.checked_rem(self.held_acks.len()) else { return false };
        let (assigned, slice) = self.held_acks.swap_remove(index);
        checker.note_handled(slice.iter().map(fake_consumer::id_of));
        (0..slice.len()).for_each(|index| assigned.settle(&slice, index));
        if awaits_commit {
            let (reply, answer) = oneshot::channel();
            assigned.wait_for_commit(CommitWaiter { offset: slice.get(slice.len() - 1).offset(), reply });
            self.awaited_commits.push(answer);
        }
        assigned.release_ack();
        true
    }

    /// Confirms one send, and returns whether there was one.
    pub(super) fn confirm_send(&mut self, which: usize, checker: &mut Checker) -> bool {
        let send = which.checked_rem(self.sends.len()).and_then(|index| self.sends.remove(index));
        let Some((assigned, call, records)) = send else { return false };
        checker.note_handled(records);
        assigned.with_sends(|sends| sends.calls.end_send(call, None));
        true
    }

    /// Answers the member's latest request, if it has one. The cluster's answers are errors unless it `succeeds`.
    pub(super) fn answer_request(&mut self, succeeds: bool, checker: &mut Checker) {
        let Some((id, request)) = self.requests.pop() else { return };
        let cluster = self.cluster.borrow();
        let response = match request {
            MemberRequest::TopicIds(topics) => {
                let id = topics_of(&cluster).id_of(&TOPIC.into()).filter(|_| succeeds);
                MemberResponse::TopicIds(topics.into_iter().filter_map(|topic| Some((topic, id?))).collect())
            }
            MemberRequest::LogEnds(names)
                if succeeds && names.iter().all(|it| (it.partition as usize) < cluster.logs.len()) =>
            {
                let ends: BTreeMap<_, _> = names
                    .into_iter()
                    .map(|it| (it.clone(), cluster.logs[it.partition as usize].end()))
                    .collect();
                ends.iter().for_each(|(name, end)| {
                    checker.waive_below(&cluster, name.partition as usize, end.offset)
                });
                MemberResponse::LogEnds(Ok(ends))
            }
            MemberRequest::LogEnds(_) => MemberResponse::LogEnds(Err("no leader".to_owned())),
            MemberRequest::OnAssigned(_) | MemberRequest::OnRevoked(_) | MemberRequest::FlushSends => {
                MemberResponse::Done
            }
        };
        drop(cluster);
        self.send(MemberEvent::Finished(id, response));
    }
}

impl Host<FakeConsumer> for SimulatedListener {
    fn now(&self) -> Instant {
        self.now()
    }

    fn next_event(&mut self) -> Option<MemberEvent> {
        self.inbox.pop_front()
    }

    fn perform(&mut self, action: ListenerAction, _: &Member, _: &FakeConsumer) {
        let now = self.now();
        self.has_acted |= matches!(
            action,
            ListenerAction::Dispatch(..) | ListenerAction::Request(..) | ListenerAction::Close(_)
        );
        match action {
            ListenerAction::Open(assigned) => {
                self.scheduler.open(assigned.id, assigned.hops);
                self.partitions.insert(assigned.id, assigned);
            }
            ListenerAction::Dispatch(id, slice) => self.scheduler.push(id, slice, now),
            ListenerAction::Skip(id, record) => self.scheduler.skip(id, record.get(0), now),
            ListenerAction::StopDispatch(ids) => {
                ids.iter().for_each(|id| self.scheduler.stop(*id));
                self.stopped.extend(ids);
                self.mark_drained();
            }
            ListenerAction::Close(assigned) => {
                assigned.close();
                self.scheduler.close(assigned.id);
                self.partitions.remove(&assigned.id);
            }
            ListenerAction::Request(id, request) => self.requests.push((id, request)),
            ListenerAction::Raise(kind, subject, _) => _ = self.problems.insert((kind, subject)),
            ListenerAction::Withdraw(kind, subject) => _ = self.problems.remove(&(kind, subject)),
            ListenerAction::Fail(reason) => panic!("no fault of the simulation is fatal, but: {reason}"),
            _ => {}
        }
    }
}
