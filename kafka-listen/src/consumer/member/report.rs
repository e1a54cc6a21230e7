//! Publishes each partition's health, and logs records that are stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::partition::{Oldest, Partition};
use super::{IDLE_WAKE, Member};
use crate::handler::Failure;
use crate::health::{PartitionHealth, ProblemKind, StuckRecord};
use crate::policy::schedule::AssignmentId;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// A fetch error that has not come again for this long has healed.
const FETCH_ERROR_LASTS: Duration = Duration::from_secs(10);

impl Member {
    /// Reports if it is time to. Otherwise returns when it will be, since this turn may have changed something.
    pub(super) fn report_if_due(&mut self, now: Instant) -> Option<Instant> {
        let due = self.last_report + REPORT_INTERVAL;
        if now < due {
            return Some(due);
        }
        self.report(now);
        let any_unsettled = self.partitions.iter().any(|partition| partition.oldest.is_some());
        any_unsettled.then(|| now + self.context.settings.stuck_after.clamp(REPORT_INTERVAL, IDLE_WAKE))
    }

    pub(super) fn report(&mut self, now: Instant) {
        self.last_report = now;
        if self.intake.fetch_error_at.take_if(|at| now >= *at + FETCH_ERROR_LASTS).is_some() {
            self.context.problems.withdraw(ProblemKind::Fetch, &self.index.to_string());
        }
        self.report_unanswered_commit(now);
        self.dispatcher.schedule(|scheduler, _| {
            self.partitions.iter().for_each(|partition| scheduler.tidy(partition.assigned.id))
        });
        let health = (0..self.partitions.len()).map(|index| self.health_of(index, now)).collect();
        self.status.publish(health, &self.context);
        let awaits_group = self.awaits_group();
        let mut activity = self.status.activity.lock();
        (activity.reported_at, activity.awaits_group) = (now, awaits_group);
    }

    /// A member that the group has given no partitions hears nothing when its session ends, so librdkafka is asked.
    fn awaits_group(&self) -> bool {
        let is_subscribed =
            self.context.settings.partitions.is_none() && self.topics.names().next().is_some();
        is_subscribed
            && self.partitions.is_empty()
            && (self.awaits_assignment || self.consumer.group_metadata(true).is_none())
    }

    fn health_of(&mut self, index: usize, now: Instant) -> PartitionHealth {
        let stuck = self.stuck_record(index, now);
        let partition = &mut self.partitions[index];
        if partition.assigned.has_changed() {
            partition.window.sweep();
        }
        let Partition { name, window, fetch, .. } = partition;
        let position = window.first_open().offset;
        let end = self
            .consumer
            .watermarks(name)
            .1
            .max(self.context.known_ends.lock().get(name).copied().filter(|_| fetch.starved));
        PartitionHealth {
            topic: name.topic.clone(),
            partition: name.partition,
            position,
            lag: end.map(|end| end.max(window.next().offset) - position),
            unsettled: window.load().records,
            window_full: fetch.starved && fetch.due_at.is_none(),
            stuck,
        }
    }

    /// The failed attempts of an unsettled record, and why the last one failed.
    pub(super) fn failures_at(&self, assigned: AssignmentId, offset: i64) -> Option<(u32, Arc<Failure>)> {
        self.dispatcher.schedule(|scheduler, _| {
            let failed = scheduler.failures(assigned)?.get(&offset)?;
            Some((failed.attempts, Arc::clone(&failed.cause)))
        })
    }

    fn stuck_record(&mut self, index: usize, now: Instant) -> Option<StuckRecord> {
        let partition = &mut self.partitions[index];
        let Some(offset) = partition.window.oldest().map(|record| record.offset()) else {
            if partition.oldest.take().is_some() {
                self.context.problems.withdraw(ProblemKind::Recovery, &partition.name.to_string());
            }
            return None;
        };
        let assigned = partition.assigned.id;
        let (attempts, last_error) = self.failures_at(assigned, offset).unzip();
        let (attempts, partition) = (attempts.unwrap_or(0), &mut self.partitions[index]);
        // Waiting while the listener is paused is not being stuck.
        partition.oldest.take_if(|oldest| oldest.offset != offset || self.context.is_paused());
        let oldest = partition.oldest.get_or_insert(Oldest { offset, since: now, logged_at: None });
        let (age, stuck_after) = (now - oldest.since, self.context.settings.stuck_after);
        if age < stuck_after {
            return None;
        }
        let last_error = last_error.map(|failure| failure.to_string());
        if oldest.logged_at.is_none_or(|at| now - at >= stuck_after) {
            oldest.logged_at = Some(now);
            tracing::warn!(
                listener = self.context.id, topic = %partition.name.topic, partition = partition.name.partition,
                offset, ?age, attempts, ?last_error, "a record is stuck"
            );
        }
        Some(StuckRecord { offset, age, attempts, last_error })
    }
}
