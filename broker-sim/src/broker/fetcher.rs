//! Copies batches from the leaders' logs into this broker's own.
//!
//! Followers do not poll. One that has everything is parked with its leader, which queues it again when
//! there is news. One that cannot go on is stalled until the cluster changes or a back-off has passed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::partition::Delivery;
use super::{Broker, Partition};
use crate::controller::PartitionId;
use crate::error::Refusal;

const BACKOFF: Duration = Duration::from_millis(500);

/// The followers on one broker that have something to ask their leaders.
#[derive(Default)]
pub(super) struct FetchQueue {
    state: Mutex<QueueState>,
    wake: Notify,
}

#[derive(Default)]
struct QueueState {
    ready: VecDeque<Weak<Partition>>,
    stalled: BTreeMap<PartitionId, Weak<Partition>>,
    retry_at: Option<Instant>,
    /// The fetcher has run out of work, and has been given none since.
    is_idle: bool,
}

impl FetchQueue {
    pub fn push(&self, follower: &Arc<Partition>) {
        if !follower.queued.swap(true, Ordering::SeqCst) {
            let mut state = self.state.lock();
            state.ready.push_back(Arc::downgrade(follower));
            state.is_idle = false;
            self.wake.notify_one();
        }
    }

    pub fn stall(&self, follower: &Arc<Partition>) {
        let mut state = self.state.lock();
        state.stalled.insert(follower.id, Arc::downgrade(follower));
        state.retry_at.get_or_insert_with(|| Instant::now() + BACKOFF);
        self.wake.notify_one();
    }

    /// The links or the leaders have changed.
    pub fn retry_stalled(&self) {
        let mut state = self.state.lock();
        (state.retry_at, state.is_idle) = (Some(Instant::now()), false);
        self.wake.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().is_idle
    }

    fn pop(&self) -> Option<Arc<Partition>> {
        let mut state = self.state.lock();
        let follower =
            std::iter::from_fn(|| state.ready.pop_front()).find_map(|follower| follower.upgrade())?;
        follower.queued.store(false, Ordering::SeqCst);
        Some(follower)
    }

    /// Waits until some follower may be ready.
    async fn wait(&self) {
        let (is_idle, retry_at) = {
            let mut state = self.state.lock();
            if state.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
                let stalled = std::mem::take(&mut state.stalled);
                drop(state);
                return stalled.values().filter_map(Weak::upgrade).for_each(|follower| self.push(&follower));
            }
            state.is_idle = state.ready.is_empty();
            (state.is_idle, state.retry_at)
        };
        match retry_at {
            _ if !is_idle => tokio::task::coop::consume_budget().await,
            Some(at) => drop(timeout_at(at, self.wake.notified()).await),
            None => self.wake.notified().await,
        }
    }
}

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
