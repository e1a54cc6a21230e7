//! One member of a consumer group, as a state machine: events and the time go in, and actions come out.
//!
//! It does no I/O, reads no clock and never waits. Besides its events, it reads only the atomic marks that workers set
//! on an [`AssignedPartition`](crate::dispatch::assigned_partition::AssignedPartition).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commits::Committer;
use super::event::{
    Actions, ClientAction, Inspector, ListenerAction, MemberAction, MemberEvent, MemberRequest,
    MemberResponse, Phase,
};
use super::partition::{Partition, PartitionState, Restart, Start, index_of, summary};
use super::settings::MemberSettings;
use super::topics::Topics;
use crate::admin::TopicId;
use crate::client::consumer::{
    Committed, ConsumerError, ConsumerEvent, Demand, Fetched, Offsets, ReadyPartition, Rebalance, Severity,
};
use crate::dispatch::assigned_partition::PartitionFactory;
use crate::error::Uncommitted;
use crate::health::ProblemKind;
use crate::policy::commit_metadata::{CommitMetadata, Incarnation};
use crate::policy::flow::WindowBudget;
use crate::policy::record_slice::RecordSlice;
use crate::policy::retry::after;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// The time left for the last commit when handlers have used up the whole drain.
pub(super) const COMMIT_GRACE: Duration = Duration::from_secs(1);

/// The time left to leave the group when the last commit has used up all of its own.
pub(super) const LEAVE_GRACE: Duration = Duration::from_millis(300);

pub(super) const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const LOOKUP_BACKOFF: Duration = Duration::from_millis(100);

/// A fetch error that has not come again for this long has healed.
const FETCH_ERROR_LASTS: Duration = Duration::from_secs(10);

/// The most records taken from one partition before the others, and the group's events, get a look.
const RECORDS_PER_FETCH: usize = 2048;

/// Records of a retry topic may sit for minutes, so few are taken at a time.
const RETRY_RECORDS_PER_FETCH: usize = 256;

/// The shortest time between sweeps, and the most of its time that the member spends on them.
const SWEEP_INTERVAL: Duration = Duration::from_micros(250);
const SWEEP_SHARE: u32 = 20;

/// A sweep is due once this much has been taken in, so that new chunks reuse memory that is still in the cache.
const SWEEP_BYTES: usize = 1 << 20;

const FETCHES: &str = "fetches";
const LOOKUP: &str = "lookup";

pub(super) struct Member {
    settings: Rc<MemberSettings>,
    factory: PartitionFactory,
    stage: Stage,
    /// Sorted by name.
    partitions: Vec<Partition>,
    /// Those that wait for the current stage to end.
    rebalances: VecDeque<Rebalance>,
    topics: Arc<Topics>,
    /// The topics that the subscription, or the fixed assignment, was last made for.
    followed: Option<Arc<Topics>>,
    /// The ids of the topics that it holds partitions of, or has held.
    topic_ids: BTreeMap<TopicName, TopicId>,
    /// Once the listener stops: until when its handlers may run.
    stop_deadline: Option<Instant>,
    /// Once the listener stops: until when it may commit, however many revocations come in between.
    commit_deadline: Option<Instant>,
    needs_new_consumer: bool,
    committer: Committer,
    window_budget: WindowBudget,
    bytes_since_sweep: usize,
    sweep_began: Option<Instant>,
    next_sweep: Instant,
    next_report: Instant,
    /// When a lookup of offsets last failed, while that is an open problem.
    lookup_failed_at: Option<Instant>,
    /// When fetching last gave an error, while that is an open problem.
    fetch_error_at: Option<Instant>,
    inspectors: Vec<Inspector>,
    actions: Actions,
}

/// What the member as a whole is waiting for.
enum Stage {
    Steady,
    /// It finds out where these partitions start.
    LookingUp(Vec<TopicPartition>, Lookup),
    /// Its new partitions are [`Starting`](PartitionState::Starting).
    Starting {
        names: Vec<TopicPartition>,
        deadline: Instant,
    },
    Draining {
        names: Vec<TopicPartition>,
        deadline: Instant,
    },
    Committing {
        names: Vec<TopicPartition>,
        flush_by: Instant,
        deadline: Instant,
    },
    Closing {
        deadline: Instant,
    },
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    /// The ids come first. If a topic is recreated before its offsets are read, its old id then goes with no commit.
    TopicIds,
    Offsets,
    /// A partition with no commit is new, and is read from its start, unless the whole group is new.
    OffsetsOfGroup,
    LogEnds,
}

impl Member {
    pub(super) fn new(
        settings: MemberSettings,
        factory: PartitionFactory,
        topics: Arc<Topics>,
        now: Instant,
    ) -> Self {
        let settings = Rc::new(settings);
        Self {
            committer: Committer::new(&settings),
            window_budget: WindowBudget::new(settings.window_limit, std::iter::empty()),
            settings,
            factory,
            stage: Stage::Closed,
            partitions: Vec::new(),
            rebalances: VecDeque::new(),
            topics,
            followed: None,
            topic_ids: BTreeMap::new(),
            stop_deadline: None,
            commit_deadline: None,
            needs_new_consumer: false,
            bytes_since_sweep: 0,
            sweep_began: None,
            next_sweep: now,
            lookup_failed_at: None,
            next_report: now,
            fetch_error_at: None,
            inspectors: Vec::new(),
            actions: Actions::default(),
        }
    }

    pub(super) fn next_action(&mut self) -> Option<MemberAction> {
        self.actions.pop()
    }

    pub(super) fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub(super) fn topics(&self) -> &Topics {
        &self.topics
    }

    /// Whether it is done with its consumer. Unless the listener is stopping, it then needs a new one.
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed)
    }

    /// Whether a transaction may commit an offset of this partition, and if so, what its metadata says of the topic.
    pub(super) fn permit_transaction(&self, partition: &Partition) -> Option<Option<Incarnation>> {
        (partition.is_current() && !self.committer.is_forbidden)
            .then(|| self.committer.if_there_is_room(partition.incarnation.as_ref()))
    }

    pub(super) fn handle(&mut self, event: MemberEvent, now: Instant) {
        match event {
            MemberEvent::Connected => {
                (self.stage, self.followed, self.needs_new_consumer) = (Stage::Steady, None, false);
                self.committer = Committer::new(&self.settings);
                self.rebalances.clear();
            }
            MemberEvent::Consumer(ConsumerEvent::Rebalance(rebalance)) => {
                self.committer.is_forbidden |= matches!(rebalance, Rebalance::Revoke { lost: true, .. });
                self.rebalances.push_back(rebalance);
            }
            MemberEvent::Consumer(ConsumerEvent::Committed(failures)) => {
                self.committer.answered(&failures, &mut self.partitions, &mut self.actions);
            }
            MemberEvent::Consumer(ConsumerEvent::TopicRecreated(topic)) => self.on_recreation(&topic),
            MemberEvent::Consumer(ConsumerEvent::Error(error)) => self.on_error(error, now),
            MemberEvent::Consumer(ConsumerEvent::Closed) => self.on_closed(),
            MemberEvent::Fetched(name, fetched) => self.on_fetched(&name, fetched, now),
            MemberEvent::Offsets(names, Ok(offsets)) => self.on_offsets(&names, offsets, now),
            MemberEvent::Offsets(_, Err(error)) => {
                let message = format!("cannot read the offsets of group `{}`: {error}", self.settings.group);
                self.on_failed_lookup(error.severity, message, now);
            }
            MemberEvent::Topics(topics) => {
                let known =
                    self.topic_ids.keys().filter_map(|topic| Some((topic.clone(), topics.id_of(topic)?)));
                self.note_topic_ids(known.collect());
                self.topics = topics;
            }
            MemberEvent::Finished(id, response) => {
                if self.actions.accept_response(id) {
                    self.on_response(response, now);
                }
            }
            MemberEvent::Seek { targets, moved, pending } => {
                let mut count = 0;
                for (name, position) in targets {
                    let index = index_of(&self.partitions, &name).filter(|_| !self.committer.is_forbidden);
                    if let Some(restart) = index.and_then(|index| self.restart(index, position, now)) {
                        restart.seeks.push(pending.clone());
                        count += 1;
                    }
                }
                self.actions.reply(move || _ = moved.send(count));
            }
            MemberEvent::Skip { partition, offset, skipped } => {
                let was_unsettled = self.skip(&partition, offset).is_some();
                self.actions.reply(move || _ = skipped.send(was_unsettled));
            }
            MemberEvent::Inspect(inspector) => self.inspectors.push(inspector),
            MemberEvent::Stop(deadline) => self.on_stop(deadline, now),
        }
    }

    /// Does all that the events, the workers' marks and the time allow. Returns when to call it again at the latest.
    pub(super) fn tick(&mut self, now: Instant) -> Option<Instant> {
        let restarts_at = self.finish_restarts(now);
        let hurry = !self.inspectors.is_empty();
        let commit_at = self.committer.commit(&mut self.partitions, hurry, &mut self.actions, now);
        let stage_at = self.advance(now);
        if stage_at.is_none() && matches!(self.stage, Stage::Steady) {
            self.inspectors.drain(..).for_each(|it| self.actions.listener(ListenerAction::Inspect(it)));
        }
        let report_at = if now < self.next_report {
            Some(self.next_report)
        } else {
            self.report(now);
            None
        };
        let due_at = self.partitions.iter().filter(|it| it.is_active()).filter_map(|it| it.due_at).min();
        let sweep_at = self.needs_sweep().then_some(self.next_sweep);
        [restarts_at, commit_at, stage_at, report_at, due_at, sweep_at].into_iter().flatten().min()
    }

    // Taking records in: `sweep`, `share_window`, and then `demand` and a `Fetched` event for each ready partition.

    /// Frees the room of settled records, if a partition is waiting for some or much has come in.
    pub(super) fn sweep(&mut self, now: Instant) {
        if now >= self.next_sweep && self.needs_sweep() {
            for partition in self.partitions.iter_mut().filter(|partition| partition.assigned.take_changed())
            {
                partition.window.sweep();
                partition.is_dirty = true;
            }
            (self.bytes_since_sweep, self.sweep_began) = (0, Some(now));
        }
    }

    fn needs_sweep(&self) -> bool {
        (self.bytes_since_sweep >= SWEEP_BYTES
            || self.partitions.iter().any(|partition| partition.is_starved))
            && self.partitions.iter().any(|partition| partition.assigned.has_changed())
    }

    /// Dispatches the staged records that may go now, and works out the room that is left.
    pub(super) fn share_window(&mut self, now: Instant) {
        if let Some(began) = self.sweep_began.take() {
            self.next_sweep = now + SWEEP_INTERVAL.max((now - began) * SWEEP_SHARE);
        }
        for index in 0..self.partitions.len() {
            self.release(index, now);
        }
        self.window_budget =
            WindowBudget::new(self.settings.window_limit, self.partitions.iter().map(Partition::usage));
    }

    pub(super) fn demand(&mut self, ready: &ReadyPartition) -> Demand {
        // Chunks are smaller where a few slow records could each keep one in memory.
        let records_per_chunk = if self.settings.settles_out_of_order { 256 } else { 1024 };
        let mut demand = Demand { room: 0, unsettled: 0, records_per_call: 0, records_per_chunk };
        let partition = index_of(&self.partitions, &ready.name).map(|index| &mut self.partitions[index]);
        if let Some(partition) = partition.filter(|partition| partition.is_active()) {
            if !partition.window.has_staged() {
                demand.room = self.window_budget.records_for(partition.usage());
            }
            demand.unsettled = partition.window.load().records;
            demand.records_per_call = match partition.record_bytes {
                0 => 1, // The first record tells how large they are.
                _ if partition.assigned.hops > 0 => RETRY_RECORDS_PER_FETCH,
                _ => RECORDS_PER_FETCH,
            };
            partition.is_starved = ready.is_paused || demand.room == 0;
        }
        demand
    }

    fn on_fetched(&mut self, name: &TopicPartition, fetched: Vec<Fetched>, now: Instant) {
        let Some(index) = index_of(&self.partitions, name) else { return };
        let usage_before = self.partitions[index].usage();
        for item in fetched {
            let partition = &mut self.partitions[index];
            match item {
                _ if !partition.is_active() => break,
                Fetched::Records(chunk) => {
                    let slice = RecordSlice::new(chunk);
                    let contradicts_map = partition.window.contradicts_inherited(&slice);
                    partition.record_bytes = slice.pinned_bytes().div_ceil(slice.len());
                    partition.awaits_log_start = false;
                    self.bytes_since_sweep = self.bytes_since_sweep.saturating_add(slice.pinned_bytes());
                    partition.window.stage(slice);
                    if contradicts_map {
                        self.report_gap(
                            name,
                            "its log was truncated below work that was finished beyond the commit",
                        );
                    }
                }
                Fetched::End(offset) => {
                    partition.is_dirty |= offset > partition.window.next().offset;
                    partition.awaits_log_start = false;
                    partition.window.reach_end(offset);
                }
                Fetched::Deleted(offsets) => {
                    let offsets = format!("offsets {} to {}", offsets.start, offsets.end - 1);
                    self.report_gap(name, &format!("{offsets} were deleted before they were read"));
                }
                Fetched::Truncated(end) => {
                    let (first_open, expected) =
                        (partition.window.first_open(), partition.window.next().offset);
                    let position = if first_open.offset < end.offset { first_open } else { end };
                    if self.settings.transactional && partition.window.oldest().is_some() {
                        partition.state = PartitionState::InDoubt { truncated_at: Some(end) };
                        self.actions.listener(ListenerAction::StopDispatch(vec![partition.assigned.id]));
                    } else {
                        self.restart(index, position, now);
                    }
                    let what = format!(
                        "it went back from offset {expected} to {}, as its log was truncated",
                        end.offset
                    );
                    self.report_gap(
                        name,
                        &format!("{what} or recreated, so reading restarts at {}", position.offset),
                    );
                }
                Fetched::Error(error) => {
                    if error.severity == Severity::Fatal {
                        // A corrupt batch is skipped, so what follows it must never be counted as progress.
                        partition.enter(PartitionState::Draining);
                    }
                    self.on_error(ConsumerError { message: format!("{name}: {error}"), ..error }, now);
                }
            }
        }
        self.release(index, now);
        self.window_budget.grow(usage_before, self.partitions[index].usage());
    }

    /// Dispatches whatever the partition's window lets go.
    fn release(&mut self, index: usize, now: Instant) {
        let partition = &mut self.partitions[index];
        let awaits_commit = self.settings.transactional && partition.stored.is_none();
        partition.due_at.take_if(|due| *due <= now);
        if partition.is_active() && !awaits_commit && partition.due_at.is_none() {
            let Partition { window, assigned, due_at, .. } = partition;
            while let Some(slice) = window.release(self.committer.metadata_limit, |record| {
                let wait = if assigned.hops > 0 { (self.settings.time_until_due)(record) } else { None };
                *due_at = wait.map(|wait| after(now, wait));
                wait.is_none()
            }) {
                if slice.unsettled_count() < slice.len() {
                    assigned.mark_changed();
                }
                self.actions.listener(ListenerAction::Dispatch(assigned.id, slice));
            }
        }
        partition.is_starved = partition.window.has_staged();
    }

    fn skip(&mut self, name: &TopicPartition, offset: i64) -> Option<()> {
        let partition = &self.partitions[index_of(&self.partitions, name)?];
        let record = partition.window.find(offset).filter(|record| !record.is_settled(0))?;
        tracing::warn!(listener = self.settings.listener, partition = %name, offset, "skipping a record, as asked");
        partition.assigned.skip(&record);
        self.actions.listener(ListenerAction::Skip(partition.assigned.id, record));
        Some(())
    }

    // The stages of a rebalance.

    fn is_leaving(&self) -> bool {
        self.needs_new_consumer || self.stop_deadline.is_some()
    }

    fn on_stop(&mut self, stop_deadline: Instant, now: Instant) {
        let commit_by = stop_deadline.max(now) + COMMIT_GRACE;
        (self.stop_deadline, self.commit_deadline) = (Some(stop_deadline), Some(commit_by));
        match &mut self.stage {
            Stage::Starting { deadline, .. } | Stage::Draining { deadline, .. } => {
                *deadline = stop_deadline.min(*deadline)
            }
            Stage::Committing { flush_by, deadline, .. } => {
                (*flush_by, *deadline) = (stop_deadline.min(*flush_by), commit_by.min(*deadline));
            }
            Stage::Closing { deadline } => *deadline = (commit_by + LEAVE_GRACE).min(*deadline),
            Stage::Steady | Stage::LookingUp(..) | Stage::Closed => {}
        }
    }

    /// Moves on to the next stage if the current one is over. Returns when to look again.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        match &self.stage {
            Stage::Steady if self.is_leaving() => {
                let names = self.partitions.iter().map(|partition| partition.name.clone()).collect();
                self.begin_drain(names, self.stop_deadline.unwrap_or_else(|| self.drain_deadline(now)));
            }
            Stage::Steady => match self.rebalances.pop_front() {
                Some(Rebalance::Assign(names)) => self.begin_assignment(names),
                Some(Rebalance::Revoke { names, lost }) => {
                    let (listener, partitions) = (&self.settings.listener, summary(&names));
                    if lost {
                        tracing::warn!(
                            listener, %partitions,
                            "the group has moved on without this member, so records since its last commit will be repeated"
                        );
                    } else if !names.is_empty() {
                        tracing::info!(listener, %partitions, "revoked");
                    }
                    self.begin_drain(names, self.drain_deadline(now));
                }
                None if !self.follows_its_topics() => self.follow_topics(),
                None => return self.look_up_doubts(now),
            },
            Stage::LookingUp(..) if self.is_leaving() => self.stage = Stage::Steady,
            Stage::LookingUp(names, Lookup::Offsets) => return Some(self.fetch_offsets(names.clone(), now)),
            Stage::LookingUp(_, Lookup::OffsetsOfGroup) => {
                return Some(self.fetch_offsets(self.start_at_end(), now));
            }
            Stage::LookingUp(_, Lookup::TopicIds | Lookup::LogEnds) | Stage::Closed => return None,
            // A stop waits for the hook too, or the revocation hook could run first.
            Stage::Starting { deadline, .. } if self.actions.awaits_response() && now < *deadline => {
                return Some(*deadline);
            }
            Stage::Starting { names, .. } => self.activate(&names.clone(), now),
            &Stage::Draining { ref names, deadline } => {
                let is_drained =
                    !self.actions.awaits_response() && self.held(names).all(|it| self.is_drained(it));
                if !is_drained && now < deadline {
                    return Some(deadline);
                }
                self.begin_last_commit(names.clone(), is_drained, deadline, now);
            }
            &Stage::Committing { ref names, flush_by, deadline } => {
                // While the group waits for this member, no new generation can come to make a refused commit good.
                let refusals_allowed = if self.is_leaving() { 10 } else { 1 };
                let is_hopeless =
                    self.committer.is_forbidden || self.committer.stale_generations > refusals_allowed;
                if self.actions.awaits_response() && now < flush_by {
                    return Some(flush_by);
                }
                if !is_hopeless
                    && now < deadline
                    && !self.held(names).all(|it| self.committer.has_committed(it))
                {
                    return Some(deadline);
                }
                self.give_up(names.clone(), deadline, now);
            }
            Stage::Closing { deadline } if now < *deadline => return Some(*deadline),
            Stage::Closing { .. } => {
                tracing::warn!(listener = self.settings.listener, "could not leave the group in time");
                if self.stop_deadline.is_some() {
                    // Destroying the consumer may now take as long as the session timeout. Nobody waits for that.
                    self.actions.listener(ListenerAction::Reach(Phase::Ended));
                }
                self.on_closed();
            }
        }
        Some(now)
    }

    fn follows_its_topics(&self) -> bool {
        self.followed.as_ref().is_some_and(|followed| Arc::ptr_eq(followed, &self.topics))
    }

    /// Brings the subscription, or the fixed assignment, in line with the topics that exist.
    fn follow_topics(&mut self) {
        let before = self.followed.replace(Arc::clone(&self.topics)).unwrap_or_default();
        let MemberSettings { fixed_partitions, index, consumers, .. } = &*self.settings;
        let mut awaits_partitions = self.topics.partition_count() > 0;
        if let Some(fixed) = fixed_partitions {
            let mut ours = self.topics.fixed_share(fixed, *index, *consumers);
            // No group takes away the partitions of a topic that has been deleted.
            self.needs_new_consumer |=
                self.partitions.iter().any(|held| ours.binary_search(&held.name).is_err());
            ours.retain(|name| index_of(&self.partitions, name).is_none());
            awaits_partitions = !ours.is_empty();
            self.rebalances.extend(awaits_partitions.then_some(Rebalance::Assign(ours)));
        } else if !self.topics.names().eq(before.names())
            || self.topics.partition_count() != before.partition_count()
        {
            self.actions.client(ClientAction::Subscribe(self.topics.names().cloned().collect()));
        }
        if !awaits_partitions {
            self.actions.listener(ListenerAction::Reach(Phase::Joined));
        }
    }

    fn begin_assignment(&mut self, names: Vec<TopicPartition>) {
        self.committer.starts_for_others.clear();
        let topics = BTreeSet::from_iter(names.iter().map(|name| name.topic.clone()));
        self.actions.request(MemberRequest::TopicIds(topics.into_iter().collect()));
        self.stage = Stage::LookingUp(names, Lookup::TopicIds);
    }

    /// Asks for committed offsets, unless a failed lookup is too recent. Returns when to look again.
    fn fetch_offsets(&mut self, names: Vec<TopicPartition>, now: Instant) -> Instant {
        let allowed_at = self.lookup_failed_at.map_or(now, |failed_at| now.max(failed_at + LOOKUP_BACKOFF));
        if allowed_at == now {
            self.actions.client(ClientAction::FetchOffsets(names));
        }
        allowed_at
    }

    fn end_lookups(&mut self) {
        if self.lookup_failed_at.take().is_some() {
            self.actions.withdraw(ProblemKind::Fetch, self.settings.subject(LOOKUP));
        }
    }

    /// The partitions that start from their ends if the group is new. A recreated topic is read from its start.
    fn start_at_end(&self) -> Vec<TopicPartition> {
        let same_topic =
            self.settings.start_at_end.iter().filter(|(name, id)| self.topic_id(&name.topic) == *id);
        same_topic.map(|(name, _)| name.clone()).collect()
    }

    fn on_response(&mut self, response: MemberResponse, now: Instant) {
        let Stage::LookingUp(names, lookup) = &mut self.stage else { return };
        let names = names.clone();
        *lookup = Lookup::Offsets;
        match response {
            MemberResponse::TopicIds(found) => {
                // Without an answer, the ids of the last metadata refresh have to do.
                let id_of = |topic: &TopicName| found.get(topic).copied().or_else(|| self.topic_id(topic));
                let ids = names.iter().filter_map(|name| Some((name.topic.clone(), id_of(&name.topic)?)));
                self.note_topic_ids(ids.collect());
            }
            MemberResponse::LogEnds(Ok(mut ends)) if !self.is_leaving() => {
                let starts = names
                    .into_iter()
                    .map(|name| (ends.remove(&name).map_or(Start::Earliest, Start::At), name));
                self.start(starts.collect(), now);
                // They are committed with ours, or the next member would take its partitions for new ones.
                let others =
                    ends.into_iter().map(|(name, end)| (name.clone(), end, self.incarnation(&name.topic)));
                self.committer.starts_for_others = others.collect();
            }
            MemberResponse::LogEnds(Err(error)) => {
                let message = format!("cannot find the end of the log: {error}");
                self.on_failed_lookup(Severity::Retriable, message, now);
            }
            _ => {}
        }
    }

    fn on_offsets(&mut self, asked: &[TopicPartition], mut offsets: Offsets, now: Instant) {
        let group_may_be_new = offsets.is_empty() && !asked.is_empty() && !self.start_at_end().is_empty();
        let outdated = offsets.iter().filter(|(name, committed)| self.is_for_deleted_topic(name, committed));
        for name in Vec::from_iter(outdated.map(|(name, _)| name.clone())) {
            offsets.remove(&name);
            self.report_recreation(&name.topic);
        }
        match &mut self.stage {
            Stage::LookingUp(_, lookup @ Lookup::Offsets) if group_may_be_new => {
                *lookup = Lookup::OffsetsOfGroup
            }
            Stage::LookingUp(_, lookup) if group_may_be_new => {
                *lookup = Lookup::LogEnds;
                self.actions.request(MemberRequest::LogEnds(asked.to_vec()));
            }
            Stage::LookingUp(names, _) => {
                let mut start_of = |name| offsets.remove(name).map_or(Start::Earliest, Start::Committed);
                let starts = names.iter().map(|name| (start_of(name), name.clone())).collect();
                self.start(starts, now);
            }
            _ => asked.iter().for_each(|name| self.resolve_doubt(name, offsets.get(name), now)),
        }
    }

    fn on_failed_lookup(&mut self, severity: Severity, message: String, now: Instant) {
        self.lookup_failed_at = Some(now);
        if severity <= Severity::Fatal {
            self.actions.listener(ListenerAction::Fail(message));
        } else {
            self.actions.raise(ProblemKind::Fetch, self.settings.subject(LOOKUP), message);
        }
    }

    fn start(&mut self, starts: Vec<(Start, TopicPartition)>, now: Instant) {
        let (mut names, mut positions) = (Vec::new(), Vec::new());
        for (start, name) in starts {
            let partition = self.open(name.clone(), self.topics.hops_of(&name.topic).unwrap_or(0), start);
            positions
                .push((name.clone(), Some(partition.window.next()).filter(|_| !partition.awaits_log_start)));
            names.push(name);
            self.partitions.push(partition);
        }
        self.partitions.sort_by(|a, b| a.name.cmp(&b.name));
        if !names.is_empty() {
            tracing::info!(listener = self.settings.listener, partitions = %summary(&names), "assigned");
        }
        let is_lost = |rebalance: &Rebalance| matches!(rebalance, Rebalance::Revoke { lost: true, .. });
        self.committer.is_forbidden = self.rebalances.iter().any(is_lost);
        self.end_lookups();
        self.actions.client(ClientAction::Assign(positions));
        // The hook may seek, which goes by this report.
        self.report(now);
        self.actions.listener(ListenerAction::Reach(Phase::Assigned));
        self.actions.request(MemberRequest::OnAssigned(names.clone()));
        self.stage = Stage::Starting { names, deadline: self.drain_deadline(now) };
    }

    fn open(&mut self, name: TopicPartition, hops: usize, start: Start) -> Partition {
        let (assigned, incarnation) = (self.factory.make(hops), self.incarnation(&name.topic));
        self.actions.listener(ListenerAction::Open(Arc::clone(&assigned)));
        Partition::new(name, assigned, incarnation, start, self.settings.settles_out_of_order)
    }

    fn activate(&mut self, names: &[TopicPartition], now: Instant) {
        if self.actions.awaits_response() && self.stop_deadline.is_none() {
            tracing::warn!(
                listener = self.settings.listener,
                "the assignment hook is slow; handling starts without it"
            );
        }
        self.enter(names, || PartitionState::Active);
        self.report(now);
        self.actions.listener(ListenerAction::Reach(Phase::Joined));
        self.stage = Stage::Steady;
    }

    fn drain_deadline(&self, now: Instant) -> Instant {
        after(now, self.settings.drain_timeout)
    }

    fn held<'a>(&'a self, names: &'a [TopicPartition]) -> impl Iterator<Item = &'a Partition> {
        names.iter().filter_map(|name| Some(&self.partitions[index_of(&self.partitions, name)?]))
    }

    /// Returns whether the member holds any of `names`.
    fn enter(&mut self, names: &[TopicPartition], state: impl Fn() -> PartitionState) -> bool {
        let indexes: Vec<usize> = names.iter().filter_map(|name| index_of(&self.partitions, name)).collect();
        indexes.iter().for_each(|index| self.partitions[*index].enter(state()));
        !indexes.is_empty()
    }

    fn begin_drain(&mut self, names: Vec<TopicPartition>, deadline: Instant) {
        if self.enter(&names, || PartitionState::Draining) {
            let ids = self.held(&names).map(|partition| partition.assigned.id).collect();
            self.actions.listener(ListenerAction::StopDispatch(ids));
            self.actions.request(MemberRequest::OnRevoked(names.clone()));
        } else {
            self.actions.forget_request();
        }
        self.stage = Stage::Draining { names, deadline };
    }

    fn is_drained(&self, partition: &Partition) -> bool {
        // An acknowledgment or a send is worth waiting for only if its record can be committed.
        let can_commit = partition.is_current() && !self.committer.is_forbidden;
        partition.assigned.is_drained() && !(can_commit && partition.assigned.awaits_settling())
    }

    fn begin_last_commit(
        &mut self,
        names: Vec<TopicPartition>,
        is_drained: bool,
        flush_by: Instant,
        now: Instant,
    ) {
        if !is_drained {
            tracing::warn!(
                listener = self.settings.listener,
                "the drain deadline has passed; unfinished records will come again"
            );
            self.held(&names).for_each(|partition| partition.assigned.abandon());
        }
        if self.enter(&names, || PartitionState::Committing) {
            // Commits go on during the flush, so a send that is stuck cannot keep them from the broker.
            self.actions.request(MemberRequest::FlushSends);
        }
        self.committer.stale_generations = 0;
        let deadline = self.commit_deadline.into_iter().fold(flush_by.max(now + COMMIT_GRACE), Instant::min);
        self.stage = Stage::Committing { names, flush_by, deadline };
    }

    fn give_up(&mut self, names: Vec<TopicPartition>, deadline: Instant, now: Instant) {
        let (is_named, mut uncommitted) = (BTreeSet::from_iter(&names), Vec::new());
        for mut partition in self.partitions.extract_if(.., |partition| is_named.contains(&partition.name)) {
            self.actions.listener(ListenerAction::Close(Arc::clone(&partition.assigned)));
            self.actions.withdraw(ProblemKind::Recovery, &partition.name);
            let checkpoint = partition.checkpoint(self.committer.metadata_limit);
            let is_untouched = partition.stored.is_none() && checkpoint.described_end == 0;
            if !is_untouched
                && !matches!(partition.state, PartitionState::Obsolete)
                && !partition.has_stored(&checkpoint)
            {
                let (TopicPartition { topic, partition }, offset) =
                    (partition.name, checkpoint.position.offset);
                uncommitted.push(Uncommitted {
                    listener: self.settings.listener.clone(),
                    topic,
                    partition,
                    offset,
                });
            }
        }
        if self.stop_deadline.is_some() {
            self.actions.listener(ListenerAction::Uncommitted(uncommitted));
        } else {
            for Uncommitted { listener, topic, partition, offset } in uncommitted {
                tracing::warn!(listener, %topic, partition, offset, "not committed before the partition moved");
            }
        }

        self.stage = Stage::Steady;
        if !self.is_leaving() {
            self.actions.client(ClientAction::Unassign(names));
        } else if self.partitions.is_empty() {
            // With a new consumer, even a static member has to be given its partitions afresh.
            self.actions
                .client(ClientAction::Close { deadline, forces_rebalance: self.stop_deadline.is_none() });
            self.stage = Stage::Closing { deadline: deadline + LEAVE_GRACE };
        }
        self.report(now);
    }

    fn on_closed(&mut self) {
        self.stage = Stage::Closed;
        // The next consumer raises these again if they still hold.
        self.committer.withdraw_problems(&mut self.actions);
        self.actions.withdraw(ProblemKind::Fetch, self.settings.subject(FETCHES));
        self.end_lookups();
    }

    // Going on from another position, after a seek, a truncation or a transaction in doubt.

    /// Asks what the group has stored for the partitions in doubt. Returns when to look again.
    fn look_up_doubts(&mut self, now: Instant) -> Option<Instant> {
        for partition in self.partitions.iter_mut().filter(|it| it.is_active() && it.assigned.is_in_doubt()) {
            partition.state = PartitionState::InDoubt { truncated_at: None };
            self.actions.listener(ListenerAction::StopDispatch(vec![partition.assigned.id]));
        }
        let in_doubt = self.partitions.iter().filter(|it| it.is_in_doubt() && it.assigned.is_drained());
        let names: Vec<TopicPartition> = in_doubt.map(|partition| partition.name.clone()).collect();
        if names.is_empty() {
            self.end_lookups();
            return None;
        }
        // The broker holds its answer back while a transaction with offsets for them is open.
        Some(self.fetch_offsets(names, now))
    }

    fn resolve_doubt(&mut self, name: &TopicPartition, committed: Option<&Committed>, now: Instant) {
        let index = index_of(&self.partitions, name).expect("no event has come since the request");
        let Partition { state: PartitionState::InDoubt { truncated_at }, window, .. } =
            &self.partitions[index]
        else {
            return;
        };
        let first_open = window.first_open();
        let stored =
            committed.map(|it| it.position).filter(|it| it.offset > first_open.offset).unwrap_or(first_open);
        self.restart(index, truncated_at.filter(|end| end.offset <= stored.offset).unwrap_or(stored), now);
    }

    /// Starts no more calls on the partition, which restarts once those that are running have ended.
    fn restart(&mut self, index: usize, position: Position, now: Instant) -> Option<&mut Restart> {
        let deadline = self.drain_deadline(now);
        let partition = &mut self.partitions[index];
        if partition.is_current() {
            self.actions.listener(ListenerAction::StopDispatch(vec![partition.assigned.id]));
            let then = match std::mem::replace(&mut partition.state, PartitionState::Obsolete) {
                PartitionState::InDoubt { .. } => PartitionState::Active,
                state => state,
            };
            partition.state =
                PartitionState::Restarting(Box::new(Restart { position, deadline, seeks: Vec::new(), then }));
        }
        let PartitionState::Restarting(restart) = &mut partition.state else { return None };
        restart.position = position;
        Some(restart)
    }

    /// Replaces the partitions that are ready to restart. Returns when to look again.
    fn finish_restarts(&mut self, now: Instant) -> Option<Instant> {
        let (mut finished_seeks, mut deadlines) = (None::<Vec<_>>, Vec::new());
        for index in 0..self.partitions.len() {
            let Partition { name, state: PartitionState::Restarting(restart), assigned, .. } =
                &self.partitions[index]
            else {
                continue;
            };
            // An acknowledgment that is still held no longer matters, so only calls are waited for.
            if now < restart.deadline && !assigned.is_drained() {
                deadlines.push(restart.deadline);
                continue;
            }
            let (name, position, hops) = (name.clone(), restart.position, assigned.hops);
            tracing::info!(listener = self.settings.listener, partition = %name, offset = position.offset, "restarting");
            self.actions.listener(ListenerAction::Close(Arc::clone(assigned)));
            self.actions.client(ClientAction::Seek(name.clone(), position));
            let fresh = self.open(name, hops, Start::At(position));
            if let PartitionState::Restarting(restart) =
                std::mem::replace(&mut self.partitions[index], fresh).state
            {
                if matches!(restart.then, PartitionState::Draining) {
                    self.actions
                        .listener(ListenerAction::StopDispatch(vec![self.partitions[index].assigned.id]));
                }
                self.partitions[index].state = restart.then;
                finished_seeks.get_or_insert_default().extend(restart.seeks);
            }
        }
        if let Some(seeks) = finished_seeks {
            // The report comes first, so that the callers of `seek` see the new positions in health.
            self.report(now);
            self.actions.reply(|| drop(seeks));
            return Some(now);
        }
        deadlines.into_iter().min()
    }

    // Topics that are deleted and created again.

    fn topic_id(&self, topic: &TopicName) -> Option<TopicId> {
        self.topic_ids.get(topic).copied().or_else(|| self.topics.id_of(topic))
    }

    fn incarnation(&self, topic: &TopicName) -> Option<Incarnation> {
        self.topic_id(topic).map(|id| Incarnation::new(&self.settings.cluster_id, id.0))
    }

    fn is_for_deleted_topic(
        &self,
        name: &TopicPartition,
        Committed { position, metadata }: &Committed,
    ) -> bool {
        let written_for = CommitMetadata::decode(metadata, position.offset).incarnation;
        written_for
            .zip(self.incarnation(&name.topic))
            .is_some_and(|(old, current)| old.was_replaced_by(&current))
    }

    fn note_topic_ids(&mut self, ids: BTreeMap<TopicName, TopicId>) {
        for (topic, id) in ids {
            if self.topic_ids.get(&topic).is_some_and(|known| *known != id) {
                self.on_recreation(&topic);
            }
            self.topic_ids.insert(topic, id);
        }
    }

    /// The member leaves its group, and joins again with a new consumer.
    fn on_recreation(&mut self, topic: &TopicName) {
        self.topic_ids.remove(topic);
        self.needs_new_consumer = true;
        self.actions.listener(ListenerAction::RefreshTopics);
        for partition in self.partitions.iter_mut().filter(|partition| partition.name.topic == *topic) {
            partition.state = PartitionState::Obsolete;
            self.actions.listener(ListenerAction::StopDispatch(vec![partition.assigned.id]));
        }
        self.report_recreation(topic);
    }

    // Errors and health.

    fn on_error(&mut self, ConsumerError { severity, message }: ConsumerError, now: Instant) {
        let MemberSettings { listener, group, assignors, .. } = &*self.settings;
        self.actions.listener(ListenerAction::NoteError(message.clone()));
        match severity {
            Severity::Fatal | Severity::Evicted => {
                self.committer.is_forbidden |= severity == Severity::Evicted;
                self.actions.listener(ListenerAction::Fail(message));
            }
            Severity::AssignorMismatch => self.actions.listener(ListenerAction::Fail(format!(
                "group `{group}` has members that share no assignor with this one, which offers `{assignors}`; set \
                 `partition.assignment.strategy` to one that they all list (`range` for Java and Spring on their defaults)"
            ))),
            // The topic watcher can tell whether these matter, and when they have healed.
            Severity::Disconnected | Severity::MissingTopic => {
                tracing::debug!(listener, error = %message, "asking the cluster how it is");
                self.actions.listener(ListenerAction::RefreshTopics);
            }
            _ => {
                self.fetch_error_at = Some(now);
                self.actions.raise(ProblemKind::Fetch, self.settings.subject(FETCHES), message);
            }
        }
    }

    fn report(&mut self, now: Instant) {
        self.next_report = now + REPORT_INTERVAL;
        if self.fetch_error_at.take_if(|at| now >= *at + FETCH_ERROR_LASTS).is_some() {
            self.actions.withdraw(ProblemKind::Fetch, self.settings.subject(FETCHES));
        }
        self.committer.report_silence(&mut self.actions, now);
        self.partitions.iter_mut().filter(|it| it.assigned.has_changed()).for_each(|it| it.window.sweep());
        self.actions.listener(ListenerAction::Report);
    }

    fn report_recreation(&mut self, topic: &TopicName) {
        let message = format!("topic `{topic}` was deleted and created again, so it is read from the start");
        self.actions.raise(ProblemKind::Gap, topic, message);
    }

    fn report_gap(&mut self, name: &TopicPartition, what: &str) {
        self.actions.raise(ProblemKind::Gap, name, format!("{name}: {what}"));
    }
}
