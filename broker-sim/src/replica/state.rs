//! The controller's state for one partition: its replicas, its leader and its ISR.
//!
//! It is stored in the data folder. A field that is added needs a default.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionState {
    /// The first is the preferred leader.
    pub replicas: Vec<i32>,
    /// Never empty: the last member stays, dead or alive, because only it has every committed record.
    pub isr: Vec<i32>,
    /// The eligible leader replicas (ELR): those that left an ISR which is now below `min.insync.replicas`.
    /// Nothing is committed in that state, so they still have every committed record, and may lead if no ISR
    /// member can.
    pub eligible: Vec<i32>,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    /// Goes up with every change.
    pub partition_epoch: i32,
    /// The replicas that a reassignment in progress brings in.
    pub adding: Vec<i32>,
    /// The replicas that the reassignment will remove once the new ones are in sync.
    pub removing: Vec<i32>,
}

impl PartitionState {
    /// The ISR as Kafka reports it. A partition with no leader has an empty one, although `isr` keeps its
    /// dead last member.
    pub fn listed_isr(&self) -> &[i32] {
        if self.leader.is_some() { &self.isr } else { &[] }
    }

    /// The last ISR member of a partition with no leader, which Kafka reports as the last known leader.
    pub fn last_known_leader(&self) -> &[i32] {
        if self.leader.is_some() { &[] } else { &self.isr }
    }

    /// The eligible replicas as Kafka reports them, which includes the last known leader.
    pub fn listed_eligible(&self) -> Vec<i32> {
        [&self.eligible, self.last_known_leader()].concat()
    }

    pub fn set_isr(&mut self, isr: Vec<i32>) {
        self.eligible.append(&mut self.isr);
        self.eligible.retain(|replica| !isr.contains(replica));
        self.isr = isr;
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }
}
