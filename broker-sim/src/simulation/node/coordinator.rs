//! The group coordinator on the leader of `__consumer_offsets`.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::protocol::StrBytes;

use super::log::{Body, Entry, Log};
use super::{Process, partition};
use crate::group::{Client, GroupCoordinator, Identity, Join, Reply};
use crate::replica::{LogView, Replica};
use crate::shard::{Env, Journal, Machine, Shard, StateRecord, Step, Ticket, Wait};
use crate::simulation::checker::Sighting;
use crate::simulation::message::{Call, GroupRequest, Response};
use crate::simulation::{GROUP, Part, Surroundings};

const WRITE_TIMEOUT_MS: i64 = 800;

pub(super) struct Coordinator {
    leader_epoch: i32,
    shard: Shard<GroupCoordinator>,
    /// What each request is told if its ticket finishes well, and with no reply of its own.
    waiting: BTreeMap<Ticket, (Call, Result<Response, ResponseError>)>,
}

/// The leader's log, lent for one event, in which it takes at most one batch.
struct LeaderLog<'a> {
    replica: &'a mut Replica,
    log: &'a mut Log,
    value: u64,
}

impl Journal for LeaderLog<'_> {
    fn append(&mut self, records: &[StateRecord], now: i64) -> Result<i64, ResponseError> {
        let leader_epoch = self.replica.check_append(true)?;
        let entry = Entry { leader_epoch, value: self.value, body: Body::State(records.into()) };
        Ok(partition::append(self.replica, self.log, entry, now)? + 1)
    }
}

/// `event` is also told where its batch will be, if it writes one.
fn with_env<R>(
    process: &Process,
    replica: &mut Replica,
    log: &mut Log,
    world: &mut Surroundings,
    event: impl FnOnce(&mut Env<'_>, Sighting) -> R,
) -> R {
    let next = Sighting { part: Part::Offsets, offset: log.end_offset(), value: world.serial() };
    let journal = &mut LeaderLog { replica, log, value: next.value };
    event(&mut Env { now: world.now, catalog: &*process.snapshot.metadata, journal }, next)
}

impl Coordinator {
    /// Ends a tenure whose epoch is over or whose machine has diverged, and loads the next.
    pub fn follow_leadership(
        slot: &mut Option<Self>,
        process: &Process,
        replica: &mut Replica,
        log: &mut Log,
        world: &mut Surroundings,
    ) {
        let epoch = replica.leader_epoch();
        if let Some(ended) = slot.take_if(|it| Some(it.leader_epoch) != epoch || it.shard.has_diverged()) {
            for (call, _) in ended.waiting.into_values() {
                world.respond(process.id, call, Err(ResponseError::NotCoordinator));
            }
        }
        let (None, Some(leader_epoch)) = (&slot, epoch) else { return };
        world.count("coordinators loaded");
        let mut machine = GroupCoordinator::new(process.config.groups.clone(), world.rng.u64(..));
        for entry in log.entries(0, i64::MAX) {
            let Body::State(records) = &entry.body else { unreachable!("only coordinators write here") };
            records
                .iter()
                .try_for_each(|record| machine.replay(record.clone()))
                .expect("records can be replayed");
        }
        let shard = with_env(process, replica, log, world, |env, next| {
            Shard::new(machine, next.offset, WRITE_TIMEOUT_MS, env)
        });
        *slot = Some(Coordinator { leader_epoch, shard, waiting: BTreeMap::new() });
    }

    pub fn tick(
        &mut self,
        process: &Process,
        replica: &mut Replica,
        log: &mut Log,
        world: &mut Surroundings,
    ) {
        with_env(process, replica, log, world, |env, _| self.shard.on_timer(env));
    }

    pub fn submit(
        &mut self,
        process: &Process,
        replica: &mut Replica,
        log: &mut Log,
        call: Call,
        request: GroupRequest,
        world: &mut Surroundings,
    ) {
        let wait = match request {
            GroupRequest::Join(_) | GroupRequest::Sync(_) => Wait::Parked,
            GroupRequest::FetchOffsets { stable: false } => Wait::Loaded,
            _ => Wait::Written,
        };
        let leader_epoch = self.leader_epoch;
        let (ticket, result) = with_env(process, replica, log, world, |env, record| {
            self.shard.submit(env, wait, |groups, step, ticket| {
                decide(groups, step, ticket, request, leader_epoch, record)
            })
        });
        self.waiting.insert(ticket, (call, result));
    }

    /// Answers the requests that have ended.
    pub fn release(&mut self, process: &Process, high_watermark: i64, world: &mut Surroundings) {
        self.shard.advance_high_watermark(high_watermark);
        for (ticket, outcome) in self.shard.take_finished() {
            let (call, result) = self.waiting.remove(&ticket).expect("a ticket finishes once");
            let result = outcome.and_then(|reply| match reply {
                Some(Reply::Join(response)) => Ok(Response::Joined(response.into())),
                Some(Reply::Sync(response)) => Ok(Response::Synced(response.into())),
                None => result,
            });
            world.respond(process.id, call, result);
        }
    }
}

fn decide(
    groups: &mut GroupCoordinator,
    step: &mut Step<'_, Reply>,
    ticket: Ticket,
    request: GroupRequest,
    leader_epoch: i32,
    record: Sighting,
) -> Result<Response, ResponseError> {
    const VERSION: i16 = 9;
    let client = &Client::default();
    match request {
        GroupRequest::Join(request) => {
            groups.join(step, &Join { request: &request, version: VERSION, client, ticket })
        }
        GroupRequest::Sync(request) => groups.sync(step, &request, ticket),
        GroupRequest::Heartbeat(request) => groups.heartbeat(step, &request)?,
        GroupRequest::ConsumerHeartbeat(request) => {
            return Ok(Response::ConsumerHeartbeat(
                groups.consumer_heartbeat(step, &request, client)?.into(),
            ));
        }
        GroupRequest::Commit(request) => {
            groups.commit(step, &request, VERSION)?.into_iter().collect::<Result<(), _>>()?;
            return Ok(Response::Committed { leader_epoch, record });
        }
        GroupRequest::FetchOffsets { stable } => {
            let all = OffsetFetchRequestGroup::default()
                .with_group_id(StrBytes::from(GROUP).into())
                .with_topics(None);
            let partitions = groups
                .fetch_offsets(step.catalog, &all, stable)?
                .into_iter()
                .flat_map(|topic| topic.partitions);
            let offsets =
                partitions.map(|partition| (partition.partition_index, partition.committed_offset)).collect();
            return Ok(Response::Offsets { leader_epoch, offsets });
        }
        GroupRequest::Evict { nth } => {
            let members =
                groups.summary(step.catalog, GROUP).map(|summary| summary.members).unwrap_or_default();
            if let Some(member) = members.get(nth) {
                groups.leave(step, GROUP, &[Identity { member_id: &member.member_id, instance_id: None }]);
            }
        }
    }
    Ok(Response::Done)
}
