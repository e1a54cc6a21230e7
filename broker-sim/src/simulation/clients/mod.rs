//! The simulated clients, which record all that they do and see. Each has at most one request in flight.

mod consumer;
mod member;
mod monitor;
mod producer;
mod requests;
mod txn_producer;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

pub(super) use consumer::SimConsumer;
pub(super) use member::{Protocols, SimMember};
pub(super) use monitor::Monitor;
pub(super) use producer::SimProducer;
pub(super) use txn_producer::SimTxnProducer;

use super::message::{Address, GroupRequest, Message, SimCall, SimRequest, SimResponse};
use super::node::SimBroker;
use super::{SimContext, SimPartitionId};

const REQUEST_TIMEOUT_MS: i64 = 900;
const REBALANCE_TIMEOUT_MS: i32 = 1500;

pub(super) trait SimClient {
    /// The partition to whose leader it talks.
    fn part(&self) -> SimPartitionId;

    fn request(&mut self, leader_epoch: i32, world: &mut SimContext) -> SimRequest;

    /// Returns whether the client has made progress, such as an acknowledged send.
    fn on_response(&mut self, result: Result<SimResponse, ResponseError>, world: &mut SimContext) -> bool;

    /// The process dies, and another takes its place. The request in flight has timed out first.
    fn restart(&mut self, _world: &mut SimContext) {}

    /// The partitions that a group member believes to be its own.
    fn owned(&self) -> Vec<i32> {
        Vec::new()
    }
}

/// Finds a client's leader, and times its requests.
pub(super) struct SimConnection {
    address: Address,
    pub client: Box<dyn SimClient>,
    /// Each partition's leader, and the latest leader epoch that any broker has reported. Metadata with an
    /// older epoch is ignored.
    leaders: BTreeMap<SimPartitionId, (Option<i32>, i32)>,
    in_flight: Option<SimCall>,
    /// Nothing is sent before this time.
    pub asleep_until: i64,
    pub restart_pending: bool,
    pub succeeded_at: i64,
}

impl SimConnection {
    pub fn new(index: usize, client: Box<dyn SimClient>) -> Self {
        SimConnection {
            address: Address::Client(index),
            client,
            leaders: BTreeMap::new(),
            in_flight: None,
            asleep_until: 0,
            restart_pending: false,
            succeeded_at: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    pub fn tick(&mut self, nodes: &[SimBroker], world: &mut SimContext) {
        if let Some(call) = self.in_flight.filter(|call| call.deadline <= world.now) {
            self.receive(call, Err(ResponseError::RequestTimedOut), world);
        }
        if self.in_flight.is_some() || self.asleep_until > world.now {
            return;
        }
        if std::mem::take(&mut self.restart_pending) {
            self.client.restart(world);
        }
        let part = self.client.part();
        let (leader, leader_epoch) = self.leaders.entry(part).or_default();
        if leader.is_none()
            && let Some(process) = &nodes[world.rng.usize(..nodes.len())].process
            && let state = part.state(&process.snapshot.metadata)
            && state.leader_epoch >= *leader_epoch
        {
            (*leader, *leader_epoch) = (state.leader, state.leader_epoch);
        }
        let Some(leader) = *leader else { return };
        let request = self.client.request(*leader_epoch, world);
        let parked_ms = match &request {
            SimRequest::Group(request) if matches!(**request, GroupRequest::Join(_)) => {
                REBALANCE_TIMEOUT_MS.into()
            }
            _ => 0,
        };
        let deadline = world.now + REQUEST_TIMEOUT_MS + parked_ms;
        let call = SimCall { caller: self.address, asker: None, serial: world.serial(), deadline };
        self.in_flight = Some(call);
        world.send(self.address, Address::Broker(leader), Message::Request(call, part, request));
    }

    pub fn receive(
        &mut self,
        call: SimCall,
        result: Result<SimResponse, ResponseError>,
        world: &mut SimContext,
    ) {
        if self.in_flight.take_if(|pending| *pending == call).is_none() {
            return;
        }
        if result.is_err() {
            self.leaders.entry(self.client.part()).or_default().0 = None;
        }
        if self.client.on_response(result, world) {
            self.succeeded_at = world.now;
            self.asleep_until = self.asleep_until.max(world.now + world.rng.i64(0..100));
        }
    }
}
