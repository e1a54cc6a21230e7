//! The simulated controller: its stored changes, and the heartbeats from which it knows which brokers are
//! alive.

use std::collections::BTreeMap;

use super::message::{Address, Message, Snapshot};
use super::{SimContext, SimPartitionId};
use crate::config::Settings;
use crate::controller::{Change, Controller, Metadata, PartitionId};

const BROKER_SESSION_MS: i64 = 700;

pub(super) struct SimController {
    pub controller: Controller,
    stored: Vec<Change>,
    /// When each broker was last heard from, unless it is known to be dead.
    heard_at: BTreeMap<i32, i64>,
}

impl SimController {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        let controller = Controller::new(Metadata::default(), settings, seed);
        SimController { controller, stored: Vec::new(), heard_at: BTreeMap::new() }
    }

    pub fn metadata(&self) -> &Metadata {
        self.controller.metadata()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { version: self.stored.len(), metadata: self.controller.metadata().clone() }
    }

    pub fn id_of(&self, part: SimPartitionId) -> PartitionId {
        let (topic, index) = part.name();
        PartitionId { topic: self.metadata().topic(topic).expect("the topics are created first").id, index }
    }

    /// Restarts the controller from the stored changes alone.
    pub fn reload(&mut self, seed: u64) {
        let mut metadata = Metadata::default();
        self.stored.iter().for_each(|change| metadata.apply(change));
        assert_eq!(&metadata, self.metadata(), "the stored changes must give back the metadata");
        self.controller = Controller::new(metadata, self.controller.settings(), seed);
    }

    pub fn saw_start(&mut self, broker: i32, now: i64) {
        self.heard_at.insert(broker, now);
    }

    pub fn saw_death(&mut self, broker: i32) {
        self.heard_at.remove(&broker);
        self.controller.fence(broker);
    }

    pub fn tick(&mut self, now: i64) {
        for (broker, heard_at) in &self.heard_at {
            if now - heard_at > BROKER_SESSION_MS {
                self.controller.fence(*broker);
            }
        }
    }

    pub fn receive(&mut self, broker: i32, message: Message, world: &mut SimContext) {
        let (me, sender) = (Address::Controller, Address::Broker(broker));
        match message {
            Message::Heartbeat { broker_epoch, known_version } => {
                if known_version < self.stored.len() {
                    world.send(me, sender, Message::Metadata(self.snapshot()));
                }
                if self.heard_at.contains_key(&broker)
                    && self.metadata().brokers[&broker].epoch == broker_epoch
                {
                    self.heard_at.insert(broker, world.now);
                    self.controller.unfence(broker);
                }
            }
            Message::Propose(part, proposal) => {
                if world.network.faults.is_cut(sender, me)
                    || self.controller.alter_isr(self.id_of(part), &proposal).is_err()
                {
                    world.count("ISR changes refused");
                    world.send(me, sender, Message::Refused(part, proposal));
                } else {
                    world.count(if proposal.joining.is_some() {
                        "ISR expansions"
                    } else {
                        "ISR shrinks by lag"
                    });
                }
            }
            _ => unreachable!("not a message for the controller"),
        }
    }

    /// Stores what has changed, and tells the brokers. Returns the changes.
    pub fn publish(&mut self, world: &mut SimContext) -> &[Change] {
        let known = self.stored.len();
        self.stored.append(&mut self.controller.take_changes());
        if self.stored.len() > known {
            for broker in self.heard_at.keys() {
                world.send(Address::Controller, Address::Broker(*broker), Message::Metadata(self.snapshot()));
            }
        }
        &self.stored[known..]
    }
}
