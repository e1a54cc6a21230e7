//! The transaction coordinator as a broker hosts it, and what brokers ask of each other for it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{Errands, Hosted};
use crate::batch::Marker;
use crate::broker::Broker;
use crate::config::Settings;
use crate::controller::{Metadata, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::shard::{Producer, Step};
use crate::txn::{self, Ending, TxnConfig, TxnCoordinator};

const MARKER_RETRY: Duration = Duration::from_millis(20);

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

    /// Writes a marker to a partition that this broker leads, and waits until it is replicated.
    pub async fn write_marker(
        self: &Arc<Self>,
        topic: &str,
        index: i32,
        marker: Marker,
    ) -> Result<(), ResponseError> {
        let partition = self.partition(topic, index)?;
        if topic == OFFSETS_TOPIC {
            return self
                .groups
                .write_to(self, index, move |groups, step| groups.end_transaction(step, marker))
                .await;
        }
        partition.replicated(&partition.append_marker(marker)?).await
    }

    /// Tries each partition until it has the marker or is deleted. They wait for replication side by side.
    async fn write_markers(self: Arc<Self>, partitions: Vec<(String, i32)>, marker: Marker) {
        let mut writes = tokio::task::JoinSet::new();
        for (topic, index) in partitions {
            let broker = self.clone();
            writes.spawn(async move {
                while broker.metadata().partition(&topic, index).is_some()
                    && !broker.send_marker(&topic, index, marker).await
                {
                    tokio::time::sleep(MARKER_RETRY).await;
                }
            });
        }
        writes.join_all().await;
    }

    /// Returns whether the partition needs no other attempt.
    async fn send_marker(self: &Arc<Self>, topic: &str, index: i32, marker: Marker) -> bool {
        let mut changes = self.metadata_changes();
        let leader_of = |metadata: &Metadata| metadata.partition(topic, index).and_then(|state| state.leader);
        let Some(leader) = self.reach_leader(topic, index) else { return false };
        tokio::select! {
            biased;
            attempt = leader.write_marker(topic, index, marker) => txn::is_marker_settled(attempt),
            // A leader that is cut off would keep the write waiting, unaware that it has been replaced.
            _ = changes.wait_for(|metadata| leader_of(metadata) != Some(leader.id)) => false,
        }
    }

    fn reach_leader(&self, topic: &str, index: i32) -> Option<Arc<Broker>> {
        let leader = self.metadata().partition(topic, index)?.leader?;
        self.hub.broker(leader).filter(|_| leader == self.id || self.faults().is_linked(self.id, leader))
    }
}

/// The APIs that write records have another name for a fenced producer than the coordinator's own.
fn for_a_writer(error: ResponseError) -> ResponseError {
    if error == ResponseError::ProducerFenced { ResponseError::InvalidProducerEpoch } else { error }
}
