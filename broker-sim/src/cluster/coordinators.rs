//! Finding the brokers that coordinate groups and transactions.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::Cluster;
use crate::broker::Broker;
use crate::controller::OFFSETS_TOPIC;
use crate::error::{Error, Result};
use crate::shard::partition_for;

impl Cluster {
    /// `None` until some client has needed a coordinator.
    pub(super) fn group_coordinator(&self, group_id: &str) -> Result<Option<Arc<Broker>>> {
        match self.metadata().partitions_in(OFFSETS_TOPIC) {
            0 => Ok(None),
            count => self.coordinator_of(OFFSETS_TOPIC, partition_for(group_id, count)).map(Some),
        }
    }

    /// The brokers that lead the partitions of an internal topic.
    pub(super) fn coordinators(&self, topic: &str) -> Result<Vec<Arc<Broker>>> {
        let indexes = 0..self.metadata().partitions_in(topic);
        let mut brokers =
            indexes.map(|index| self.coordinator_of(topic, index)).collect::<Result<Vec<_>>>()?;
        brokers.sort_by_key(|broker| broker.id);
        brokers.dedup_by_key(|broker| broker.id);
        Ok(brokers)
    }

    fn coordinator_of(&self, topic: &str, index: i32) -> Result<Arc<Broker>> {
        self.leader(topic, index).map_err(|error| Error::NoCoordinator(error.to_string()))
    }
}

pub(super) fn no_coordinator(error: ResponseError) -> Error {
    Error::NoCoordinator(error.to_string())
}
