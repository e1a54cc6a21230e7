//! The clients, which write down all that they do and see. Each has one request in flight.

mod member;
mod monitor;
mod producer;
mod reader;
mod requests;
mod transactor;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

pub(super) use member::{Member, Protocols};
pub(super) use monitor::Monitor;
pub(super) use producer::Producer;
pub(super) use reader::Reader;
pub(super) use transactor::Transactor;

use super::message::{Address, Call, GroupRequest, Message, Request, Response};
use super::node::Node;
use super::{Part, Surroundings};

const REQUEST_TIMEOUT_MS: i64 = 900;
const REBALANCE_TIMEOUT_MS: i32 = 1500;

pub(super) trait Client {
    /// The partition to whose leader it talks.
    fn part(&self) -> Part;

    fn request(&mut self, leader_epoch: i32, world: &mut Surroundings) -> Request;

    /// Returns whether the client got what it is there for.
    fn on_response(&mut self, result: Result<Response, ResponseError>, world: &mut Surroundings) -> bool;

    /// The process dies, and another takes its place. The request in flight has timed out first.
    fn reincarnate(&mut self, _world: &mut Surroundings) {}

    /// The partitions that a group member believes to be its own.
    fn owned(&self) -> Vec<i32> {
        Vec::new()
    }
}

/// Finds a client's leader, and times its requests.
pub(super) struct Connection {
    address: Address,
    pub client: Box<dyn Client>,
    /// The leader and the latest leader epoch that any broker has told of. Older news is ignored.
    leaders: BTreeMap<Part, (Option<i32>, i32)>,
    in_flight: Option<Call>,
    /// Nothing is sent before this time.
    pub asleep_until: i64,
    pub is_doomed: bool,
    pub succeeded_at: i64,
}

impl Connection {
    pub fn new(index: usize, client: Box<dyn Client>) -> Self {
        Connection {
            address: Address::Client(index),
            client,
            leaders: BTreeMap::new(),
            in_flight: None,
            asleep_until: 0,
            is_doomed: false,
            succeeded_at: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    pub fn tick(&mut self, nodes: &[Node], world: &mut Surroundings) {
        if let Some(call) = self.in_flight.filter(|call| call.deadline <= world.now) {
            self.receive(call, Err(ResponseError::RequestTimedOut), world);
        }
        if self.in_flight.is_some() || self.asleep_until > world.now {
            return;
        }
        if std::mem::take(&mut self.is_doomed) {
            self.client.reincarnate(world);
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
            Request::Group(request) if matches!(**request, GroupRequest::Join(_)) => {
                REBALANCE_TIMEOUT_MS.into()
            }
            _ => 0,
        };
        let deadline = world.now + REQUEST_TIMEOUT_MS + parked_ms;
        let call = Call { caller: self.address, asker: None, serial: world.serial(), deadline };
        self.in_flight = Some(call);
        world.send(self.address, Address::Broker(leader), Message::Request(call, part, request));
    }

    pub fn receive(&mut self, call: Call, result: Result<Response, ResponseError>, world: &mut Surroundings) {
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
