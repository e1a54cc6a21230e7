//! A coordinator on the leader of its partition.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::log::{EntryBody, SimLog};
use super::{Process, partition};
use crate::replica::{LogView, Replica};
use crate::shard::{Env, PartitionWriter, RequestId, Shard, StateMachine, Step, Wait, Write};
use crate::simulation::SimContext;
use crate::simulation::checker::ObservedRecord;
use crate::simulation::message::{SimCall, SimResponse};

const WRITE_TIMEOUT_MS: i64 = 800;

pub(super) trait Simulated: StateMachine {
    fn empty(process: &Process, world: &mut SimContext) -> Self;

    fn response(reply: Self::Reply) -> SimResponse;
}

/// What a coordinator is given for one event.
pub(super) struct CoordinatorEnv<'a> {
    pub process: &'a Process,
    pub replica: &'a mut Replica,
    pub log: &'a mut SimLog,
    pub world: &'a mut SimContext,
}

impl CoordinatorEnv<'_> {
    /// `event` may write one batch, and is given the offset and value that the batch will have.
    fn with_env<R>(&mut self, event: impl FnOnce(&mut Env<'_>, ObservedRecord) -> R) -> R {
        let next =
            ObservedRecord { part: self.log.part, offset: self.log.end_offset(), value: self.world.serial() };
        let writer = &mut LeaderLog { replica: self.replica, log: self.log, value: next.value };
        event(&mut Env { now: self.world.now, catalog: &*self.process.snapshot.metadata, writer }, next)
    }
}

struct LeaderLog<'a> {
    replica: &'a mut Replica,
    log: &'a mut SimLog,
    value: u64,
}

impl PartitionWriter for LeaderLog<'_> {
    fn append(&mut self, write: Write, now: i64) -> Result<i64, ResponseError> {
        let (_, offset) = partition::append(
            self.replica,
            self.log,
            self.value,
            EntryBody::Coordinated(write.into()),
            true,
            now,
        )?;
        Ok(offset + 1)
    }
}

pub(super) struct SimCoordinator<M: Simulated> {
    pub leader_epoch: i32,
    pub shard: Shard<M>,
    /// For each pending request, the response to send if it finishes without an error and without a reply
    /// from the machine.
    waiting: BTreeMap<RequestId, (SimCall, Result<SimResponse, ResponseError>)>,
}

impl<M: Simulated> SimCoordinator<M> {
    /// Unloads a coordinator whose leader epoch is over or whose machine has diverged, and loads a new one if
    /// this replica leads.
    pub fn follow_leadership(slot: &mut Option<Self>, host: &mut CoordinatorEnv<'_>) {
        let epoch = host.replica.leader_epoch();
        if let Some(ended) = slot.take_if(|it| Some(it.leader_epoch) != epoch || it.shard.has_diverged()) {
            for (call, _) in ended.waiting.into_values() {
                host.world.respond(host.process.id, call, Err(ResponseError::NotCoordinator));
            }
        }
        let (None, Some(leader_epoch)) = (&slot, epoch) else { return };
        host.world.count("coordinators loaded");
        let mut machine = M::empty(host.process, host.world);
        for entry in host.log.entries(0, i64::MAX) {
            let EntryBody::Coordinated(write) = &entry.body else {
                unreachable!("only coordinators write here")
            };
            match &**write {
                Write::Marker(marker) => machine.replay_marker(*marker),
                Write::Records { records, transaction } => {
                    let replay = |record| machine.replay(record, transaction.map(|producer| producer.id));
                    records.iter().cloned().try_for_each(replay).expect("records can be replayed");
                }
            }
        }
        let shard = host.with_env(|env, next| Shard::new(machine, next.offset, WRITE_TIMEOUT_MS, env));
        *slot = Some(SimCoordinator { leader_epoch, shard, waiting: BTreeMap::new() });
    }

    pub fn tick(&mut self, host: &mut CoordinatorEnv<'_>) {
        host.with_env(|env, _| self.shard.on_timer(env));
    }

    pub fn submit(
        &mut self,
        host: &mut CoordinatorEnv<'_>,
        call: SimCall,
        wait: Wait,
        decide: impl FnOnce(
            &mut M,
            &mut Step<'_, M::Reply>,
            RequestId,
            ObservedRecord,
        ) -> Result<SimResponse, ResponseError>,
    ) {
        let (request_id, result) = host.with_env(|env, record| {
            self.shard
                .submit(env, wait, |machine, step, request_id| decide(machine, step, request_id, record))
        });
        self.waiting.insert(request_id, (call, result));
    }

    /// Answers the requests that have ended.
    pub fn release(&mut self, host: &mut CoordinatorEnv<'_>) {
        self.shard.advance_high_watermark(host.replica.high_watermark());
        for (request_id, outcome) in self.shard.take_finished() {
            let (call, result) = self.waiting.remove(&request_id).expect("a request finishes once");
            let result = outcome.and_then(|reply| reply.map(M::response).map_or(result, Ok));
            host.world.respond(host.process.id, call, result);
        }
    }
}
