//! One [`Replica`] with its log, and the requests that wait on it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::Process;
use super::coordinator::{Coordinator, Place};
use super::log::{Body, Entry, Log};
use super::serving::Unverified;
use super::transactions::Markers;
use crate::controller::PartitionState;
use crate::group::GroupCoordinator;
use crate::replica::{FetchAnswer, FollowerFetch, FollowerStep, LogView, Replica};
use crate::simulation::checker::Sighting;
use crate::simulation::message::{Address, Call, Message, Response};
use crate::simulation::{Part, Surroundings};
use crate::txn::TxnCoordinator;

const FETCH_WAIT_MS: i64 = 250;
const FETCH_TIMEOUT_MS: i64 = 400;
/// Few enough that a follower which is behind needs several fetches.
const MOST_ENTRIES_A_FETCH: i64 = 8;

pub(in crate::simulation) struct Partition {
    pub part: Part,
    pub log: Log,
    pub replica: Replica,
    /// When a follower asks again if it has had no answer.
    fetch_due: i64,
    /// By follower: a fetch that found nothing new, and when it is answered anyway.
    parked: BTreeMap<i32, (FollowerFetch, i64)>,
    /// `acks=all` writes, each with the leader epoch in which it was accepted.
    pub(super) unacknowledged: Vec<(Call, i32, Sighting)>,
    /// By the serial number of the question to the coordinator.
    pub(super) unverified: BTreeMap<u64, Unverified>,
    pub(super) groups: Option<Coordinator<GroupCoordinator>>,
    pub(super) transactions: Option<Coordinator<TxnCoordinator>>,
    pub(super) markers: Markers,
    /// The high watermark as the ledger last heard it.
    reported_offset: i64,
}

/// Appends as the leader, unless the batch is there already. Returns the leader epoch and the batch's offset.
pub(super) fn append(
    replica: &mut Replica,
    log: &mut Log,
    value: u64,
    body: Body,
    acks_all: bool,
    now: i64,
) -> Result<(i32, i64), ResponseError> {
    let (leader_epoch, offset) = (replica.check_append(acks_all)?, log.end_offset());
    if let Some(earlier) = log.check(&body)? {
        return Ok((leader_epoch, earlier));
    }
    log.append([Entry { leader_epoch, value, body }])?;
    replica.appended(offset, log, now);
    Ok((leader_epoch, offset))
}

impl Partition {
    pub(super) fn open(process: &Process, part: Part, log: Log) -> Self {
        Partition {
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

    pub(super) fn assign(&mut self, process: &Process, state: &PartitionState, world: &mut Surroundings) {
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

    pub(super) fn tick(&mut self, process: &Process, world: &mut Surroundings) {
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
        let place = &mut Place { process, replica: &mut self.replica, log: &mut self.log, world };
        self.groups.iter_mut().for_each(|coordinator| coordinator.tick(place));
        self.transactions.iter_mut().for_each(|coordinator| coordinator.tick(place));
        self.markers.tick(self.transactions.as_mut(), place);
        self.settle(process, world);
    }

    pub(super) fn receive(&mut self, process: &Process, message: Message, world: &mut Surroundings) {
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

    fn fetch(&mut self, process: &Process, world: &mut Surroundings) {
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
        world: &mut Surroundings,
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
        entries: Vec<Entry>,
        world: &mut Surroundings,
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
    fn settle(&mut self, process: &Process, world: &mut Surroundings) {
        let place = &mut Place { process, replica: &mut self.replica, log: &mut self.log, world };
        match self.part {
            Part::Offsets => Coordinator::follow_leadership(&mut self.groups, place),
            Part::Transactions => Coordinator::follow_leadership(&mut self.transactions, place),
            Part::Data(_) => {}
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
        for record in self.log.sightings(self.reported_offset, high_watermark) {
            world.ledger.commit(process.id, record);
        }
        self.reported_offset = high_watermark;

        self.unacknowledged.retain(|&(call, epoch, written)| {
            let outcome = self.replica.append_outcome(epoch, written.offset + 1);
            if let Some(outcome) = outcome {
                world.respond(process.id, call, outcome.map(|()| Response::Written(written)));
            }
            outcome.is_none() && call.deadline > now
        });
        let place = &mut Place { process, replica: &mut self.replica, log: &mut self.log, world };
        self.groups.iter_mut().for_each(|coordinator| coordinator.release(place));
        self.transactions.iter_mut().for_each(|coordinator| coordinator.release(place));
    }
}
