//! The active faults. `Cluster` sets them, and connections, replica fetchers and logs check them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

/// What is wrong with one broker.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct BrokerFaults {
    /// When it was cut off from the other brokers and the controller, by the cluster's clock.
    pub isolated_since_ms: Option<i64>,
    /// The brokers that it cannot reach, or be reached by.
    pub cut_from: BTreeSet<i32>,
    /// How long the batches that it fetches from a leader take to reach it.
    pub replication_delay: Duration,
    /// Added to each of its replies to a client.
    pub latency: Duration,
    pub disk_full: bool,
}

/// What happens to a request in place of normal service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestFault {
    /// It is answered with the error, and not applied.
    Fail(ResponseError),
    /// It is applied, and its connection is closed in place of the reply.
    LoseReply,
}

struct Scripted {
    api_key: i16,
    left: usize,
    fault: RequestFault,
}

#[derive(Default)]
pub(crate) struct Faults {
    brokers: RwLock<BTreeMap<i32, BrokerFaults>>,
    changed: Notify,
    script: Mutex<Vec<Scripted>>,
    /// How many requests of each API have come by, whether or not they met a fault.
    received: Mutex<BTreeMap<i16, u64>>,
}

impl Faults {
    pub fn of(&self, broker: i32) -> BrokerFaults {
        self.inspect(broker, Clone::clone)
    }

    /// Sleeps for one of a broker's delays, which may be changed or healed meanwhile.
    pub async fn sleep_for_delay(&self, broker: i32, delay: fn(&BrokerFaults) -> Duration) {
        let mut since = None;
        loop {
            let changed = self.changed.notified();
            let delay = self.inspect(broker, delay);
            if delay.is_zero() {
                return;
            }
            let left = delay.saturating_sub(since.get_or_insert_with(Instant::now).elapsed());
            if tokio::time::timeout(left, changed).await.is_err() {
                return;
            }
        }
    }

    pub fn replication_delay(&self, broker: i32) -> Duration {
        self.inspect(broker, |faults| faults.replication_delay)
    }

    pub fn isolated_since_ms(&self, broker: i32) -> Option<i64> {
        self.inspect(broker, |faults| faults.isolated_since_ms)
    }

    fn inspect<R: Default>(&self, broker: i32, inspect: impl FnOnce(&BrokerFaults) -> R) -> R {
        self.brokers.read().get(&broker).map(inspect).unwrap_or_default()
    }

    pub fn change(&self, broker: i32, change: impl FnOnce(&mut BrokerFaults)) {
        change(self.brokers.write().entry(broker).or_default());
        self.changed.notify_waiters();
    }

    /// Ends every fault of `broker`, including its cut links.
    pub fn heal(&self, broker: i32) {
        let mut brokers = self.brokers.write();
        brokers.remove(&broker);
        for other in brokers.values_mut() {
            other.cut_from.remove(&broker);
        }
        self.changed.notify_waiters();
    }

    pub fn is_isolated(&self, broker: i32) -> bool {
        self.isolated_since_ms(broker).is_some()
    }

    pub fn is_linked(&self, a: i32, b: i32) -> bool {
        let blocks =
            |from, to| self.is_isolated(from) || self.inspect(from, |faults| faults.cut_from.contains(&to));
        !blocks(a, b) && !blocks(b, a)
    }

    /// Queues `fault` for the next `count` requests of an API, after the faults already queued for that API.
    pub fn script(&self, api_key: i16, count: usize, fault: RequestFault) {
        if count > 0 {
            self.script.lock().push(Scripted { api_key, left: count, fault });
        }
    }

    /// Counts a request, and takes the next fault that is queued for its API.
    pub fn next_for(&self, api_key: i16) -> Option<RequestFault> {
        *self.received.lock().entry(api_key).or_default() += 1;
        let mut script = self.script.lock();
        let position = script.iter().position(|entry| entry.api_key == api_key)?;
        let entry = &mut script[position];
        entry.left -= 1;
        Some(if entry.left == 0 { script.remove(position).fault } else { entry.fault })
    }

    pub fn received(&self, api_key: i16) -> u64 {
        self.received.lock().get(&api_key).copied().unwrap_or(0)
    }

    /// How many requests are still to meet a scripted fault.
    pub fn scripted(&self) -> usize {
        self.script.lock().iter().fold(0, |sum, entry| sum.saturating_add(entry.left))
    }

    pub fn clear_script(&self) {
        self.script.lock().clear();
    }
}
