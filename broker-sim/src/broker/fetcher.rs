//! Copies batches from the leaders' logs into this broker's own.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::partition::Delivery;
use super::{Broker, Partition};
use crate::error::Refusal;

pub(super) async fn run(broker: Arc<Broker>) {
    let (queue, settings) = (broker.replicas.fetch_queue(), broker.settings());
    let max_bytes = settings.long("replica.fetch.max.bytes") as usize;
    let max_round_bytes = settings.long("replica.fetch.response.max.bytes") as usize;
    let broker_epoch = broker.metadata().brokers.get(&broker.id).map_or(-1, |own| own.epoch);
    let stall = |follower: &Arc<Partition>, Refusal { error, message }| {
        tracing::debug!(broker.id, follower.topic, follower.id.index, %error, message, "a follower cannot fetch");
        queue.stall(follower);
    };
    let (mut round, mut unbroken_bytes) = (Vec::new(), 0);
    loop {
        queue.wait().await;
        // A slow follower pays its delay once for many partitions. Any other writes what it has read at once.
        let is_slow = !broker.faults().replication_delay(broker.id).is_zero();
        let mut round_bytes = 0;
        while let Some(follower) = queue.pop() {
            match ask_leader(&broker, broker_epoch, &follower, max_bytes) {
                Ok(None) => {}
                Ok(Some(delivery)) => {
                    round_bytes += delivery.size();
                    round.push((follower, delivery));
                }
                Err(refusal) => stall(&follower, refusal),
            }
            if !is_slow || round_bytes >= max_round_bytes {
                break;
            }
        }
        if round_bytes > 0 {
            broker.faults().wait_out(broker.id, |faults| faults.replication_delay).await;
        }
        for (follower, delivery) in round.drain(..) {
            follower.receive(&delivery).unwrap_or_else(|refusal| stall(&follower, refusal));
        }
        unbroken_bytes += round_bytes;
        if unbroken_bytes > max_round_bytes {
            // A follower that is far behind must leave the thread to the clients now and then.
            unbroken_bytes = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// `None` if the partition has no leader to follow.
fn ask_leader(
    broker: &Broker,
    broker_epoch: i64,
    follower: &Arc<Partition>,
    max_bytes: usize,
) -> Result<Option<Delivery>, Refusal> {
    let Some(fetch) = follower.look(|replica, log| replica.next_fetch(broker_epoch, log)) else {
        return Ok(None);
    };
    let leader =
        broker.hub.broker(fetch.leader).filter(|_| broker.faults().is_linked(broker.id, fetch.leader));
    let leader = leader.ok_or(ResponseError::NetworkException)?.replicas.get(follower.id)?;
    leader.answer(fetch, follower, max_bytes).map(Some)
}
