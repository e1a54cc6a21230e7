//! Which of a broker's followers are to fetch next.
//!
//! Followers do not poll. A follower that is caught up is parked at its leader, which queues it again when
//! the log or the high watermark changes. A follower whose fetch failed is stalled until the cluster changes
//! or a back-off has passed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::Partition;
use crate::controller::PartitionId;

const BACKOFF: Duration = Duration::from_millis(500);

/// The follower replicas on one broker that are due to fetch.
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
    /// True if the fetcher has emptied the queue, and nothing has been queued since.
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

    /// Retries the stalled followers at once. Call it when links or leaders have changed.
    pub fn retry_stalled(&self) {
        let mut state = self.state.lock();
        (state.retry_at, state.is_idle) = (Some(Instant::now()), false);
        self.wake.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().is_idle
    }

    pub fn pop(&self) -> Option<Arc<Partition>> {
        let mut state = self.state.lock();
        let follower =
            std::iter::from_fn(|| state.ready.pop_front()).find_map(|follower| follower.upgrade())?;
        follower.queued.store(false, Ordering::SeqCst);
        Some(follower)
    }

    /// Waits until some follower may be ready.
    pub async fn wait(&self) {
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
