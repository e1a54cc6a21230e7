//! One run: faults for a while, then calm until the cluster has recovered, then the checks.

mod faults;

use std::collections::BTreeMap;
use std::rc::Rc;

use super::checker::{Anomaly, ClientOperation};
use super::clients::{
    Monitor, Protocols, SimClient, SimConnection, SimConsumer, SimMember, SimProducer, SimTxnProducer,
};
use super::control::SimController;
use super::message::{Address, Message};
use super::network::Envelope;
use super::node::{NodeConfig, SimBroker, SimPartition};
use super::schedule::{self, Fault};
use super::{Report, Risks, SimContext, SimPartitionId, TOPIC, TOPIC_PARTITIONS};
use crate::config::{Overrides, Settings};
use crate::controller::{Change, Layout, NewTopic, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::group::GroupConfig;
use crate::replica::{LogView, ReplicaConfig};
use crate::shard::NEVER;
use crate::txn::TxnConfig;

const TICK_MS: i64 = 50;
const FAULTS_MS: i64 = 10_000;
/// How long each step of the recovery may take.
const RECOVERY_MS: i64 = 20_000;

struct World {
    cx: SimContext,
    control: SimController,
    config: Rc<NodeConfig>,
    /// By broker id.
    nodes: Vec<SimBroker>,
    clients: Vec<SimConnection>,
    schedule: Vec<(i64, Fault)>,
    /// The records that retention deleted were durable on every replica, so a power loss never truncates
    /// below this offset.
    trimmed_below: BTreeMap<SimPartitionId, i64>,
    has_transactions: bool,
    trace: Vec<(i64, String)>,
}

pub(super) fn run(seed: u64, risks: Risks) -> Report {
    let mut world = World::new(seed, risks);
    while world.cx.now < FAULTS_MS {
        world.tick();
    }
    let mut anomalies = Vec::from_iter(world.recover().err());
    let SimContext { history, replica_checker, counts, .. } = world.cx;
    // Without the final reading, every record would count as unseen.
    if anomalies.is_empty() {
        anomalies = history.check(replica_checker.excused());
    }
    anomalies.extend(replica_checker.anomalies);
    Report { anomalies, trace: world.trace, history, counts }
}

impl World {
    fn new(seed: u64, risks: Risks) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (brokers, replicas, min_isr) =
            (rng.i32(3..=5), if rng.u8(..4) == 0 { 2 } else { 3 }, rng.usize(1..=2));
        let protocols = [Protocols::Classic, Protocols::Consumer, Protocols::Mixed][rng.usize(..3)];
        let has_transactions = rng.bool();
        let settings = Settings::of(&[
            ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "100"),
            ("unclean.leader.election.enable", &risks.unclean_elections.to_string()),
            ("min.insync.replicas", &min_isr.to_string()),
            ("group.min.session.timeout.ms", "1"),
            ("group.initial.rebalance.delay.ms", if rng.bool() { "0" } else { "100" }),
            ("group.consumer.session.timeout.ms", "1500"),
            ("group.consumer.assignment.interval.ms", if rng.bool() { "0" } else { "200" }),
        ]);
        let config = NodeConfig {
            replica: ReplicaConfig { min_isr, max_lag_ms: 500 },
            groups: GroupConfig::new(&settings),
            transactions: TxnConfig::new(&settings),
        };
        let opening =
            format!("{brokers} brokers, {replicas} replicas, min ISR {min_isr}, {protocols:?} members");
        let mut world = World {
            control: SimController::new(&settings, rng.u64(..)),
            cx: SimContext {
                now: 0,
                rng,
                network: Default::default(),
                history: Default::default(),
                replica_checker: Default::default(),
                last_serial: 0,
                counts: Default::default(),
            },
            config: Rc::new(config),
            nodes: (0..brokers).map(|_| SimBroker::default()).collect(),
            clients: Vec::new(),
            schedule: Vec::new(),
            trimmed_below: BTreeMap::new(),
            has_transactions,
            trace: vec![(0, opening)],
        };

        let controller = &mut world.control.controller;
        for broker in 0..brokers {
            controller.register(broker, None, BTreeMap::new());
        }
        for (name, partitions) in [(TOPIC, TOPIC_PARTITIONS), (OFFSETS_TOPIC, 1), (TRANSACTIONS_TOPIC, 1)] {
            let layout = Layout::Counted { partitions: Some(partitions), replicas: Some(replicas) };
            let topic = NewTopic { name: name.to_owned(), layout, configs: Overrides::new() };
            controller.create_topic(topic, false).expect("the topic is valid");
        }
        world.boot(0..brokers);
        world.add_clients(protocols, risks);
        world.schedule = schedule::draw(&mut world.cx.rng, brokers, world.clients.len(), FAULTS_MS);
        world
    }

    fn add_clients(&mut self, protocols: Protocols, risks: Risks) {
        let cx = &mut self.cx;
        let mut clients: Vec<Box<dyn SimClient>> = vec![Box::new(Monitor::default())];
        // One partition has three producers.
        for index in (0..TOPIC_PARTITIONS).chain([0, 0]) {
            clients.push(Box::new(SimProducer::new(SimPartitionId::Data(index), !risks.acks_one, cx)));
        }
        for id in ["pipeline-0", "pipeline-1"].into_iter().filter(|_| self.has_transactions) {
            clients.push(Box::new(SimTxnProducer::new(id.to_owned())));
        }
        let topic_id = self.control.id_of(SimPartitionId::Data(0)).topic;
        for index in 0..TOPIC_PARTITIONS {
            clients.push(Box::new(SimConsumer::new(SimPartitionId::Data(index))));
            let instance_id = cx.chance(30).then(|| format!("pod-{index}").into());
            clients.push(Box::new(SimMember::new(protocols, topic_id, instance_id, cx)));
        }
        self.clients = clients
            .into_iter()
            .enumerate()
            .map(|(index, client)| SimConnection::new(index, client))
            .collect();
    }

    fn tick(&mut self) {
        let end = self.cx.now + TICK_MS;
        while let Some((time, fault)) = self.schedule.pop_if(|(time, _)| *time <= end) {
            self.deliver_until(time);
            self.inject(fault);
        }
        self.deliver_until(end);
        self.control.tick(end);
        self.nodes.iter_mut().for_each(|node| node.tick(&mut self.cx));
        self.clients.iter_mut().for_each(|client| client.tick(&self.nodes, &mut self.cx));
        self.publish_and_audit();
    }

    fn deliver_until(&mut self, time: i64) {
        while let Some((now, Envelope { from, to, message })) = self.cx.network.next_by(time) {
            self.cx.now = now;
            match (from, to, message) {
                (_, _, Message::Request(call, ..)) if call.deadline <= now => {}
                (_, Address::Broker(id), message) => self.nodes[id as usize].receive(message, &mut self.cx),
                (Address::Broker(id), Address::Controller, message) => {
                    self.control.receive(id, message, &mut self.cx)
                }
                (_, Address::Client(index), Message::Response(call, result)) => {
                    self.clients[index].receive(call, result, &mut self.cx);
                }
                _ => {}
            }
            self.publish_and_audit();
        }
        self.cx.now = time;
    }

    /// Runs after every event. Checks that each replica that the controller could now elect has every
    /// committed record.
    fn publish_and_audit(&mut self) {
        let changes = self.control.publish(&mut self.cx).to_vec();
        for change in &changes {
            if let Change::Partition { id, state } = change {
                let part = SimPartitionId::all()
                    .find(|part| self.control.id_of(*part) == *id)
                    .expect("every partition is known");
                let (leader, epoch) = (state.leader, state.leader_epoch);
                let event = format!(
                    "  {part:?}: leader {leader:?} in epoch {epoch}, ISR {:?} and eligible {:?} of {:?}",
                    state.isr, state.eligible, state.replicas
                );
                self.trace.push((self.cx.now, event));
                self.cx.replica_checker.unaudited.insert(part);
                if !state.eligible.is_empty() {
                    self.cx.count("states with eligible replicas");
                }
            }
        }
        while let Some(part) = self.cx.replica_checker.unaudited.pop_first() {
            let state = part.state(self.control.metadata());
            // Skip a broker that is down and may have lost records. It stops being eligible when it restarts.
            let eligible = state.eligible.iter().filter(|&&broker| {
                let node = &self.nodes[broker as usize];
                node.process.is_some() || node.is_intact
            });
            for &broker in state.isr.iter().chain(eligible) {
                let log = self.nodes[broker as usize].partitions.get(&part).map(|partition| &partition.log);
                self.cx.replica_checker.audit(part, broker, log);
            }
        }
    }

    /// Ends every fault. All clients must then make progress again, and all replicas must come to hold the
    /// same records.
    fn recover(&mut self) -> Result<(), Anomaly> {
        let healed_at = self.cx.now;
        self.cx.network.faults = Default::default();
        for broker in 0..self.nodes.len() as i32 {
            self.inject(Fault::DiskFull(broker, false));
            self.inject(Fault::Restart(broker));
        }
        let operations_before = self.cx.history.len();
        self.wait_until("every replica to be in sync", |world| {
            let mut states = world.control.metadata().partitions().map(|(_, state)| state);
            states.all(|state| {
                state.leader.is_some() && state.isr.len() == state.replicas.len() && !state.is_reassigning()
            })
        })?;
        self.wait_until(
            "every client to get on, and each partition to have one owner who commits",
            |world| {
                let mut owned: Vec<i32> =
                    world.clients.iter().flat_map(|connection| connection.client.owned()).collect();
                owned.sort_unstable();
                world.clients.iter().all(|connection| connection.succeeded_at > healed_at)
                    && owned.iter().copied().eq(0..TOPIC_PARTITIONS)
                    && owned.iter().all(|index| world.cx.history.has_commit_since(operations_before, *index))
            },
        )?;

        self.clients.iter_mut().for_each(|connection| connection.asleep_until = NEVER);
        self.wait_until(
            "every transaction to end, and every replica to have and to commit every record",
            |world| {
                world.clients.iter().all(SimConnection::is_idle)
                    && SimPartitionId::all().all(|part| world.is_fully_replicated(part))
            },
        )?;
        for part in SimPartitionId::all() {
            let SimPartition { log, replica, .. } =
                self.leader(part).expect("a level partition has a leader");
            let (start_offset, records) = (log.start_offset(), log.committed(0, replica.high_watermark()));
            self.cx.history.record(ClientOperation::Drained { part, start_offset, records });
        }
        Ok(())
    }

    fn wait_until(
        &mut self,
        waiting_for: &'static str,
        holds: impl Fn(&World) -> bool,
    ) -> Result<(), Anomaly> {
        let deadline = self.cx.now + RECOVERY_MS;
        while !holds(self) {
            if self.cx.now >= deadline {
                return Err(Anomaly::Stuck { waiting_for });
            }
            self.tick();
        }
        Ok(())
    }

    fn is_fully_replicated(&self, part: SimPartitionId) -> bool {
        let Some(end_offset) = self.leader(part).map(|leader| leader.log.end_offset()) else { return false };
        part.state(self.control.metadata()).replicas.iter().all(|&broker| {
            let copy = self.nodes[broker as usize].partitions.get(&part);
            copy.is_some_and(|copy| copy.log.end_offset() == end_offset && copy.stable_offset() == end_offset)
        })
    }

    fn leader(&self, part: SimPartitionId) -> Option<&SimPartition> {
        self.nodes[part.state(self.control.metadata()).leader? as usize].partitions.get(&part)
    }
}
