//! What a member tells the rest of its listener: its phase, the health of its partitions, and records that are stuck.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::event::Phase;
use super::partition::Partition;
use super::state::{Member, REPORT_INTERVAL};
use crate::client::consumer::Consumer;
use crate::dispatch::Dispatcher;
use crate::error::Uncommitted;
use crate::health::{PartitionHealth, ProblemKind, StuckRecord};
use crate::policy::schedule::AssignmentId;
use crate::record::TopicPartition;

/// How many of the consumer's errors are kept to explain a stall. The last often says only that all brokers are down.
const ERRORS_KEPT: usize = 2;

pub(super) struct MemberStatus {
    pub(super) phase: watch::Sender<Phase>,
    pub(super) partitions: Mutex<Vec<PartitionHealth>>,
    /// The ends of the logs whose windows are full. They are not being fetched, so the topic watcher asks for them.
    pub(super) log_ends: Mutex<BTreeMap<TopicPartition, i64>>,
    pub(super) activity: Mutex<Activity>,
    /// Once it is stopping: progress that the broker has not stored.
    pub(super) uncommitted: Mutex<Vec<Uncommitted>>,
}

/// What is needed, besides the partitions' health, to tell whether a member has stalled.
#[derive(Clone)]
pub(super) struct Activity {
    pub(super) reported_at: Instant,
    /// It has no partitions, and its group has not said that it is to have none.
    pub(super) awaits_group: bool,
    /// The consumer's latest errors, each with when it last came.
    pub(super) errors: VecDeque<(Instant, String)>,
}

impl MemberStatus {
    pub(super) fn new() -> Self {
        Self {
            phase: watch::Sender::new(Phase::Joining),
            partitions: Mutex::default(),
            log_ends: Mutex::default(),
            activity: Mutex::new(Activity {
                reported_at: Instant::now(),
                awaits_group: false,
                errors: VecDeque::new(),
            }),
            uncommitted: Mutex::default(),
        }
    }

    pub(super) fn reach(&self, phase: Phase) {
        self.phase.send_modify(|current| *current = phase.max(*current));
    }

    pub(super) fn note_error(&self, message: String) {
        let errors = &mut self.activity.lock().errors;
        errors.retain(|(_, known)| *known != message);
        errors.push_front((Instant::now(), message));
        errors.truncate(ERRORS_KEPT);
    }

    pub(super) fn partitions_where(&self, keep: impl Fn(&PartitionHealth) -> bool) -> Vec<TopicPartition> {
        let partitions = self.partitions.lock();
        partitions
            .iter()
            .filter(|held| keep(held))
            .map(|held| TopicPartition::new(&held.topic, held.partition))
            .collect()
    }
}

pub(super) struct HealthReporter {
    dispatcher: Arc<Dispatcher>,
    status: Arc<MemberStatus>,
    oldest: BTreeMap<AssignmentId, OldestRecord>,
}

/// A partition's oldest unsettled record.
#[derive(Clone, Copy)]
struct OldestRecord {
    offset: i64,
    since: Instant,
    logged_at: Option<Instant>,
}

impl HealthReporter {
    pub(super) fn new(dispatcher: &Arc<Dispatcher>, status: &Arc<MemberStatus>) -> Self {
        Self { dispatcher: Arc::clone(dispatcher), status: Arc::clone(status), oldest: BTreeMap::new() }
    }

    /// How soon a record that is unsettled now could be stuck.
    pub(super) fn look_interval(&self) -> Option<Duration> {
        (!self.oldest.is_empty()).then(|| self.dispatcher.context.settings.stuck_after.max(REPORT_INTERVAL))
    }

    pub(super) fn report(&mut self, member: &Member, consumer: &impl Consumer, now: Instant) {
        self.dispatcher.tidy(member.partitions().iter().map(|it| &*it.assigned));
        let earlier = std::mem::take(&mut self.oldest);
        let health = member.partitions().iter().map(|partition| {
            let Partition { name, window, is_starved, due_at, .. } = partition;
            let position = window.first_open().offset;
            let end = consumer
                .log_end(name)
                .max(self.status.log_ends.lock().get(name).copied().filter(|_| *is_starved));
            PartitionHealth {
                topic: name.topic.clone(),
                partition: name.partition,
                position,
                lag: end.map(|end| end.max(window.next().offset) - position),
                unsettled: window.load().records,
                window_full: *is_starved && due_at.is_none(),
                stuck: self.stuck_record(partition, earlier.get(&partition.assigned.id).copied(), now),
            }
        });
        let health = health.collect();
        self.publish(health);

        let is_subscribed =
            self.dispatcher.context.settings.partitions.is_none() && member.topics().names().next().is_some();
        // A member that the group has given no partitions hears nothing when its session ends, so the consumer is asked.
        let awaits_group = is_subscribed
            && member.partitions().is_empty()
            && (consumer.awaits_assignment() || consumer.group_metadata().is_none());
        let mut activity = self.status.activity.lock();
        (activity.reported_at, activity.awaits_group) = (now, awaits_group);
    }

    pub(super) fn publish(&self, partitions: Vec<PartitionHealth>) {
        let mut published = self.status.partitions.lock();
        self.dispatcher.context.telemetry.report_partitions(&published, &partitions);
        *published = partitions;
    }

    fn stuck_record(
        &mut self,
        partition: &Partition,
        earlier: Option<OldestRecord>,
        now: Instant,
    ) -> Option<StuckRecord> {
        let (context, Partition { name, assigned, window, .. }) = (&self.dispatcher.context, partition);
        let Some(offset) = window.oldest().map(|record| record.offset()) else {
            if earlier.is_some() {
                context.problems.withdraw(ProblemKind::Recovery, &name.to_string());
            }
            return None;
        };
        // Waiting while the listener is paused is not being stuck.
        let earlier = earlier.filter(|earlier| earlier.offset == offset && !context.is_paused());
        let oldest = earlier.unwrap_or(OldestRecord { offset, since: now, logged_at: None });
        let oldest = self.oldest.entry(assigned.id).or_insert(oldest);
        let (age, stuck_after) = (now - oldest.since, context.settings.stuck_after);
        if age < stuck_after {
            return None;
        }
        let (attempts, last_error) = self.dispatcher.failures_at(assigned, offset).unzip();
        let attempts = attempts.unwrap_or(0);
        if oldest.logged_at.is_none_or(|at| now - at >= stuck_after) {
            oldest.logged_at = Some(now);
            tracing::warn!(
                listener = context.id, topic = %name.topic, partition = name.partition,
                offset, ?age, attempts, ?last_error, "a record is stuck"
            );
        }
        Some(StuckRecord { offset, age, attempts, last_error })
    }
}
