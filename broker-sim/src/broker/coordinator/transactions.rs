//! The transaction coordinator as a broker hosts it, and how requests at any broker reach it.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::{Errands, Hosted};
use crate::broker::Broker;
use crate::config::Settings;
use crate::controller::TRANSACTIONS_TOPIC;
use crate::shard::{Producer, Step};
use crate::txn::{self, Ending, TxnConfig, TxnCoordinator};

impl Hosted for TxnCoordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const WRITE_TIMEOUT_SETTING: &'static str = "transaction.max.timeout.ms";

    fn empty(settings: &Settings) -> Self {
        TxnCoordinator::new(TxnConfig::new(settings))
    }

    fn start_errands(&mut self, errands: &Errands<Self>) {
        for Ending { id, marker, partitions } in self.take_endings(errands.leader_epoch) {
            let broker = errands.broker.clone();
            errands.start(
                async move { broker.write_markers(partitions, marker).await },
                move |transactions, step| transactions.markers_written(step, &id),
            );
        }
    }
}

impl Broker {
    /// Changes a transactional id's state, after a short wait for its last transaction if that is still ending.
    pub async fn transact<R: Send + 'static>(
        self: &Arc<Self>,
        id: &str,
        decide: impl FnOnce(&mut TxnCoordinator, &mut Step<'_, ()>, &str) -> Result<R, ResponseError>
        + Send
        + 'static,
    ) -> Result<R, ResponseError> {
        if id.is_empty() {
            return Err(ResponseError::InvalidRequest);
        }
        let (awaited, owned) = (id.to_owned(), id.to_owned());
        self.transactions
            .park(self, id, move |it, step, ticket| it.await_completion(step, &awaited, ticket))
            .await?;
        self.transactions.write(self, id, move |it, step| decide(it, step, &owned)).await?
    }

    /// Asks the id's coordinator, wherever it is, whether the partition is in the producer's open transaction.
    pub async fn verify_transaction(
        self: &Arc<Self>,
        id: &str,
        producer: Producer,
        topic: &str,
        index: i32,
    ) -> Result<(), ResponseError> {
        if !self.settings().flag("transaction.partition.verification.enable") {
            return Ok(());
        }
        let coordinator = self.reach_coordinator(id)?;
        let (owned, topic) = (id.to_owned(), topic.to_owned());
        let verified = coordinator
            .transactions
            .read(&coordinator, id, move |it, _| it.verify(&owned, producer, &topic, index));
        verified.await?.map_err(for_a_writer)
    }

    /// Has the id's coordinator, wherever it is, add the partition to the producer's transaction.
    pub async fn join_transaction(
        self: &Arc<Self>,
        id: &str,
        producer: Producer,
        topic: &str,
        index: i32,
    ) -> Result<(), ResponseError> {
        let coordinator = self.reach_coordinator(id)?;
        let wanted = txn::Partitions::from([(topic.to_owned(), [index].into())]);
        let added =
            coordinator.transact(id, move |it, step, id| it.add_partitions(step, id, producer, &wanted));
        added.await.map_err(for_a_writer)
    }

    fn reach_coordinator(self: &Arc<Self>, id: &str) -> Result<Arc<Broker>, ResponseError> {
        let index = self.transactions.partition_for(self, id).ok();
        let coordinator = index.and_then(|index| self.reach_leader(TRANSACTIONS_TOPIC, index));
        coordinator.ok_or(ResponseError::CoordinatorNotAvailable)
    }

    pub(super) fn reach_leader(&self, topic: &str, index: i32) -> Option<Arc<Broker>> {
        let leader = self.metadata().partition(topic, index)?.leader?;
        self.hub.broker(leader).filter(|_| leader == self.id || self.faults().is_linked(self.id, leader))
    }
}

/// The APIs that write records have another name for a fenced producer than the coordinator's own.
fn for_a_writer(error: ResponseError) -> ResponseError {
    if error == ResponseError::ProducerFenced { ResponseError::InvalidProducerEpoch } else { error }
}
