//! Sends a consumer to a follower in its own rack, as Kafka's `RackAwareReplicaSelector` does.

use super::Broker;
use crate::replica::Replica;

impl Broker {
    /// The follower that a consumer in `rack` should read `offset` from, or `None` if it should stay here.
    pub fn read_replica(&self, replica: &Replica, offset: i64, rack: &str, listener: &str) -> Option<i32> {
        if !self.selects_by_rack || rack.is_empty() {
            return None;
        }
        let metadata = self.metadata();
        let is_near = |id| {
            metadata.brokers.get(&id).is_some_and(|broker| {
                broker.alive && broker.rack.as_deref() == Some(rack) && broker.endpoint(listener).is_some()
            })
        };
        if is_near(self.id) { None } else { replica.follower_to_read(offset, is_near) }
    }
}
