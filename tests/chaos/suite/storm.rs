//! Records flow while brokers die, members come and go, commits fail and handlers fail.
//!
//! `CHAOS_SEED` picks the faults, their victims and the records that fail. Timing is left to the machine.

use chaos::{Handling, Order, output_topic};
use fastrand::Rng;
use support::wait;

use crate::brokers::Brokers;
use crate::exactly_once;
use crate::fleet::Fleet;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    MemberJoins,
    MemberLeaves,
    MemberIsKilled,
    /// For longer than its session, so that it wakes with work that it can no longer commit.
    MemberFreezes,
    BrokerDies,
    /// While a member is trying to leave. On Apache Kafka, commits fail only through the two above.
    CommitsFail,
}

const FAULTS: [Fault; 6] = {
    use Fault::*;
    [MemberJoins, MemberLeaves, MemberIsKilled, MemberFreezes, BrokerDies, CommitsFail]
};

const COMMIT_ERRORS: [&str; 5] = [
    "COORDINATOR_LOAD_IN_PROGRESS",
    "NOT_COORDINATOR",
    "REBALANCE_IN_PROGRESS",
    "ILLEGAL_GENERATION",
    "UNKNOWN_MEMBER_ID",
];

const PARTITIONS: i32 = 6;

struct Size {
    records: u64,
    /// How often each fault strikes.
    rounds: usize,
    pace: u32,
}

const SHORT: Size = Size { records: 18_000, rounds: 1, pace: 2_000 };
const LONG: Size = Size { records: 1_000_000, rounds: 4, pace: 12_000 };

struct Storm {
    fleet: Fleet,
    brokers: Brokers,
    dice: Rng,
    /// Records written before each fault.
    burst: u64,
}

impl Storm {
    fn strike(&mut self, fault: Fault) {
        let Self { fleet, brokers, dice, burst } = self;
        let members = fleet.ids();
        let victim = *dice.choice(&members).expect("the group has members");
        if matches!(fault, Fault::MemberIsKilled | Fault::MemberFreezes) {
            fleet.await_holders(&members);
            fleet.make_busy(&brokers.kafka, &[victim], *burst);
        } else {
            fleet.make_busy(&brokers.kafka, &members, *burst);
        }

        match fault {
            Fault::MemberJoins => _ = fleet.start(),
            Fault::MemberLeaves => fleet.stop(victim),
            Fault::MemberIsKilled => fleet.kill(victim),
            Fault::MemberFreezes => {
                fleet.signal(victim, "STOP");
                fleet.await_holders(&Vec::from_iter(
                    members.iter().copied().filter(|member| *member != victim),
                ));
                fleet.signal(victim, "CONT");
            }
            Fault::BrokerDies => brokers.kill_one(&fleet.setup.topic, dice),
            Fault::CommitsFail => {
                let (error, count) = (*dice.choice(&COMMIT_ERRORS).expect("not empty"), dice.usize(5..40));
                let cluster = brokers.simulated().expect("only broker-sim is dealt this fault");
                let is_transactional = fleet.setup.handling == Handling::Transactional;
                let api = if is_transactional { "TxnOffsetCommit" } else { "OffsetCommit" };
                cluster.fail_next(api, count, error).expect("Kafka has these names");
                fleet.stop(victim);
            }
        }
        match fleet.members.len() {
            ..3 => _ = fleet.start(),
            5.. => fleet.stop(victim),
            _ => {}
        }
        // The group may fall behind by one burst, so the next fault often meets it while it is still recovering.
        wait::until("the group to catch up", || fleet.lag(&brokers.kafka) <= *burst);
    }
}

/// Runs a storm, and lets the group finish its topic.
fn blow(size: &Size, order: Order, handling: Handling) -> Storm {
    let brokers = Brokers::start();
    let mut fleet = Fleet::new(&brokers.kafka, PARTITIONS, order, handling);
    fleet.setup.pace = size.pace;
    fleet.set("session.timeout.ms", brokers.session_timeout().as_millis());
    fleet.set("heartbeat.interval.ms", 200);
    if handling == Handling::Transactional {
        brokers.kafka.create_topic(&output_topic(&fleet.setup.topic), PARTITIONS, -1, &[]);
        // What a killed member leaves open holds its partitions up for this long.
        fleet.set("transaction.timeout.ms", 2 * brokers.session_timeout().as_millis());
    }
    (0..3).for_each(|_| _ = fleet.start());

    let mut dice = Rng::with_seed(fleet.setup.seed * 100 + order as u64 * 10 + handling as u64);
    let mut faults = FAULTS.repeat(size.rounds);
    faults.retain(|fault| *fault != Fault::CommitsFail || brokers.simulated().is_some());
    dice.shuffle(&mut faults);
    let mut storm = Storm { fleet, brokers, dice, burst: size.records.div_ceil(faults.len() as u64) };
    for fault in faults {
        eprintln!("{fault:?}");
        storm.strike(fault);
    }
    storm.brokers.revive();
    storm.fleet.finish(&storm.brokers.kafka);
    storm
}

fn weather(size: &Size, order: Order, handling: Handling) {
    let mut storm = blow(size, order, handling);
    let tally = storm.fleet.check(&storm.brokers.kafka);
    assert!(
        tally.records as u64 >= size.records && tally.failed_calls > 0 && tally.dead_letters > 0,
        "{tally:?}"
    );
    assert!(order == Order::Partition || tally.overtakings > 0, "nothing ran side by side: {tally:?}");
}

#[test]
fn transactions_give_each_output_once() {
    let storm = blow(&Size { records: 1_200, ..SHORT }, Order::Partition, Handling::Transactional);
    exactly_once::check(&storm.brokers.kafka, &storm.fleet.setup);
}

macro_rules! storms {
    ($($name:ident: $order:ident, $handling:ident;)*) => {
        mod short {
            use super::*;
            $(#[test]
            fn $name() {
                weather(&SHORT, Order::$order, Handling::$handling);
            })*
        }

        mod long {
            use super::*;
            $(#[test]
            #[ignore = "a million records: cargo test --release -p chaos -- --ignored storm"]
            fn $name() {
                weather(&LONG, Order::$order, Handling::$handling);
            })*
        }
    };
}

storms! {
    partition_automatic: Partition, Automatic;
    partition_manual: Partition, Manual;
    key_automatic: Key, Automatic;
    key_manual: Key, Manual;
    none_automatic: None, Automatic;
    none_manual: None, Manual;
}
