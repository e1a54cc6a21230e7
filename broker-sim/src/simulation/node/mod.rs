//! A broker: hands messages and time to its partitions.

mod coordinator;
mod groups;
mod log;
mod partition;
mod transactions;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

pub(super) use log::{ProducerFields, SimEntry, SimLog};
pub(super) use partition::SimPartition;

use super::message::{Address, Message, SimCall, SimRequest, Snapshot};
use super::{SimContext, SimPartitionId};
use crate::group::GroupConfig;
use crate::replica::ReplicaConfig;
use crate::txn::TxnConfig;

const PEER_TIMEOUT_MS: i64 = 500;

pub(super) struct NodeConfig {
    pub replica: ReplicaConfig,
    pub groups: GroupConfig,
    pub transactions: TxnConfig,
}

/// What a partition knows about the running broker that it is on.
pub(super) struct Process {
    pub id: i32,
    pub epoch: i64,
    pub snapshot: Snapshot,
    pub config: std::rc::Rc<NodeConfig>,
}

impl Process {
    /// Sends a request from one of this broker's partitions to the leader of another, if it knows one.
    fn ask(
        &self,
        asker: SimPartitionId,
        part: SimPartitionId,
        request: SimRequest,
        world: &mut SimContext,
    ) -> Option<SimCall> {
        let (caller, leader) = (Address::Broker(self.id), part.state(&self.snapshot.metadata).leader?);
        let call = SimCall {
            caller,
            asker: Some(asker),
            serial: world.serial(),
            deadline: world.now + PEER_TIMEOUT_MS,
        };
        world.send(caller, Address::Broker(leader), Message::Request(call, part, request));
        Some(call)
    }
}

#[derive(Default)]
pub(super) struct SimBroker {
    /// `None` while the broker is down.
    pub process: Option<Process>,
    /// Whether the broker is down after a clean stop.
    pub is_intact: bool,
    pub partitions: BTreeMap<SimPartitionId, SimPartition>,
}

impl SimBroker {
    pub fn start(&mut self, process: Process, world: &mut SimContext) {
        for partition in self.partitions.values_mut() {
            *partition = SimPartition::open(&process, partition.part, partition.log.clone());
        }
        (self.process, self.is_intact) = (Some(process), false);
        self.take_roles(world);
    }

    pub fn tick(&mut self, world: &mut SimContext) {
        let Some(process) = &self.process else { return };
        let heartbeat =
            Message::Heartbeat { broker_epoch: process.epoch, known_version: process.snapshot.version };
        world.send(Address::Broker(process.id), Address::Controller, heartbeat);
        for partition in self.partitions.values_mut() {
            partition.tick(process, world);
        }
    }

    pub fn receive(&mut self, message: Message, world: &mut SimContext) {
        let Some(process) = &mut self.process else {
            // The connection is refused.
            if let Message::Request(call, ..) = message {
                world.send(
                    Address::Operator,
                    call.caller,
                    Message::Response(call, Err(ResponseError::NetworkException)),
                );
            }
            return;
        };
        let part = match &message {
            Message::Metadata(snapshot) => {
                if snapshot.version > process.snapshot.version {
                    process.snapshot = snapshot.clone();
                    self.take_roles(world);
                }
                return;
            }
            Message::Refused(part, _) | Message::Fetch(part, _) | Message::Fetched(part, ..) => part,
            Message::Request(_, part, _) | Message::Response(SimCall { asker: Some(part), .. }, _) => part,
            _ => unreachable!("not a message for a broker"),
        };
        match (self.partitions.get_mut(part), message) {
            (Some(partition), message) => partition.receive(process, message, world),
            (None, Message::Request(call, ..)) => {
                world.respond(process.id, call, Err(ResponseError::NotLeaderOrFollower));
            }
            (None, _) => {}
        }
    }

    fn take_roles(&mut self, world: &mut SimContext) {
        let Some(process) = &self.process else { return };
        for part in SimPartitionId::all() {
            let state = part.state(&process.snapshot.metadata);
            if state.replicas.contains(&process.id) {
                let open = || SimPartition::open(process, part, SimLog::new(part));
                self.partitions.entry(part).or_insert_with(open).assign(process, state, world);
            } else if self.partitions.remove(&part).is_some() {
                world.count("replicas moved away");
            }
        }
    }
}
