//! One member of a consumer group, driven by the one thread that owns it.
//!
//! Rebalances, commit results and errors come as events on the group's queue. Records never do: each partition has
//! a [`PartitionQueue`] of its own, opened before it is assigned.

mod buffers;
mod close;
mod deferred_free;
mod error;
mod fetch_throttle;
mod fetched_bytes;
mod headers;
pub(super) mod list;
mod live_setting;
mod message;
mod metadata_log;
mod partial_commits;
mod prefetch;
mod queue;
mod timing;
mod zstd;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::buffers::Buffers;
use self::close::Closing;
use self::deferred_free::DeferredFree;
use self::fetch_throttle::FetchThrottle;
use self::fetched_bytes::FetchedBytes;
use self::list::{Entry, List, c_name};
use self::partial_commits::PartialCommits;
use self::prefetch::Prefetch;
pub(crate) use self::queue::PartitionQueue;
use self::queue::WatchedQueue;
use self::timing::Timing;
use super::native::About;
use super::{Event, GroupMetadata, Kind, Native, events, interceptor, log, millis, text};
use crate::client::consumer::{Committed, ConsumerError, Severity};
use crate::client::rdkafka::ffi::{self as c, ErrorKind};
use crate::config::Properties;
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// For calls that wait only on librdkafka's own threads, or whose answer we can do without.
const SHORT_WAIT: Duration = Duration::from_secs(2);

/// syslog's level for the lines that the `debug` property turns on.
const DEBUG_LEVEL: i32 = 7;

pub(crate) enum ConsumerEvent {
    /// To be answered with [`Consumer::assign`].
    Assign(Vec<TopicPartition>),
    /// To be answered with [`Consumer::unassign`].
    Revoke(Vec<TopicPartition>),
    /// The answer to [`Consumer::commit`]: the partitions that failed, sorted.
    Committed(Vec<(TopicPartition, ConsumerError)>),
    /// A topic was deleted and created again. librdkafka goes on reading it at the old offsets.
    TopicIdChanged(TopicName),
    /// What the latest metadata says of a partition. It comes before librdkafka acts on a new leader epoch.
    LeaderEpoch(TopicPartition, i32),
    Error(ConsumerError),
}

pub(crate) struct Commit<'a> {
    pub(crate) partition: &'a TopicPartition,
    pub(crate) position: Position,
    pub(crate) metadata: &'a str,
}

pub(crate) struct Consumer {
    events: WatchedQueue,
    client: Rc<Client>,
    user_wants_debug: bool,
    closing: Cell<Closing>,
    timing: Timing,
}

/// What a consumer shares with its queues.
struct Client {
    native: Native,
    /// librdkafka points to these four, so they are dropped after it.
    deferred_free: Arc<DeferredFree>,
    throttle: Arc<FetchThrottle>,
    fetched_bytes: Arc<FetchedBytes>,
    partial_commits: Arc<PartialCommits>,
    buffers: Buffers,
    prefetch: RefCell<Prefetch>,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.throttle.end();
        self.deferred_free.free_all();
    }
}

impl Consumer {
    /// `wake` is called from librdkafka's threads when there is an event, and must only signal.
    pub(crate) fn new(
        mut properties: Properties,
        wake: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let debug = properties.get("debug").map(str::to_owned).filter(|debug| !debug.is_empty());
        // For the lines that `metadata_log` reads.
        properties.set(
            "debug",
            debug.as_ref().map_or_else(|| "metadata".to_owned(), |debug| format!("{debug},metadata")),
        );
        properties.set("log_level", DEBUG_LEVEL);
        properties.set("enable.partition.eof", true);
        let wanted =
            events::ERROR | events::LOG | c::RD_KAFKA_EVENT_REBALANCE | c::RD_KAFKA_EVENT_OFFSET_COMMIT;
        let (deferred_free, throttle) =
            (Arc::new(DeferredFree::default()), Arc::new(FetchThrottle::new(wake.clone())));
        let (fetched_bytes, partial_commits) =
            (Arc::new(FetchedBytes::new()), Arc::new(PartialCommits::default()));
        // SAFETY: the configuration is live, and `Client` keeps all four for longer than the client.
        let native = Native::with(Kind::Consumer, &properties, wanted, |conf| unsafe {
            interceptor::install(conf, &*fetched_bytes);
            interceptor::install(conf, &*deferred_free);
            interceptor::install(conf, &*throttle);
            interceptor::install(conf, &*partial_commits);
        })?;
        let prefetch = RefCell::new(Prefetch::new(&native));
        let client = Rc::new(Client {
            native,
            deferred_free,
            throttle,
            fetched_bytes,
            partial_commits,
            buffers: Buffers::default(),
            prefetch,
        });
        // SAFETY: the client is live and has a group, and the reference to its queue is ours.
        let events = unsafe {
            c::rd_kafka_poll_set_consumer(client.native.ptr());
            WatchedQueue::new(&client, c::rd_kafka_queue_get_consumer(client.native.ptr()), wake)
        };
        Ok(Self {
            events,
            timing: Timing::new(&client, properties.get("fetch.wait.max.ms").is_some()),
            client,
            closing: Cell::new(Closing::of(&properties)),
            user_wants_debug: debug.is_some(),
        })
    }

    /// Replaces the subscription.
    pub(crate) fn subscribe<'a>(
        &self,
        topics: impl Iterator<Item = &'a TopicName>,
    ) -> Result<(), ConsumerError> {
        let mut list = List::new();
        for topic in topics {
            list.add(topic, -1);
        }
        // SAFETY: the client and the list are live, and the list is copied.
        ConsumerError::check(unsafe {
            match list.entries() {
                [] => c::rd_kafka_unsubscribe(self.ptr()),
                _ => c::rd_kafka_subscribe(self.ptr(), list.ptr()),
            }
        })
    }

    /// Has the group notice added partitions now. Only a listing of all topics does that.
    pub(crate) fn refresh_metadata(&self) {
        let _ = self.client.native.metadata(About::AllTopics, SHORT_WAIT);
    }

    /// Never waits. Calling it also tells librdkafka that the member is alive.
    pub(crate) fn next_event(&self) -> Option<ConsumerEvent> {
        let now = Instant::now();
        self.client.deferred_free.free_overdue();
        self.client.buffers.free_unwanted(now);
        self.review_fetches(now);
        std::iter::from_fn(|| self.events.poll()).find_map(|event| self.read(&event))
    }

    /// When to call [`next_event`](Self::next_event) even if there is none, so that an overdue commit gets help and
    /// an idle consumer's fetches wait longer.
    pub(crate) fn poll_by(&self, now: Instant) -> Option<Instant> {
        self.timing.changes_at(now).into_iter().chain(self.client.prefetch.borrow().changes_at(now)).min()
    }

    /// Says that the next call of [`next_event`](Self::next_event) may be long in coming, and that the caller needs no
    /// answer from a broker before it. Fetching then stops at the budget, however long that takes.
    #[cfg(feature = "cli")]
    pub(crate) fn expect_no_polls(&self) {
        self.client.throttle.allow_endless_waits();
    }

    fn review_fetches(&self, now: Instant) {
        self.timing.set_fetch_wait(self.client.prefetch.borrow_mut().review(&self.client, now));
    }

    fn read(&self, event: &Event) -> Option<ConsumerEvent> {
        // SAFETY: the list, if there is one, lives as long as the event.
        let entries = unsafe { list::entries(c::rd_kafka_event_topic_partition_list(event.ptr())) };
        let names = || entries.iter().map(Entry::name).collect();
        match (event.kind(), event.error()) {
            (c::RD_KAFKA_EVENT_REBALANCE, Some((code, _))) if code.kind() == ErrorKind::AssignPartitions => {
                Some(ConsumerEvent::Assign(names()))
            }
            (c::RD_KAFKA_EVENT_REBALANCE, _) => Some(ConsumerEvent::Revoke(names())),
            (c::RD_KAFKA_EVENT_OFFSET_COMMIT, error) => {
                self.timing.commit_answered();
                let of_all = error.map(|(code, reason)| ConsumerError::new(code, reason));
                let failure =
                    |entry: &Entry| Some((entry.name(), entry.result().err().or_else(|| of_all.clone())?));
                let mut failures: Vec<_> = entries
                    .iter()
                    .filter(|entry| !self.client.partial_commits.take_stored(entry))
                    .filter_map(failure)
                    .collect();
                failures.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
                Some(ConsumerEvent::Committed(failures))
            }
            (events::LOG, _) => self.read_log(event),
            (_, error) => error.map(|(code, reason)| {
                ConsumerEvent::Error(match self.client.native.fatal_error() {
                    Some((_, reason)) => ConsumerError::new(ErrorKind::Fatal.into(), reason),
                    None => ConsumerError::new(code, reason),
                })
            }),
        }
    }

    fn read_log(&self, event: &Event) -> Option<ConsumerEvent> {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), DEBUG_LEVEL);
        // SAFETY: the strings live as long as the event.
        let (facility, line) = unsafe {
            c::rd_kafka_event_log(event.ptr(), &raw mut facility, &raw mut line, &raw mut level);
            (text(facility), text(line))
        };
        if level < DEBUG_LEVEL || self.user_wants_debug {
            log(level, &facility, &line);
        }
        metadata_log::event_of(&line)
    }

    /// Gives a partition a queue of its own. Do it before each assignment, once the last such queue is dropped.
    pub(crate) fn open_queue(
        &self,
        name: &TopicPartition,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> PartitionQueue {
        let topic = c_name(&name.topic);
        // SAFETY: the client is a live consumer, and the reference to the queue is ours.
        let queue = unsafe {
            WatchedQueue::new(
                &self.client,
                c::rd_kafka_queue_get_partition(self.ptr(), topic.as_ptr(), name.partition),
                wake,
            )
        };
        PartitionQueue::new(name.clone(), queue)
    }

    /// Starts fetching, in answer to an assignment or, if `fixed`, outside any.
    pub(crate) fn assign(
        &self,
        positions: &[(TopicPartition, Option<Position>)],
        fixed: bool,
    ) -> Result<(), ConsumerError> {
        let mut list = List::new();
        for (name, position) in positions {
            let entry = list.add(&name.topic, name.partition);
            if let Some(position) = position {
                entry.set_position(*position);
            }
        }
        if !positions.is_empty() {
            let now = Instant::now();
            self.client.prefetch.borrow_mut().restart(&self.client, now);
            self.review_fetches(now);
        }
        // SAFETY: the client and the list are live, and the list is copied.
        unsafe {
            if fixed || self.is_cooperative() {
                take_error(c::rd_kafka_incremental_assign(self.ptr(), list.ptr()))?;
            } else {
                ConsumerError::check(c::rd_kafka_assign(self.ptr(), list.ptr()))?;
            }
        }
        if fixed && !positions.is_empty() {
            // With no subscription, librdkafka would wait up to a second to look for their leaders.
            let _ = self.client.native.metadata(About::KnownTopics, SHORT_WAIT);
        }
        Ok(())
    }

    /// Answers a revocation.
    pub(crate) fn unassign(&self, names: &[TopicPartition]) -> Result<(), ConsumerError> {
        // SAFETY: the client and the list are live, and the list is copied.
        unsafe {
            if self.is_cooperative() {
                take_error(c::rd_kafka_incremental_unassign(self.ptr(), List::of(names).ptr()))
            } else {
                ConsumerError::check(c::rd_kafka_assign(self.ptr(), ptr::null()))
            }
        }
    }

    fn is_cooperative(&self) -> bool {
        // SAFETY: the client is live, and the name is static or null.
        unsafe { text(c::rd_kafka_rebalance_protocol(self.ptr())) == "COOPERATIVE" }
    }

    /// Whether the group has given this member's partitions away without asking.
    pub(crate) fn assignment_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { c::rd_kafka_assignment_lost(self.ptr()) != 0 }
    }

    /// Who this member is now. `None` if it has `subscribed` and is not in a generation of its group.
    pub(crate) fn group_metadata(&self, subscribed: bool) -> Option<GroupMetadata> {
        // SAFETY: the client is live, and the result is null or ours.
        unsafe {
            let metadata = ptr::NonNull::new(c::rd_kafka_consumer_group_metadata(self.ptr()))?.as_ptr();
            let is_member = c::rd_kafka_consumer_group_metadata_generation_id(metadata) >= 0
                && !text(c::rd_kafka_consumer_group_metadata_member_id(metadata)).is_empty();
            Some(GroupMetadata::adopt(metadata)).filter(|_| is_member || !subscribed)
        }
    }

    /// The commits of those of `names` that have one.
    pub(crate) fn committed(
        &self,
        names: &[TopicPartition],
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, Committed>, ConsumerError> {
        let list = List::of(names);
        if !names.is_empty() {
            // SAFETY: the client and the list are live, and nothing else refers to the list.
            ConsumerError::check(unsafe { c::rd_kafka_committed(self.ptr(), list.ptr(), millis(timeout)) })?;
        }
        let mut found = BTreeMap::new();
        for entry in list.entries() {
            entry.result().or_else(|error| {
                if error.severity == Severity::MissingTopic { Ok(()) } else { Err(error) }
            })?;
            if let Some(position) = entry.position() {
                found.insert(entry.name(), Committed { position, metadata: entry.metadata().to_vec() });
            }
        }
        Ok(found)
    }

    /// Sends a commit. Unless this fails, one [`ConsumerEvent::Committed`] follows.
    pub(crate) fn commit<'a>(&self, commits: impl Iterator<Item = Commit<'a>>) -> Result<(), ConsumerError> {
        let mut list = List::new();
        for Commit { partition, position, metadata } in commits {
            list.add(&partition.topic, partition.partition).set_position(position).set_metadata(metadata);
        }
        // SAFETY: the client, the list and the queue are live, and the list is copied.
        ConsumerError::check(unsafe {
            c::rd_kafka_commit_queue(self.ptr(), list.ptr(), self.events.ptr(), None, ptr::null_mut())
        })?;
        self.timing.commit_sent();
        Ok(())
    }

    /// Sets how much may be fetched ahead of the caller, from the next assignment on.
    pub(crate) fn set_prefetch_bytes(&self, bytes: usize) {
        self.client.prefetch.borrow_mut().set_budget(bytes);
    }

    /// Stops fetching, and voids what has been fetched.
    pub(crate) fn pause(&self, names: &[TopicPartition]) {
        self.client.prefetch.borrow_mut().expect_waste();
        // SAFETY: the client and the list are live. It fails only for a partition that librdkafka does not have.
        unsafe { c::rd_kafka_pause_partitions(self.ptr(), List::of(names).ptr()) };
    }

    pub(crate) fn resume(&self, names: &[TopicPartition]) {
        // SAFETY: as for `pause`.
        unsafe { c::rd_kafka_resume_partitions(self.ptr(), List::of(names).ptr()) };
    }

    /// Returns the partitions that have moved. One that has not started fetching does not.
    pub(crate) fn seek(&self, targets: &[(TopicPartition, Position)]) -> Vec<TopicPartition> {
        self.client.prefetch.borrow_mut().expect_waste();
        let mut list = List::new();
        for (name, position) in targets {
            list.add(&name.topic, name.partition).set_position(*position);
        }
        // SAFETY: the client and the list are live. After a timeout, the entries say which were not answered.
        let _ =
            unsafe { take_error(c::rd_kafka_seek_partitions(self.ptr(), list.ptr(), millis(SHORT_WAIT))) };
        list.entries().iter().filter(|entry| entry.result().is_ok()).map(Entry::name).collect()
    }

    /// The start and the end of a partition's log, as of its last fetch.
    pub(crate) fn watermarks(&self, name: &TopicPartition) -> (Option<i64>, Option<i64>) {
        let (topic, mut start, mut end) = (c_name(&name.topic), -1, -1);
        // SAFETY: the client is live, and the name is only read.
        unsafe {
            c::rd_kafka_get_watermark_offsets(
                self.ptr(),
                topic.as_ptr(),
                name.partition,
                &raw mut start,
                &raw mut end,
            )
        };
        ((start >= 0).then_some(start), (end >= 0).then_some(end))
    }

    fn ptr(&self) -> *mut c::rd_kafka_t {
        self.client.native.ptr()
    }
}

/// # Safety
/// `error` is null, or ours to free.
unsafe fn take_error(error: *mut c::rd_kafka_error_t) -> Result<(), ConsumerError> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller vouches for it, and its text is copied before it is freed.
    unsafe {
        let copy = ConsumerError::new(c::rd_kafka_error_code(error), text(c::rd_kafka_error_string(error)));
        c::rd_kafka_error_destroy(error);
        Err(copy)
    }
}
