//! What clients may expect of a partition's records.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, ClientOperation, History, ObservedRecord};
use crate::simulation::SimPartitionId;

pub(super) fn check(history: &History, excused: &BTreeSet<ObservedRecord>) -> Vec<Anomaly> {
    let counts = |record: &ObservedRecord| !excused.contains(record);
    let acknowledged: Vec<ObservedRecord> = history.acknowledged().filter(counts).collect();
    let polled: Vec<ObservedRecord> = history.polled().filter(counts).collect();

    let mut anomalies = Vec::new();
    let (mut drained, mut start_offsets) = (BTreeSet::new(), BTreeMap::new());
    let (mut refused, mut last_sent) = (BTreeSet::new(), BTreeMap::new());
    for operation in &history.0 {
        match operation {
            ClientOperation::Drained { part, start_offset, records } => {
                start_offsets.insert(*part, *start_offset);
                drained.extend(records);
            }
            ClientOperation::Refused { value } => _ = refused.insert(*value),
            ClientOperation::Acknowledged { process, record } if counts(record) => {
                let last = last_sent.insert((*process, record.part), record.offset);
                anomalies.extend((last >= Some(record.offset)).then_some(Anomaly::NonmonotonicSend(*record)));
            }
            _ => {}
        }
    }

    // In order of partition and offset.
    let read: BTreeSet<ObservedRecord> = polled.iter().chain(&drained).copied().collect();
    let seen: BTreeSet<ObservedRecord> = read.iter().chain(&acknowledged).copied().collect();
    let (mut by_offset, mut by_value) = (BTreeMap::new(), BTreeMap::new());
    for &record in &seen {
        let clash = by_offset.insert((record.part, record.offset), record);
        anomalies.extend(clash.map(|other| Anomaly::InconsistentOffsets(other, record)));
        anomalies
            .extend(by_value.insert(record.value, record).map(|other| Anomaly::Duplicate(other, record)));
    }
    anomalies.extend(
        read.iter().filter(|record| refused.contains(&record.value)).copied().map(Anomaly::AbortedRead),
    );

    for record in acknowledged {
        let was_deleted = start_offsets.get(&record.part).is_some_and(|start| record.offset < *start);
        if !if was_deleted { &read } else { &drained }.contains(&record) {
            let next_read =
                read.range(ObservedRecord { offset: record.offset + 1, value: 0, ..record }..).next();
            let is_passed = next_read.is_some_and(|later| later.part == record.part);
            anomalies.push(if is_passed { Anomaly::LostWrite(record) } else { Anomaly::Unseen(record) });
        }
    }

    let mut positions = BTreeMap::<SimPartitionId, i64>::new();
    for record in polled {
        let position = positions.insert(record.part, record.offset + 1).unwrap_or(0);
        if record.offset < position {
            anomalies.push(Anomaly::NonmonotonicPoll(record));
        } else {
            // Gaps are legal, so only a record that someone saw, and that was not lost, can be skipped.
            let passed = by_offset.range((record.part, position)..(record.part, record.offset));
            anomalies.extend(passed.map(|(_, record)| *record).find(counts).map(Anomaly::PollSkip));
        }
    }
    anomalies
}
