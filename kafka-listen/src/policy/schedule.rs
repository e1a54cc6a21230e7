//! Which records a listener's handler gets next, across all its partitions.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::lanes::{Lanes, Parts};
use super::record_slice::RecordSlice;
use super::retry::{self, Decision, Retries, RetryRules};
use super::work::{Fault, Handled, HandledAs, LaneId, LaneIds, PendingRecovery, Retry, Tries, Work};
use crate::config::Ordering;
use crate::record::RawRecord;

/// Identifies one assignment of one partition. Ids are never reused, so a late result cannot affect a later assignment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AssignmentId(pub(crate) u64);

#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub(crate) ordering: Ordering,
    /// For a batch handler: the most records in a call, and how long the oldest record waits for the batch to fill.
    pub(crate) batch: Option<(usize, Duration)>,
    pub(crate) retry: RetryRules,
}

/// Work that one worker has to itself until it calls [`Scheduler::finish`].
pub(crate) struct Job<F> {
    pub(crate) assigned: AssignmentId,
    parts: Parts<F>,
    /// The index of the only part that the worker still has after [`Scheduler::narrow`].
    kept: OnceLock<usize>,
}

impl<F> Job<F> {
    /// The records, in offset order: one batch, or a run to handle one by one. Some may be settled already.
    pub(crate) fn slices(&self) -> impl Iterator<Item = &RecordSlice> {
        self.runs().map(|(_, slice)| slice)
    }

    /// The [`slices`](Self::slices), each with its lane.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (LaneId, &RecordSlice)> {
        let parts = self.kept.get().map_or(&self.parts[..], |kept| &self.parts[*kept..=*kept]);
        parts.iter().map(|part| (part.lane, &part.slice))
    }

    pub(crate) fn is_narrowed(&self) -> bool {
        self.kept.get().is_some()
    }

    /// Whether the job has other parts, which a slow handler call would delay needlessly.
    pub(crate) fn can_narrow(&self) -> bool {
        self.parts.len() > 1 && !self.is_narrowed()
    }

    pub(crate) fn tries(&self) -> Tries {
        self.parts[0].tries
    }

    /// If this is set, the job recovers its one record and does not call the handler.
    pub(crate) fn recovery(&self) -> Option<&PendingRecovery<F>> {
        self.parts[0].recovery.as_ref()
    }
}

/// How a [`Job`] ended.
pub(crate) struct JobOutcome<F> {
    /// Records below this offset are settled, or wait for an acknowledgment or for sends. The others are redelivered.
    pub(crate) done_below: i64,
    pub(crate) fault: Option<Fault<F>>,
}

/// The latest failure of a record that is still unsettled.
struct FailedAttempts<F> {
    record: RecordSlice,
    attempts: u32,
    cause: Arc<F>,
}

pub(crate) struct Scheduler<F> {
    ordering: Ordering,
    batch: Option<(usize, Duration)>,
    retries: Retries,
    key_hasher: RandomState,
    partitions: BTreeMap<AssignmentId, ScheduledPartition<F>>,
    /// The partitions that may have a job, in round-robin order.
    turns: VecDeque<AssignmentId>,
    paused: bool,
    /// When to call [`tick`](Self::tick) next. It may be too early, but is never too late.
    next_due: Option<Instant>,
}

struct ScheduledPartition<F> {
    lanes: Lanes<F>,
    /// How many retry topics its records have passed through.
    hops: usize,
    has_turn: bool,
    /// Once set, no more jobs start, and failures no longer use up attempts.
    stopped: bool,
    jobs_out: usize,
    failures: BTreeMap<i64, FailedAttempts<F>>,
}

impl<F> Scheduler<F> {
    pub(crate) fn new(rules: Rules, seed: u64) -> Self {
        Self {
            ordering: rules.ordering,
            batch: rules.batch,
            retries: Retries::new(rules.retry, seed),
            key_hasher: RandomState::new(),
            partitions: BTreeMap::new(),
            turns: VecDeque::new(),
            paused: false,
            next_due: None,
        }
    }

    pub(crate) fn open(&mut self, id: AssignmentId, hops: usize) {
        let (lanes, failures) = (Lanes::new(), BTreeMap::new());
        self.partitions.insert(
            id,
            ScheduledPartition { lanes, hops, has_turn: false, stopped: false, jobs_out: 0, failures },
        );
    }

    /// Stops dispatching a partition permanently. Its running jobs may finish.
    pub(crate) fn stop(&mut self, id: AssignmentId) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.stopped = true;
        }
    }

    pub(crate) fn close(&mut self, id: AssignmentId) {
        self.partitions.remove(&id);
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub(crate) fn has_jobs_out(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| partition.jobs_out > 0)
    }

    /// Whether [`take`](Self::take) is worth calling.
    pub(crate) fn may_have_job(&self) -> bool {
        !self.paused && !self.turns.is_empty()
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.next_due
    }

    pub(crate) fn note_success(&mut self) {
        self.retries.note_success();
    }

    pub(crate) fn in_outage(&self) -> bool {
        self.retries.in_outage()
    }

    /// Queues newly released records.
    pub(crate) fn push(&mut self, id: AssignmentId, slice: RecordSlice, now: Instant) {
        let work = self.work_of(slice, Tries::default(), now);
        self.change(id, now, |partition, _| {
            work.into_iter().for_each(|work| partition.lanes.insert(work, now))
        });
    }

    /// Returns the next job. For a single-record handler, that is consecutive records of one lane. With a `reach` above
    /// 1 it is up to that many records of any lanes, which saves taking the lock for each lane. The worker must then
    /// call [`narrow`](Self::narrow) before it waits for a handler.
    pub(crate) fn take(&mut self, reach: usize, now: Instant) -> Option<Job<F>> {
        let reaches_out = reach > 1 && self.ordering != Ordering::Partition;
        while self.may_have_job() {
            let assigned = self.turns.pop_front()?;
            let batch = self.batch;
            let parts = self.change(assigned, now, |partition, _| {
                partition.has_turn = false;
                partition.job_ready_at(batch, now).filter(|at| *at <= now)?;
                partition.jobs_out += 1;
                Some(match batch {
                    Some((max, _)) => partition.lanes.take_batch(max, now),
                    None if reaches_out => partition.lanes.take_batch(reach, now),
                    None => partition.lanes.take_run(),
                })
            });
            if let Some(parts) = parts.flatten() {
                return Some(Job { assigned, parts, kept: OnceLock::new() });
            }
        }
        None
    }

    /// Shrinks a job to the part that holds `offset`. Earlier parts are done, and later parts go back to their lanes.
    pub(crate) fn narrow(&mut self, job: &Job<F>, offset: i64, now: Instant) {
        let kept = *job
            .kept
            .get_or_init(|| job.parts.partition_point(|part| part.slice.first_offset() <= offset) - 1);
        self.change(job.assigned, now, |partition, _| {
            for later in job.parts[kept + 1..].iter().rev() {
                partition.lanes.insert(Work { slice: later.slice.clone(), recovery: None, ..*later }, now);
            }
            let others = job.parts.iter().filter(|part| part.lane != job.parts[kept].lane);
            others.for_each(|part| partition.lanes.free(part.lane, now));
        });
    }

    pub(crate) fn finish(&mut self, mut job: Job<F>, outcome: JobOutcome<F>, now: Instant) {
        if let Some(kept) = job.kept.take() {
            job.parts = [job.parts.swap_remove(kept)].into();
        }
        self.change(job.assigned, now, |partition, retries| {
            partition.jobs_out -= 1;
            let lanes: LaneIds = job.parts.iter().map(|part| part.lane).collect();
            let mut left = job.parts;
            left.retain(|part| {
                part.slice.drop_front(part.slice.count_below(outcome.done_below));
                part.slice.drop_settled_front();
                !part.slice.is_empty()
            });
            if let Some(fault) = outcome.fault {
                left = partition.after_fault(left, fault, retries, now);
            }
            left.into_iter().rev().for_each(|work| partition.lanes.insert(work, now));
            lanes.into_iter().for_each(|lane| partition.lanes.free(lane, now));
        });
    }

    /// Fails a call whose handler had returned and kept its acknowledgment. Later records of its lanes may have run.
    pub(crate) fn fail_late(
        &mut self,
        id: AssignmentId,
        slices: &[RecordSlice],
        tries: Tries,
        fault: Fault<F>,
        now: Instant,
    ) {
        let left = slices.iter().flat_map(|slice| self.work_of(slice.clone(), tries, now)).collect();
        self.change(id, now, |partition, retries| {
            for work in partition.after_fault(left, fault, retries, now) {
                partition.lanes.insert_when_due(work, now);
            }
        });
    }

    /// Takes back the records of calls that a failed send has rewound. They go ahead of the rest of their lanes, so
    /// running jobs must give back what they have not started.
    pub(crate) fn rewind(
        &mut self,
        id: AssignmentId,
        calls: Vec<(Handled<F>, Option<Fault<F>>)>,
        now: Instant,
    ) {
        let parts_of = |Handled { records, tries, kind, .. }| {
            let mut parts: Parts<F> =
                records.into_iter().flat_map(|slice| self.work_of(slice, tries, now)).collect();
            if let (Some(first), HandledAs::Recovery(recovery)) = (parts.first_mut(), kind) {
                first.recovery = Some(recovery);
            }
            parts
        };
        let calls: Vec<_> = calls.into_iter().map(|(handled, fault)| (parts_of(handled), fault)).collect();
        self.change(id, now, |partition, retries| {
            let mut works = Vec::new();
            for (parts, fault) in calls {
                works.extend(match fault {
                    Some(fault) => partition.after_fault(parts, fault, retries, now),
                    None => parts,
                });
            }
            works.sort_unstable_by_key(|work| work.slice.first_offset());
            works.dedup_by(|next, work| work.absorb(next));
            partition.lanes.put_back(works, now);
        });
    }

    /// Wakes the lane of a record that the user has skipped, so that the lane does not wait for the record's back-off.
    pub(crate) fn skip(&mut self, id: AssignmentId, record: RawRecord<'_>, now: Instant) {
        let lane = self.lane_of(record);
        self.change(id, now, |partition, _| partition.lanes.wake(lane, now));
    }

    /// Wakes the lanes and batches whose delay has passed.
    pub(crate) fn tick(&mut self, now: Instant) {
        if self.next_due.take_if(|due| *due <= now).is_some() {
            for id in self.partitions.keys().copied().collect::<Vec<_>>() {
                self.change(id, now, |partition, _| partition.lanes.tick(now));
            }
        }
    }

    /// The failed attempts of an unsettled record, and why the last one failed.
    pub(crate) fn failures_at(&self, id: AssignmentId, offset: i64) -> Option<(u32, Arc<F>)> {
        let failed =
            self.partitions.get(&id)?.failures.get(&offset).filter(|failed| !failed.record.is_settled(0))?;
        Some((failed.attempts, Arc::clone(&failed.cause)))
    }

    /// Drops the failures of a partition's settled records, and frees its unused lane capacity.
    pub(crate) fn tidy(&mut self, id: AssignmentId) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.failures.retain(|_, failed| !failed.record.is_settled(0));
            partition.lanes.trim();
        }
    }

    /// Applies `change` to a partition, then gives it a turn or a wake-up time if it needs one.
    fn change<R>(
        &mut self,
        id: AssignmentId,
        now: Instant,
        change: impl FnOnce(&mut ScheduledPartition<F>, &mut Retries) -> R,
    ) -> Option<R> {
        let partition = self.partitions.get_mut(&id)?;
        let result = change(partition, &mut self.retries);
        let ready_at = partition.job_ready_at(self.batch, now);
        if !partition.has_turn && ready_at.is_some_and(|at| at <= now) {
            partition.has_turn = true;
            self.turns.push_back(id);
        }
        let wake_ups = [self.next_due, partition.lanes.next_due(), ready_at.filter(|at| *at > now)];
        self.next_due = wake_ups.into_iter().flatten().min();
        Some(result)
    }

    fn work_of(&self, mut slice: RecordSlice, tries: Tries, now: Instant) -> Parts<F> {
        slice.drop_settled_front();
        if self.ordering == Ordering::Partition {
            return (!slice.is_empty()).then(|| Work::new(slice, 0, now, tries)).into_iter().collect();
        }
        let mut parts = Parts::<F>::new();
        for index in slice.unsettled() {
            let (record, lane) = (slice.one(index), self.lane_of(slice.get(index)));
            if !parts.last_mut().is_some_and(|last| last.lane == lane && last.slice.absorb(&record)) {
                parts.push(Work::new(record, lane, now, tries));
            }
        }
        parts
    }

    /// Two keys with the same hash share a lane, which costs concurrency but keeps their order.
    fn lane_of(&self, record: RawRecord<'_>) -> LaneId {
        match self.ordering {
            Ordering::Partition => 0,
            Ordering::Key => self.key_hasher.hash_one(record.key()),
            Ordering::None => record.offset().cast_unsigned(),
        }
    }
}

impl<F> ScheduledPartition<F> {
    /// When the next job can start, if there is work for one: a batch may wait to fill.
    fn job_ready_at(&self, batch: Option<(usize, Duration)>, now: Instant) -> Option<Instant> {
        if self.stopped || !self.lanes.has_ready() {
            return None;
        }
        // Reading the first record usually misses the CPU cache, so it is done only for a batch that is not full.
        let Some((_, wait)) = batch.filter(|(max, _)| self.lanes.queued() < *max) else { return Some(now) };
        let first = self.lanes.first_ready()?;
        Some(if first.tries == Tries::default() { retry::after(first.arrived, wait) } else { now })
    }

    /// Updates the attempt counts, delays and batch limits of the records of a failed call.
    fn after_fault(
        &mut self,
        mut left: Parts<F>,
        fault: Fault<F>,
        retries: &mut Retries,
        now: Instant,
    ) -> Parts<F> {
        if self.stopped {
            return left;
        }
        let Some(culprit) = fault.culprit else {
            // The batch is halved until the bad record is alone in it, so the good records lose no attempt.
            let half = left.iter().map(|work| work.slice.unsettled_count()).sum::<usize>().div_ceil(2);
            for work in &mut left {
                work.tries.calls = work.tries.calls.saturating_add(1);
                work.batch_limit = work.batch_limit.min(half.max(1));
                if let Retry::After(delay) = fault.retry {
                    work.not_before = Some(retries.after_nack(delay, now));
                }
            }
            return left;
        };
        let mut marked = Parts::new();
        for mut work in left {
            if work.slice.find(culprit).is_some_and(|record| !record.is_settled(0)) {
                let before = work.slice.count_below(culprit);
                if before > 0 {
                    marked.push(work.split_front(before));
                }
                let mut failed = work.split_front(1);
                self.charge(&mut failed, &fault, retries, now);
                marked.push(failed);
            }
            if !work.slice.is_empty() {
                marked.push(work);
            }
        }
        marked
    }

    /// Counts a failure against the one record of `work`.
    fn charge(&mut self, work: &mut Work<F>, fault: &Fault<F>, retries: &mut Retries, now: Instant) {
        work.batch_limit = 1;
        work.tries.failures = work.tries.failures.saturating_add(1);
        if work.recovery.is_some() {
            // The record stays unsettled for as long as its recovery fails.
            work.not_before = Some(retries.backoff(work.tries.failures, now));
        } else {
            work.tries.calls = work.tries.calls.saturating_add(1);
            match retries.decide(fault.retry, work.tries.failures, self.hops, now) {
                Decision::TryAgainAt(due) => work.not_before = Some(due),
                Decision::Then(route) => {
                    work.recovery = Some(PendingRecovery { route, cause: Arc::clone(&fault.cause) });
                    work.tries.failures = 0;
                }
            }
        }
        let failed = FailedAttempts {
            record: work.slice.clone(),
            attempts: work.tries.calls,
            cause: Arc::clone(&fault.cause),
        };
        self.failures.insert(work.slice.first_offset(), failed);
    }
}
