//! One [`Replica`] with its log, and the requests that wait on it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::Process;
use super::coordinator::{CoordinatorEnv, SimCoordinator};
use super::log::{EntryBody, SimEntry, SimLog};
use super::transactions::Markers;
use crate::controller::PartitionState;
use crate::group::{GroupCoordinator, MarkerGuard};
use crate::log::Verification;
use crate::replica::{FetchAnswer, FollowerFetch, FollowerStep, LogView, Replica};
use crate::shard::{ProducerIdAndEpoch, Write};
use crate::simulation::checker::ObservedRecord;
use crate::simulation::message::{
    Address, GroupRequest, Message, SimCall, SimRequest, SimResponse, TxnRequest,
};
use crate::simulation::{SimContext, SimPartitionId};
use crate::txn::TxnCoordinator;

const FETCH_WAIT_MS: i64 = 250;
const FETCH_TIMEOUT_MS: i64 = 400;
/// Few enough that a follower which is behind needs several fetches.
const MOST_ENTRIES_A_FETCH: i64 = 8;

pub(in crate::simulation) struct SimPartition {
    pub part: SimPartitionId,
    pub log: SimLog,
    pub replica: Replica,
    /// When a follower asks again if it has had no answer.
    fetch_due: i64,
    /// By follower: a fetch that found no new records, and the time at which it is answered anyway.
    parked: BTreeMap<i32, (FollowerFetch, i64)>,
    /// `acks=all` writes, each with the leader epoch in which it was accepted.
    unacknowledged: Vec<(SimCall, i32, ObservedRecord)>,
    /// The writes that wait for verification, by the serial number of the request to the coordinator.
    unverified: BTreeMap<u64, Unverified>,
    groups: Option<SimCoordinator<GroupCoordinator>>,
    transactions: Option<SimCoordinator<TxnCoordinator>>,
    markers: Markers,
    /// The high watermark that was last reported to the replica checker.
    reported_offset: i64,
}

/// Appends as the leader, unless the batch is there already. Returns the leader epoch and the batch's offset.
pub(super) fn append(
    replica: &mut Replica,
    log: &mut SimLog,
    value: u64,
    body: EntryBody,
    acks_all: bool,
    now: i64,
) -> Result<(i32, i64), ResponseError> {
    let (leader_epoch, offset) = (replica.check_append(acks_all)?, log.end_offset());
    if let Some(earlier) = log.check(&body)? {
        return Ok((leader_epoch, earlier));
    }
    log.append([SimEntry { leader_epoch, value, body }])?;
    replica.appended(offset, log, now);
    Ok((leader_epoch, offset))
}

impl SimPartition {
    pub(super) fn open(process: &Process, part: SimPartitionId, log: SimLog) -> Self {
        SimPartition {
            part,
            replica: Replica::new(process.id, process.config.replica, log.saved_high_watermark, &log),
            log,
            fetch_due: 0,
            parked: BTreeMap::new(),
            unacknowledged: Vec::new(),
            unverified: BTreeMap::new(),
            groups: None,
            transactions: None,
            markers: Markers::default(),
            reported_offset: 0,
        }
    }

    pub(super) fn assign(&mut self, process: &Process, state: &PartitionState, world: &mut SimContext) {
        let is_new_epoch = self.replica.state().is_none_or(|known| known.leader_epoch != state.leader_epoch);
        self.replica.assign(state, process.config.replica, &self.log, world.now);
        if is_new_epoch {
            if self.replica.leader_epoch().is_some() {
                world.count("leaders elected");
            }
            self.fetch(process, world);
        }
        self.settle(process, world);
    }

    pub(super) fn tick(&mut self, process: &Process, world: &mut SimContext) {
        self.replica.tick(&self.log, world.now);
        if self.fetch_due <= world.now {
            self.fetch(process, world);
        }
        if world.chance(5) {
            self.log.flushed_offset = self.log.end_offset();
        }
        if world.chance(10) {
            self.log.saved_high_watermark = self.replica.high_watermark();
        }
        self.unverified.retain(|_, write| write.call.deadline > world.now);
        let host = &mut CoordinatorEnv { process, replica: &mut self.replica, log: &mut self.log, world };
        self.groups.iter_mut().for_each(|coordinator| coordinator.tick(host));
        self.transactions.iter_mut().for_each(|coordinator| coordinator.tick(host));
        self.markers.tick(self.transactions.as_mut(), host);
        self.settle(process, world);
    }

    pub(super) fn receive(&mut self, process: &Process, message: Message, world: &mut SimContext) {
        match message {
            Message::Refused(_, proposal) => self.replica.proposal_refused(&proposal, &self.log),
            Message::Fetch(_, fetch) => self.answer_fetch(process, fetch, true, world),
            Message::Fetched(_, fetch, Ok((answer, entries))) if fetch.broker_epoch == process.epoch => {
                self.follow(process, &fetch, answer, entries, world);
            }
            Message::Request(call, _, request) => self.on_request(process, call, request, world),
            Message::Response(call, result) => self.on_response(process, call, result.map(drop), world),
            _ => {}
        }
        self.settle(process, world);
    }

    fn fetch(&mut self, process: &Process, world: &mut SimContext) {
        if let Some(fetch) = self.replica.next_fetch(process.epoch, &self.log) {
            self.fetch_due = world.now + FETCH_TIMEOUT_MS;
            world.send(
                Address::Broker(process.id),
                Address::Broker(fetch.leader),
                Message::Fetch(self.part, fetch),
            );
        }
    }

    fn answer_fetch(
        &mut self,
        process: &Process,
        fetch: FollowerFetch,
        may_park: bool,
        world: &mut SimContext,
    ) {
        let answer = self.replica.on_fetch(&fetch, &self.log, world.now);
        let entries = self.log.entries(fetch.offset, fetch.offset + MOST_ENTRIES_A_FETCH).to_vec();
        if may_park && entries.is_empty() && matches!(answer, Ok(FetchAnswer::Records { .. })) {
            self.parked.insert(fetch.follower, (fetch, world.now + FETCH_WAIT_MS));
        } else {
            let fetched = Message::Fetched(self.part, fetch, answer.map(|answer| (answer, entries)));
            world.send(Address::Broker(process.id), Address::Broker(fetch.follower), fetched);
        }
    }

    fn follow(
        &mut self,
        process: &Process,
        fetch: &FollowerFetch,
        answer: FetchAnswer,
        entries: Vec<SimEntry>,
        world: &mut SimContext,
    ) {
        match self.replica.on_answer(fetch, answer, &self.log) {
            None => return,
            Some(FollowerStep::Append) => {
                if self.log.append(entries).is_err() {
                    return;
                }
            }
            Some(FollowerStep::TruncateTo(offset)) => {
                world.count("logs truncated");
                self.log.truncate_to(offset);
            }
            Some(FollowerStep::RestartAt(offset)) => {
                world.count("logs started afresh");
                self.log.restart_at(offset);
            }
        }
        let start_offset = self.replica.followed(answer, &self.log);
        self.log.delete_before(start_offset);
        self.fetch(process, world);
    }

    /// Carries out whatever the last event has made due.
    fn settle(&mut self, process: &Process, world: &mut SimContext) {
        let host = &mut CoordinatorEnv { process, replica: &mut self.replica, log: &mut self.log, world };
        match self.part {
            SimPartitionId::Offsets => SimCoordinator::follow_leadership(&mut self.groups, host),
            SimPartitionId::Transactions => SimCoordinator::follow_leadership(&mut self.transactions, host),
            SimPartitionId::Data(_) => {}
        }
        let (end_offset, now) = (self.log.end_offset(), world.now);
        for (follower, (fetch, due)) in std::mem::take(&mut self.parked) {
            if fetch.offset == end_offset && due > now {
                self.parked.insert(follower, (fetch, due));
            } else {
                self.answer_fetch(process, fetch, false, world);
            }
        }
        if let Some(proposal) = self.replica.take_proposal() {
            world.send(
                Address::Broker(process.id),
                Address::Controller,
                Message::Propose(self.part, proposal),
            );
        }

        let high_watermark = self.replica.high_watermark();
        assert!(
            (self.log.start_offset()..=end_offset).contains(&high_watermark),
            "the watermark is in the log"
        );
        for record in self.log.observed(self.reported_offset, high_watermark) {
            world.replica_checker.commit(process.id, record);
        }
        self.reported_offset = high_watermark;

        self.unacknowledged.retain(|&(call, epoch, written)| {
            let outcome = self.replica.append_outcome(epoch, written.offset + 1);
            if let Some(outcome) = outcome {
                world.respond(process.id, call, outcome.map(|()| SimResponse::Written(written)));
            }
            outcome.is_none() && call.deadline > now
        });
        let host = &mut CoordinatorEnv { process, replica: &mut self.replica, log: &mut self.log, world };
        self.groups.iter_mut().for_each(|coordinator| coordinator.release(host));
        self.transactions.iter_mut().for_each(|coordinator| coordinator.release(host));
    }

    fn on_request(&mut self, process: &Process, call: SimCall, request: SimRequest, world: &mut SimContext) {
        if let Some(result) = self.admit(process, call, request, world).transpose() {
            world.respond(process.id, call, result);
        }
    }

    fn on_response(
        &mut self,
        process: &Process,
        asked: SimCall,
        result: Result<(), ResponseError>,
        world: &mut SimContext,
    ) {
        self.markers.on_response(asked, result);
        let Some(Unverified { call, request, guard }) = self.unverified.remove(&asked.serial) else { return };
        if call.deadline <= world.now {
            return;
        }
        if result.is_err() {
            world.count("writes that failed verification");
        }
        if let Some(result) =
            result.and_then(|()| self.serve(process, call, request, Some(guard), world)).transpose()
        {
            world.respond(process.id, call, result);
        }
    }

    fn admit(
        &mut self,
        process: &Process,
        call: SimCall,
        request: SimRequest,
        world: &mut SimContext,
    ) -> Served {
        let (id, producer, guard) = match &request {
            SimRequest::Produce { stamp, transactional_id: Some(id), .. } => {
                self.replica.check_leader(None)?;
                let verification = self.log.producers.start_verification(&stamp.header(0), world.now);
                if !verification.is_needed() {
                    return self.serve(process, call, request, Some(Guard::Records(verification)), world);
                }
                (id, stamp.producer, Guard::Records(verification))
            }
            SimRequest::CommitInTransaction { id, producer, .. } => {
                let groups = self.groups.as_mut().ok_or(ResponseError::NotCoordinator)?;
                (id, *producer, Guard::Offsets(groups.shard.machine().guard(*producer)))
            }
            _ => return self.serve(process, call, request, None, world),
        };
        let asked =
            self.ask_about(process, id, producer, world).ok_or(ResponseError::CoordinatorNotAvailable)?;
        self.unverified.insert(asked.serial, Unverified { call, request, guard });
        Ok(None)
    }

    fn ask_about(
        &self,
        process: &Process,
        id: &str,
        producer: ProducerIdAndEpoch,
        world: &mut SimContext,
    ) -> Option<SimCall> {
        let question = SimRequest::Transaction(id.to_owned(), TxnRequest::Verify(producer, self.part));
        process.ask(self.part, SimPartitionId::Transactions, question, world)
    }

    fn serve(
        &mut self,
        process: &Process,
        call: SimCall,
        request: SimRequest,
        guard: Option<Guard>,
        world: &mut SimContext,
    ) -> Served {
        let group_request = match (request, guard) {
            (SimRequest::Produce { value, stamp, acks_all, .. }, guard) => {
                if let Some(Guard::Records(verification)) = guard {
                    self.log.producers.check_verification(&stamp.header(0), verification)?;
                }
                return self.write(call, value, EntryBody::Sent(stamp), acks_all, world);
            }
            (SimRequest::Read { leader_epoch, offset, last_epoch }, _) => {
                return self.read(leader_epoch, offset, last_epoch).map(Some);
            }
            (SimRequest::Transaction(id, request), _) => {
                let coordinator = self.transactions.as_mut().ok_or(ResponseError::NotCoordinator)?;
                coordinator.serve(
                    &mut CoordinatorEnv { process, replica: &mut self.replica, log: &mut self.log, world },
                    call,
                    &id,
                    request,
                );
                return Ok(None);
            }
            (SimRequest::Mark(marker), _) if self.part != SimPartitionId::Offsets => {
                return self.write(
                    call,
                    world.serial(),
                    EntryBody::Coordinated(Write::Marker(marker).into()),
                    true,
                    world,
                );
            }
            (SimRequest::Mark(marker), _) => GroupRequest::Mark(marker),
            (SimRequest::CommitInTransaction { request, producer, .. }, Some(Guard::Offsets(guard))) => {
                GroupRequest::CommitInTransaction { request: *request, producer, guard }
            }
            (SimRequest::CommitInTransaction { .. }, _) => unreachable!("it is verified first"),
            (SimRequest::Group(request), _) => *request,
        };
        let coordinator = self.groups.as_mut().ok_or(ResponseError::NotCoordinator)?;
        coordinator.serve(
            &mut CoordinatorEnv { process, replica: &mut self.replica, log: &mut self.log, world },
            call,
            group_request,
        );
        Ok(None)
    }

    fn write(
        &mut self,
        call: SimCall,
        value: u64,
        body: EntryBody,
        acks_all: bool,
        world: &mut SimContext,
    ) -> Served {
        let end_offset = self.log.end_offset();
        let (epoch, offset) = append(&mut self.replica, &mut self.log, value, body, acks_all, world.now)?;
        if offset < end_offset {
            world.count("retries of a written batch");
        }
        let written = ObservedRecord { part: self.part, offset, value };
        self.unacknowledged.extend(acks_all.then_some((call, epoch, written)));
        Ok((!acks_all).then_some(SimResponse::Written(written)))
    }

    /// Reads as a `read_committed` consumer does.
    fn read(
        &self,
        leader_epoch: i32,
        offset: i64,
        last_epoch: Option<i32>,
    ) -> Result<SimResponse, ResponseError> {
        self.replica.check_leader(Some(leader_epoch))?;
        if let Some(end) = last_epoch.and_then(|epoch| self.replica.divergence(offset, epoch, &self.log)) {
            return Ok(SimResponse::Diverged(end));
        }
        let below = self.stable_offset();
        let next = self.log.entries(offset, below).last().map(|entry| (below, entry.leader_epoch));
        Ok(SimResponse::Records { records: self.log.committed(offset, below), next })
    }

    pub fn stable_offset(&self) -> i64 {
        self.log.producers.last_stable_offset(self.replica.high_watermark())
    }
}

/// A transactional write that waits for the coordinator to verify that its partition is in the transaction.
struct Unverified {
    call: SimCall,
    request: SimRequest,
    guard: Guard,
}

#[derive(Clone, Copy)]
enum Guard {
    Records(Verification),
    Offsets(MarkerGuard),
}

/// `None` if the response comes later.
type Served = Result<Option<SimResponse>, ResponseError>;
