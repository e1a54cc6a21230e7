//! A consumer of one topic in memory, for tests. Nothing happens in its cluster until the test's script says so.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use super::consumer::{
    Committed, Consumer, ConsumerError, ConsumerEvent, Demand, Fetched, Offsets, ReadyPartition, Rebalance,
    Severity,
};
use super::producer::GroupMetadata;
use crate::policy::window::Position;
use crate::record::{Chunk, ChunkBuilder, RawRecord, TimestampType, TopicName, TopicPartition};

pub(crate) const TOPIC: &str = "orders";

/// Tells a record from every other, whatever becomes of its log.
pub(crate) type RecordId = i64;

/// Makes records from their offsets, leader epochs and ids.
pub(crate) fn chunk_of(
    name: &TopicPartition,
    records: impl IntoIterator<Item = (i64, i32, RecordId)>,
) -> Chunk {
    let mut chunk = ChunkBuilder::with_capacity(name.topic.clone(), name.partition, 0, 0);
    for (offset, epoch, id) in records {
        chunk.push(offset, id, TimestampType::CreateTime, epoch, Some(&[(id % 5) as u8]), None, []);
    }
    chunk.finish()
}

pub(crate) fn id_of(record: RawRecord<'_>) -> RecordId {
    record.timestamp()
}

#[derive(Default)]
pub(crate) struct FakeLog {
    /// The leader epoch and the id of the record at each offset.
    pub(crate) records: Vec<(i32, RecordId)>,
    pub(crate) epoch: i32,
}

impl FakeLog {
    pub(crate) fn end(&self) -> Position {
        Position { offset: self.records.len() as i64, epoch: self.epoch }
    }

    /// Where a consumer at `position` goes on, once it has validated its leader epoch.
    pub(crate) fn validate(&self, Position { offset, epoch }: Position) -> i64 {
        match epoch {
            -1 if offset > self.end().offset => 0,
            -1 => offset,
            _ => offset.min(self.records.partition_point(|(stored, _)| *stored <= epoch) as i64),
        }
    }
}

/// Takes out one of the safeguards against losing records or stalling, to show that a test would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MissingSafeguard {
    /// Commits do not name their topic's id.
    TopicIdInCommit,
    /// The epoch of a starting position is not validated.
    EpochAtStart,
    /// A member is not told of a recreation and keeps the partitions that are gone, whose commit errors go to all.
    VanishedPartitions,
}

/// One consumer, as the cluster and the consumer's own client library see it.
pub(crate) struct FakeSession {
    waker: Waker,
    events: VecDeque<ConsumerEvent>,
    is_subscribed: bool,
    awaits_assignment: bool,
    pub(crate) has_open_rebalance: bool,
    /// The partitions that the coordinator has given it.
    owned: BTreeSet<i32>,
    /// The partitions that it fetches.
    positions: BTreeMap<i32, Position>,
    /// The id under which it first saw the topic.
    topic_id: Option<u128>,
    /// The coordinator has dropped it, and it has not joined again.
    is_expired: bool,
    knows_it_is_expired: bool,
    pub(crate) is_closing: bool,
}

impl FakeSession {
    fn raise(&mut self, event: ConsumerEvent) {
        self.has_open_rebalance |= matches!(event, ConsumerEvent::Rebalance(_));
        self.events.push_back(event);
        self.waker.wake_by_ref();
    }
}

pub(crate) struct PendingCommit {
    pub(crate) sender: GroupMetadata,
    pub(crate) sent_at: Instant,
    offsets: Offsets,
}

/// An offset that a transaction has written, and that counts only if the transaction commits.
pub(crate) struct OpenTransaction {
    name: TopicPartition,
    committed: Committed,
    sequence: u64,
    topic_id: u128,
}

pub(crate) struct FakeKafka {
    pub(crate) now: Instant,
    pub(crate) topic_id: u128,
    pub(crate) logs: Vec<FakeLog>,
    pub(crate) offsets: Offsets,
    pub(crate) sessions: BTreeMap<usize, FakeSession>,
    pub(crate) pending_commits: VecDeque<PendingCommit>,
    pub(crate) transactions: BTreeMap<u64, OpenTransaction>,
    /// The coordinator answers nothing before this time.
    pub(crate) coordinator_back_at: Instant,
    /// Under the eager protocol, a member gives up all its partitions in each rebalance.
    pub(crate) is_eager: bool,
    /// Changes which member the assignor gives each partition to.
    pub(crate) rotation: usize,
    pub(crate) missing_safeguard: Option<MissingSafeguard>,
    /// Of the commit that is stored for each partition. The one that was written last counts.
    sequences: BTreeMap<TopicPartition, u64>,
    generation: i32,
    /// Numbers sessions, records and writes.
    counter: u64,
}

fn name_of(partition: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, partition)
}

pub(crate) fn session_of(member: &GroupMetadata) -> usize {
    member.member_id.parse().expect("the fake has made the id")
}

fn error(severity: Severity) -> ConsumerError {
    ConsumerError { severity, message: format!("{severity:?}") }
}

impl FakeKafka {
    pub(crate) fn new(partitions: usize, now: Instant) -> Self {
        Self {
            now,
            topic_id: 1,
            logs: std::iter::repeat_with(FakeLog::default).take(partitions).collect(),
            offsets: Offsets::new(),
            sessions: BTreeMap::new(),
            pending_commits: VecDeque::new(),
            transactions: BTreeMap::new(),
            coordinator_back_at: now,
            is_eager: false,
            rotation: 0,
            missing_safeguard: None,
            sequences: BTreeMap::new(),
            generation: 0,
            counter: 0,
        }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn wake_all(&self) {
        self.sessions.values().for_each(|session| session.waker.wake_by_ref());
    }

    pub(crate) fn has_coordinator(&self) -> bool {
        self.now >= self.coordinator_back_at
    }

    pub(crate) fn lacks(&self, safeguard: MissingSafeguard) -> bool {
        self.missing_safeguard == Some(safeguard)
    }

    pub(crate) fn produce(&mut self, partition: usize, count: usize) {
        for _ in 0..count {
            let (id, log) = (self.next_number() as RecordId, &mut self.logs[partition]);
            log.records.push((log.epoch, id));
        }
        self.wake_all();
    }

    /// An unclean election, of a replica that has only this many records.
    pub(crate) fn truncate(&mut self, partition: usize, records: usize) {
        self.logs[partition].records.truncate(records);
        self.logs[partition].epoch += 1;
        self.wake_all();
    }

    pub(crate) fn recreate(&mut self, partitions: usize) {
        self.topic_id += 1;
        self.logs = std::iter::repeat_with(FakeLog::default).take(partitions).collect();
        self.offsets.clear();
    }

    pub(crate) fn expire(&mut self, session: usize) {
        let session = self.sessions.get_mut(&session).expect("the script names open sessions");
        session.is_expired = true;
        session.owned.clear();
    }

    /// Has a consumer learn of a recreation or of its expiry, or finish its close.
    pub(crate) fn inform(&mut self, id: usize) {
        let (has_coordinator, hides_recreation) =
            (self.has_coordinator(), self.lacks(MissingSafeguard::VanishedPartitions));
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if session.topic_id.take_if(|known| *known != self.topic_id).is_some() {
            if hides_recreation {
                session
                    .positions
                    .values_mut()
                    .for_each(|position| *position = Position::without_epoch(i64::MAX));
                session.topic_id = Some(self.topic_id);
                session.waker.wake_by_ref();
            } else {
                session.positions.clear();
                session.raise(ConsumerEvent::TopicRecreated(TOPIC.into()));
            }
        }
        if session.is_closing {
            if has_coordinator && std::mem::take(&mut session.is_subscribed) {
                session.owned.clear();
                session.raise(ConsumerEvent::Closed);
            }
        } else if session.is_expired && !session.knows_it_is_expired && !session.has_open_rebalance {
            session.knows_it_is_expired = true;
            let names = session.positions.keys().copied().map(name_of).collect();
            session.raise(ConsumerEvent::Rebalance(Rebalance::Revoke { names, lost: true }));
        }
    }

    /// Takes the next step towards the assignment that the group should have: revocations first, and then assignments.
    pub(crate) fn rebalance(&mut self) {
        let keeps_vanished = self.lacks(MissingSafeguard::VanishedPartitions);
        let (has_coordinator, partitions) = (self.has_coordinator(), self.logs.len() as i32);
        let mut members: Vec<&mut FakeSession> =
            self.sessions.values_mut().filter(|it| it.is_subscribed && !it.is_expired).collect();
        if !has_coordinator || members.iter().any(|it| it.has_open_rebalance || it.is_closing) {
            return;
        }
        let count = members.len();
        let share = |index| {
            BTreeSet::from_iter((0..partitions).filter(|it| (*it as usize + self.rotation) % count == index))
        };
        let mut revokes_any = false;
        for (index, member) in members.iter_mut().enumerate() {
            let mut moving = &member.owned - &share(index);
            moving.retain(|partition| !keeps_vanished || *partition < partitions);
            if !moving.is_empty() {
                let names = if self.is_eager { &member.owned } else { &moving }
                    .iter()
                    .copied()
                    .map(name_of)
                    .collect();
                member.raise(ConsumerEvent::Rebalance(Rebalance::Revoke { names, lost: false }));
                revokes_any = true;
            }
        }
        for (index, member) in members.iter_mut().enumerate().filter(|_| !revokes_any) {
            let added = &share(index) - &member.owned;
            if !added.is_empty() || member.awaits_assignment {
                self.generation += 1;
                member.owned.extend(&added);
                member.topic_id.get_or_insert(self.topic_id);
                member.raise(ConsumerEvent::Rebalance(Rebalance::Assign(
                    added.into_iter().map(name_of).collect(),
                )));
            }
        }
    }

    fn accepts(&self, sender: &GroupMetadata) -> bool {
        sender.generation == self.generation
            && self.sessions.get(&session_of(sender)).is_some_and(|it| it.is_subscribed && !it.is_expired)
    }

    /// Has the oldest commit reach the coordinator, which `stores` it or not, and whose answer `is_lost` or not.
    pub(crate) fn answer_commit(&mut self, stores: bool, is_lost: bool) {
        let has_coordinator = self.has_coordinator();
        let oldest = has_coordinator.then(|| self.pending_commits.pop_front()).flatten();
        let Some(PendingCommit { sender, offsets, .. }) = oldest else { return };
        let mut failures = BTreeMap::new();
        for (name, committed) in offsets.clone() {
            let severity = if !self.accepts(&sender) {
                Some(Severity::OutOfGroup)
            } else if name.partition as usize >= self.logs.len() {
                Some(Severity::MissingTopic)
            } else {
                if stores {
                    let sequence = self.next_number();
                    self.store(name.clone(), committed, sequence);
                }
                (!stores || is_lost).then_some(Severity::Retriable)
            };
            failures.extend(severity.map(|severity| (name, error(severity))));
        }
        if self.lacks(MissingSafeguard::VanishedPartitions) && !failures.is_empty() {
            failures = offsets.into_keys().map(|name| (name, error(Severity::Retriable))).collect();
        }
        if let Some(session) = self.sessions.get_mut(&session_of(&sender)) {
            session.raise(ConsumerEvent::Committed(failures));
        }
    }

    fn store(&mut self, name: TopicPartition, mut committed: Committed, sequence: u64) {
        if self.lacks(MissingSafeguard::TopicIdInCommit) {
            committed.metadata.clear();
        }
        if self.sequences.get(&name).is_none_or(|stored| *stored < sequence) {
            self.sequences.insert(name.clone(), sequence);
            self.offsets.insert(name, committed);
        }
    }

    /// Writes an offset in a new transaction, and returns the transaction's number unless the coordinator refuses.
    pub(crate) fn begin_transaction(
        &mut self,
        sender: &GroupMetadata,
        name: TopicPartition,
        committed: Committed,
    ) -> Option<u64> {
        let sequence = self.next_number();
        (self.has_coordinator() && self.accepts(sender) && (name.partition as usize) < self.logs.len()).then(
            || {
                self.transactions
                    .insert(sequence, OpenTransaction { name, committed, sequence, topic_id: self.topic_id });
                sequence
            },
        )
    }

    pub(crate) fn end_transaction(&mut self, number: u64, commits: bool) {
        let OpenTransaction { name, committed, sequence, topic_id } =
            self.transactions.remove(&number).expect("it ends once");
        if commits && topic_id == self.topic_id {
            self.store(name, committed, sequence);
        }
    }
}

/// Dropping it without a close leaves its session for the script to end, as a crash does.
pub(crate) struct FakeConsumer {
    cluster: Rc<RefCell<FakeKafka>>,
    pub(crate) session: usize,
}

impl FakeConsumer {
    pub(crate) fn new(cluster: &Rc<RefCell<FakeKafka>>, waker: Waker) -> Self {
        let session = cluster.borrow_mut().next_number() as usize;
        let state = FakeSession {
            waker,
            events: VecDeque::new(),
            is_subscribed: false,
            awaits_assignment: false,
            has_open_rebalance: false,
            owned: BTreeSet::new(),
            positions: BTreeMap::new(),
            topic_id: None,
            is_expired: false,
            knows_it_is_expired: false,
            is_closing: false,
        };
        cluster.borrow_mut().sessions.insert(session, state);
        Self { cluster: Rc::clone(cluster), session }
    }

    fn with_session<R>(&self, change: impl FnOnce(&mut FakeSession) -> R) -> R {
        change(self.cluster.borrow_mut().sessions.get_mut(&self.session).expect("it outlives the consumer"))
    }
}

impl Consumer for FakeConsumer {
    fn subscribe(&mut self, _: &[TopicName]) {
        self.with_session(|session| {
            session.awaits_assignment |= !std::mem::replace(&mut session.is_subscribed, true)
        });
    }

    fn next_event(&mut self) -> Option<ConsumerEvent> {
        self.with_session(|session| session.events.pop_front())
    }

    fn assign(&mut self, starts: &[(TopicPartition, Option<Position>)]) {
        let drops_epochs = self.cluster.borrow().lacks(MissingSafeguard::EpochAtStart);
        self.with_session(|session| {
            assert!(std::mem::take(&mut session.has_open_rebalance), "an assignment was answered twice");
            session.awaits_assignment = false;
            for (name, start) in starts {
                let start = start.unwrap_or(Position::without_epoch(0));
                let start = if drops_epochs { Position::without_epoch(start.offset) } else { start };
                session.positions.insert(name.partition, start);
            }
        });
    }

    fn unassign(&mut self, names: &[TopicPartition]) {
        self.with_session(|session| {
            assert!(std::mem::take(&mut session.has_open_rebalance), "a revocation was answered twice");
            session.awaits_assignment = true;
            session.is_expired &= !std::mem::take(&mut session.knows_it_is_expired);
            for name in names {
                session.owned.remove(&name.partition);
                session.positions.remove(&name.partition);
            }
        });
    }

    fn seek(&mut self, name: &TopicPartition, position: Position) {
        self.with_session(|session| {
            session.positions.get_mut(&name.partition).map(|current| *current = position)
        });
    }

    fn ready_partitions(&mut self) -> Vec<ReadyPartition> {
        let cluster = self.cluster.borrow();
        let session = &cluster.sessions[&self.session];
        let ready = session.positions.iter().filter(|(partition, position)| {
            let log =
                cluster.logs.get(**partition as usize).filter(|_| session.topic_id == Some(cluster.topic_id));
            log.is_some_and(|log| {
                position.offset != log.end().offset || log.validate(**position) != position.offset
            })
        });
        ready.map(|(partition, _)| ReadyPartition { name: name_of(*partition), is_paused: false }).collect()
    }

    fn fetch(&mut self, name: &TopicPartition, demand: Demand) -> Vec<Fetched> {
        let cluster = &mut *self.cluster.borrow_mut();
        let (log, session) =
            (&cluster.logs[name.partition as usize], cluster.sessions.get_mut(&self.session));
        let position = session.and_then(|it| it.positions.get_mut(&name.partition)).expect("it was ready");
        let (start, most) = (log.validate(*position), demand.room.min(demand.records_per_call));
        if most == 0 {
            return Vec::new();
        }
        if std::mem::replace(&mut position.offset, start) != start {
            return vec![Fetched::Truncated(*position)];
        }
        let records = (start..).zip(&log.records[start as usize..]).take(most);
        let chunk = chunk_of(name, records.map(|(offset, (epoch, id))| (offset, *epoch, *id)));
        *position = Position::after(chunk.get(chunk.len() - 1));
        let end = (position.offset == log.end().offset).then_some(Fetched::End(position.offset));
        std::iter::once(Fetched::Records(chunk)).chain(end).collect()
    }

    fn prepare_to_wait(&mut self, _: Instant) -> Option<Instant> {
        None
    }

    fn log_end(&self, name: &TopicPartition) -> Option<i64> {
        Some(self.cluster.borrow().logs.get(name.partition as usize)?.end().offset)
    }

    fn committed(&mut self, names: &[TopicPartition]) -> Result<Offsets, ConsumerError> {
        let cluster = self.cluster.borrow();
        if !cluster.has_coordinator() || cluster.transactions.values().any(|open| names.contains(&open.name))
        {
            return Err(error(Severity::Retriable));
        }
        Ok(names.iter().filter_map(|name| Some((name.clone(), cluster.offsets.get(name)?.clone()))).collect())
    }

    fn commit(&mut self, offsets: &Offsets) {
        if let Some(sender) = self.group_metadata() {
            let cluster = &mut *self.cluster.borrow_mut();
            cluster.pending_commits.push_back(PendingCommit {
                sender,
                sent_at: cluster.now,
                offsets: offsets.clone(),
            });
        } else {
            let failures =
                offsets.keys().map(|name| (name.clone(), error(Severity::PartitionsLost))).collect();
            self.with_session(|session| session.raise(ConsumerEvent::Committed(failures)));
        }
    }

    fn group_metadata(&self) -> Option<GroupMetadata> {
        let membership = GroupMetadata {
            member_id: self.session.to_string(),
            generation: self.cluster.borrow().generation,
            ..GroupMetadata::default()
        };
        self.with_session(|session| (!session.knows_it_is_expired).then_some(membership))
    }

    fn awaits_assignment(&self) -> bool {
        self.with_session(|session| session.awaits_assignment)
    }

    fn close(&mut self, _: Instant, _: bool) {
        self.with_session(|session| {
            (session.is_closing, session.is_subscribed, session.has_open_rebalance) = (true, true, false);
            session.positions.clear();
            session.events.retain(|event| !matches!(event, ConsumerEvent::Rebalance(_)));
        });
    }
}
