//! Copies batches from the leaders' logs into this broker's own.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::partition::ReplicaFetchResponse;
use super::{Broker, Partition};
use crate::error::ApiError;

pub(super) async fn run(broker: Arc<Broker>) {
    let (queue, settings) = (broker.replicas.fetch_queue(), broker.settings());
    let max_bytes = settings.long("replica.fetch.max.bytes") as usize;
    let max_round_bytes = settings.long("replica.fetch.response.max.bytes") as usize;
    let broker_epoch = broker.metadata().brokers.get(&broker.id).map_or(-1, |own| own.epoch);
    let stall = |follower: &Arc<Partition>, ApiError { error, message }| {
        tracing::debug!(broker.id, follower.topic, follower.id.index, %error, message, "a follower cannot fetch");
        queue.stall(follower);
    };
    let (mut round, mut unbroken_bytes) = (Vec::new(), 0);
    loop {
        queue.wait().await;
        // A slowed follower fetches many partitions in one round, so that its delay applies once to all of
        // them. Otherwise each fetch is appended at once.
        let is_slow = !broker.faults().replication_delay(broker.id).is_zero();
        let mut round_bytes = 0;
        while let Some(follower) = queue.pop() {
            match ask_leader(&broker, broker_epoch, &follower, max_bytes) {
                Ok(None) => {}
                Ok(Some(response)) => {
                    round_bytes += response.size();
                    round.push((follower, response));
                }
                Err(api_error) => stall(&follower, api_error),
            }
            if !is_slow || round_bytes >= max_round_bytes {
                break;
            }
        }
        if round_bytes > 0 {
            broker.faults().sleep_for_delay(broker.id, |faults| faults.replication_delay).await;
        }
        for (follower, response) in round.drain(..) {
            follower.receive(&response).unwrap_or_else(|api_error| stall(&follower, api_error));
        }
        unbroken_bytes += round_bytes;
        if unbroken_bytes > max_round_bytes {
            // Yield now and then, so that a follower that is far behind does not starve client requests.
            unbroken_bytes = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// Sends one fetch to the partition's leader. Returns `None` if there is no leader to follow.
fn ask_leader(
    broker: &Broker,
    broker_epoch: i64,
    follower: &Arc<Partition>,
    max_bytes: usize,
) -> Result<Option<ReplicaFetchResponse>, ApiError> {
    let Some(fetch) = follower.inspect(|replica, log| replica.next_fetch(broker_epoch, log)) else {
        return Ok(None);
    };
    let leader =
        broker.shared.broker(fetch.leader).filter(|_| broker.faults().is_linked(broker.id, fetch.leader));
    let leader = leader.ok_or(ResponseError::NetworkException)?.replicas.get(follower.id)?;
    leader.answer(fetch, follower, max_bytes).map(Some)
}
