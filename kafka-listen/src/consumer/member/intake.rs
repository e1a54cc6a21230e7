//! Moves records from librdkafka's partition queues, through the window, to the scheduler.
//!
//! A partition with no room is just not drained, and librdkafka stops fetching for it. Only when the prefetch
//! budget is spent is one paused, which drops its queue and costs a fetch.

use std::time::{Duration, Instant, SystemTime};

use super::Member;
use super::partition::{Backlog, Partition};
use crate::client::rdkafka::consumer::{Fetched, Severity};
use crate::policy::flow::{self, Prefetched, WindowBudget};
use crate::policy::record_slice::RecordSlice;
use crate::policy::retry::after;
use crate::record::TopicPartition;

/// The most records taken from one partition before the others, and the group's events, get a look.
const DRAIN_RECORDS: usize = 2048;

/// Records of a retry topic may sit for minutes, so few are taken at a time.
const RETRY_DRAIN_RECORDS: usize = 256;

/// The shortest time between sweeps, and the most of its time that the thread spends on them.
const SWEEP_INTERVAL: Duration = Duration::from_micros(250);
const SWEEP_SHARE: u32 = 20;

/// A sweep is due once this much has been taken in, so that new chunks reuse memory that is still in the cache.
const SWEEP_BYTES: usize = 1 << 20;

/// How often a seek is tried again, and growing queues are measured against the budget.
const RECHECK: Duration = Duration::from_millis(50);

pub(super) struct Intake {
    next_sweep: Instant,
    /// Where the next round starts, so that no partition is always last to the room.
    first: usize,
    bytes_taken: usize,
    bytes_at_sweep: usize,
    /// Of the queues of partitions as they were paused.
    bytes_dropped: usize,
    prefetch_bytes: usize,
    /// When fetching last gave an error, while that is an open problem.
    pub(super) fetch_error_at: Option<Instant>,
}

impl Intake {
    pub(super) fn new(prefetch_bytes: usize, now: Instant) -> Self {
        Self {
            next_sweep: now,
            first: 0,
            bytes_taken: 0,
            bytes_at_sweep: 0,
            bytes_dropped: 0,
            prefetch_bytes,
            fetch_error_at: None,
        }
    }
}

impl Member {
    /// Frees the room of settled records, if a partition is waiting for some or much has come in.
    pub(super) fn sweep(&mut self, now: Instant) -> Option<Instant> {
        let is_due = self.intake.bytes_taken.wrapping_sub(self.intake.bytes_at_sweep) >= SWEEP_BYTES
            || self.partitions.iter().any(|partition| partition.fetch.starved);
        if !is_due || !self.partitions.iter().any(|partition| partition.assigned.has_changed()) {
            return None;
        }
        if now < self.intake.next_sweep {
            return Some(self.intake.next_sweep);
        }
        self.partitions.iter_mut().for_each(Partition::sweep);
        self.intake.bytes_at_sweep = self.intake.bytes_taken;
        self.intake.next_sweep = now + SWEEP_INTERVAL.max(now.elapsed() * SWEEP_SHARE);
        None
    }

    pub(super) fn take_in(&mut self, now: Instant) -> Option<Instant> {
        if self.partitions.is_empty() {
            return None;
        }
        let mut wake_at = self.seek_where_needed().then(|| now + RECHECK);
        let mut wake_by = |time: Instant| wake_at = Some(wake_at.map_or(time, |other| other.min(time)));

        let mut window_budget =
            WindowBudget::new(self.context.window_limit(), self.partitions.iter().map(Partition::usage));
        let (mut waiting, mut running_low) = (Vec::new(), Vec::new());
        self.intake.first = (self.intake.first + 1) % self.partitions.len();
        for index in (self.intake.first..self.partitions.len()).chain(0..self.intake.first) {
            if !self.partitions[index].takes_in() {
                continue;
            }
            self.release(index, now);
            let partition = &mut self.partitions[index];
            let (usage, was_starved) = (partition.usage(), partition.fetch.starved);
            let allowed = if partition.window.has_staged() { 0 } else { window_budget.records_for(usage) };
            let has_more = partition.fetch.paused || partition.queue.may_have_records();
            partition.fetch.starved = partition.window.has_staged() || (has_more && allowed == 0);

            if partition.fetch.paused {
                partition.fetch.starved = true;
                // A fetch that was in flight at the pause still lands in the queue.
                partition.queue.discard();
                if allowed > 0 && window_budget.runs_low(usage) {
                    running_low.push(index);
                }
            } else if has_more && allowed == 0 {
                waiting.push(self.measure_backlog(index));
                wake_by(now + RECHECK);
            } else if has_more && !partition.fetch.must_seek {
                self.drain(index, allowed);
                self.release(index, now);
                let grown = self.partitions[index].usage();
                window_budget.grow(usage, grown);
                // By the next round another fetch may have come.
                if window_budget.records_for(grown) == 0 && self.partitions[index].queue.may_have_records() {
                    waiting.push(self.measure_backlog(index));
                }
                wake_by(now);
            }

            let fetch = &self.partitions[index].fetch;
            // Nobody has been sweeping on its behalf, so room may have come free unseen.
            if fetch.starved && !was_starved {
                wake_by(now);
            }
            if let Some(due) = fetch.due_at {
                wake_by(due);
            }
        }
        if self.keep_to_budget(waiting, &running_low) {
            wake_by(now);
        }
        wake_at
    }

    /// Call before partitions are assigned, which starts the consumer's fetches small and their waits short.
    pub(super) fn hurry_fetches(&mut self) {
        self.consumer.set_prefetch_bytes(self.intake.prefetch_bytes);
    }

    fn drain(&mut self, index: usize, allowed: usize) {
        let partition = &mut self.partitions[index];
        let most = match partition.fetch.record_bytes {
            0 => 1, // Learn how large they are first.
            _ if partition.assigned.hops > 0 => RETRY_DRAIN_RECORDS,
            _ => DRAIN_RECORDS,
        };
        for fetched in partition.queue.drain(allowed.min(most), self.context.chunk_records()) {
            let goes_on = match fetched {
                Fetched::Records(chunk) => self.accept(index, RecordSlice::new(chunk)),
                Fetched::End(offset) => self.reach_end(index, offset),
                Fetched::Error(mut error) => {
                    error.message = format!("{}: {}", self.partitions[index].name, error.message);
                    self.note(&error);
                    // librdkafka skips a corrupt batch, so what follows must never be counted as progress.
                    self.partitions[index].gated |= error.severity == Severity::Fatal;
                    !self.partitions[index].gated
                }
            };
            if !goes_on {
                break;
            }
        }
        let partition = &mut self.partitions[index];
        if !partition.queue.may_have_records() {
            partition.fetch.backlog = None;
        }
    }

    fn accept(&mut self, index: usize, slice: RecordSlice) -> bool {
        if !self.records_follow_on(index, &slice) {
            return false;
        }
        let partition = &mut self.partitions[index];
        let bytes = slice.pinned_bytes();
        partition.fetch.record_bytes = bytes.div_ceil(slice.len());
        self.intake.bytes_taken = self.intake.bytes_taken.wrapping_add(bytes);
        partition.fetch.backlog = partition.fetch.backlog.take().and_then(|backlog| {
            let records = backlog.records.checked_sub(slice.len()).filter(|left| *left > 0)?;
            Some(Backlog { records, bytes_gone: backlog.bytes_gone.wrapping_add(bytes) })
        });
        partition.window.stage(slice);
        true
    }

    fn reach_end(&mut self, index: usize, offset: i64) -> bool {
        if !self.follows_on(index, offset) {
            return false;
        }
        let partition = &mut self.partitions[index];
        if offset > partition.window.next().offset {
            partition.window.reach_end(offset);
            partition.commit.clean = false;
        }
        true
    }

    /// Hands to the scheduler whatever the window lets go.
    fn release(&mut self, index: usize, now: Instant) {
        let Partition { window, assigned, fetch, commit, .. } = &mut self.partitions[index];
        let awaits_commit = self.context.settings.transactional && commit.stored.is_none();
        if !window.has_staged() || awaits_commit || fetch.due_at.is_some_and(|due| due > now) {
            return;
        }
        fetch.due_at = None;
        let clock = (assigned.hops > 0).then(SystemTime::now);
        while let Some(slice) = window.release(self.commits.metadata_limit(), |record| {
            let wait = clock.and_then(|clock| self.context.time_until_due(record, clock));
            fetch.due_at = wait.map(|wait| after(now, wait));
            wait.is_none()
        }) {
            if slice.unsettled_count() < slice.len() {
                assigned.mark_changed();
            }
            self.dispatcher.schedule(|scheduler, now| scheduler.push(assigned.id, slice, now));
        }
    }

    fn measure_backlog(&mut self, index: usize) -> Prefetched {
        let Partition { queue, fetch, window, .. } = &mut self.partitions[index];
        let (queued, bytes_gone) =
            (queue.load(), self.intake.bytes_taken.wrapping_add(self.intake.bytes_dropped));
        let backlog = fetch.backlog.get_or_insert(Backlog { records: queued.records, bytes_gone });
        Prefetched {
            index,
            bytes: queued.queued_bytes(),
            overtaken_by: bytes_gone.wrapping_sub(backlog.bytes_gone),
            unsettled: window.load().records,
        }
    }

    /// Pauses and resumes partitions. Returns whether any was resumed.
    fn keep_to_budget(&mut self, waiting: Vec<Prefetched>, running_low: &[usize]) -> bool {
        let to_pause = flow::partitions_to_pause(waiting, self.intake.prefetch_bytes);
        if !to_pause.is_empty() {
            tracing::debug!(
                listener = self.context.id,
                partitions = to_pause.len(),
                "the prefetch budget is spent"
            );
            self.consumer.pause(&self.names_of(&to_pause));
            for index in to_pause {
                let Partition { fetch, queue, .. } = &mut self.partitions[index];
                (fetch.paused, fetch.backlog) = (true, None);
                self.intake.bytes_dropped = self.intake.bytes_dropped.wrapping_add(queue.load().bytes);
                queue.discard();
            }
        }
        self.resume(running_low);
        !running_low.is_empty()
    }

    pub(super) fn resume(&mut self, indexes: &[usize]) {
        if !indexes.is_empty() {
            self.consumer.resume(&self.names_of(indexes));
        }
        for index in indexes {
            // The seek also wakes librdkafka's fetcher, which resuming does not.
            let fetch = &mut self.partitions[*index].fetch;
            (fetch.paused, fetch.must_seek) = (false, true);
        }
    }

    /// Returns whether a seek is still owed: librdkafka refuses one until fetching has started.
    fn seek_where_needed(&mut self) -> bool {
        let owed = |partition: &Partition| {
            partition.fetch.must_seek && !partition.fetch.paused && partition.takes_in()
        };
        let targets: Vec<_> =
            self.partitions.iter().filter(|p| owed(p)).map(|p| (p.name.clone(), p.window.next())).collect();
        if targets.is_empty() {
            return false;
        }
        for name in self.consumer.seek(&targets) {
            if let Some(index) = self.position_of(&name) {
                self.partitions[index].fetch.must_seek = false;
            }
        }
        self.partitions.iter().any(owed)
    }

    fn names_of(&self, indexes: &[usize]) -> Vec<TopicPartition> {
        indexes.iter().map(|index| self.partitions[*index].name.clone()).collect()
    }
}
