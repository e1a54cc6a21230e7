//! Decides who holds and leads each partition. It stands where ZooKeeper or KRaft would.
//!
//! The [`Controller`] has no I/O and no clock. Each call changes its [`Metadata`] and notes the same
//! [`Change`]s for its owner, who must put them in the [`Store`] before any broker or client learns of them.

mod acls;
mod brokers;
mod credentials;
mod elections;
mod metadata;
mod placement;
mod reassignment;
mod store;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;

pub(crate) use elections::Election;
pub(crate) use metadata::{
    Change, Metadata, OFFSETS_TOPIC, PartitionId, Registration, TRANSACTIONS_TOPIC, Topic, is_internal,
};
pub(crate) use store::Store;
pub(crate) use topics::{Layout, NewTopic, check_topic_name};

use crate::config::{ConfigResource, Settings};
use crate::error::Refusal;
pub(crate) use crate::replica::PartitionState;

pub(crate) struct Controller {
    metadata: Arc<Metadata>,
    settings: Settings,
    changes: Vec<Change>,
    rng: fastrand::Rng,
}

impl Controller {
    /// `seed` decides topic ids.
    pub fn new(metadata: Metadata, settings: &Settings, seed: u64) -> Self {
        Controller {
            settings: settings.with_dynamic(metadata.configs(&ConfigResource::Cluster), None),
            metadata: Arc::new(metadata),
            changes: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What has changed since the last call, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// A block of producer ids that nobody has had before.
    pub fn reserve_producer_ids(&mut self) -> Range<i64> {
        const BLOCK: i64 = 1000;
        let first = self.metadata.producer_ids_reserved;
        self.record(Change::ProducerIds { reserved_below: first + BLOCK });
        first..first + BLOCK
    }

    fn record(&mut self, change: Change) {
        Arc::make_mut(&mut self.metadata).apply(&change);
        self.changes.push(change);
    }

    fn topic(&self, name: &str) -> Result<&Topic, Refusal> {
        self.metadata.topic(name).ok_or_else(|| Refusal::unknown_topic(name))
    }

    fn find(&self, topic: &str, index: i32) -> Result<(PartitionId, PartitionState), Refusal> {
        let found = self.topic(topic)?;
        let state = found.partition(index).ok_or_else(|| {
            let message = format!("Topic {topic:?} has no partition {index}.");
            Refusal::new(ResponseError::UnknownTopicOrPartition, message)
        })?;
        Ok((PartitionId { topic: found.id, index }, state.clone()))
    }
}
