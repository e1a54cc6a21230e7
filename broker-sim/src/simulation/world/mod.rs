//! One run: faults for a while, then calm until the cluster has recovered, then the checks.

mod faults;

use std::collections::BTreeMap;
use std::rc::Rc;

use super::checker::{Anomaly, Operation};
use super::clients::{Client, Connection, Member, Monitor, Producer, Protocols, Reader, Transactor};
use super::control::Control;
use super::message::{Address, Message};
use super::network::Envelope;
use super::node::{Node, NodeConfig, Partition};
use super::schedule::{self, Fault};
use super::{Part, Report, Risks, Surroundings, TOPIC, TOPIC_PARTITIONS};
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
    around: Surroundings,
    control: Control,
    config: Rc<NodeConfig>,
    /// By broker id.
    nodes: Vec<Node>,
    clients: Vec<Connection>,
    schedule: Vec<(i64, Fault)>,
    /// What retention has deleted was on every disk for good, so no power loss reaches below it.
    trimmed_below: BTreeMap<Part, i64>,
    has_transactions: bool,
    story: Vec<(i64, String)>,
}

pub(super) fn run(seed: u64, risks: Risks) -> Report {
    let mut world = World::new(seed, risks);
    while world.around.now < FAULTS_MS {
        world.tick();
    }
    let mut anomalies = Vec::from_iter(world.recover().err());
    let Surroundings { history, ledger, tally, .. } = world.around;
    // Without the final reading, every record would count as unseen.
    if anomalies.is_empty() {
        anomalies = history.check(ledger.excused());
    }
    anomalies.extend(ledger.anomalies);
    Report { anomalies, story: world.story, history, tally }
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
            control: Control::new(&settings, rng.u64(..)),
            around: Surroundings {
                now: 0,
                rng,
                network: Default::default(),
                history: Default::default(),
                ledger: Default::default(),
                last_serial: 0,
                tally: Default::default(),
            },
            config: Rc::new(config),
            nodes: (0..brokers).map(|_| Node::default()).collect(),
            clients: Vec::new(),
            schedule: Vec::new(),
            trimmed_below: BTreeMap::new(),
            has_transactions,
            story: vec![(0, opening)],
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
        world.schedule = schedule::draw(&mut world.around.rng, brokers, world.clients.len(), FAULTS_MS);
        world
    }

    fn add_clients(&mut self, protocols: Protocols, risks: Risks) {
        let around = &mut self.around;
        let mut clients: Vec<Box<dyn Client>> = vec![Box::new(Monitor::default())];
        // One partition has three producers.
        for index in (0..TOPIC_PARTITIONS).chain([0, 0]) {
            clients.push(Box::new(Producer::new(Part::Data(index), !risks.acks_one, around)));
        }
        for id in ["pipeline-0", "pipeline-1"].into_iter().filter(|_| self.has_transactions) {
            clients.push(Box::new(Transactor::new(id.to_owned())));
        }
        let topic_id = self.control.id_of(Part::Data(0)).topic;
        for index in 0..TOPIC_PARTITIONS {
            clients.push(Box::new(Reader::new(Part::Data(index))));
            let instance_id = around.chance(30).then(|| format!("pod-{index}").into());
            clients.push(Box::new(Member::new(protocols, topic_id, instance_id, around)));
        }
        self.clients =
            clients.into_iter().enumerate().map(|(index, client)| Connection::new(index, client)).collect();
    }

    fn tick(&mut self) {
        let end = self.around.now + TICK_MS;
        while let Some((time, fault)) = self.schedule.pop_if(|(time, _)| *time <= end) {
            self.deliver_until(time);
            self.inject(fault);
        }
        self.deliver_until(end);
        self.control.tick(end);
        self.nodes.iter_mut().for_each(|node| node.tick(&mut self.around));
        self.clients.iter_mut().for_each(|client| client.tick(&self.nodes, &mut self.around));
        self.publish_and_audit();
    }

    fn deliver_until(&mut self, time: i64) {
        while let Some((now, Envelope { from, to, message })) = self.around.network.next_by(time) {
            self.around.now = now;
            match (from, to, message) {
                (_, _, Message::Request(call, ..)) if call.deadline <= now => {}
                (_, Address::Broker(id), message) => {
                    self.nodes[id as usize].receive(message, &mut self.around)
                }
                (Address::Broker(id), Address::Controller, message) => {
                    self.control.receive(id, message, &mut self.around)
                }
                (_, Address::Client(index), Message::Response(call, result)) => {
                    self.clients[index].receive(call, result, &mut self.around);
                }
                _ => {}
            }
            self.publish_and_audit();
        }
        self.around.now = time;
    }

    /// Follows every event. Whoever the controller could now elect must have every committed record.
    fn publish_and_audit(&mut self) {
        let changes = self.control.publish(&mut self.around).to_vec();
        for change in &changes {
            if let Change::Partition { id, state } = change {
                let part = Part::all()
                    .find(|part| self.control.id_of(*part) == *id)
                    .expect("every partition is known");
                let (leader, epoch) = (state.leader, state.leader_epoch);
                let news = format!(
                    "  {part:?}: leader {leader:?} in epoch {epoch}, ISR {:?} and eligible {:?} of {:?}",
                    state.isr, state.eligible, state.replicas
                );
                self.story.push((self.around.now, news));
                self.around.ledger.unaudited.insert(part);
                if !state.eligible.is_empty() {
                    self.around.count("states with eligible replicas");
                }
            }
        }
        while let Some(part) = self.around.ledger.unaudited.pop_first() {
            let state = part.state(self.control.metadata());
            // One that is down, and may have lost bytes, stops being eligible when it starts.
            let eligible = state.eligible.iter().filter(|&&broker| {
                let node = &self.nodes[broker as usize];
                node.process.is_some() || node.is_intact
            });
            for &broker in state.isr.iter().chain(eligible) {
                let log = self.nodes[broker as usize].partitions.get(&part).map(|partition| &partition.log);
                self.around.ledger.audit(part, broker, log);
            }
        }
    }

    /// With every fault gone, all clients must get on again, and all replicas come to hold the same records.
    fn recover(&mut self) -> Result<(), Anomaly> {
        let healed_at = self.around.now;
        self.around.network.faults = Default::default();
        for broker in 0..self.nodes.len() as i32 {
            self.inject(Fault::DiskFull(broker, false));
            self.inject(Fault::Restart(broker));
        }
        let operations_before = self.around.history.len();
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
                    && owned
                        .iter()
                        .all(|index| world.around.history.has_commit_since(operations_before, *index))
            },
        )?;

        self.clients.iter_mut().for_each(|connection| connection.asleep_until = NEVER);
        self.wait_until(
            "every transaction to end, and every replica to have and to commit every record",
            |world| {
                world.clients.iter().all(Connection::is_idle) && Part::all().all(|part| world.is_level(part))
            },
        )?;
        for part in Part::all() {
            let Partition { log, replica, .. } = self.leader(part).expect("a level partition has a leader");
            let (start_offset, records) = (log.start_offset(), log.committed(0, replica.high_watermark()));
            self.around.history.record(Operation::Drained { part, start_offset, records });
        }
        Ok(())
    }

    fn wait_until(
        &mut self,
        waiting_for: &'static str,
        holds: impl Fn(&World) -> bool,
    ) -> Result<(), Anomaly> {
        let deadline = self.around.now + RECOVERY_MS;
        while !holds(self) {
            if self.around.now >= deadline {
                return Err(Anomaly::Stuck { waiting_for });
            }
            self.tick();
        }
        Ok(())
    }

    fn is_level(&self, part: Part) -> bool {
        let Some(end_offset) = self.leader(part).map(|leader| leader.log.end_offset()) else { return false };
        part.state(self.control.metadata()).replicas.iter().all(|&broker| {
            let copy = self.nodes[broker as usize].partitions.get(&part);
            copy.is_some_and(|copy| copy.log.end_offset() == end_offset && copy.stable_offset() == end_offset)
        })
    }

    fn leader(&self, part: Part) -> Option<&Partition> {
        self.nodes[part.state(self.control.metadata()).leader? as usize].partitions.get(&part)
    }
}
