//! Every record that has been below any replica's high watermark.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, Sighting};
use crate::replica::LogView;
use crate::simulation::Part;
use crate::simulation::node::Log;

#[derive(Default)]
pub(in crate::simulation) struct Ledger {
    committed: BTreeMap<Part, BTreeMap<i64, Sighting>>,
    excused: BTreeSet<Sighting>,
    /// The partitions whose records or ISR have changed since they were last audited.
    pub unaudited: BTreeSet<Part>,
    pub anomalies: Vec<Anomaly>,
}

impl Ledger {
    pub fn commit(&mut self, broker: i32, record: Sighting) {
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

    /// Every in-sync replica has lost this record.
    pub fn excuse(&mut self, record: Sighting) {
        self.excused.insert(record);
        let committed = self.committed.entry(record.part).or_default();
        if committed.get(&record.offset) == Some(&record) {
            committed.remove(&record.offset);
        }
    }

    pub fn excused(&self) -> &BTreeSet<Sighting> {
        &self.excused
    }

    /// Checks the log of a member of the ISR. Logs that share a record share all before it.
    pub fn audit(&mut self, part: Part, broker: i32, log: Option<&Log>) {
        let Some((_, &record)) = self.committed.get(&part).and_then(BTreeMap::last_key_value) else { return };
        if !log.is_some_and(|log| record.offset < log.start_offset() || log.at(record.offset) == Some(record))
        {
            self.anomalies.push(Anomaly::IsrLacksRecord { broker, record });
        }
    }
}
