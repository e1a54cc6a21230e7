//! A coordinator on the leader of its partition.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::log::{Body, Log};
use super::{Process, partition};
use crate::replica::{LogView, Replica};
use crate::shard::{Env, Journal, Machine, Shard, Step, Ticket, Wait, Write};
use crate::simulation::Surroundings;
use crate::simulation::checker::Sighting;
use crate::simulation::message::{Call, Response};

const WRITE_TIMEOUT_MS: i64 = 800;

pub(super) trait Simulated: Machine {
    fn empty(process: &Process, world: &mut Surroundings) -> Self;

    fn response(reply: Self::Reply) -> Response;
}

/// What a coordinator is lent for one event.
pub(super) struct Place<'a> {
    pub process: &'a Process,
    pub replica: &'a mut Replica,
    pub log: &'a mut Log,
    pub world: &'a mut Surroundings,
}

impl Place<'_> {
    /// `event` writes at most one batch, and is told where that will be.
    fn with_env<R>(&mut self, event: impl FnOnce(&mut Env<'_>, Sighting) -> R) -> R {
        let next =
            Sighting { part: self.log.part, offset: self.log.end_offset(), value: self.world.serial() };
        let journal = &mut LeaderLog { replica: self.replica, log: self.log, value: next.value };
        event(&mut Env { now: self.world.now, catalog: &*self.process.snapshot.metadata, journal }, next)
    }
}

struct LeaderLog<'a> {
    replica: &'a mut Replica,
    log: &'a mut Log,
    value: u64,
}

impl Journal for LeaderLog<'_> {
    fn append(&mut self, write: Write, now: i64) -> Result<i64, ResponseError> {
        let (_, offset) = partition::append(
            self.replica,
            self.log,
            self.value,
            Body::Coordinated(write.into()),
            true,
            now,
        )?;
        Ok(offset + 1)
    }
}

pub(super) struct Coordinator<M: Simulated> {
    pub leader_epoch: i32,
    pub shard: Shard<M>,
    /// What each request is told if its ticket finishes well, and with no reply of its own.
    waiting: BTreeMap<Ticket, (Call, Result<Response, ResponseError>)>,
}

impl<M: Simulated> Coordinator<M> {
    /// Ends a tenure whose epoch is over or whose machine has diverged, and loads the next.
    pub fn follow_leadership(slot: &mut Option<Self>, place: &mut Place<'_>) {
        let epoch = place.replica.leader_epoch();
        if let Some(ended) = slot.take_if(|it| Some(it.leader_epoch) != epoch || it.shard.has_diverged()) {
            for (call, _) in ended.waiting.into_values() {
                place.world.respond(place.process.id, call, Err(ResponseError::NotCoordinator));
            }
        }
        let (None, Some(leader_epoch)) = (&slot, epoch) else { return };
        place.world.count("coordinators loaded");
        let mut machine = M::empty(place.process, place.world);
        for entry in place.log.entries(0, i64::MAX) {
            let Body::Coordinated(write) = &entry.body else { unreachable!("only coordinators write here") };
            match &**write {
                Write::Marker(marker) => machine.replay_marker(*marker),
                Write::Records { records, transaction } => {
                    let replay = |record| machine.replay(record, transaction.map(|producer| producer.id));
                    records.iter().cloned().try_for_each(replay).expect("records can be replayed");
                }
            }
        }
        let shard = place.with_env(|env, next| Shard::new(machine, next.offset, WRITE_TIMEOUT_MS, env));
        *slot = Some(Coordinator { leader_epoch, shard, waiting: BTreeMap::new() });
    }

    pub fn tick(&mut self, place: &mut Place<'_>) {
        place.with_env(|env, _| self.shard.on_timer(env));
    }

    pub fn submit(
        &mut self,
        place: &mut Place<'_>,
        call: Call,
        wait: Wait,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, Ticket, Sighting) -> Result<Response, ResponseError>,
    ) {
        let (ticket, result) = place.with_env(|env, record| {
            self.shard.submit(env, wait, |machine, step, ticket| decide(machine, step, ticket, record))
        });
        self.waiting.insert(ticket, (call, result));
    }

    /// Answers the requests that have ended.
    pub fn release(&mut self, place: &mut Place<'_>) {
        self.shard.advance_high_watermark(place.replica.high_watermark());
        for (ticket, outcome) in self.shard.take_finished() {
            let (call, result) = self.waiting.remove(&ticket).expect("a ticket finishes once");
            let result = outcome.and_then(|reply| reply.map(M::response).map_or(result, Ok));
            place.world.respond(place.process.id, call, result);
        }
    }
}
