//! The transaction coordinator on a broker: how requests at any broker reach it, and how its markers reach
//! the leaders of a transaction's partitions.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::{BackgroundWork, HostedMachine};
use crate::batch::Marker;
use crate::broker::Broker;
use crate::config::Settings;
use crate::controller::{Metadata, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::shard::{ProducerIdAndEpoch, Step};
use crate::txn::{self, PendingMarkers, TxnConfig, TxnCoordinator};

impl HostedMachine for TxnCoordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const WRITE_TIMEOUT_SETTING: &'static str = "transaction.max.timeout.ms";

    fn empty(settings: &Settings) -> Self {
        TxnCoordinator::new(TxnConfig::new(settings))
    }

    fn start_background_work(&mut self, background: &BackgroundWork<Self>) {
        for PendingMarkers { id, marker, partitions } in self.take_pending_markers(background.leader_epoch) {
            let broker = background.broker.clone();
            background.start(
                async move { broker.write_markers(partitions, marker).await },
                move |transactions, step| transactions.markers_written(step, &id),
            );
        }
    }
}

impl Broker {
    /// Changes a transactional id's state. If the id's last transaction is still completing, it first waits
    /// briefly for that.
    pub async fn update_transaction<R: Send + 'static>(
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
            .park(self, id, move |it, step, request_id| it.await_completion(step, &awaited, request_id))
            .await?;
        self.transactions.write(self, id, move |it, step| decide(it, step, &owned)).await?
    }

    /// Asks the transaction coordinator, on whichever broker it runs, whether the partition is in the
    /// producer's open transaction.
    pub async fn verify_transaction(
        self: &Arc<Self>,
        id: &str,
        producer: ProducerIdAndEpoch,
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
        verified.await?.map_err(to_produce_error)
    }

    /// Asks the transaction coordinator, on whichever broker it runs, to add the partition to the producer's
    /// transaction.
    pub async fn join_transaction(
        self: &Arc<Self>,
        id: &str,
        producer: ProducerIdAndEpoch,
        topic: &str,
        index: i32,
    ) -> Result<(), ResponseError> {
        let coordinator = self.reach_coordinator(id)?;
        let wanted = txn::TxnPartitions::from([(topic.to_owned(), [index].into())]);
        let added = coordinator
            .update_transaction(id, move |it, step, id| it.add_partitions(step, id, producer, &wanted));
        added.await.map_err(to_produce_error)
    }

    fn reach_coordinator(self: &Arc<Self>, id: &str) -> Result<Arc<Broker>, ResponseError> {
        let index = self.transactions.partition_for(self, id).ok();
        let coordinator = index.and_then(|index| self.reach_leader(TRANSACTIONS_TOPIC, index));
        coordinator.ok_or(ResponseError::CoordinatorNotAvailable)
    }

    fn reach_leader(&self, topic: &str, index: i32) -> Option<Arc<Broker>> {
        let leader = self.metadata().partition(topic, index)?.leader?;
        self.shared.broker(leader).filter(|_| leader == self.id || self.faults().is_linked(self.id, leader))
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

    /// Retries each partition until it has the marker or is deleted. The partitions are written concurrently.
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

    /// Returns true if the partition needs no further attempt.
    async fn send_marker(self: &Arc<Self>, topic: &str, index: i32, marker: Marker) -> bool {
        let mut changes = self.metadata_changes();
        let leader_of = |metadata: &Metadata| metadata.partition(topic, index).and_then(|state| state.leader);
        let Some(leader) = self.reach_leader(topic, index) else { return false };
        tokio::select! {
            biased;
            attempt = leader.write_marker(topic, index, marker) => txn::is_marker_settled(attempt),
            // Give up when the leader changes. An isolated leader does not know that it has been replaced,
            // and would keep the write waiting.
            _ = changes.wait_for(|metadata| leader_of(metadata) != Some(leader.id)) => false,
        }
    }
}

/// The APIs that write records report the coordinator's PRODUCER_FENCED as INVALID_PRODUCER_EPOCH.
fn to_produce_error(error: ResponseError) -> ResponseError {
    if error == ResponseError::ProducerFenced { ResponseError::InvalidProducerEpoch } else { error }
}

const MARKER_RETRY: Duration = Duration::from_millis(20);
