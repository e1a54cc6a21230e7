//! The topic is created again, or loses the ends of its logs in an unclean election, while the group has a backlog
//! larger than its window. Members stop, die and join just before and just after.
//!
//! `CHAOS_SEED` picks the order of the rounds, the victims and the partition counts.

use chaos::check::history::{History, Logs};
use chaos::journal::Kind;
use chaos::{Handling, Order, SLOW, key_at};
use fastrand::Rng;
use support::{Record, unique, wait};

use crate::brokers::Brokers;
use crate::fleet::Fleet;

/// The most records that a member holds unsettled.
const WINDOW: i64 = 100;

/// How many records a second a member handles of a backlog that is about to be removed.
const PACE: u32 = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    Recreation,
    /// Only on broker-sim.
    Truncation,
}

/// What happens to the group around a change.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Handover {
    /// Every member stops before the change, and new ones start after it.
    StopBefore,
    KillBefore,
    /// A member stops after the change, when it has had time to commit what it read before.
    StopAfter,
    KillAfter,
    JoinAfter,
}

const HANDOVERS: [Handover; 5] = {
    use Handover::*;
    [StopBefore, KillBefore, StopAfter, KillAfter, JoinAfter]
};

struct Size {
    members: usize,
    /// Records written to each partition before each change.
    backlog: i64,
    /// How often each handover meets each change.
    rounds: usize,
}

const SHORT: Size = Size { members: 1, backlog: 800, rounds: 1 };
const LONG: Size = Size { members: 2, backlog: 5_000, rounds: 3 };
/// A transaction takes far longer than a call.
const LONG_TRANSACTIONAL: Size = Size { backlog: 500, ..LONG };

struct Run {
    fleet: Fleet,
    brokers: Brokers,
    history: History,
    /// How many of the journal's events the history has had.
    observed: usize,
    dice: Rng,
    partitions: i32,
    last_number: i64,
}

impl Run {
    fn new(brokers: Brokers, order: Order, handling: Handling) -> Self {
        let mut fleet = Fleet::on(&brokers.kafka, unique("changing"), 0, order, handling);
        fleet.setup.pace = PACE;
        fleet.set("session.timeout.ms", brokers.session_timeout().as_millis());
        fleet.set("heartbeat.interval.ms", 200);
        fleet.set("transaction.timeout.ms", 2 * brokers.session_timeout().as_millis());
        // A member whose window and queues are full fetches nothing, and so does not hear of a change from a fetch.
        fleet.set("listener.max_unsettled", WINDOW);
        fleet.set("queued.min.messages", WINDOW);
        let dice = Rng::with_seed(fleet.setup.seed * 100 + order as u64 * 10 + handling as u64);
        let history = History::default();
        let mut run = Self { fleet, brokers, history, observed: 0, dice, partitions: 0, last_number: 0 };
        run.create_topic();
        run
    }

    /// With two replicas on three brokers, a partition can lose both while the group still has a coordinator.
    fn create_topic(&mut self) {
        self.partitions = self.dice.i32(3..=4);
        let settings = [("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")];
        self.brokers.kafka.create_topic(&self.fleet.setup.topic, self.partitions, 2, &settings);
    }

    /// The history, up to the journal's last event.
    fn history(&mut self) -> &History {
        let events = self.fleet.journal();
        events[self.observed..].iter().for_each(|event| self.history.observe(*event));
        self.observed = events.len();
        &self.history
    }

    fn ends(&mut self) -> Vec<i64> {
        (0..self.partitions).map(|partition| self.history().end(partition)).collect()
    }

    fn commits(&self) -> Vec<i64> {
        let commits = self.brokers.kafka.commits(&self.fleet.setup.group, &self.fleet.setup.topic);
        (0..self.partitions).map(|partition| commits.get(&partition).map_or(0, |it| it.offset)).collect()
    }

    /// Writes to every partition until it ends at `end`. The records of the `slow` partitions are slow to handle.
    fn write_up_to(&mut self, end: i64, slow: &[i32]) {
        let mut batches = Vec::new();
        for (partition, from) in (0..).zip(self.ends()) {
            let numbers = self.last_number + 1..=self.last_number + end - from;
            self.last_number = *numbers.end();
            numbers.clone().for_each(|number| self.fleet.note(Kind::Written, partition, number));
            batches.push((partition, numbers));
        }
        let (kafka, topic) = (&self.brokers.kafka, &self.fleet.setup.topic);
        std::thread::scope(|threads| {
            for (partition, numbers) in batches {
                let speed = if slow.contains(&partition) { SLOW } else { "" };
                let record = move |number| {
                    Record::new(format!("{number}{speed}")).with_key(key_at(number).to_string())
                };
                threads.spawn(move || kafka.write(topic, partition, numbers.map(record)));
            }
        });
    }

    fn round(&mut self, size: &Size, change: Change, handover: Handover) {
        eprintln!("{change:?}, {handover:?}");
        if change == Change::Recreation && self.ends()[0] > 0 {
            // This one meets an idle group. It also keeps the logs from growing with each round.
            self.recreate_topic();
            self.write_up_to(WINDOW, &[]);
            self.catch_up_and_check("a recreation with no backlog");
        }
        let start = self.ends()[0];
        let replicas = (change == Change::Truncation).then(|| self.kill_a_follower());
        let affected = replicas.map_or_else(|| (0..self.partitions).collect(), |ids| self.partitions_on(ids));
        self.write_up_to(start + size.backlog, &affected);
        wait::until("commits in the backlog", || self.commits().iter().all(|commit| *commit > start));

        let members = self.fleet.ids();
        match handover {
            Handover::StopBefore => members.iter().for_each(|member| self.fleet.stop(*member)),
            Handover::KillBefore => members.iter().for_each(|member| self.fleet.kill(*member)),
            _ => {}
        }
        match replicas {
            Some(replicas) => {
                self.elect_follower(replicas);
                affected.iter().for_each(|partition| self.fleet.note(Kind::Truncated, *partition, start));
            }
            None => self.recreate_topic(),
        }
        // The new logs are longer than the old ones, so no broker calls an old commit out of range.
        self.write_up_to(start + size.backlog + WINDOW, &[]);
        if let Some([leader, _]) = replicas {
            self.brokers.simulated().expect("this is broker-sim").restart(leader).expect("it restarts");
        }

        let victim = *self.dice.choice(&members).expect("the group has members");
        if !self.fleet.members.is_empty() {
            // Deleting a topic deletes its commits, so any that is there now has come since.
            wait::until("a commit after the change", || self.commits().iter().any(|commit| *commit > 0));
        }
        match handover {
            Handover::StopAfter => self.fleet.stop(victim),
            Handover::KillAfter => self.fleet.kill(victim),
            Handover::JoinAfter => _ = self.fleet.start(),
            _ => {}
        }
        self.fill_group(size);
        self.catch_up_and_check(&format!("{change:?}, {handover:?}"));
        if handover == Handover::JoinAfter {
            self.fleet.stop(victim);
        }
    }

    /// Starts members until there are enough, and waits until each has had partitions.
    fn fill_group(&mut self, size: &Size) {
        (self.fleet.members.len()..size.members).for_each(|_| _ = self.fleet.start());
        for member in self.fleet.ids() {
            wait::until(&format!("member {member} to be given partitions"), || {
                self.fleet
                    .journal()
                    .iter()
                    .any(|event| (event.member, event.kind) == (member, Kind::Assigned))
            });
        }
    }

    fn recreate_topic(&mut self) {
        self.brokers.kafka.delete_topic(&self.fleet.setup.topic);
        self.fleet.note(Kind::Deleted, 0, 0);
        self.create_topic();
    }

    /// Leaves one partition's leader alone with what is written next. Returns that leader and its follower.
    fn kill_a_follower(&mut self) -> [i32; 2] {
        let cluster = self.brokers.simulated().expect("only broker-sim is dealt truncations");
        cluster.wait_in_sync(wait::DEADLINE).expect("the replicas catch up");
        let partition = cluster.partition(&self.fleet.setup.topic, self.dice.i32(0..self.partitions));
        let partition = partition.expect("the partition exists");
        let leader = partition.leader.expect("it has a leader");
        let follower = *partition.replicas.iter().find(|id| **id != leader).expect("it has two replicas");
        cluster.kill(follower).expect("the follower runs");
        [leader, follower]
    }

    /// The partitions that have no replica but on these brokers.
    fn partitions_on(&self, brokers: [i32; 2]) -> Vec<i32> {
        let topic = self.brokers.kafka.describe_topic(&self.fleet.setup.topic).expect("the topic exists");
        let partitions = topic.partitions.into_iter();
        let theirs = partitions.filter(|it| it.replica_nodes.iter().all(|id| brokers.contains(&id.0)));
        theirs.map(|partition| partition.partition_index).collect()
    }

    /// Kills the leader and brings the follower back, which then leads without the records that it has missed.
    fn elect_follower(&self, [leader, follower]: [i32; 2]) {
        let cluster = self.brokers.simulated().expect("only broker-sim is dealt truncations");
        cluster.kill(leader).expect("the leader runs");
        cluster.restart(follower).expect("the follower restarts");
    }

    fn catch_up_and_check(&mut self, after: &str) {
        let ends = self.ends();
        wait::equal(&format!("the commits after {after}"), ends, || {
            self.history();
            self.commits()
        });
        let mut logs = Logs::new();
        for record in self.brokers.kafka.read(&self.fleet.setup.topic) {
            logs.entry(record.partition)
                .or_default()
                .push(record.text().trim_end_matches(SLOW).parse().expect("a number"));
        }
        assert_eq!(self.history().check(&logs), [], "after {after}");
    }
}

fn change_logs(size: &Size, changes: &[Change], order: Order, handling: Handling) {
    let brokers = if changes == [Change::Truncation] { Brokers::simulate() } else { Brokers::start() };
    let mut run = Run::new(brokers, order, handling);
    let possible =
        changes.iter().filter(|it| **it != Change::Truncation || run.brokers.simulated().is_some());
    let pairs: Vec<_> = possible.flat_map(|change| HANDOVERS.map(|handover| (*change, handover))).collect();
    let mut rounds = pairs.repeat(size.rounds);
    run.dice.shuffle(&mut rounds);

    run.fill_group(size);
    for &(change, handover) in &rounds {
        run.round(size, change, handover);
    }
    run.fleet.ids().into_iter().for_each(|member| run.fleet.stop(member));

    let (seed, written, removed) = (run.fleet.setup.seed, run.last_number, run.history().removed_unhandled);
    println!(
        "{order:?} {handling:?}, seed {seed}: {written} records, {removed} removed before they were handled"
    );
    assert!(removed > rounds.len() * WINDOW as usize, "the changes met too little backlog");
}

#[test]
fn a_topic_that_is_created_again_is_read_whole() {
    change_logs(&SHORT, &[Change::Recreation], Order::Key, Handling::Numbered);
}

#[test]
fn a_log_that_is_truncated_and_grows_again_is_read_whole() {
    change_logs(&SHORT, &[Change::Truncation], Order::Key, Handling::Numbered);
}

macro_rules! long_runs {
    ($($name:ident: $size:ident, $order:ident, $handling:ident;)*) => {
        mod long {
            use super::*;
            $(#[test]
            #[ignore = "thirty changes: cargo test --release -p chaos -- --ignored changing_logs"]
            fn $name() {
                change_logs(&$size, &[Change::Recreation, Change::Truncation], Order::$order, Handling::$handling);
            })*
        }
    };
}

long_runs! {
    partition: LONG, Partition, Numbered;
    key: LONG, Key, Numbered;
    none: LONG, None, Numbered;
    transactional: LONG_TRANSACTIONAL, Partition, NumberedTransactional;
}
