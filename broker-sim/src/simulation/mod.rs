//! Runs the state machines of the controller, the replicas and both coordinators under random faults, and
//! checks what clients saw.
//!
//! Every decision is made by the code that a real broker runs. Only the clock, the network, the disks and the
//! clients are simulated. They are harsher than a real cluster's: any message may be late, lost or reordered,
//! including the controller's metadata. One seed decides a whole run.
//!
//! ```text
//! cargo test -p broker-sim --lib simulation                             # 300 schedules
//! cargo test -p broker-sim --lib ten_thousand -- --ignored --nocapture  # 10,000
//! SIMULATION_SEED=7 cargo test -p broker-sim --lib one_seed -- --ignored --nocapture
//! ```

mod checker;
mod clients;
mod control;
mod message;
mod network;
mod node;
mod schedule;
mod tests;
mod world;

use std::collections::BTreeMap;
use std::fmt;

use checker::{Anomaly, History, ReplicaChecker};
use network::Network;

use crate::controller::{Metadata, OFFSETS_TOPIC, PartitionState, TRANSACTIONS_TOPIC};

const TOPIC: &str = "invoices";
const TOPIC_PARTITIONS: i32 = 3;
const GROUP: &str = "lottery";

/// One of the cluster's partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SimPartitionId {
    Data(i32),
    /// The only partition of `__consumer_offsets`.
    Offsets,
    /// The only partition of `__transaction_state`.
    Transactions,
}

impl SimPartitionId {
    fn all() -> impl Iterator<Item = SimPartitionId> {
        (0..TOPIC_PARTITIONS)
            .map(SimPartitionId::Data)
            .chain([SimPartitionId::Offsets, SimPartitionId::Transactions])
    }

    fn name(self) -> (&'static str, i32) {
        match self {
            SimPartitionId::Data(index) => (TOPIC, index),
            SimPartitionId::Offsets => (OFFSETS_TOPIC, 0),
            SimPartitionId::Transactions => (TRANSACTIONS_TOPIC, 0),
        }
    }

    fn state(self, metadata: &Metadata) -> &PartitionState {
        let (topic, index) = self.name();
        metadata.partition(topic, index).expect("the topics are created first")
    }
}

/// The choices under which Kafka does not promise to keep an acknowledged record.
#[derive(Debug, Clone, Copy, Default)]
struct Risks {
    acks_one: bool,
    unclean_elections: bool,
}

/// What every actor shares.
struct SimContext {
    now: i64,
    rng: fastrand::Rng,
    network: Network,
    history: History,
    replica_checker: ReplicaChecker,
    last_serial: u64,
    counts: EventCounts,
}

/// How often each thing worth testing has happened.
type EventCounts = BTreeMap<&'static str, u64>;

impl SimContext {
    /// A number that is greater than any before it.
    fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }
}

#[derive(Debug, PartialEq)]
struct Report {
    anomalies: Vec<Anomaly>,
    /// The faults and the controller's decisions, each with its time.
    trace: Vec<(i64, String)>,
    history: History,
    counts: EventCounts,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (time, event) in &self.trace {
            writeln!(formatter, "{time:>6} ms  {event}")?;
        }
        writeln!(formatter, "{:?}", self.counts)?;
        self.anomalies.iter().take(10).try_for_each(|anomaly| writeln!(formatter, "{anomaly:?}"))
    }
}
