//! Makes librdkafka's consumer keep the promises of [`Consumer`].
//!
//! Each partition has a queue of its own. A partition for which the caller has no room is not drained, so librdkafka
//! stops fetching it. It is paused only when the prefetch budget is spent, since that drops its queue and costs a fetch.

mod deferred_free;
mod error;
mod group;
mod handle;
mod log_position;
mod message;
mod prefetch;
mod queue;
#[cfg(all(test, feature = "testing", feature = "cli"))]
mod tests;
pub(super) mod watched_queue;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use self::deferred_free::DeferredFree;
use self::group::{GroupMembership, JoinState};
use self::handle::{ConsumerHandle, ListCall, SHORT_WAIT};
use self::log_position::{Continuity, LogPosition};
use self::prefetch::Prefetch;
use self::queue::{FetchState, PartitionQueue};
use self::watched_queue::WatchedQueue;
use super::ffi::{self as c, ErrorKind, events};
use super::internals::fetch_throttle::FetchThrottle;
use super::internals::fetched_bytes::FetchedBytes;
use super::internals::interceptor::Interceptor;
use super::internals::partial_commits::PartialCommits;
use super::internals::timing::{self, LookupTime, Timing};
use super::internals::{metadata_log, record_size, rejection};
use super::list::{Entry, List};
use super::log::DEBUG_LEVEL;
use super::native::{About, Kind, Native};
use super::queue::{Event, Queue, QueueName};
use crate::client::consumer::{
    Committed, Consumer, ConsumerError, ConsumerEvent, Demand, Fetched, Offsets, ReadyPartition, Rebalance,
    Severity,
};
use crate::client::producer::GroupMetadata;
use crate::config::Properties;
use crate::error::Error;
use crate::policy::flow::{self, Prefetched};
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// How often a seek is tried again, and growing queues are measured against the budget.
const RECHECK: Duration = Duration::from_millis(50);

/// librdkafka raises no event as a close goes on, so it is polled this often.
const CLOSE_STEP: Duration = Duration::from_millis(2);

type Queues = BTreeMap<TopicPartition, PartitionQueue>;

pub(crate) struct RdkafkaConsumer {
    deferred_free: DeferredFree,
    queues: Queues,
    handle: ConsumerHandle,
    group: GroupMembership,
    prefetch: Prefetch,
    timing: Timing,
    partial_commits: Arc<PartialCommits>,
    waker: Waker,
    uses_group: bool,
    user_wants_debug: bool,
    /// `None` for a consumer whose partitions are assigned by hand.
    subscription: Option<Vec<TopicName>>,
    events: VecDeque<ConsumerEvent>,
    /// The partitions whose queues the caller has had no room for, since the last wait.
    waiting: Vec<Prefetched<TopicPartition>>,
    rounds: usize,
    /// How many seeks librdkafka refused in the last round.
    refused_seeks: usize,
}

impl RdkafkaConsumer {
    pub(crate) fn new(mut properties: Properties, uses_group: bool, waker: Waker) -> Result<Self, Error> {
        let users_debug = properties.get("debug").map(|debug| format!("{debug},"));
        // `metadata_log` reads these lines.
        properties.set("debug", format!("{}metadata", users_debug.as_deref().unwrap_or_default()));
        properties.set("enable.partition.eof", true);
        record_size::limit_queued_records(&mut properties);
        timing::allow_long_backoffs(&mut properties);
        let wanted = events::ERROR | c::RD_KAFKA_EVENT_REBALANCE | c::RD_KAFKA_EVENT_OFFSET_COMMIT;
        let fetched = Arc::new(FetchedBytes::default());
        let for_throttle = waker.clone();
        let throttle = Arc::new(FetchThrottle::new(move || for_throttle.wake_by_ref()));
        let partial_commits = Arc::new(PartialCommits::default());
        let lookup_time = Arc::new(LookupTime::default());
        let deferred_free = DeferredFree::new(waker.clone());
        let interceptors: Vec<Arc<dyn Interceptor>> = vec![
            fetched.clone(),
            throttle.clone(),
            deferred_free.interceptor(),
            partial_commits.clone(),
            lookup_time.clone(),
        ];
        let client = Native::with(Kind::Consumer, &properties, wanted, interceptors, |_| ())?;
        if !uses_group {
            // This makes librdkafka connect now, while the caller finds out where to start.
            drop(client.metadata(About::KnownTopics, Duration::ZERO));
        }
        let events = WatchedQueue::new(Queue::open(&client, QueueName::Group), waker.clone());
        Ok(Self {
            deferred_free,
            queues: Queues::new(),
            group: GroupMembership::new(&properties),
            prefetch: Prefetch::new(&client, &properties, fetched, throttle),
            timing: Timing::new(&client, properties.get("fetch.wait.max.ms").is_some(), lookup_time),
            handle: ConsumerHandle { client, events },
            partial_commits,
            waker,
            uses_group,
            user_wants_debug: users_debug.is_some(),
            subscription: None,
            events: VecDeque::new(),
            waiting: Vec::new(),
            rounds: 0,
            refused_seeks: 0,
        })
    }

    fn review_fetches(&mut self, now: Instant) {
        self.timing.apply(self.prefetch.review(|prefetch| queued_bytes(&self.queues, prefetch), now), now);
    }

    fn take_native_events(&mut self) {
        self.review_fetches(Instant::now());
        while let Some(event) = self.handle.events.queue.poll_unlogged(Duration::ZERO) {
            let event = self.read(&event);
            self.events.extend(event);
        }
    }

    fn read(&mut self, event: &Event) -> Option<ConsumerEvent> {
        if let Some(line) = event.log_line() {
            if line.level < DEBUG_LEVEL || self.user_wants_debug {
                line.emit();
            }
            if let Some((name, epoch)) = metadata_log::leader_epoch(&line.text) {
                self.queues.get_mut(&name)?.position.note_leader_epoch(epoch);
            }
            let topic = metadata_log::recreated_topic(&line.text)?;
            let of_topic = self.queues.iter_mut().filter(|(name, _)| name.topic == topic);
            of_topic.for_each(|(_, queue)| queue.state = FetchState::Recreated);
            return Some(ConsumerEvent::TopicRecreated(topic));
        }
        match (event.kind(), event.error()) {
            (c::RD_KAFKA_EVENT_REBALANCE, error) => {
                let names = event.partitions().iter().map(Entry::name).collect();
                let rebalance = match error.map(|(code, _)| code.kind()) {
                    Some(ErrorKind::AssignPartitions) => Rebalance::Assign(names),
                    _ => Rebalance::Revoke { names, lost: self.handle.assignment_lost() },
                };
                self.group.unanswered.push_back(Some(rebalance.clone()));
                (!self.group.is_closing()).then_some(ConsumerEvent::Rebalance(rebalance))
            }
            (c::RD_KAFKA_EVENT_OFFSET_COMMIT, error) => {
                self.timing.commits.pop_front();
                let of_all = error.map(|(code, reason)| ConsumerError::new(code, reason));
                let error_of =
                    |entry: &Entry| ConsumerError::check(entry.code()).err().or_else(|| of_all.clone());
                let unstored =
                    event.partitions().iter().filter(|entry| !self.partial_commits.take_stored(entry));
                Some(ConsumerEvent::Committed(
                    unstored.filter_map(|it| Some((it.name(), error_of(it)?))).collect(),
                ))
            }
            (_, Some((code, reason))) => Some(ConsumerEvent::Error(match self.handle.client.fatal_error() {
                Some((_, reason)) => ConsumerError::new(ErrorKind::Fatal.into(), reason),
                None if !rejection::is_about_coordinator(&reason) => ConsumerError::new(code, reason),
                None if self.uses_group => {
                    ConsumerError::new(code, format!("cannot use the group: {reason}"))
                }
                // librdkafka looks for the coordinator even of a group that it will never use.
                None => return None,
            })),
            _ => None,
        }
    }

    /// Makes a call without which the consumer cannot go on.
    fn call_or_fail(&mut self, doing: &str, call: ListCall, list: List) {
        if let Err(error) = self.handle.call(call, list) {
            let message = format!("cannot {doing}: {error}");
            self.raise(ConsumerEvent::Error(ConsumerError { severity: Severity::Fatal, message }));
        }
    }

    fn raise(&mut self, event: ConsumerEvent) {
        self.events.push_back(event);
        self.waker.wake_by_ref();
    }

    /// A rebalance pauses the partitions that stay, and librdkafka may resume them a batch too early.
    fn seek_after_rebalance(&mut self) {
        if self.subscription.is_some() {
            self.queues.values_mut().for_each(PartitionQueue::distrust);
        }
    }

    /// Pauses or resumes partitions, and puts them in `state`.
    fn pause_or_resume(&mut self, call: ListCall, names: &[TopicPartition], state: FetchState) {
        if !names.is_empty() {
            // Both calls fail only for a partition that librdkafka does not have.
            drop(self.handle.call(call, List::of(names)));
        }
        for name in names {
            let queue = self.queues.get_mut(name).expect("the names are of partitions that it holds");
            queue.state = state;
            if queue.is_paused() {
                queue.discard(&mut self.prefetch, &mut self.deferred_free);
            }
        }
    }

    fn names_in(&self, state: FetchState) -> Vec<TopicPartition> {
        self.queues.iter().filter(|(_, queue)| queue.state == state).map(|(name, _)| name.clone()).collect()
    }

    /// Passes on one item of a partition's queue. Returns false if the rest of what was drained is void.
    fn check(&mut self, name: &TopicPartition, item: Fetched, checked: &mut Vec<Fetched>) -> bool {
        let first_offset = match &item {
            Fetched::Records(chunk) => Some(chunk.get(0).offset()),
            Fetched::End(offset) => Some(*offset),
            _ => None,
        };
        if first_offset.is_some_and(|offset| !self.queues[name].position.expects(offset)) {
            // Any change of metadata that explains the jump is in the queue of events by now.
            self.take_native_events();
        }
        let queue = self.queues.get_mut(name).expect("only the caller unassigns");
        if queue.state == FetchState::Recreated {
            return false;
        }
        match queue.position.advance(&item, || self.handle.watermarks(name).0) {
            Continuity::Unbroken => {}
            Continuity::Deleted(offsets) => checked.push(Fetched::Deleted(offsets)),
            Continuity::Doubtful => queue.distrust(),
            Continuity::Truncated => {
                checked.push(Fetched::Truncated(queue.position.next()));
                queue.distrust();
            }
        }
        let is_trusted = queue.state == FetchState::Fetching;
        checked.extend(is_trusted.then_some(item));
        is_trusted
    }
}

impl Consumer for RdkafkaConsumer {
    fn subscribe(&mut self, topics: &[TopicName]) {
        let before = self.subscription.replace(topics.to_vec()).unwrap_or_default();
        if before == topics {
            // Only a listing of all topics makes librdkafka's group notice added partitions now.
            return drop(self.handle.client.metadata(About::AllTopics, SHORT_WAIT));
        }
        if topics.is_empty() {
            self.group.state = JoinState::Stable;
        } else if before.is_empty() {
            self.group.state = JoinState::Joining { admitted_at: None };
        }
        let names = Vec::from_iter(topics.iter().map(|topic| TopicPartition::new(topic.clone(), -1)));
        self.call_or_fail("subscribe", ListCall::Subscribe, List::of(&names));
    }

    fn next_event(&mut self) -> Option<ConsumerEvent> {
        if self.events.is_empty() {
            self.take_native_events();
            self.events.extend(self.group.advance(&self.handle));
        }
        self.events.pop_front()
    }

    fn assign(&mut self, starts: &[(TopicPartition, Option<Position>)]) {
        self.group.state = JoinState::Stable;
        if matches!(self.group.unanswered.pop_front(), Some(None)) {
            return;
        }
        self.seek_after_rebalance();
        let (now, by_hand) = (Instant::now(), self.subscription.is_none());
        if !starts.is_empty() {
            self.prefetch.restart(queued_bytes(&self.queues, &self.prefetch), now);
            self.review_fetches(now);
        }
        for (name, start) in starts {
            // Opened before the partition is assigned, so that none of its records goes to the group's queue.
            let queue = Queue::open(&self.handle.client, QueueName::Partition(name));
            let queue =
                PartitionQueue::new(name.clone(), WatchedQueue::new(queue, self.waker.clone()), *start);
            self.queues.insert(name.clone(), queue);
        }
        let list = List::at(starts.iter().map(|(name, _)| (name, self.queues[name].position.next())));
        self.call_or_fail("take its partitions", ListCall::Assign { by_hand }, list);
        if by_hand && !starts.is_empty() {
            // With no subscription, librdkafka would wait up to a second to look for the partitions' leaders.
            drop(self.handle.client.metadata(About::KnownTopics, SHORT_WAIT));
        }
    }

    fn unassign(&mut self, names: &[TopicPartition]) {
        self.group.unanswered.pop_front();
        // librdkafka would remember a pause, and keep the partition silent if it came back.
        let paused = names.iter().filter(|name| self.queues.get(name).is_some_and(PartitionQueue::is_paused));
        self.pause_or_resume(ListCall::Resume, &Vec::from_iter(paused.cloned()), FetchState::MustSeek);
        names.iter().for_each(|name| drop(self.queues.remove(name)));
        self.call_or_fail("give its partitions up", ListCall::Unassign, List::of(names));
        self.seek_after_rebalance();
        if self.subscription.as_ref().is_some_and(|topics| !topics.is_empty()) {
            self.group.state = JoinState::Joining { admitted_at: None };
        }
    }

    fn seek(&mut self, name: &TopicPartition, position: Position) {
        if let Some(queue) = self.queues.get_mut(name) {
            queue.position = LogPosition::new(Some(position));
            queue.distrust();
        }
    }

    fn ready_partitions(&mut self) -> Vec<ReadyPartition> {
        let owed = self.names_in(FetchState::MustSeek);
        self.refused_seeks = 0;
        if !owed.is_empty() {
            self.prefetch.fetch_size.expect_waste();
            let list = List::at(owed.iter().map(|name| (name, self.queues[name].position.next())));
            // librdkafka refuses to seek a partition until it has started to fetch it. The entries tell which, even after
            // a timeout, and those are tried again.
            drop(self.handle.call_and_read(ListCall::Seek, list, |entry| {
                match self.queues.get_mut(&entry.name()) {
                    Some(queue) if !entry.code().is_error() => queue.state = FetchState::Fetching,
                    _ => self.refused_seeks += 1,
                }
            }));
        }

        let ready = self.queues.iter().filter(|(_, queue)| queue.is_paused() || queue.has_records());
        let mut ready = Vec::from_iter(
            ready.map(|(name, queue)| ReadyPartition { name: name.clone(), is_paused: queue.is_paused() }),
        );
        self.rounds = self.rounds.wrapping_add(1);
        let first = self.rounds.checked_rem(ready.len()).unwrap_or(0);
        ready.rotate_left(first);
        ready
    }

    fn fetch(&mut self, name: &TopicPartition, demand: Demand) -> Vec<Fetched> {
        let (mut checked, most) = (Vec::new(), demand.room.min(demand.records_per_call));
        let Some(queue) = self.queues.get_mut(name) else { return checked };
        if queue.is_paused() {
            // A fetch that was in flight at the pause still lands in the queue.
            queue.discard(&mut self.prefetch, &mut self.deferred_free);
            if demand.room >= demand.unsettled.max(1) {
                queue.state = FetchState::MustResume;
            }
        }
        let takes_any = queue.has_records() && most > 0;
        let drained = if takes_any {
            queue.drain(most, demand.records_per_chunk, &mut self.prefetch, &mut self.deferred_free)
        } else {
            Vec::new()
        };
        if queue.has_records() && most == demand.room {
            self.waiting.push(queue.measure_backlog(&self.prefetch, demand.unsettled + most));
        }
        for item in drained {
            if !self.check(name, item, &mut checked) {
                break;
            }
        }
        checked
    }

    fn prepare_to_wait(&mut self, now: Instant) -> Option<Instant> {
        let has_waiting = !self.waiting.is_empty();
        let mut to_pause = flow::partitions_to_pause(std::mem::take(&mut self.waiting), self.prefetch.budget);
        to_pause
            .retain(|name| self.queues.get(name).is_some_and(|queue| queue.state != FetchState::Recreated));
        if !to_pause.is_empty() {
            tracing::debug!(partitions = to_pause.len(), "the prefetch budget is spent");
            self.prefetch.fetch_size.expect_waste();
        }
        self.pause_or_resume(ListCall::Pause, &to_pause, FetchState::Paused);
        // The seek also wakes librdkafka's fetcher, which resuming does not.
        let to_resume = self.names_in(FetchState::MustResume);
        self.pause_or_resume(ListCall::Resume, &to_resume, FetchState::MustSeek);

        let owed_seeks = self.queues.values().filter(|queue| queue.state == FetchState::MustSeek).count();
        let wake_ups = [
            (owed_seeks > self.refused_seeks || !self.events.is_empty()).then_some(now),
            self.group.is_closing().then(|| now + CLOSE_STEP),
            (has_waiting || owed_seeks > 0).then(|| now + RECHECK),
            self.deferred_free.prepare_to_wait(now),
            self.timing.changes_at(now),
            self.prefetch.fetch_wait.grows_at(now),
        ];
        wake_ups.into_iter().flatten().min()
    }

    #[cfg(feature = "cli")]
    fn expect_no_polls(&self) {
        self.prefetch.throttle.allow_endless_waits();
    }

    fn log_end(&self, name: &TopicPartition) -> Option<i64> {
        self.handle.watermarks(name).1
    }

    fn committed(&mut self, names: &[TopicPartition]) -> Result<Offsets, ConsumerError> {
        let (mut found, mut failure) = (BTreeMap::new(), None);
        if !names.is_empty() {
            self.handle.call_and_read(ListCall::Committed, List::of(names), |entry| {
                let error = ConsumerError::check(entry.code()).err();
                failure = failure.take().or(error.filter(|error| error.severity != Severity::MissingTopic));
                if let Some(position) = entry.position() {
                    found.insert(entry.name(), Committed { position, metadata: entry.metadata().to_vec() });
                }
            })?;
        }
        failure.map_or(Ok(found), Err)
    }

    fn commit(&mut self, offsets: &Offsets) {
        let mut list = List::new();
        for (name, Committed { position, metadata }) in offsets {
            list.add(&name.topic, name.partition).set_position(*position).set_metadata(metadata);
        }
        // librdkafka would send it with an empty member id, for which the broker fences a static member.
        let sent = if self.handle.assignment_lost() {
            let message = "the group has moved on without this member".to_owned();
            Err(ConsumerError { severity: Severity::PartitionsLost, message })
        } else {
            self.handle.call(ListCall::Commit, list)
        };
        match sent {
            Ok(()) => self.timing.commits.push_back(Instant::now()),
            Err(error) => {
                let failures = offsets.keys().map(|name| (name.clone(), error.clone()));
                self.raise(ConsumerEvent::Committed(failures.collect()));
            }
        }
    }

    fn group_metadata(&self) -> Option<GroupMetadata> {
        // Read first: a member that has lost its place has an identity that the broker would not check.
        let member = self.handle.group_metadata()?;
        let is_in_group = !member.member_id.is_empty() && member.generation >= 0;
        ((is_in_group || self.subscription.is_none()) && !self.handle.assignment_lost()).then_some(member)
    }

    fn awaits_assignment(&self) -> bool {
        matches!(self.group.state, JoinState::Joining { .. })
    }

    fn close(&mut self, deadline: Instant, forces_rebalance: bool) {
        self.queues.clear();
        self.events.retain(|event| !matches!(event, ConsumerEvent::Rebalance(_)));
        self.group.close(deadline, forces_rebalance);
        self.waker.wake_by_ref();
    }
}

fn queued_bytes(queues: &Queues, prefetch: &Prefetch) -> usize {
    queues.values().map(|queue| record_size::queued_bytes(queue.load(prefetch))).sum()
}
