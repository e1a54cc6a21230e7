//! Drives a scheduler and its unconfirmed calls through random calls, sends that resolve in any order, failures and
//! rewinds, and checks what is settled against a plain history of the sends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::Index;

use super::record_slice::{RecordSlice, RecordSlices};
use super::retry::RetryRules;
use super::schedule::{AssignmentId, Job, JobOutcome, Rules, Scheduler};
use super::unconfirmed::{CallId, NotConfirmed, Unconfirmed};
use super::work::{Fault, Handled, HandledAs, LaneIds, Retry};
use crate::config::Ordering;
use crate::record::{ChunkBuilder, TimestampType};

const ID: AssignmentId = AssignmentId(0);

#[derive(Debug, Clone)]
enum Step {
    Take(usize),
    /// A worker begins its next call with this many sends, or tries to end the call that it is in.
    Work {
        which: Index,
        sends: usize,
        fails: bool,
    },
    Resolve {
        which: Index,
        fails: bool,
    },
    Rewind,
    Trim,
    Wait(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (index, rarely) = (any::<Index>, prop::bool::weighted);
    let step = prop_oneof![
        8 => prop_oneof![Just(1), 2..9_usize].prop_map(Step::Take),
        40 => (index(), 0..3_usize, rarely(0.05)).prop_map(|(which, sends, fails)| Step::Work { which, sends, fails }),
        12 => (index(), rarely(0.15)).prop_map(|(which, fails)| Step::Resolve { which, fails }),
        4 => Just(Step::Rewind),
        1 => Just(Step::Trim),
        3 => (0..40_u64).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..400)
}

struct Worker {
    job: Job<()>,
    /// How many of the job's records it has finished with.
    done: usize,
    is_interrupted: bool,
    call: Option<RunningCall>,
}

struct RunningCall {
    id: CallId,
    /// Its index in the history.
    number: usize,
    records: RecordSlices,
    lanes: LaneIds,
    fails: bool,
}

#[derive(Default)]
struct PastCall {
    unresolved: usize,
    has_failed: bool,
}

struct World {
    keys: Vec<u8>,
    rules: Rules,
    records: RecordSlice,
    now: Instant,
    scheduler: Scheduler<()>,
    unconfirmed: Unconfirmed<()>,
    workers: Vec<Worker>,
    history: Vec<PastCall>,
    /// The calls that each record has been in, by offset.
    calls_of: BTreeMap<usize, Vec<usize>>,
    in_flight: Vec<(CallId, usize)>,
    needs_rewind: bool,
}

impl World {
    fn new(keys: Vec<u8>, ordering: Ordering, batch: Option<usize>) -> Self {
        let (backoff, now) = (Duration::from_millis(10), Instant::now());
        let retry = RetryRules {
            attempts: 1,
            backoff,
            max_backoff: backoff,
            longest_nack: backoff,
            retry_topics: 0,
            forever: true,
        };
        let rules = Rules { ordering, batch: batch.map(|max| (max, Duration::ZERO)), retry };
        let mut chunk = ChunkBuilder::with_capacity("topic".into(), 0, keys.len(), keys.len());
        for (offset, key) in (0..).zip(&keys) {
            chunk.push(offset, 0, TimestampType::CreateTime, 0, Some(&[*key]), None, std::iter::empty());
        }
        let (records, mut scheduler) = (RecordSlice::new(chunk.finish()), Scheduler::new(rules.clone(), 7));
        scheduler.open(ID, 0);
        scheduler.push(ID, records.clone(), now);
        let (unconfirmed, workers, history, calls_of, in_flight) = Default::default();
        let needs_rewind = false;
        Self {
            keys,
            rules,
            records,
            now,
            scheduler,
            unconfirmed,
            workers,
            history,
            calls_of,
            in_flight,
            needs_rewind,
        }
    }

    /// Returns an outcome if the job has ended.
    fn begin_call(&mut self, worker: &mut Worker, sends: usize, fails: bool) -> Option<JobOutcome<()>> {
        let runs = worker.job.runs();
        let all = runs.flat_map(|(lane, run)| (0..run.len()).map(move |index| (lane, run.one(index))));
        let (lanes, records): (LaneIds, RecordSlices) =
            all.skip(worker.done).take(self.rules.batch.map_or(1, |(max, _)| max)).unzip();
        if records.is_empty() || worker.is_interrupted {
            let done_below = records.first().map_or(i64::MAX, RecordSlice::first_offset);
            return Some(JobOutcome { done_below, fault: None });
        }
        let (id, number) =
            (self.unconfirmed.follow(&lanes).unwrap_or_else(|| self.unconfirmed.open()), self.history.len());
        for record in &records {
            let (offset, history) = (record.first_offset() as usize, &self.history);
            assert!(!record.is_settled(0), "{offset} is repeated");
            let calls = self.calls_of.entry(offset).or_default();
            let own_failures = calls.iter().filter(|call| history[**call].has_failed).count();
            let lost = self.scheduler.failures_at(ID, offset as i64).map_or(0, |_| 1);
            assert!(lost <= own_failures, "{offset} has lost an attempt for another's failure");
            assert!(self.rules.batch.is_some() || worker.job.tries().failures as usize <= own_failures);
            calls.push(number);
        }
        self.history.push(PastCall { unresolved: sends, has_failed: fails });
        for _ in 0..sends {
            self.unconfirmed.begin_send(id);
            self.in_flight.push((id, number));
        }
        worker.call = Some(RunningCall { id, number, records, lanes, fails });
        None
    }

    /// Returns an outcome if the job has ended. The worker stays in its call if that has to wait.
    fn end_call(&mut self, worker: &mut Worker, call: RunningCall) -> Option<JobOutcome<()>> {
        let (id, done_below, was_alone) = (call.id, call.records[0].first_offset(), call.records.len() == 1);
        let is_at_fault = if call.fails {
            self.unconfirmed.is_open(id)
        } else if (worker.job.tries().calls == 0 && self.unconfirmed.may_run_ahead(id))
            || self.unconfirmed.is_confirmed(id)
        {
            worker.done += call.records.len();
            let (records, tries) = (call.records, worker.job.tries());
            let handled = Handled { records, was_alone, tries, kind: HandledAs::Success };
            assert!(self.unconfirmed.queue(id, &call.lanes, handled, true));
            self.unconfirmed.release(id);
            return None;
        } else if let Poll::Ready(result) = self.unconfirmed.poll_confirmed(id, Waker::noop()) {
            matches!(result.expect_err("a confirmed call goes on"), NotConfirmed::Failed(_))
        } else {
            worker.call = Some(call);
            return None;
        };
        self.unconfirmed.release(id);
        assert!(!is_at_fault || self.history[call.number].has_failed);
        let fault = Fault {
            cause: Arc::new(()),
            culprit: was_alone.then_some(done_below),
            retry: Retry::WithBackoff,
        };
        Some(JobOutcome { done_below, fault: is_at_fault.then_some(fault) })
    }

    fn work(&mut self, which: usize, sends: usize, fails: bool) {
        let mut worker = self.workers.swap_remove(which);
        let outcome = match worker.call.take() {
            Some(call) => self.end_call(&mut worker, call),
            None => self.begin_call(&mut worker, sends, fails),
        };
        match outcome {
            Some(outcome) => self.scheduler.finish(worker.job, outcome, self.now),
            None => self.workers.push(worker),
        }
    }

    fn resolve(&mut self, which: usize, fails: bool) {
        let (id, number) = self.in_flight.swap_remove(which);
        self.history[number].unresolved -= 1;
        self.history[number].has_failed |= fails;
        self.unconfirmed.end_send(id, fails.then(Arc::default));
    }

    fn step(&mut self, step: &Step) {
        match *step {
            Step::Take(reach) => {
                let worker = |job| Worker { job, done: 0, is_interrupted: false, call: None };
                self.workers.extend(self.scheduler.take(reach, self.now).map(worker));
            }
            Step::Work { which, sends, fails } if !self.workers.is_empty() => {
                self.work(which.index(self.workers.len()), sends, fails);
            }
            Step::Resolve { which, fails } if !self.in_flight.is_empty() => {
                self.resolve(which.index(self.in_flight.len()), fails);
            }
            Step::Rewind if std::mem::take(&mut self.needs_rewind) => {
                self.workers.iter_mut().for_each(|worker| worker.is_interrupted = true);
                self.scheduler.rewind(ID, self.unconfirmed.rewind(), self.now);
            }
            Step::Work { .. } | Step::Resolve { .. } | Step::Rewind => {}
            Step::Trim => self.unconfirmed.trim(),
            Step::Wait(millis) => {
                self.now += Duration::from_millis(millis);
                self.scheduler.tick(self.now);
            }
        }
        self.needs_rewind |= self.unconfirmed.take_progress().needs_rewind;
        self.check();
    }

    /// A settled record's last call is confirmed, and came no sooner than that of each earlier record of its lane.
    fn check(&self) {
        let mut previous_in_lane = BTreeMap::new();
        for (offset, key) in self.keys.iter().enumerate() {
            let lane = match self.rules.ordering {
                Ordering::Partition => 0,
                Ordering::Key => usize::from(*key),
                Ordering::None => offset,
            };
            let previous = previous_in_lane.insert(lane, offset);
            if self.records.is_settled(offset) {
                let last_call = |offset| *self.calls_of[&offset].last().unwrap();
                let call = &self.history[last_call(offset)];
                assert!(call.unresolved == 0 && !call.has_failed, "{offset} is settled without its sends");
                if let Some(previous) = previous {
                    assert!(self.records.is_settled(previous), "{offset} is settled before {previous}");
                    assert!(last_call(previous) <= last_call(offset), "{previous} has the last output");
                }
            }
        }
        let has_queued_records = self.records.iter().any(|it| self.unconfirmed.find(it.offset()).is_some());
        assert!(!has_queued_records || !self.unconfirmed.is_empty(), "a drain would not wait");
    }

    /// With no more faults, everything gets done.
    fn converge(&mut self) {
        for _ in 0..4 * self.keys.len() + 8 {
            while !self.in_flight.is_empty() {
                self.resolve(0, false);
            }
            self.needs_rewind |= self.unconfirmed.take_progress().needs_rewind;
            [Step::Rewind, Step::Wait(100), Step::Take(1)].iter().for_each(|step| self.step(step));
            (0..self.workers.len()).rev().for_each(|which| self.work(which, 1, false));
        }
        assert_eq!((self.records.unsettled_count(), self.unconfirmed.is_empty()), (0, true));
    }
}

proptest! {
    #[test]
    fn records_are_settled_in_order_and_only_with_their_sends_whatever_fails(
        keys in prop::collection::vec(0..4_u8, 1..40),
        ordering in prop::sample::select(vec![Ordering::Partition, Ordering::Key, Ordering::Key, Ordering::None]),
        batch in prop::option::of(1..5_usize),
        steps in steps(),
    ) {
        let mut world = World::new(keys, ordering, batch);
        steps.iter().for_each(|step| world.step(step));
        world.converge();
    }
}
