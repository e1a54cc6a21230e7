//! One replica on one broker: its [`Log`] and its [`Replica`] under one lock, and the requests and followers
//! that wait for them to change.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Broker;
use super::fetch_queue::FetchQueue;
use super::recent_batches::RecentBatches;
use super::topic_config::TopicConfig;
use crate::batch::{Header, Marker, NewBatch};
use crate::clock::Clock;
use crate::controller::{PartitionId, PartitionState};
use crate::error::ApiError;
use crate::log::{Appended, Log, MaintenanceTask, Shutdown, Verification};
use crate::replica::{
    EpochEnd, FetchAnswer, FollowerFetch, FollowerStep, IsrProposal, LogView, Replica, ReplicaConfig,
};

/// What the partitions of one broker share.
pub(super) struct ReplicaHost {
    pub broker: i32,
    pub clock: Clock,
    pub fetch_queue: FetchQueue,
    /// ISR changes that wait to be sent to the controller, which must not be called under a partition's lock.
    pub proposals: Mutex<Vec<(PartitionId, IsrProposal)>>,
    pub has_proposals: Notify,
}

impl ReplicaHost {
    pub fn new(broker: i32, clock: Clock) -> Self {
        let (fetch_queue, proposals, has_proposals) = Default::default();
        ReplicaHost { broker, clock, fetch_queue, proposals, has_proposals }
    }
}

/// Lets a request wait for the next change in any of the partitions that it has read.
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
    /// Whether this replica is in the broker's fetch queue.
    pub(super) queued: AtomicBool,
    host: Arc<ReplicaHost>,
    inner: Mutex<PartitionInner>,
}

struct PartitionInner {
    log: Log,
    replica: Replica,
    recent: RecentBatches,
    /// Waiting requests. They are woken and removed when the high watermark, the log start offset or the role
    /// changes.
    watchers: Vec<Weak<Notify>>,
    /// The followers that are caught up. They are woken and removed on the same changes as `watchers`, and
    /// also when the log grows.
    parked: Vec<Weak<Partition>>,
}

impl Partition {
    pub(super) fn new(
        host: Arc<ReplicaHost>,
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
            inner: Mutex::new(PartitionInner {
                log,
                replica,
                recent: RecentBatches::default(),
                watchers: Vec::new(),
                parked: Vec::new(),
            }),
        })
    }

    /// The current epoch, while this replica leads.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.inspect(|replica, _| replica.leader_epoch())
    }

    pub fn high_watermark(&self) -> i64 {
        self.inspect(|replica, _| replica.high_watermark())
    }

    pub fn start_offset(&self) -> i64 {
        self.inspect(|_, log| log.start_offset())
    }

    pub fn end_offset(&self) -> i64 {
        self.inspect(|_, log| log.end_offset())
    }

    pub fn size_bytes(&self) -> u64 {
        self.inspect(|_, log| log.size_bytes())
    }

    /// Whole batches from `offset` on, committed or not. Empty at the end of the log.
    pub fn read_log(&self, offset: i64, max_bytes: usize) -> Result<Bytes, ResponseError> {
        let fetched = self.inspect(|_, log| log.read(offset, log.end_offset(), max_bytes, true));
        Ok(fetched?.bytes)
    }

    /// Reads the replica and its log under the partition's lock. The log is `&mut` because reading it fills
    /// its caches.
    pub fn inspect<R>(&self, inspect: impl FnOnce(&Replica, &mut Log) -> R) -> R {
        let PartitionInner { replica, log, .. } = &mut *self.inner.lock();
        inspect(replica, log)
    }

    /// Like [`inspect`](Self::inspect), and also registers `watcher` for the next change, under the same
    /// lock.
    pub fn inspect_and_watch<R>(
        &self,
        watcher: &Watcher,
        inspect: impl FnOnce(&Replica, &mut Log) -> R,
    ) -> R {
        let PartitionInner { replica, log, watchers, .. } = &mut *self.inner.lock();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|earlier| earlier.strong_count() > 0);
        }
        watchers.push(Arc::downgrade(&watcher.0));
        inspect(replica, log)
    }

    /// Applies the role and the settings that the controller has given this replica.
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

    /// Does the periodic work. Returns any slow work that is due on the log, for
    /// [`Partition::run_maintenance`].
    pub(super) fn maintain(&self) -> Option<MaintenanceTask> {
        self.change(|PartitionInner { replica, log, recent, .. }, now| {
            recent.clear();
            replica.tick(log, now);
            log.maintain(replica.high_watermark(), now)
        })
    }

    pub(super) fn run_maintenance(&self, task: MaintenanceTask) {
        let done = task.run();
        self.change(|inner, _| inner.log.finish(done));
    }

    /// Closes the log. Requests that still hold this partition get NOT_LEADER_OR_FOLLOWER.
    pub(super) fn close(&self, how: impl Fn(i64) -> Shutdown) {
        let mut inner = self.inner.lock();
        let how = how(inner.replica.high_watermark());
        inner.log.close(how);
        inner.replica.resign();
        inner.wake_all();
    }

    /// Every change to a partition goes through here, so that the affected requests and followers are woken.
    fn change<R>(&self, change: impl FnOnce(&mut PartitionInner, i64) -> R) -> R {
        let inner = &mut *self.inner.lock();
        let readable = |inner: &PartitionInner| (inner.log.start_offset(), inner.replica.high_watermark());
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

    /// Call this before asking the transaction coordinator to verify a client's transactional batch.
    pub fn start_verification(&self, header: &Header) -> Result<Verification, ResponseError> {
        self.change(|inner, now| {
            inner.replica.check_leader(None).map(|_| inner.log.start_verification(header, now))
        })
    }

    /// Appends a client's batch, which comes with a verification if it is transactional.
    pub fn append(
        &self,
        batch: NewBatch,
        verification: Option<Verification>,
        acks_all: bool,
    ) -> Result<LeaderAppend, ApiError> {
        self.change(|inner, now| {
            if let Some(started) = verification {
                inner.replica.check_leader(None)?;
                inner.log.producers().check_verification(&batch.header, started)?;
            }
            inner.append(batch, acks_all, now)
        })
    }

    /// Ends a producer's transaction in this partition.
    pub fn append_marker(&self, marker: Marker) -> Result<LeaderAppend, ApiError> {
        self.change(|inner, now| inner.append(NewBatch::marker(marker, now), true, now))
    }

    /// Appends for a coordinator that was loaded in `epoch`. Returns the new end of the log.
    pub fn append_internal(&self, epoch: i32, batch: NewBatch) -> Result<i64, ResponseError> {
        self.change(|inner, now| {
            check_leads_in(&inner.replica, epoch)?;
            Ok(inner.append(batch, true, now)?.appended.end_offset)
        })
    }

    /// Waits until every in-sync replica has the batch, or it is clear that `acks=all` cannot be met.
    pub async fn replicated(&self, written: &LeaderAppend) -> Result<(), ResponseError> {
        self.wait_for(|replica, _| replica.append_outcome(written.leader_epoch, written.appended.end_offset))
            .await
    }

    /// Waits until the high watermark is above `known`, and returns it. Fails once this replica no longer
    /// leads in `epoch`.
    pub async fn high_watermark_above(&self, epoch: i32, known: i64) -> Result<i64, ResponseError> {
        self.wait_for(|replica, _| match check_leads_in(replica, epoch) {
            Ok(()) => Some(replica.high_watermark()).filter(|&current| current > known).map(Ok),
            Err(error) => Some(Err(error)),
        })
        .await
    }

    /// Drops the records below `offset`, where -1 stands for the high watermark. Returns the offset.
    pub fn delete_records(&self, offset: i64) -> Result<i64, ApiError> {
        self.change(|PartitionInner { replica, log, .. }, _| {
            replica.check_leader(None)?;
            if !log.config().delete {
                let message = "Records cannot be deleted from a topic whose cleanup.policy lacks 'delete'.";
                return Err(ApiError::new(ResponseError::PolicyViolation, message));
            }
            let offset = if offset == -1 { replica.high_watermark() } else { offset };
            if !(0..=replica.high_watermark()).contains(&offset) {
                return Err(ResponseError::OffsetOutOfRange.into());
            }
            log.delete_before(offset)?;
            Ok(offset)
        })
    }

    /// Waits until no live replica has records below `target`. Returns the lowest start offset among them.
    pub async fn low_watermark_reaches(&self, target: i64, broker: &Broker) -> Result<i64, ResponseError> {
        loop {
            let (watcher, mut changes) = (Watcher::default(), broker.metadata_changes());
            let metadata = broker.metadata();
            let lowest = self.inspect_and_watch(&watcher, |replica, log| {
                replica.check_leader(None).map(|_| replica.low_watermark(log, |id| metadata.is_alive(id)))
            })?;
            if lowest >= target {
                return Ok(lowest);
            }
            tokio::select! {
                () = watcher.changed() => {}
                _ = changes.changed() => {}
            }
        }
    }

    async fn wait_for<R>(&self, outcome: impl Fn(&Replica, &mut Log) -> Option<R>) -> R {
        loop {
            let watcher = Watcher::default();
            if let Some(outcome) = self.inspect_and_watch(&watcher, &outcome) {
                return outcome;
            }
            watcher.changed().await;
        }
    }

    fn fetch_soon(self: &Arc<Self>) {
        self.host.fetch_queue.push(self);
    }

    /// Handles a follower's fetch, on the leader.
    pub(super) fn answer(
        &self,
        fetch: FollowerFetch,
        follower: &Arc<Partition>,
        max_bytes: usize,
    ) -> Result<ReplicaFetchResponse, ApiError> {
        self.change(|inner, now| {
            let PartitionInner { replica, log, recent, .. } = inner;
            let known_start = replica.start_offset_of(fetch.follower);
            let answer = replica.on_fetch(&fetch, log, now)?;
            let mut response = ReplicaFetchResponse { fetch, answer, recent: Vec::new(), read: Bytes::new() };
            if matches!(answer, FetchAnswer::Records { .. }) && fetch.offset < log.end_offset() {
                response.recent = recent.from(fetch.offset, max_bytes);
                if response.recent.is_empty() {
                    response.read = log.read(fetch.offset, log.end_offset(), max_bytes, true)?.bytes;
                }
            }
            let follower = Arc::downgrade(follower);
            if response.is_parked() && !inner.parked.iter().any(|parked| parked.ptr_eq(&follower)) {
                inner.parked.push(follower);
            }
            if known_start != Some(fetch.start_offset) {
                // DeleteRecords waits for the followers' start offsets.
                inner.wake_watchers();
            }
            Ok(response)
        })
    }

    /// Applies the leader's response, on the follower.
    pub(super) fn receive(self: &Arc<Self>, response: &ReplicaFetchResponse) -> Result<(), ApiError> {
        let ReplicaFetchResponse { fetch, answer, recent, read } = response;
        let start_offset = self.change(|PartitionInner { replica, log, .. }, now| {
            match replica.on_answer(fetch, *answer, log) {
                None => return Ok(None),
                Some(FollowerStep::Append) if !read.is_empty() => log.append_copied(read, now)?,
                Some(FollowerStep::Append) => {
                    recent.iter().try_for_each(|batch| log.append_copied_batch(batch, now))?
                }
                Some(FollowerStep::RestartAt(offset)) => log.restart_at(offset)?,
                Some(FollowerStep::TruncateTo(offset)) => {
                    let (broker, partition, end) = (fetch.follower, self.id.index, log.end_offset());
                    tracing::info!(
                        broker,
                        self.topic,
                        partition,
                        offset,
                        end,
                        "dropping records that the leader lacks"
                    );
                    log.truncate_to(offset, now)?;
                }
            }
            log.delete_before(replica.followed(*answer, log))?;
            Ok::<_, ApiError>(Some(log.start_offset()))
        })?;
        if !response.is_parked() || start_offset != Some(fetch.start_offset) {
            self.fetch_soon();
        }
        Ok(())
    }

    /// Called when the controller has not applied `proposal`.
    pub(super) fn proposal_refused(&self, proposal: &IsrProposal) {
        self.change(|inner, _| {
            inner.replica.proposal_refused(proposal, &inner.log);
            // A follower that was to join the ISR must fetch again. It backs off first, because an immediate
            // fetch would lead to the same refusal.
            for follower in inner.parked.iter().filter_map(|follower| follower.upgrade()) {
                follower.host.fetch_queue.stall(&follower);
            }
        });
    }
}

impl PartitionInner {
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

    fn append(&mut self, batch: NewBatch, acks_all: bool, now: i64) -> Result<LeaderAppend, ApiError> {
        let leader_epoch = self.replica.check_append(acks_all)?;
        let previous_end = self.log.end_offset();
        let appended = self.log.append(batch.clone(), leader_epoch, now)?;
        // The log does not grow if the batch was a duplicate.
        if self.log.end_offset() > previous_end {
            let header = Header { base_offset: appended.base_offset, leader_epoch, ..batch.header };
            self.recent.push(NewBatch { header, ..batch });
        }
        self.replica.appended(previous_end, &self.log, now);
        Ok(LeaderAppend { appended, log_start_offset: self.log.start_offset(), leader_epoch })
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

/// A batch that is in the leader's log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LeaderAppend {
    pub appended: Appended,
    pub log_start_offset: i64,
    leader_epoch: i32,
}

fn check_leads_in(replica: &Replica, epoch: i32) -> Result<(), ResponseError> {
    replica.check_leader(Some(epoch)).map(drop).map_err(|_| ResponseError::NotLeaderOrFollower)
}

/// A leader's response to a follower's fetch.
pub(super) struct ReplicaFetchResponse {
    fetch: FollowerFetch,
    answer: FetchAnswer,
    /// The batches come either from the leader's memory (`recent`) or from its file (`read`), never from
    /// both.
    recent: Vec<NewBatch>,
    read: Bytes,
}

impl ReplicaFetchResponse {
    pub fn size(&self) -> usize {
        self.read.len() + self.recent.iter().map(|batch| batch.header.size).sum::<usize>()
    }

    /// Whether the follower was caught up. If so, the leader queues it again when there is more to fetch.
    fn is_parked(&self) -> bool {
        self.size() == 0 && matches!(self.answer, FetchAnswer::Records { .. })
    }
}
