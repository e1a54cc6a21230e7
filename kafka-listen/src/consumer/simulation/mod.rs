//! Drives real members through seeded schedules of faults, with a fake cluster and a virtual clock.
//!
//! A seed picks a listener's options and which kinds of fault occur. After the faults comes a calm, by the end of which
//! every record must be handled and committed. `SIMULATION_SEEDS=17..18` runs other seeds than the usual ones.

mod checker;
mod service;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::sync::{mpsc, oneshot};

use self::checker::{Checker, Promise, Violation, ensure};
use self::service::{CallEnding, Service};
use super::event::MemberEvent;
use crate::client::fake_consumer::{FakeKafka, MissingSafeguard, RecordId, TOPIC};
use crate::config::Ordering;
use crate::policy::window::Position;
use crate::record::TopicPartition;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);
/// These have found faults that few other seeds find. They hold only for as long as the schedules stay as they are.
const REGRESSION_SEEDS: [u64; 2] = [1304, 1455];

const STEPS: usize = 1500;
const CALM: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum InjectedFault {
    Join,
    Shutdown,
    Crash,
    Reassignment,
    ExpiredSession,
    FailedCommit,
    CoordinatorOutage,
    /// A call never ends, or nothing moves for some seconds.
    Hang,
    Seek,
    Skip,
    Truncation,
    Recreation,
    /// A transaction ends without its worker's knowledge.
    TransactionInDoubt,
}

const FAULTS: [InjectedFault; 13] = {
    use InjectedFault::*;
    [
        Join,
        Shutdown,
        Crash,
        Reassignment,
        ExpiredSession,
        FailedCommit,
        CoordinatorOutage,
        Hang,
        Seek,
        Skip,
        Truncation,
        Recreation,
        TransactionInDoubt,
    ]
};

#[derive(Debug)]
struct Scenario {
    ordering: Ordering,
    transactional: bool,
    manual_acks: bool,
    /// Its handler returns before its sends are confirmed.
    sends: bool,
    starts_at_end: bool,
    window: usize,
    faults: Vec<InjectedFault>,
}

impl Scenario {
    fn new(rng: &mut Rng) -> Self {
        let transactional = rng.u8(..3) == 0;
        let mut scenario = Self {
            ordering: if transactional || rng.bool() { Ordering::Partition } else { Ordering::None },
            transactional,
            manual_acks: !transactional && rng.u8(..3) == 0,
            starts_at_end: rng.u8(..5) == 0,
            window: rng.usize(4..80),
            faults: FAULTS.into_iter().filter(|_| rng.bool()).collect(),
            sends: false,
        };
        // It takes no number from `rng`, so that the regression seeds keep their schedules.
        scenario.sends = !transactional && !scenario.manual_acks && rng.get_seed() % 2 == 1;
        scenario
    }

    fn settles_out_of_order(&self) -> bool {
        self.ordering != Ordering::Partition || self.manual_acks
    }

    /// After the other faults, records are rightly read again.
    fn forbids_repeats(&self) -> bool {
        let rereads = [InjectedFault::Seek, InjectedFault::Recreation];
        self.transactional && !self.faults.iter().any(|fault| rereads.contains(fault))
    }
}

struct Simulation {
    rng: Rng,
    scenario: Scenario,
    cluster: Rc<RefCell<FakeKafka>>,
    services: Vec<Service>,
    /// The sessions of the services that have ended, which the coordinator has yet to drop.
    dead_sessions: Vec<usize>,
    /// The records whose outputs each open transaction holds.
    transactions: BTreeMap<u64, Vec<RecordId>>,
    checker: Checker,
}

impl Simulation {
    fn new(seed: u64, missing_safeguard: Option<MissingSafeguard>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (scenario, mut cluster) =
            (Scenario::new(&mut rng), FakeKafka::new(rng.usize(1..5), Instant::now()));
        (cluster.is_eager, cluster.missing_safeguard) = (rng.bool(), missing_safeguard);
        let cluster = Rc::new(RefCell::new(cluster));
        let services = vec![Service::start(&cluster, &scenario)];
        Self {
            rng,
            scenario,
            cluster,
            services,
            dead_sessions: Vec::new(),
            transactions: BTreeMap::new(),
            checker: Checker::default(),
        }
    }

    fn run(&mut self) -> Result<(), Violation> {
        for _ in 0..STEPS {
            if self.services.is_empty() {
                self.inject(InjectedFault::Join)?;
            }
            match self.rng.choice(self.scenario.faults.clone()).filter(|_| self.rng.u8(..40) == 0) {
                Some(fault) => self.inject(fault)?,
                None => self.step()?,
            }
            self.checker.check_commits(&self.cluster.borrow())?;
        }
        self.calm_down()?;
        self.check_that_a_truncation_is_reported()?;
        if self.scenario.forbids_repeats() { self.checker.check_no_repeats() } else { Ok(()) }
    }

    fn sometimes(&mut self, fault: InjectedFault) -> bool {
        self.scenario.faults.contains(&fault) && self.rng.u8(..8) == 0
    }

    /// Moves one part of the world, and leaves the others behind.
    fn step(&mut self) -> Result<(), Violation> {
        let (index, which) = (self.rng.usize(..self.services.len()), self.rng.usize(..));
        let (fails, hangs) = (
            self.sometimes(InjectedFault::FailedCommit),
            self.sometimes(InjectedFault::Hang) && self.rng.u8(..4) == 0,
        );
        let (service, partitions) = (&mut self.services[index], self.cluster.borrow().logs.len());
        match self.rng.u8(..100) {
            0..4 => self.cluster.borrow_mut().produce(which % partitions, self.rng.usize(1..16)),
            4..11 => self.cluster.borrow_mut().rebalance(),
            11..15 => self.cluster.borrow_mut().inform(service.consumer.session),
            15..23 => self.cluster.borrow_mut().answer_commit(!fails || self.rng.bool(), fails),
            23..25 => service.listener.refresh_topics(),
            25..34 => service.listener.answer_request(!fails, &mut self.checker),
            34..50 => _ = service.listener.start_call(hangs),
            50..68 => {
                let calls = &service.listener.calls;
                if let Some(call) = which.checked_rem(calls.len()).filter(|call| !calls[*call].hangs) {
                    let gives_back = self.sometimes(InjectedFault::TransactionInDoubt);
                    self.advance_call(index, call, gives_back);
                }
            }
            68..74 if self.scenario.sends => _ = service.listener.confirm_send(which, &mut self.checker),
            68..74 => _ = service.listener.acknowledge(which, self.rng.bool(), &mut self.checker),
            74..76 => self.drop_dead_sessions(),
            76..77 => self.end_a_transaction(),
            77..88 => service.run()?,
            _ => {
                let wait = Duration::from_millis(self.rng.u64(..60));
                self.pass_time(wait)?;
            }
        }
        self.remove_ended_services();
        Ok(())
    }

    fn inject(&mut self, fault: InjectedFault) -> Result<(), Violation> {
        let mut cluster = self.cluster.borrow_mut();
        let (index, partition) =
            (self.rng.usize(..self.services.len().max(1)), self.rng.usize(..cluster.logs.len()));
        let offset = self.rng.usize(..=cluster.logs[partition].records.len());
        match fault {
            InjectedFault::Join if self.services.len() < 3 => {
                drop(cluster);
                self.services.push(Service::start(&self.cluster, &self.scenario));
            }
            InjectedFault::Shutdown => {
                self.services[index].stop(cluster.now + DRAIN_TIMEOUT * self.rng.u32(..2))
            }
            InjectedFault::Crash => {
                self.dead_sessions.push(self.services.swap_remove(index).consumer.session)
            }
            InjectedFault::Reassignment => cluster.rotation += 1,
            InjectedFault::ExpiredSession => cluster.expire(self.services[index].consumer.session),
            InjectedFault::CoordinatorOutage if cluster.has_coordinator() => {
                cluster.coordinator_back_at =
                    cluster.now + Duration::from_millis(self.rng.u64(..3000).pow(2) / 1000);
            }
            InjectedFault::Hang => {
                drop(cluster);
                let wait = Duration::from_millis(self.rng.u64(..4000));
                self.pass_time(wait)?;
            }
            InjectedFault::Seek => {
                self.checker.waive_below(&cluster, partition, offset as i64);
                let position = Position { offset: offset as i64, epoch: cluster.logs[partition].epoch };
                let targets = [(TopicPartition::new(TOPIC, partition as i32), position)].into();
                let (moved, pending) = (oneshot::channel().0, mpsc::channel(1).0);
                self.services[index].listener.send(MemberEvent::Seek { targets, moved, pending });
            }
            InjectedFault::Skip => {
                drop(cluster);
                self.services[index].skip(offset, &mut self.checker);
            }
            InjectedFault::Truncation => {
                cluster.truncate(partition, offset);
                cluster.produce(partition, self.rng.usize(..30));
            }
            InjectedFault::Recreation => {
                cluster.recreate(self.rng.usize(1..5));
                (0..cluster.logs.len())
                    .for_each(|partition| cluster.produce(partition, self.rng.usize(..30)));
            }
            _ => {}
        }
        Ok(())
    }

    fn advance_call(&mut self, service: usize, call: usize, gives_back: bool) {
        let ending = match self.scenario {
            _ if gives_back => CallEnding::GiveBack,
            Scenario { transactional: true, .. } => CallEnding::CommitTransaction,
            Scenario { manual_acks: true, .. } => CallEnding::HoldAck,
            Scenario { sends: true, .. } => CallEnding::Send,
            _ => CallEnding::Settle,
        };
        self.services[service].advance_call(call, ending, &mut self.transactions, &mut self.checker);
    }

    /// Has the coordinator commit or abort a transaction, whether or not a worker still waits for it.
    fn end_a_transaction(&mut self) {
        if let Some((number, records)) = self.transactions.pop_first() {
            let commits = self.rng.bool();
            self.cluster.borrow_mut().end_transaction(number, commits);
            self.checker.note_handled(records.into_iter().filter(|_| commits));
        }
    }

    fn drop_dead_sessions(&mut self) {
        self.dead_sessions
            .drain(..)
            .for_each(|session| _ = self.cluster.borrow_mut().sessions.remove(&session));
    }

    fn remove_ended_services(&mut self) {
        self.dead_sessions
            .extend(self.services.extract_if(.., |it| it.has_ended()).map(|it| it.consumer.session));
    }

    /// Polls each member when it has been woken, and at the times that it has asked for.
    fn pass_time(&mut self, wait: Duration) -> Result<(), Violation> {
        let until = self.cluster.borrow().now + wait;
        loop {
            self.services.iter_mut().try_for_each(Service::run)?;
            self.remove_ended_services();
            let now = &mut self.cluster.borrow_mut().now;
            if *now == until {
                return Ok(());
            }
            *now = self.services.iter().map(Service::wakes_at).fold(until, Instant::min);
        }
    }

    /// Lets everything work, until all is done or the time is up.
    fn calm_down(&mut self) -> Result<(), Violation> {
        let deadline = self.cluster.borrow().now + CALM;
        let mut rounds_at_rest = 0;
        while rounds_at_rest < 5 {
            if self.services.iter().all(Service::is_stopping) {
                self.services.push(Service::start(&self.cluster, &self.scenario));
            }
            self.drop_dead_sessions();
            self.end_a_transaction();
            self.cluster.borrow_mut().answer_commit(true, false);
            self.cluster.borrow_mut().rebalance();
            for index in 0..self.services.len() {
                let service = &mut self.services[index];
                self.cluster.borrow_mut().inform(service.consumer.session);
                service.listener.refresh_topics();
                service.listener.answer_request(true, &mut self.checker);
                while service.listener.start_call(false)
                    || service.listener.confirm_send(0, &mut self.checker)
                    || service.listener.acknowledge(0, false, &mut self.checker)
                {}
                while !self.services[index].listener.calls.is_empty() {
                    self.advance_call(index, 0, false);
                }
            }
            self.pass_time(Duration::from_millis(50))?;

            let cluster = self.cluster.borrow();
            self.checker.check_commits(&cluster)?;
            let at_rest = self
                .checker
                .check_all_done(&cluster)
                .and_then(|()| self.services.iter_mut().try_for_each(Service::check_at_rest));
            rounds_at_rest = if at_rest.is_ok() { rounds_at_rest + 1 } else { 0 };
            at_rest.or_else(|violation| if cluster.now < deadline { Ok(()) } else { Err(violation) })?;
        }
        Ok(())
    }

    /// Truncates a log below its commit while no service runs, and starts one.
    fn check_that_a_truncation_is_reported(&mut self) -> Result<(), Violation> {
        self.cluster.borrow_mut().produce(0, 10);
        self.calm_down()?;
        self.dead_sessions.extend(self.services.drain(..).map(|service| service.consumer.session));
        let mut cluster = self.cluster.borrow_mut();
        let records = cluster.logs[0].records.len();
        cluster.truncate(0, records - 5);
        cluster.produce(0, 8);
        drop(cluster);
        self.calm_down()?;
        ensure(self.services[0].has_reported_a_gap(), Promise::NoLoss, || {
            "a truncation was not reported".to_owned()
        })
    }
}

fn violations(
    seeds: impl Iterator<Item = u64>,
    missing_safeguard: Option<MissingSafeguard>,
) -> impl Iterator<Item = (u64, Violation)> {
    seeds.filter_map(move |seed| Some((seed, Simulation::new(seed, missing_safeguard).run().err()?)))
}

fn assert_promises_hold(usual_seeds: Range<u64>) {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(usual_seeds, |text| {
        let bounds = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        bounds.expect("SIMULATION_SEEDS is a range, such as 17..18")
    });
    let describe = |(seed, Violation { promise, what })| {
        format!("seed {seed} breaks {promise:?}: {what}; {:?}", Scenario::new(&mut Rng::with_seed(seed)))
    };
    let broken: Vec<String> = violations(seeds.chain(REGRESSION_SEEDS), None).take(5).map(describe).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn members_keep_their_promises() {
    assert_promises_hold(0..300);
}

#[test]
#[ignore = "takes minutes"]
fn members_keep_their_promises_on_ten_thousand_seeds() {
    assert_promises_hold(0..10_000);
}

#[test]
fn the_checker_notices_each_missing_safeguard() {
    for (safeguard, promise) in [
        (MissingSafeguard::TopicIdInCommit, Promise::NoLoss),
        (MissingSafeguard::EpochAtStart, Promise::NoLoss),
        (MissingSafeguard::VanishedPartitions, Promise::NoSilentStall),
    ] {
        let is_noticed =
            violations(0..300, Some(safeguard)).any(|(_, violation)| violation.promise == promise);
        assert!(is_noticed, "without {safeguard:?}, no seed breaks {promise:?}");
    }
}
