//! Getting the markers that end a transaction into its partitions, on whichever brokers lead them.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::batch::Marker;
use crate::broker::Broker;
use crate::controller::{Metadata, OFFSETS_TOPIC};
use crate::txn;

const MARKER_RETRY: Duration = Duration::from_millis(20);

impl Broker {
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
    pub(super) async fn write_markers(self: Arc<Self>, partitions: Vec<(String, i32)>, marker: Marker) {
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
}
