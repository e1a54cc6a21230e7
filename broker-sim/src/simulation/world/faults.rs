//! What each fault does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::World;
use crate::controller::{Controller, Election};
use crate::replica::LogView;

use crate::simulation::SimPartitionId;
use crate::simulation::checker::{ClientOperation, ObservedRecord};
use crate::simulation::message::{Address, GroupRequest, Message, SimCall, SimRequest};
use crate::simulation::node::Process;
use crate::simulation::schedule::Fault;

impl World {
    /// Many faults are refused or change nothing, such as moving a partition to the broker that leads it.
    pub(super) fn inject(&mut self, fault: Fault) {
        let now = self.cx.now;
        self.trace.push((now, format!("{fault:?}")));
        let (network, controller) = (&mut self.cx.network.faults, &mut self.control.controller);
        match fault {
            Fault::Kill { broker, noticed } => {
                self.nodes[broker as usize].process = None;
                if noticed {
                    self.control.saw_death(broker);
                }
            }
            Fault::Stop(broker) => {
                let node = &mut self.nodes[broker as usize];
                if node.process.take().is_some() {
                    node.is_intact = true;
                    node.partitions.values_mut().for_each(|it| it.log.flushed_offset = it.log.end_offset());
                    self.control.saw_death(broker);
                }
            }
            Fault::PowerLoss(broker) => {
                self.lose_power(broker..broker + 1);
                self.control.saw_death(broker);
            }
            Fault::Restart(broker) => {
                let node = &self.nodes[broker as usize];
                if node.process.is_none() {
                    let register =
                        if node.is_intact { Controller::register_intact } else { Controller::register };
                    register(controller, broker, None, BTreeMap::new());
                    self.boot(broker..broker + 1);
                }
            }
            Fault::ClusterCrash { power_loss } => self.crash_cluster(power_loss),
            Fault::Isolate(broker) => _ = network.isolated.insert(Address::Broker(broker)),
            Fault::Cut(from, to) => _ = network.cuts.insert((from, to)),
            Fault::Slow { broker, by_ms } => _ = network.slow_ms.insert(Address::Broker(broker), by_ms),
            Fault::StallCopying(is_stalled) => network.is_copying_stalled = is_stalled,
            Fault::Heal(broker) => {
                let broker = Address::Broker(broker);
                network.isolated.remove(&broker);
                network.slow_ms.remove(&broker);
                network.cuts.retain(|(from, to)| ![*from, *to].contains(&broker));
            }
            Fault::DiskFull(broker, is_full) => {
                self.nodes[broker as usize]
                    .partitions
                    .values_mut()
                    .for_each(|it| it.log.is_disk_full = is_full);
            }
            Fault::DropMessages { percent } => network.dropped_percent = percent,
            Fault::LoseReplies { percent } => network.lost_replies_percent = percent,
            Fault::ElectPreferred => controller.elect_preferred_leaders(),
            Fault::MoveLeader(part, to) => {
                drop(controller.elect(part.name().0, part.name().1, Election::Broker(to)))
            }
            Fault::Reassign(part, target) => {
                drop(controller.reassign(part.name().0, part.name().1, &target, true))
            }
            Fault::CancelReassignment(part) => {
                drop(controller.cancel_reassignment(part.name().0, part.name().1))
            }
            Fault::Trim(part) => self.trim(part),
            Fault::Evict { nth } => {
                if let Some(leader) = SimPartitionId::Offsets.state(controller.metadata()).leader {
                    let call = SimCall::UNANSWERED;
                    let request = SimRequest::Group(GroupRequest::Evict { nth }.into());
                    self.cx.send(
                        call.caller,
                        Address::Broker(leader),
                        Message::Request(call, SimPartitionId::Offsets, request),
                    );
                }
            }
            Fault::Freeze { client, for_ms } => self.clients[client].asleep_until = now + for_ms,
            Fault::RestartClient { client } => self.clients[client].restart_pending = true,
        }
        self.publish_and_audit();
    }

    /// Starts brokers that the controller has just registered.
    pub(super) fn boot(&mut self, brokers: Range<i32>) {
        self.publish_and_audit();
        for id in brokers {
            self.control.saw_start(id, self.cx.now);
            let epoch = self.control.metadata().brokers[&id].epoch;
            let process =
                Process { id, epoch, snapshot: self.control.snapshot(), config: self.config.clone() };
            self.nodes[id as usize].start(process, &mut self.cx);
        }
    }

    fn crash_cluster(&mut self, power_loss: bool) {
        let brokers = 0..self.nodes.len() as i32;
        if power_loss {
            self.lose_power(brokers.clone());
        }
        self.control.reload(self.cx.rng.u64(..));
        let parts: BTreeMap<_, _> =
            SimPartitionId::all().map(|part| (self.control.id_of(part), part)).collect();
        let starting = brokers.clone().map(|id| (id, None, BTreeMap::new())).collect();
        self.control.controller.start_cluster(starting, |broker, id| {
            let log = &self.nodes[broker as usize].partitions.get(&parts[&id])?.log;
            Some((log.last_epoch(), log.end_offset()))
        });
        self.boot(brokers);
    }

    /// The loss of a record is excused if, and only if, every member of the ISR had it and loses it now.
    fn lose_power(&mut self, brokers: Range<i32>) {
        let mut lost = BTreeMap::<i32, BTreeSet<ObservedRecord>>::new();
        for broker in brokers.clone() {
            let node = &mut self.nodes[broker as usize];
            node.process = None;
            for (part, partition) in &mut node.partitions {
                // A transaction whose state or marker is lost hangs or is applied in part, in Kafka too. So a
                // run with transactions never loses a record from the whole ISR.
                let isr = &part.state(self.control.metadata()).isr;
                if self.has_transactions
                    && isr.first() == Some(&broker)
                    && isr.iter().all(|member| brokers.contains(member))
                {
                    continue;
                }
                let durable_offset = self.trimmed_below.get(part).copied().unwrap_or(0);
                lost.entry(broker)
                    .or_default()
                    .extend(partition.log.lose_power(durable_offset, &mut self.cx.rng));
            }
        }
        let is_excused = |record: &&ObservedRecord| {
            let isr = &record.part.state(self.control.metadata()).isr;
            isr.iter().all(|member| lost.get(member).is_some_and(|lost| lost.contains(record)))
        };
        let excused: BTreeSet<ObservedRecord> = lost.values().flatten().filter(is_excused).copied().collect();
        if excused.iter().any(|record| record.part == SimPartitionId::Offsets) {
            self.cx.count("excused losses of group state");
            self.cx.history.record(ClientOperation::GroupStateLost);
        }
        for record in excused {
            self.cx.count("records lost with an excuse");
            self.cx.replica_checker.excuse(record);
        }
    }

    fn trim(&mut self, part: SimPartitionId) {
        let Some(leader) = part.state(self.control.metadata()).leader else { return };
        let Some(partition) = self.nodes[leader as usize].partitions.get_mut(&part) else { return };
        let spent = self.cx.history.acknowledged_and_polled();
        let committed = partition.log.observed(0, partition.replica.high_watermark());
        // Keep the last of these records, as retention keeps the active segment.
        if let Some(last) = committed.take_while(|record| spent.contains(record)).last() {
            partition.log.delete_before(last.offset);
            let trimmed = self.trimmed_below.entry(part).or_default();
            *trimmed = (last.offset + 1).max(*trimmed);
        }
    }
}
