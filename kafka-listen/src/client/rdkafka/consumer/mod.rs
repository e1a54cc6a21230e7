//! One member of a consumer group, driven by the one thread that owns it.
//!
//! Rebalances, commit results and errors come as events on the group's queue. Records never do: each partition has
//! a [`PartitionQueue`] of its own, opened before it is assigned.

mod error;
mod message;
mod prefetch;
mod queue;
#[cfg(all(test, feature = "testing", feature = "cli"))]
mod tests;
mod watched_queue;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::prefetch::Prefetch;
pub(crate) use self::queue::PartitionQueue;
use self::watched_queue::WatchedQueue;
use super::ffi::{self as c, ErrorKind, events, millis, text};
use super::internals::fetch_throttle::FetchThrottle;
use super::internals::fetched_bytes::FetchedBytes;
use super::internals::interceptor::Interceptor;
use super::internals::partial_commits::PartialCommits;
use super::internals::timing::Timing;
use super::internals::{metadata_log, record_size};
use super::list::{Entry, List, c_name};
use super::log::DEBUG_LEVEL;
use super::native::{About, Kind, Native};
use super::queue::{Event, Queue, QueueName};
use crate::client::consumer::{Committed, ConsumerError, Severity};
use crate::client::producer::GroupMetadata;
use crate::config::Properties;
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// For calls that wait only on librdkafka's own threads, or whose answer we can do without.
const SHORT_WAIT: Duration = Duration::from_secs(2);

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
    client: Native,
    events: WatchedQueue,
    prefetch: Rc<RefCell<Prefetch>>,
    timing: RefCell<Timing>,
    partial_commits: Arc<PartialCommits>,
    user_wants_debug: bool,
    is_static: bool,
    is_classic: bool,
    closing: Cell<Closing>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    NotBegun,
    Unsubscribing,
    Begun,
    /// A fatal error has ended the membership, so there is nothing to wait for.
    Refused,
}

/// The calls that take a list of partitions.
enum ListCall {
    Subscribe,
    Assign,
    Unassign,
    IncrementalAssign,
    IncrementalUnassign,
    Pause,
    Resume,
    Seek,
    Commit,
    Committed(Duration),
}

impl Consumer {
    /// `wake` is called from librdkafka's threads when there is an event, and must only signal.
    pub(crate) fn new(
        mut properties: Properties,
        wake: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let users_debug = properties.get("debug").map(|debug| format!("{debug},"));
        // `metadata_log` reads these lines.
        properties.set("debug", format!("{}metadata", users_debug.as_deref().unwrap_or_default()));
        properties.set("enable.partition.eof", true);
        record_size::limit_queued_records(&mut properties);
        let wanted = events::ERROR | c::RD_KAFKA_EVENT_REBALANCE | c::RD_KAFKA_EVENT_OFFSET_COMMIT;
        let fetched = Arc::new(FetchedBytes::default());
        let throttle = Arc::new(FetchThrottle::new(wake.clone()));
        let partial_commits = Arc::new(PartialCommits::default());
        let interceptors: Vec<Arc<dyn Interceptor>> =
            vec![fetched.clone(), throttle.clone(), partial_commits.clone()];
        let client = Native::intercepted(Kind::Consumer, &properties, wanted, interceptors, |_| ())?;
        Ok(Self {
            events: WatchedQueue::new(Queue::open(&client, QueueName::Group), wake),
            prefetch: Rc::new(RefCell::new(Prefetch::new(&client, fetched, throttle))),
            timing: RefCell::new(Timing::new(&client, properties.get("fetch.wait.max.ms").is_some())),
            client,
            partial_commits,
            user_wants_debug: users_debug.is_some(),
            is_static: properties.get("group.instance.id").is_some(),
            is_classic: properties.get("group.protocol") != Some("consumer"),
            closing: Cell::new(Closing::NotBegun),
        })
    }

    /// Replaces the subscription.
    pub(crate) fn subscribe<'a>(
        &self,
        topics: impl Iterator<Item = &'a TopicName>,
    ) -> Result<(), ConsumerError> {
        let names: Vec<_> = topics.map(|topic| TopicPartition::new(topic.clone(), -1)).collect();
        self.call(ListCall::Subscribe, List::of(&names), |_| ())
    }

    /// Makes the group notice added partitions now. Only a listing of all topics does that.
    pub(crate) fn refresh_metadata(&self) {
        let _ = self.client.metadata(About::AllTopics, SHORT_WAIT);
    }

    /// Never waits. Calling it also tells librdkafka that the member is alive.
    pub(crate) fn next_event(&self) -> Option<ConsumerEvent> {
        self.review_fetches(Instant::now());
        std::iter::from_fn(|| self.events.queue.poll_unlogged(Duration::ZERO))
            .find_map(|event| self.read(&event))
    }

    /// When to call [`next_event`](Self::next_event) even if there is none, so that the fetch wait and the retry
    /// back-off change in time.
    pub(crate) fn poll_by(&self, now: Instant) -> Option<Instant> {
        let wait_grows_at = self.prefetch.borrow().fetch_wait.grows_at(now);
        self.timing.borrow().changes_at(now).into_iter().chain(wait_grows_at).min()
    }

    /// Says that the next call of [`next_event`](Self::next_event) may be long in coming, and that the caller needs no
    /// answer from a broker before it. Fetching then stops at the budget, however long that takes.
    #[cfg(feature = "cli")]
    pub(crate) fn expect_no_polls(&self) {
        self.prefetch.borrow().throttle.allow_endless_waits();
    }

    fn review_fetches(&self, now: Instant) {
        self.timing.borrow_mut().apply(self.prefetch.borrow_mut().review(now), now);
    }

    fn read(&self, event: &Event) -> Option<ConsumerEvent> {
        if let Some(line) = event.log_line() {
            if line.level < DEBUG_LEVEL || self.user_wants_debug {
                line.emit();
            }
            let epoch = || {
                metadata_log::leader_epoch(&line.text)
                    .map(|(name, epoch)| ConsumerEvent::LeaderEpoch(name, epoch))
            };
            return metadata_log::recreated_topic(&line.text)
                .map(ConsumerEvent::TopicIdChanged)
                .or_else(epoch);
        }
        let names = || event.partitions().iter().map(Entry::name).collect();
        match (event.kind(), event.error()) {
            (c::RD_KAFKA_EVENT_REBALANCE, Some((code, _))) if code.kind() == ErrorKind::AssignPartitions => {
                Some(ConsumerEvent::Assign(names()))
            }
            (c::RD_KAFKA_EVENT_REBALANCE, _) => Some(ConsumerEvent::Revoke(names())),
            (c::RD_KAFKA_EVENT_OFFSET_COMMIT, error) => {
                self.timing.borrow_mut().commits.pop_front();
                let of_all = error.map(|(code, reason)| ConsumerError::new(code, reason));
                let error_of =
                    |entry: &Entry| ConsumerError::check(entry.code()).err().or_else(|| of_all.clone());
                let unstored =
                    event.partitions().iter().filter(|entry| !self.partial_commits.take_stored(entry));
                let mut failures: Vec<_> =
                    unstored.filter_map(|entry| Some((entry.name(), error_of(entry)?))).collect();
                failures.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
                Some(ConsumerEvent::Committed(failures))
            }
            (_, error) => error.map(|(code, reason)| {
                ConsumerEvent::Error(match self.client.fatal_error() {
                    Some((_, reason)) => ConsumerError::new(ErrorKind::Fatal.into(), reason),
                    None => ConsumerError::new(code, reason),
                })
            }),
        }
    }

    /// Gives a partition a queue of its own. Call it before each assignment, after dropping the partition's last queue.
    pub(crate) fn open_queue(
        &self,
        name: &TopicPartition,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> PartitionQueue {
        let queue = WatchedQueue::new(Queue::open(&self.client, QueueName::Partition(name)), wake);
        PartitionQueue::new(name.clone(), queue, Rc::clone(&self.prefetch))
    }

    /// Starts fetching, in answer to an assignment or, if `fixed`, without a subscription.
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
            self.prefetch.borrow_mut().restart(now);
            self.review_fetches(now);
        }
        let call =
            if fixed || self.is_cooperative() { ListCall::IncrementalAssign } else { ListCall::Assign };
        self.call(call, list, |_| ())?;
        if fixed && !positions.is_empty() {
            // With no subscription, librdkafka would wait up to a second to look for the partitions' leaders.
            let _ = self.client.metadata(About::KnownTopics, SHORT_WAIT);
        }
        Ok(())
    }

    /// Answers a revocation.
    pub(crate) fn unassign(&self, names: &[TopicPartition]) -> Result<(), ConsumerError> {
        let call = if self.is_cooperative() { ListCall::IncrementalUnassign } else { ListCall::Unassign };
        self.call(call, List::of(names), |_| ())
    }

    fn is_cooperative(&self) -> bool {
        // SAFETY: the client is live, and the name is static or null.
        unsafe { text(c::rd_kafka_rebalance_protocol(self.client.ptr())) == "COOPERATIVE" }
    }

    /// Whether the group has given this member's partitions away without a revocation.
    pub(crate) fn assignment_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { c::rd_kafka_assignment_lost(self.client.ptr()) != 0 }
    }

    /// This member's id and generation. `None` if it has `subscribed` and is not in a generation of its group.
    pub(crate) fn group_metadata(&self, subscribed: bool) -> Option<GroupMetadata> {
        // SAFETY: the client is live, and the result is null or ours.
        let member = unsafe {
            GroupMetadata::adopt(
                NonNull::new(c::rd_kafka_consumer_group_metadata(self.client.ptr()))?.as_ptr(),
            )
        };
        (!subscribed || (!member.member_id.is_empty() && member.generation() >= 0)).then_some(member)
    }

    /// The commits of those of `names` that have one.
    pub(crate) fn committed(
        &self,
        names: &[TopicPartition],
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, Committed>, ConsumerError> {
        let (mut found, mut failure) = (BTreeMap::new(), None);
        if !names.is_empty() {
            self.call(ListCall::Committed(timeout), List::of(names), |entry| {
                let error = ConsumerError::check(entry.code()).err();
                failure = failure.take().or(error.filter(|error| error.severity != Severity::MissingTopic));
                if let Some(position) = entry.position() {
                    found.insert(entry.name(), Committed { position, metadata: entry.metadata().to_vec() });
                }
            })?;
        }
        failure.map_or(Ok(found), Err)
    }

    /// Sends a commit. Unless this fails, one [`ConsumerEvent::Committed`] follows.
    pub(crate) fn commit<'a>(&self, commits: impl Iterator<Item = Commit<'a>>) -> Result<(), ConsumerError> {
        let mut list = List::new();
        for Commit { partition, position, metadata } in commits {
            list.add(&partition.topic, partition.partition).set_position(position).set_metadata(metadata);
        }
        self.call(ListCall::Commit, list, |_| ())?;
        self.timing.borrow_mut().commits.push_back(Instant::now());
        Ok(())
    }

    /// Sets how much may be fetched ahead of the caller, from the next assignment on.
    pub(crate) fn set_prefetch_bytes(&self, bytes: usize) {
        self.prefetch.borrow_mut().budget = bytes;
    }

    /// Stops fetching, and voids what has been fetched.
    pub(crate) fn pause(&self, names: &[TopicPartition]) {
        self.prefetch.borrow_mut().fetch_size.expect_waste();
        // Like `resume`, it fails only for a partition that librdkafka does not have.
        let _ = self.call(ListCall::Pause, List::of(names), |_| ());
    }

    pub(crate) fn resume(&self, names: &[TopicPartition]) {
        let _ = self.call(ListCall::Resume, List::of(names), |_| ());
    }

    /// Returns the partitions that have moved. One that has not started fetching does not move.
    pub(crate) fn seek(&self, targets: &[(TopicPartition, Position)]) -> Vec<TopicPartition> {
        self.prefetch.borrow_mut().fetch_size.expect_waste();
        let (mut list, mut moved) = (List::new(), Vec::new());
        for (name, position) in targets {
            list.add(&name.topic, name.partition).set_position(*position);
        }
        // After a timeout, the entries say which partitions did not answer.
        let _ = self.call(ListCall::Seek, list, |entry| {
            moved.extend(entry.code().result().ok().map(|()| entry.name()))
        });
        moved
    }

    /// The start and the end of a partition's log, as of its last fetch.
    pub(crate) fn watermarks(&self, name: &TopicPartition) -> (Option<i64>, Option<i64>) {
        let (client, topic, mut start, mut end) = (self.client.ptr(), c_name(&name.topic), -1, -1);
        // SAFETY: the client is live, and the name is only read.
        unsafe {
            c::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), name.partition, &mut start, &mut end)
        };
        ((start >= 0).then_some(start), (end >= 0).then_some(end))
    }

    /// Makes a call, and then shows each entry of the list to `read`, even if the call has failed.
    ///
    /// A call may leave references to the client's partitions in the list, which would stall the client's destruction.
    /// So this takes the list and frees it.
    fn call(&self, call: ListCall, list: List, read: impl FnMut(&Entry)) -> Result<(), ConsumerError> {
        let (client, entries, check) = (self.client.ptr(), list.ptr(), ConsumerError::check);
        // SAFETY: the client, its queue and the list are live. librdkafka copies the list or writes results into it.
        let result = unsafe {
            match call {
                ListCall::Subscribe if list.entries().is_empty() => check(c::rd_kafka_unsubscribe(client)),
                ListCall::Subscribe => check(c::rd_kafka_subscribe(client, entries)),
                ListCall::Assign => check(c::rd_kafka_assign(client, entries)),
                ListCall::Unassign => check(c::rd_kafka_assign(client, ptr::null())),
                ListCall::IncrementalAssign => take_error(c::rd_kafka_incremental_assign(client, entries)),
                ListCall::IncrementalUnassign => {
                    take_error(c::rd_kafka_incremental_unassign(client, entries))
                }
                ListCall::Pause => check(c::rd_kafka_pause_partitions(client, entries)),
                ListCall::Resume => check(c::rd_kafka_resume_partitions(client, entries)),
                ListCall::Seek => {
                    take_error(c::rd_kafka_seek_partitions(client, entries, millis(SHORT_WAIT)))
                }
                ListCall::Commit => check(c::rd_kafka_commit_queue(
                    client,
                    entries,
                    self.events.queue.ptr(),
                    None,
                    ptr::null_mut(),
                )),
                ListCall::Committed(timeout) => {
                    check(c::rd_kafka_committed(client, entries, millis(timeout)))
                }
            }
        };
        list.entries().iter().for_each(read);
        result
    }

    /// False while the coordinator may know this member by an id, or in an epoch, that the member has not heard yet.
    /// If it were closed then, it would send no request to leave.
    pub(crate) fn is_able_to_leave(&self) -> bool {
        if self.is_static || self.closing.get() != Closing::NotBegun || self.client.fatal_error().is_some() {
            return true;
        }
        if self.is_classic { self.is_member() } else { self.has_member_epoch() }
    }

    /// Whether a group of the `consumer` protocol has admitted this member.
    pub(crate) fn has_member_epoch(&self) -> bool {
        !self.is_classic
            && self.closing.get() == Closing::NotBegun
            && self.group_metadata(false).is_some_and(|member| member.generation() > 0)
    }

    /// Makes even a static member leave when it is closed, so that its group assigns the partitions afresh.
    pub(crate) fn force_rebalance_on_close(&self) {
        if self.is_static && self.is_classic && self.closing.get() == Closing::NotBegun {
            self.unsubscribe_to_leave();
        }
    }

    /// Takes the next step of closing without waiting, and says whether the consumer is closed. Rebalances have to be
    /// answered between calls.
    pub(crate) fn close_step(&self) -> bool {
        // librdkafka leaves a classic group as the last step of giving up its partitions. A cooperative member that is
        // closed with none would never leave, so it unsubscribes first. A static member is meant to stay in its group.
        let must_unsubscribe =
            || self.is_classic && !self.is_static && self.holds_nothing() && self.is_member();
        match self.closing.get() {
            Closing::NotBegun if must_unsubscribe() => self.unsubscribe_to_leave(),
            Closing::Unsubscribing if self.is_member() => {}
            Closing::NotBegun | Closing::Unsubscribing => {
                let (client, queue) = (self.client.ptr(), self.events.queue.ptr());
                // SAFETY: the client and the queue are live.
                let begun = unsafe { take_error(c::rd_kafka_consumer_close_queue(client, queue)) };
                self.closing.set(if begun.is_ok() { Closing::Begun } else { Closing::Refused });
            }
            Closing::Begun | Closing::Refused => {}
        }
        // SAFETY: the client is live.
        self.closing.get() == Closing::Refused
            || unsafe { c::rd_kafka_consumer_closed(self.client.ptr()) != 0 }
    }

    fn unsubscribe_to_leave(&self) {
        drop(self.subscribe(std::iter::empty()));
        self.closing.set(Closing::Unsubscribing);
    }

    fn holds_nothing(&self) -> bool {
        let mut list = ptr::null_mut();
        // SAFETY: the client is live. If the call succeeds, the list is ours to free.
        unsafe {
            if c::rd_kafka_assignment(self.client.ptr(), &raw mut list).is_error() {
                return false;
            }
            let count = (*list).cnt;
            c::rd_kafka_topic_partition_list_destroy(list);
            count == 0
        }
    }

    /// Whether the coordinator has given this member an id, and no fatal error keeps it from using that.
    fn is_member(&self) -> bool {
        self.group_metadata(false).is_some_and(|member| !member.member_id.is_empty())
            && self.client.fatal_error().is_none()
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
