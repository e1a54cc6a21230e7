//! Every record that has been below any replica's high watermark.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, ObservedRecord};
use crate::replica::LogView;
use crate::simulation::SimPartitionId;
use crate::simulation::node::SimLog;

#[derive(Default)]
pub(in crate::simulation) struct ReplicaChecker {
    committed: BTreeMap<SimPartitionId, BTreeMap<i64, ObservedRecord>>,
    excused: BTreeSet<ObservedRecord>,
    /// The partitions whose records or ISR have changed since they were last audited.
    pub unaudited: BTreeSet<SimPartitionId>,
    pub anomalies: Vec<Anomaly>,
}

impl ReplicaChecker {
    pub fn commit(&mut self, broker: i32, record: ObservedRecord) {
        if self.excused.contains(&record) {
            return;
        }
        match self.committed.entry(record.part).or_default().insert(record.offset, record) {
            None => _ = self.unaudited.insert(record.part),
            Some(other) if other != record => {
                self.anomalies.push(Anomaly::ReplicasDisagree { broker, record })
            }
            Some(_) => {}
        }
    }

    /// Exempts a record from the checks, because every in-sync replica has lost it.
    pub fn excuse(&mut self, record: ObservedRecord) {
        self.excused.insert(record);
        let committed = self.committed.entry(record.part).or_default();
        if committed.get(&record.offset) == Some(&record) {
            committed.remove(&record.offset);
        }
    }

    pub fn excused(&self) -> &BTreeSet<ObservedRecord> {
        &self.excused
    }

    /// Checks that an ISR member has the last committed record. Two logs that share a record also share all
    /// the records before it.
    pub fn audit(&mut self, part: SimPartitionId, broker: i32, log: Option<&SimLog>) {
        let Some((_, &record)) = self.committed.get(&part).and_then(BTreeMap::last_key_value) else { return };
        if !log.is_some_and(|log| record.offset < log.start_offset() || log.at(record.offset) == Some(record))
        {
            self.anomalies.push(Anomaly::IsrLacksRecord { broker, record });
        }
    }
}
