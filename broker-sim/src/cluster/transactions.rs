//! Looking at transactions.

use serde::{Deserialize, Serialize};

use super::{Cluster, no_coordinator};
use crate::controller::TRANSACTIONS_TOPIC;
use crate::error::Result;
use crate::txn::TxnCoordinator;

/// A transactional id and its latest transaction, as their coordinator sees them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TransactionInfo {
    /// The `transactional.id`.
    pub id: String,
    /// The broker that coordinates it.
    pub coordinator: i32,
    /// The producer id that goes with it.
    pub producer_id: i64,
    /// Goes up each time that a producer takes the id over or is fenced.
    pub producer_epoch: i16,
    /// `Empty`, `Ongoing`, `PrepareCommit`, `PrepareAbort`, `CompleteCommit` or `CompleteAbort`.
    pub state: String,
    /// The topics and partition numbers of a transaction that is not complete.
    pub partitions: Vec<(String, i32)>,
}

impl Cluster {
    /// Every transactional id, in order.
    ///
    /// Fails with [`Error::NoCoordinator`](crate::Error::NoCoordinator) while a partition of
    /// `__transaction_state` cannot be read.
    pub fn transactions(&self) -> Result<Vec<TransactionInfo>> {
        let mut transactions = Vec::new();
        for broker in self.coordinators(TRANSACTIONS_TOPIC)? {
            let coordinator = broker.id;
            let listed = self
                .block_on(async move { broker.transactions.read_all(&broker, TxnCoordinator::list).await });
            transactions.extend(listed.map_err(no_coordinator)?.into_iter().flatten().map(|listed| {
                TransactionInfo {
                    id: listed.id,
                    coordinator,
                    producer_id: listed.producer.id,
                    producer_epoch: listed.producer.epoch,
                    state: listed.state.to_owned(),
                    partitions: listed.partitions,
                }
            }));
        }
        transactions.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(transactions)
    }
}
