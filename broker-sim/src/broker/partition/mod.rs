//! One replica on one broker: its [`Log`] and its [`Replica`] under one lock, and those who wait for them.

mod copying;
mod leading;
mod recent;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) use copying::Delivery;
pub(crate) use leading::Written;
use recent::Recent;

use super::fetch_queue::FetchQueue;
use super::topic_config::TopicConfig;
use crate::clock::Clock;
use crate::controller::{PartitionId, PartitionState};
use crate::log::{Chore, Log, Shutdown};
use crate::replica::{EpochEnd, IsrProposal, LogView, Replica, ReplicaConfig};

/// What the partitions of one broker share.
pub(super) struct Host {
    pub broker: i32,
    pub clock: Clock,
    pub fetch_queue: FetchQueue,
    /// On their way to the controller, which cannot be called under a partition's lock.
    pub proposals: Mutex<Vec<(PartitionId, IsrProposal)>>,
    pub has_proposals: Notify,
}

impl Host {
    pub fn new(broker: i32, clock: Clock) -> Self {
        let (fetch_queue, proposals, has_proposals) = Default::default();
        Host { broker, clock, fetch_queue, proposals, has_proposals }
    }
}

/// Lets a request wait for the next change in any of the partitions that it has looked at.
#[derive(Default)]
pub(crate) struct Watcher(Arc<Notify>);

impl Watcher {
    pub async fn changed(self) {
        self.0.notified().await;
    }
}

pub(crate) struct Partition {
    pub topic: String,
    pub id: PartitionId,
    /// The log folder that holds this replica's own folder.
    pub log_dir: PathBuf,
    /// Whether it is in the fetch queue.
    pub(super) queued: AtomicBool,
    host: Arc<Host>,
    inner: Mutex<Inner>,
}

struct Inner {
    log: Log,
    replica: Replica,
    recent: Recent,
    /// Woken, and forgotten, when the high watermark, the start offset or the role changes.
    watchers: Vec<Weak<Notify>>,
    /// The followers that have everything. Likewise, and also when the log grows.
    parked: Vec<Weak<Partition>>,
}

impl Partition {
    pub(super) fn new(
        host: Arc<Host>,
        topic: &str,
        id: PartitionId,
        log: Log,
        config: ReplicaConfig,
    ) -> Arc<Self> {
        let replica = Replica::new(host.broker, config, log.saved_high_watermark(), &log);
        Arc::new(Partition {
            topic: topic.to_owned(),
            id,
            log_dir: log.log_folder().to_owned(),
            queued: AtomicBool::new(false),
            host,
            inner: Mutex::new(Inner {
                log,
                replica,
                recent: Recent::default(),
                watchers: Vec::new(),
                parked: Vec::new(),
            }),
        })
    }

    /// The current epoch, while this replica leads.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.look(|replica, _| replica.leader_epoch())
    }

    pub fn high_watermark(&self) -> i64 {
        self.look(|replica, _| replica.high_watermark())
    }

    pub fn start_offset(&self) -> i64 {
        self.look(|_, log| log.start_offset())
    }

    pub fn end_offset(&self) -> i64 {
        self.look(|_, log| log.end_offset())
    }

    pub fn size_bytes(&self) -> u64 {
        self.look(|_, log| log.size_bytes())
    }

    /// Whole batches from `offset` on, committed or not. Empty at the end of the log.
    pub fn read_log(&self, offset: i64, max_bytes: usize) -> Result<Bytes, ResponseError> {
        let fetched = self.look(|_, log| log.read(offset, log.end_offset(), max_bytes, true));
        Ok(fetched?.bytes)
    }

    /// Reads the replica and its log as they are at one moment. Reading a log fills its caches, hence `&mut`.
    pub fn look<R>(&self, look: impl FnOnce(&Replica, &mut Log) -> R) -> R {
        let Inner { replica, log, .. } = &mut *self.inner.lock();
        look(replica, log)
    }

    /// The same, and `watcher` hears of the next change after that moment.
    pub fn look_and_watch<R>(&self, watcher: &Watcher, look: impl FnOnce(&Replica, &mut Log) -> R) -> R {
        let Inner { replica, log, watchers, .. } = &mut *self.inner.lock();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|earlier| earlier.strong_count() > 0);
        }
        watchers.push(Arc::downgrade(&watcher.0));
        look(replica, log)
    }

    /// Takes the role and the settings that the controller gives it.
    pub(super) fn assign(self: &Arc<Self>, state: &PartitionState, config: &TopicConfig) {
        self.change(|inner, now| {
            inner.recent.clear();
            inner.log.set_config(config.log);
            inner.replica.assign(state, config.replica, &inner.log, now);
            inner.wake_all();
        });
        if state.leader.is_some_and(|leader| leader != self.host.broker) {
            self.fetch_soon();
        }
    }

    /// Time has passed. Returns the slow work that the log wants done, for [`Partition::do_chore`].
    pub(super) fn maintain(&self) -> Option<Chore> {
        self.change(|Inner { replica, log, recent, .. }, now| {
            recent.clear();
            replica.tick(log, now);
            log.maintain(replica.high_watermark(), now)
        })
    }

    pub(super) fn do_chore(&self, chore: Chore) {
        let done = chore.run();
        self.change(|inner, _| inner.log.finish(done));
    }

    /// Requests that still hold this partition are told that it is not the leader.
    pub(super) fn close(&self, how: impl Fn(i64) -> Shutdown) {
        let mut inner = self.inner.lock();
        let how = how(inner.replica.high_watermark());
        inner.log.close(how);
        inner.replica.resign();
        inner.wake_all();
    }

    /// The one way to change a partition, which wakes whoever the change concerns.
    fn change<R>(&self, change: impl FnOnce(&mut Inner, i64) -> R) -> R {
        let inner = &mut *self.inner.lock();
        let readable = |inner: &Inner| (inner.log.start_offset(), inner.replica.high_watermark());
        let (was_readable, end_before) = (readable(inner), inner.log.end_offset());
        let result = change(inner, self.host.clock.now_ms());
        inner.recent.forget_below(inner.replica.high_watermark());
        if readable(inner) != was_readable {
            inner.wake_all();
        } else if inner.log.end_offset() != end_before {
            inner.wake_followers();
        }
        if let Some(proposal) = inner.replica.take_proposal() {
            self.host.proposals.lock().push((self.id, proposal));
            self.host.has_proposals.notify_one();
        }
        result
    }
}

impl Inner {
    fn wake_all(&mut self) {
        self.wake_followers();
        self.wake_watchers();
    }

    fn wake_watchers(&mut self) {
        self.watchers
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
            .for_each(|watcher| watcher.notify_one());
    }

    fn wake_followers(&mut self) {
        self.parked
            .drain(..)
            .filter_map(|follower| follower.upgrade())
            .for_each(|follower| follower.fetch_soon());
    }
}

impl LogView for Log {
    fn start_offset(&self) -> i64 {
        Log::start_offset(self)
    }

    fn end_offset(&self) -> i64 {
        Log::end_offset(self)
    }

    fn last_epoch(&self) -> Option<i32> {
        Log::last_epoch(self)
    }

    fn end_of_epoch(&self, epoch: i32) -> EpochEnd {
        let (epoch, end_offset) = Log::end_of_epoch(self, epoch);
        EpochEnd { epoch, end_offset }
    }
}
