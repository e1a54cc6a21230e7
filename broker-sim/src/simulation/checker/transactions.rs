//! What read_committed clients may expect of transactions.
//!
//! The producers here wait for each request's outcome, or for a new epoch, before they continue. That rules
//! out the reordering that Kafka's protocol allowed before KIP-890, so no anomaly is excused.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, ClientOperation};

pub(super) fn check(operations: &[ClientOperation]) -> Vec<Anomaly> {
    // Where in the history each value was first read, and each transaction first asked to commit.
    let (mut read_at, mut committing_at) = (BTreeMap::new(), BTreeMap::new());
    let mut acknowledged = BTreeSet::new();
    for (position, operation) in operations.iter().enumerate().rev() {
        match operation {
            ClientOperation::Polled { records } | ClientOperation::Drained { records, .. } => {
                read_at.extend(records.iter().map(|record| (record.value, (position, *record))));
            }
            ClientOperation::Committing { transaction } => _ = committing_at.insert(*transaction, position),
            ClientOperation::TransactionCommitted { transaction } => _ = acknowledged.insert(*transaction),
            _ => {}
        }
    }

    let mut anomalies = Vec::new();
    // By transactional id, going backwards: the offset from which the next transaction resumed.
    let mut next_resumed = BTreeMap::new();
    for operation in operations.iter().rev() {
        let ClientOperation::Begun { id, transaction, values, resumed } = operation else { continue };
        let reads: Vec<_> = values.iter().filter_map(|value| read_at.get(value)).collect();
        for &&(position, record) in &reads {
            match committing_at.get(transaction) {
                None => anomalies.push(Anomaly::AbortedRead(record)),
                Some(asked_at) if position < *asked_at => anomalies.push(Anomaly::PrecommittedRead(record)),
                Some(_) => {}
            }
        }
        let took_effect = !reads.is_empty() || acknowledged.contains(transaction);
        let expected = if took_effect { (values.len(), Some(*transaction)) } else { (0, *resumed) };
        if (reads.len(), next_resumed.insert(id, *resumed).unwrap_or(expected.1)) != expected {
            anomalies.push(Anomaly::TornTransaction(*transaction));
        }
    }
    anomalies
}
