//! What a partition does with the requests of clients and of coordinators.

use kafka_protocol::ResponseError;

use super::coordinator::Place;
use super::log::Body;
use super::{Partition, Process, partition};
use crate::group::MarkerGuard;
use crate::log::Verification;
use crate::replica::LogView;
use crate::shard::{Producer, Write};
use crate::simulation::checker::Sighting;
use crate::simulation::message::{Call, GroupRequest, Request, Response, TxnRequest};
use crate::simulation::{Part, Surroundings};

/// A write in a transaction, which waits for the coordinator's word that the partition belongs to it.
pub(super) struct Unverified {
    pub call: Call,
    request: Request,
    guard: Guard,
}

#[derive(Clone, Copy)]
enum Guard {
    Records(Verification),
    Offsets(MarkerGuard),
}

/// `None` if the response comes later.
type Served = Result<Option<Response>, ResponseError>;

impl Partition {
    pub(super) fn on_request(
        &mut self,
        process: &Process,
        call: Call,
        request: Request,
        world: &mut Surroundings,
    ) {
        if let Some(result) = self.admit(process, call, request, world).transpose() {
            world.respond(process.id, call, result);
        }
    }

    pub(super) fn on_response(
        &mut self,
        process: &Process,
        asked: Call,
        result: Result<(), ResponseError>,
        world: &mut Surroundings,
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

    fn admit(&mut self, process: &Process, call: Call, request: Request, world: &mut Surroundings) -> Served {
        let (id, producer, guard) = match &request {
            Request::Produce { stamp, transactional_id: Some(id), .. } => {
                self.replica.check_leader(None)?;
                let verification = self.log.producers.start_verification(&stamp.header(0), world.now);
                if !verification.is_needed() {
                    return self.serve(process, call, request, Some(Guard::Records(verification)), world);
                }
                (id, stamp.producer, Guard::Records(verification))
            }
            Request::CommitInTransaction { id, producer, .. } => {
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
        producer: Producer,
        world: &mut Surroundings,
    ) -> Option<Call> {
        let question = Request::Transaction(id.to_owned(), TxnRequest::Verify(producer, self.part));
        process.ask(self.part, Part::Transactions, question, world)
    }

    fn serve(
        &mut self,
        process: &Process,
        call: Call,
        request: Request,
        guard: Option<Guard>,
        world: &mut Surroundings,
    ) -> Served {
        let group_request = match (request, guard) {
            (Request::Produce { value, stamp, acks_all, .. }, guard) => {
                if let Some(Guard::Records(verification)) = guard {
                    self.log.producers.check_verification(&stamp.header(0), verification)?;
                }
                return self.write(call, value, Body::Sent(stamp), acks_all, world);
            }
            (Request::Read { leader_epoch, offset, last_epoch }, _) => {
                return self.read(leader_epoch, offset, last_epoch).map(Some);
            }
            (Request::Transaction(id, request), _) => {
                let coordinator = self.transactions.as_mut().ok_or(ResponseError::NotCoordinator)?;
                coordinator.serve(
                    &mut Place { process, replica: &mut self.replica, log: &mut self.log, world },
                    call,
                    &id,
                    request,
                );
                return Ok(None);
            }
            (Request::Mark(marker), _) if self.part != Part::Offsets => {
                return self.write(
                    call,
                    world.serial(),
                    Body::Coordinated(Write::Marker(marker).into()),
                    true,
                    world,
                );
            }
            (Request::Mark(marker), _) => GroupRequest::Mark(marker),
            (Request::CommitInTransaction { request, producer, .. }, Some(Guard::Offsets(guard))) => {
                GroupRequest::CommitInTransaction { request: *request, producer, guard }
            }
            (Request::CommitInTransaction { .. }, _) => unreachable!("it is verified first"),
            (Request::Group(request), _) => *request,
        };
        let coordinator = self.groups.as_mut().ok_or(ResponseError::NotCoordinator)?;
        coordinator.serve(
            &mut Place { process, replica: &mut self.replica, log: &mut self.log, world },
            call,
            group_request,
        );
        Ok(None)
    }

    fn write(
        &mut self,
        call: Call,
        value: u64,
        body: Body,
        acks_all: bool,
        world: &mut Surroundings,
    ) -> Served {
        let end_offset = self.log.end_offset();
        let (epoch, offset) =
            partition::append(&mut self.replica, &mut self.log, value, body, acks_all, world.now)?;
        if offset < end_offset {
            world.count("retries of a written batch");
        }
        let written = Sighting { part: self.part, offset, value };
        self.unacknowledged.extend(acks_all.then_some((call, epoch, written)));
        Ok((!acks_all).then_some(Response::Written(written)))
    }

    /// As a read_committed consumer reads.
    fn read(
        &self,
        leader_epoch: i32,
        offset: i64,
        last_epoch: Option<i32>,
    ) -> Result<Response, ResponseError> {
        self.replica.check_leader(Some(leader_epoch))?;
        if let Some(end) = last_epoch.and_then(|epoch| self.replica.divergence(offset, epoch, &self.log)) {
            return Ok(Response::Diverged(end));
        }
        let below = self.stable_offset();
        let next = self.log.entries(offset, below).last().map(|entry| (below, entry.leader_epoch));
        Ok(Response::Records { records: self.log.committed(offset, below), next })
    }

    pub fn stable_offset(&self) -> i64 {
        self.log.producers.last_stable_offset(self.replica.high_watermark())
    }
}
