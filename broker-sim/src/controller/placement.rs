//! Which brokers get the replicas of new partitions.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::Controller;
use crate::error::ApiError;

impl Controller {
    /// Replica lists for `partitions` new partitions.
    ///
    /// Leaders are assigned round-robin, continuing from the existing partitions. The second replica shifts
    /// with each round, so that a dead broker's load is spread out. Brokers in racks that the partition does
    /// not use yet come first, and dead brokers last.
    pub(super) fn place(&self, partitions: usize, replicas: usize) -> Result<Vec<Vec<i32>>, ApiError> {
        let brokers = &self.metadata.brokers;
        let live = self.live_brokers_across_racks();
        if live.is_empty() || replicas > brokers.len() {
            let message = format!(
                "A replication factor of {replicas} is too high for a cluster of {} broker(s), {} of them alive.",
                brokers.len(),
                live.len()
            );
            return Err(ApiError::new(ResponseError::InvalidReplicationFactor, message));
        }
        let dead = brokers.iter().filter(|(_, broker)| !broker.alive).map(|(&id, _)| id);
        let place_one = |nth: usize| {
            let mut order = live.clone();
            order.rotate_left((self.metadata.partition_count + nth) % live.len());
            order[1..].rotate_left(nth / live.len() % (live.len() - 1).max(1));
            let mut racks = BTreeSet::new();
            let (new_racks, rest): (Vec<_>, Vec<_>) =
                order.iter().partition(|&id| racks.insert(&brokers[id].rack));
            new_racks.into_iter().chain(rest).chain(dead.clone()).take(replicas).collect()
        };
        Ok((0..partitions).map(place_one).collect())
    }

    /// Checks a replica list that a client chose.
    pub(super) fn check_replicas(&self, replicas: &[i32]) -> Result<(), ApiError> {
        let refuse = |message: String| Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message));
        if replicas.is_empty() {
            return refuse("A partition needs at least one replica.".to_owned());
        }
        for (position, broker) in replicas.iter().enumerate() {
            if !self.metadata.brokers.contains_key(broker) {
                return refuse(format!("The replicas include broker {broker}, which is not registered."));
            }
            if replicas[..position].contains(broker) {
                return refuse(format!("The replicas include broker {broker} twice."));
            }
        }
        Ok(())
    }

    /// The first broker of each rack, then the second of each, and so on.
    fn live_brokers_across_racks(&self) -> Vec<i32> {
        let mut seen = BTreeMap::new();
        let rank = |(id, broker): (i32, &super::Registration)| {
            (*seen.entry(broker.rack.clone()).and_modify(|count| *count += 1).or_insert(0), id)
        };
        let ranked: BTreeSet<(usize, i32)> = self.metadata.live_brokers().map(rank).collect();
        ranked.into_iter().map(|(_, id)| id).collect()
    }
}
