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
            metadata.address_of(id, listener).is_some() && metadata.brokers[&id].rack.as_deref() == Some(rack)
        };
        if is_near(self.id) { None } else { replica.follower_to_read(offset, is_near) }
    }
}
