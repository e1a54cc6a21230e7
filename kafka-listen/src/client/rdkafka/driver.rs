//! Makes librdkafka's consumer keep the promises of [`Consumer`].
//!
//! Each partition has a queue of its own. A partition for which the caller has no room is not drained, so librdkafka
//! stops fetching it. It is paused only when the prefetch budget is spent, since that drops its queue and costs a fetch.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::consumer::{self as native, Commit, PartitionQueue};
use super::internals::record_size::queued_bytes;
use super::log_position::{Continuity, LogPosition};
use crate::client::consumer::{
    Consumer, ConsumerError, ConsumerEvent, ConsumerOptions, Demand, Fetched, Offsets, ReadyPartition,
    Rebalance, Severity,
};
use crate::client::producer::GroupMetadata;
use crate::config::Properties;
use crate::error::Error;
use crate::policy::flow::{self, Prefetched};
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// How often a seek is tried again, and growing queues are measured against the budget.
const RECHECK: Duration = Duration::from_millis(50);

/// librdkafka raises no event as a close goes on, so it is polled this often.
const CLOSE_STEP: Duration = Duration::from_millis(2);

/// How long a close waits for the coordinator to answer the first request to join.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(2);

/// How long after its admission a member may still hear of partitions that came with it.
const ASSIGNMENT_WAIT: Duration = Duration::from_secs(2);

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Driver {
    partitions: BTreeMap<TopicPartition, FetchedPartition>,
    native: native::Consumer,
    waker: Waker,
    options: ConsumerOptions,
    /// `None` for a consumer whose partitions are assigned by hand.
    subscription: Option<Vec<TopicName>>,
    membership: Membership,
    events: VecDeque<ConsumerEvent>,
    /// The rebalances that the caller has yet to answer. `None` is one that did not come from librdkafka.
    unanswered: VecDeque<Option<Rebalance>>,
    /// The partitions whose queues the caller has had no room for, since the last wait.
    waiting: Vec<Prefetched<TopicPartition>>,
    /// The bytes that have been taken or dropped from all queues. It may wrap.
    bytes_gone: usize,
    rounds: usize,
    /// How many seeks librdkafka refused in the last round.
    refused_seeks: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Membership {
    /// It has its assignment, or has not subscribed.
    Stable,
    Joining {
        admitted_at: Option<Instant>,
    },
    /// It is to close, but librdkafka could not yet tell the coordinator that it leaves.
    AboutToClose {
        deadline: Instant,
        forces_rebalance: bool,
    },
    Closing,
    Closed,
}

struct FetchedPartition {
    queue: PartitionQueue,
    position: LogPosition,
    state: FetchState,
    backlog: Option<Backlog>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FetchState {
    Fetching,
    /// librdkafka's position cannot be trusted until it has been told ours.
    MustSeek,
    Paused,
    MustResume,
    /// librdkafka would read the new topic at the offsets of the deleted one.
    Recreated,
}

/// Measures how long the front of a queue has waited.
struct Backlog {
    /// What is left of the records that were queued when the measuring began.
    records: usize,
    /// The driver's `bytes_gone` at that time, plus what this partition has added to it since.
    bytes_gone: usize,
}

impl Driver {
    pub(crate) fn new(properties: Properties, options: ConsumerOptions, waker: Waker) -> Result<Self, Error> {
        let native = native::Consumer::new(properties, wake_fn(&waker))?;
        native.set_prefetch_bytes(options.prefetch_bytes);
        Ok(Self {
            partitions: BTreeMap::new(),
            native,
            waker,
            options,
            subscription: None,
            membership: Membership::Stable,
            events: VecDeque::new(),
            unanswered: VecDeque::new(),
            waiting: Vec::new(),
            bytes_gone: 0,
            rounds: 0,
            refused_seeks: 0,
        })
    }

    fn take_native_events(&mut self) {
        while let Some(event) = self.native.next_event() {
            match event {
                native::ConsumerEvent::Assign(names) => self.begin_rebalance(Rebalance::Assign(names)),
                native::ConsumerEvent::Revoke(names) => {
                    self.begin_rebalance(Rebalance::Revoke { names, lost: self.native.assignment_lost() });
                }
                native::ConsumerEvent::Committed(failures) => {
                    self.events.push_back(ConsumerEvent::Committed(failures.into_iter().collect()));
                }
                native::ConsumerEvent::TopicIdChanged(topic) => {
                    let of_topic = self.partitions.iter_mut().filter(|(name, _)| name.topic == topic);
                    of_topic.for_each(|(_, partition)| partition.state = FetchState::Recreated);
                    self.events.push_back(ConsumerEvent::TopicRecreated(topic));
                }
                native::ConsumerEvent::LeaderEpoch(name, epoch) => {
                    if let Some(partition) = self.partitions.get_mut(&name) {
                        partition.position.note_leader_epoch(epoch);
                    }
                }
                // librdkafka looks for the coordinator even of a group that it will never use.
                native::ConsumerEvent::Error(error) if error.message.starts_with("FindCoordinator") => {
                    let error = ConsumerError { message: format!("cannot use the group: {error}"), ..error };
                    self.events.extend(self.options.uses_group.then_some(ConsumerEvent::Error(error)));
                }
                native::ConsumerEvent::Error(error) => self.events.push_back(ConsumerEvent::Error(error)),
            }
        }
    }

    fn begin_rebalance(&mut self, rebalance: Rebalance) {
        self.unanswered.push_back(Some(rebalance.clone()));
        if matches!(self.membership, Membership::Stable | Membership::Joining { .. }) {
            self.events.push_back(ConsumerEvent::Rebalance(rebalance));
        }
    }

    /// Takes the steps of joining and leaving for which librdkafka has no event.
    fn advance_membership(&mut self) {
        match self.membership {
            // Under the `consumer` protocol, librdkafka does not tell a member that it is to have no partitions.
            Membership::Joining { admitted_at } if self.unanswered.is_empty() => {
                let admitted_at =
                    self.native.has_member_epoch().then(|| admitted_at.unwrap_or_else(Instant::now));
                self.membership = Membership::Joining { admitted_at };
                if admitted_at.is_some_and(|at| at.elapsed() >= ASSIGNMENT_WAIT) {
                    self.unanswered.push_back(None);
                    self.events.push_back(ConsumerEvent::Rebalance(Rebalance::Assign(Vec::new())));
                }
            }
            Membership::AboutToClose { deadline, forces_rebalance }
                if Instant::now() >= deadline || self.native.is_able_to_leave() =>
            {
                if forces_rebalance {
                    self.native.force_rebalance_on_close();
                }
                self.membership = Membership::Closing;
                self.advance_membership();
            }
            Membership::Closing => {
                // First, or librdkafka would join the group again as soon as a revocation was answered.
                let is_closed = self.native.close_step();
                while let Some(rebalance) = self.unanswered.pop_front() {
                    // Nothing is read any more, so a refusal costs nothing but the wait for the close.
                    let _ = match rebalance {
                        Some(Rebalance::Assign(names)) => self
                            .native
                            .assign(&Vec::from_iter(names.into_iter().map(|name| (name, None))), false),
                        Some(Rebalance::Revoke { names, .. }) => self.native.unassign(&names),
                        None => Ok(()),
                    };
                }
                if is_closed {
                    self.membership = Membership::Closed;
                    self.events.push_back(ConsumerEvent::Closed);
                }
            }
            _ => {}
        }
    }

    fn fail_on_error(&mut self, doing: &str, result: Result<(), ConsumerError>) {
        if let Err(error) = result {
            let message = format!("cannot {doing}: {error}");
            self.raise(ConsumerEvent::Error(ConsumerError { severity: Severity::Fatal, message }));
        }
    }

    fn raise(&mut self, event: ConsumerEvent) {
        self.events.push_back(event);
        self.waker.wake_by_ref();
    }

    /// A rebalance pauses the partitions that stay, and librdkafka may resume them a batch too early.
    fn seek_after_rebalance(&mut self) {
        if self.subscription.is_some() {
            self.partitions.values_mut().for_each(FetchedPartition::distrust_queue);
        }
    }

    fn names_in(&self, state: FetchState) -> Vec<TopicPartition> {
        let in_state = self.partitions.iter().filter(|(_, partition)| partition.state == state);
        in_state.map(|(name, _)| name.clone()).collect()
    }

    fn set_state(&mut self, names: &[TopicPartition], state: FetchState) {
        for name in names {
            if let Some(partition) = self.partitions.get_mut(name) {
                partition.state = state;
            }
        }
    }

    /// Passes on one item of a partition's queue. Returns false if the rest of what was drained is void.
    fn check(&mut self, name: &TopicPartition, item: Fetched, checked: &mut Vec<Fetched>) -> bool {
        let first_offset = match &item {
            Fetched::Records(chunk) => Some(chunk.get(0).offset()),
            Fetched::End(offset) => Some(*offset),
            _ => None,
        };
        if first_offset.is_some_and(|offset| !self.partitions[name].position.expects(offset)) {
            // Any change of metadata that explains the jump is in the queue of events by now.
            self.take_native_events();
        }
        let partition = self.partitions.get_mut(name).expect("only the caller unassigns");
        if partition.state == FetchState::Recreated {
            return false;
        }
        match partition.position.advance(&item, || self.native.watermarks(name).0) {
            Continuity::Unbroken => {}
            Continuity::Deleted(offsets) => checked.push(Fetched::Deleted(offsets)),
            Continuity::Doubtful => partition.distrust_queue(),
            Continuity::Truncated => {
                checked.push(Fetched::Truncated(partition.position.next()));
                partition.distrust_queue();
            }
        }
        let is_trusted = partition.state == FetchState::Fetching;
        checked.extend(is_trusted.then_some(item));
        is_trusted
    }
}

impl Consumer for Driver {
    fn subscribe(&mut self, topics: &[TopicName]) {
        let before = self.subscription.replace(topics.to_vec()).unwrap_or_default();
        if before == topics {
            return self.native.refresh_metadata();
        }
        if topics.is_empty() {
            self.membership = Membership::Stable;
        } else if before.is_empty() {
            self.membership = Membership::Joining { admitted_at: None };
        }
        self.fail_on_error("subscribe", self.native.subscribe(topics.iter()));
    }

    fn next_event(&mut self) -> Option<ConsumerEvent> {
        if self.events.is_empty() {
            self.take_native_events();
            self.advance_membership();
        }
        self.events.pop_front()
    }

    fn assign(&mut self, starts: &[(TopicPartition, Option<Position>)]) {
        self.membership = Membership::Stable;
        if matches!(self.unanswered.pop_front(), Some(None)) {
            return;
        }
        self.seek_after_rebalance();
        let mut positions = Vec::new();
        for (name, start) in starts {
            // librdkafka checks a position against the log's leader epochs when it seeks, but not when it starts.
            let needs_check = start.is_some_and(|start| start.offset > 0 && start.epoch >= 0);
            let partition = FetchedPartition {
                queue: self.native.open_queue(name, wake_fn(&self.waker)),
                position: LogPosition::new(*start),
                state: if needs_check { FetchState::MustSeek } else { FetchState::Fetching },
                backlog: None,
            };
            positions.push((name.clone(), Some(partition.position.next())));
            self.partitions.insert(name.clone(), partition);
        }
        self.fail_on_error(
            "take its partitions",
            self.native.assign(&positions, self.subscription.is_none()),
        );
    }

    fn unassign(&mut self, names: &[TopicPartition]) {
        self.unanswered.pop_front();
        let removed = names.iter().filter_map(|name| self.partitions.remove_entry(name));
        let paused = removed.filter(|(_, partition)| partition.is_paused());
        let paused: Vec<TopicPartition> = paused.map(|(name, _)| name).collect();
        if !paused.is_empty() {
            // librdkafka would remember the pause, and keep the partition silent if it came back.
            self.native.resume(&paused);
        }
        self.fail_on_error("give its partitions up", self.native.unassign(names));
        self.seek_after_rebalance();
        if self.subscription.as_ref().is_some_and(|topics| !topics.is_empty()) {
            self.membership = Membership::Joining { admitted_at: None };
        }
    }

    fn seek(&mut self, name: &TopicPartition, position: Position) {
        if let Some(partition) = self.partitions.get_mut(name) {
            (partition.position, partition.backlog) = (LogPosition::new(Some(position)), None);
            partition.distrust_queue();
        }
    }

    fn ready_partitions(&mut self) -> Vec<ReadyPartition> {
        let owed = self.names_in(FetchState::MustSeek).into_iter();
        let targets = Vec::from_iter(owed.map(|name| (name.clone(), self.partitions[&name].position.next())));
        // librdkafka refuses to seek a partition until it has started to fetch it. Those are tried again.
        let moved = if targets.is_empty() { Vec::new() } else { self.native.seek(&targets) };
        self.set_state(&moved, FetchState::Fetching);
        self.refused_seeks = targets.len() - moved.len();

        let ready = self.partitions.iter().filter(|(_, partition)| {
            partition.is_paused()
                || (partition.state == FetchState::Fetching && partition.queue.may_have_records())
        });
        let mut ready: Vec<ReadyPartition> = ready
            .map(|(name, partition)| ReadyPartition { name: name.clone(), is_paused: partition.is_paused() })
            .collect();
        self.rounds = self.rounds.wrapping_add(1);
        let first = self.rounds.checked_rem(ready.len()).unwrap_or(0);
        ready.rotate_left(first);
        ready
    }

    fn fetch(&mut self, name: &TopicPartition, demand: Demand) -> Vec<Fetched> {
        let Some(partition) = self.partitions.get_mut(name) else { return Vec::new() };
        if partition.is_paused() {
            // A fetch that was in flight at the pause still lands in the queue.
            partition.queue.discard();
            if demand.room >= demand.unsettled.max(1) {
                partition.state = FetchState::MustResume;
            }
        }
        if partition.state != FetchState::Fetching {
            return Vec::new();
        }
        let most = demand.room.min(demand.records_per_call);
        let drained =
            if most > 0 { partition.queue.drain(most, demand.records_per_chunk) } else { Vec::new() };
        for item in &drained {
            if let Fetched::Records(chunk) = item {
                self.bytes_gone = self.bytes_gone.wrapping_add(chunk.memory_bytes());
                partition.note_taken(chunk.len(), chunk.memory_bytes());
            }
        }
        if !partition.queue.may_have_records() {
            partition.backlog = None;
        } else if most == demand.room {
            self.waiting.push(partition.measure_backlog(name, self.bytes_gone, demand.unsettled + most));
        }

        let mut checked = Vec::new();
        for item in drained {
            if !self.check(name, item, &mut checked) {
                break;
            }
        }
        checked
    }

    fn prepare_to_wait(&mut self, now: Instant) -> Option<Instant> {
        let has_waiting = !self.waiting.is_empty();
        let mut to_pause =
            flow::partitions_to_pause(std::mem::take(&mut self.waiting), self.options.prefetch_bytes);
        to_pause.retain(|name| self.partitions.get(name).is_some_and(|it| it.state != FetchState::Recreated));
        if !to_pause.is_empty() {
            tracing::debug!(partitions = to_pause.len(), "the prefetch budget is spent");
            self.native.pause(&to_pause);
            for name in &to_pause {
                let partition = self.partitions.get_mut(name).expect("the others were taken out above");
                (partition.state, partition.backlog) = (FetchState::Paused, None);
                self.bytes_gone = self.bytes_gone.wrapping_add(partition.queue.load().bytes);
                partition.queue.discard();
            }
        }
        let to_resume = self.names_in(FetchState::MustResume);
        if !to_resume.is_empty() {
            self.native.resume(&to_resume);
            // The seek also wakes librdkafka's fetcher, which resuming does not.
            self.set_state(&to_resume, FetchState::MustSeek);
        }

        let owed_seeks = self.partitions.values().filter(|it| it.state == FetchState::MustSeek).count();
        let wait = match self.membership {
            _ if owed_seeks > self.refused_seeks || !self.events.is_empty() => Some(Duration::ZERO),
            Membership::AboutToClose { .. } | Membership::Closing => Some(CLOSE_STEP),
            _ => (has_waiting || owed_seeks > 0).then_some(RECHECK),
        };
        wait.map(|wait| now + wait).into_iter().chain(self.native.poll_by(now)).min()
    }

    #[cfg(feature = "cli")]
    fn expect_no_polls(&self) {
        self.native.expect_no_polls();
    }

    fn log_end(&self, name: &TopicPartition) -> Option<i64> {
        self.native.watermarks(name).1
    }

    fn committed(&mut self, names: &[TopicPartition]) -> Result<Offsets, ConsumerError> {
        self.native.committed(names, LOOKUP_TIMEOUT)
    }

    fn commit(&mut self, offsets: &Offsets) {
        // librdkafka would send it with an empty member id, for which the broker fences a static member.
        let sent = if self.native.assignment_lost() {
            let message = "the group has moved on without this member".to_owned();
            Err(ConsumerError { severity: Severity::PartitionsLost, message })
        } else {
            self.native.commit(offsets.iter().map(|(partition, committed)| Commit {
                partition,
                position: committed.position,
                metadata: str::from_utf8(&committed.metadata).unwrap_or_default(),
            }))
        };
        if let Err(error) = sent {
            self.raise(ConsumerEvent::Committed(
                offsets.keys().map(|name| (name.clone(), error.clone())).collect(),
            ));
        }
    }

    fn group_metadata(&self) -> Option<GroupMetadata> {
        // Read first: a member that has lost its place has an identity that the broker would not check.
        self.native.group_metadata(self.subscription.is_some()).filter(|_| !self.native.assignment_lost())
    }

    fn awaits_assignment(&self) -> bool {
        matches!(self.membership, Membership::Joining { .. })
    }

    fn close(&mut self, deadline: Instant, forces_rebalance: bool) {
        self.partitions.clear();
        self.events.retain(|event| !matches!(event, ConsumerEvent::Rebalance(_)));
        let now = Instant::now();
        let wait = FIRST_ANSWER_WAIT.min(deadline.saturating_duration_since(now) / 2);
        let deadline = if self.awaits_assignment() { now + wait } else { now };
        self.membership = Membership::AboutToClose { deadline, forces_rebalance };
        self.waker.wake_by_ref();
    }
}

impl FetchedPartition {
    fn is_paused(&self) -> bool {
        matches!(self.state, FetchState::Paused | FetchState::MustResume)
    }

    /// A paused partition needs no mark, since a seek follows each resumption.
    fn distrust_queue(&mut self) {
        if self.state == FetchState::Fetching {
            self.state = FetchState::MustSeek;
        }
    }

    fn note_taken(&mut self, records: usize, bytes: usize) {
        self.backlog = self.backlog.take().and_then(|backlog| {
            let records = backlog.records.checked_sub(records).filter(|left| *left > 0)?;
            Some(Backlog { records, bytes_gone: backlog.bytes_gone.wrapping_add(bytes) })
        });
    }

    fn measure_backlog(
        &mut self,
        name: &TopicPartition,
        bytes_gone: usize,
        unsettled: usize,
    ) -> Prefetched<TopicPartition> {
        let queued = self.queue.load();
        let backlog = self.backlog.get_or_insert(Backlog { records: queued.records, bytes_gone });
        let overtaken_by = bytes_gone.wrapping_sub(backlog.bytes_gone);
        Prefetched { partition: name.clone(), bytes: queued_bytes(queued), overtaken_by, unsettled }
    }
}

fn wake_fn(waker: &Waker) -> impl Fn() + Clone + Send + Sync + 'static {
    let waker = waker.clone();
    move || waker.wake_by_ref()
}
