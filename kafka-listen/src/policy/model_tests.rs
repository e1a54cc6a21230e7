//! Drives a window and a scheduler through random fetches, failures, late acknowledgments, seeks, revocations and
//! crashes, beside a plain model of what has really been done, and checks the listener's promises at each step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::Index;

use super::commit_metadata::PREFIX_BYTES;
use super::done_map::DoneMap;
use super::record_slice::RecordSlice;
use super::retry::RetryRules;
use super::schedule::{AssignmentId, Job, JobOutcome, Rules, Scheduler};
use super::window::{Position, Window};
use super::work::{Fault, Retry, Tries};
use crate::config::Ordering;
use crate::record::{ChunkBuilder, TimestampType};

const ATTEMPTS: u32 = 3;
/// Small, so that the window often has to stop releasing.
const METADATA_LIMIT: usize = 108;

#[derive(Debug, Clone)]
enum Step {
    Fetch(usize),
    Start(usize),
    /// A call has to wait, so its worker gives the other lanes back.
    Narrow(Index, Index),
    Finish(Index, Ending),
    LateAck(Index),
    LateDrop(Index),
    Wait(u64),
    Commit,
    Skip(Index),
    Seek(Index),
    Revoke,
    Crash,
}

#[derive(Debug, Clone)]
enum Ending {
    Succeed,
    /// Returns, and keeps its acknowledgment.
    Defer,
    /// Gets this far, and gives the rest back.
    Yield(Index),
    Fail(Index, Retry),
    FailUnnamed,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let index = any::<Index>;
    let retry = prop_oneof![4 => Just(Retry::WithBackoff), 1 => Just(Retry::Never), 1 => Just(Retry::After(Duration::from_millis(30)))];
    let ending = prop_oneof![
        4 => Just(Ending::Succeed),
        2 => Just(Ending::Defer),
        1 => index().prop_map(Ending::Yield),
        4 => (index(), retry).prop_map(|(index, retry)| Ending::Fail(index, retry)),
        2 => Just(Ending::FailUnnamed),
    ];
    let step = prop_oneof![
        10 => (1..20_usize).prop_map(Step::Fetch),
        40 => prop_oneof![Just(1), 2..9_usize].prop_map(Step::Start),
        10 => (index(), index()).prop_map(|(which, at)| Step::Narrow(which, at)),
        40 => (index(), ending).prop_map(|(index, ending)| Step::Finish(index, ending)),
        4 => index().prop_map(Step::LateAck),
        4 => index().prop_map(Step::LateDrop),
        10 => (0..80_u64).prop_map(Step::Wait),
        8 => Just(Step::Commit),
        2 => index().prop_map(Step::Skip),
        1 => index().prop_map(Step::Seek),
        2 => Just(Step::Revoke),
        1 => Just(Step::Crash),
    ];
    prop::collection::vec(step, 0..250)
}

/// Keys by offset. Offsets have holes, as on a compacted topic.
fn logs() -> impl Strategy<Value = BTreeMap<i64, Option<u8>>> {
    let record = (prop_oneof![8 => Just(1_i64), 1 => 2..200_i64], prop::option::weighted(0.9, 0..5_u8));
    prop::collection::vec(record, 1..90).prop_map(|records| {
        let mut offset = 0;
        let mut place = |step| {
            offset += step;
            offset
        };
        records.into_iter().map(|(step, key)| (place(step), key)).collect()
    })
}

struct Running {
    job: Job<()>,
    records: Vec<RecordSlice>,
}

struct Deferred {
    assigned: AssignmentId,
    records: Vec<RecordSlice>,
    tries: Tries,
}

struct World {
    log: BTreeMap<i64, Option<u8>>,
    rules: Rules,
    now: Instant,
    scheduler: Scheduler<()>,
    window: Window,
    assigned: AssignmentId,
    /// The broker's copy of the commit.
    stored: (i64, String),
    /// Jobs and acknowledgments outlive their assignment, as they do after a missed deadline.
    running: Vec<Running>,
    deferred: Vec<Deferred>,
    /// What this assignment knows to be done.
    done: BTreeSet<i64>,
    /// Records that have given up their place in the order by deferring their acknowledgment.
    out_of_order: BTreeSet<i64>,
    /// Each record's own failures; a permanent one counts for all.
    blame: BTreeMap<i64, u32>,
}

impl World {
    fn new(log: BTreeMap<i64, Option<u8>>, ordering: Ordering, batch: Option<(usize, Duration)>) -> Self {
        let (backoff, max_backoff) = (Duration::from_millis(10), Duration::from_millis(100));
        let retry = RetryRules {
            attempts: ATTEMPTS,
            backoff,
            max_backoff,
            longest_nack: Duration::MAX,
            retry_topics: 0,
            forever: false,
        };
        let rules = Rules { ordering, batch, retry };
        let mut world = Self {
            log,
            scheduler: Scheduler::new(rules.clone(), 7),
            rules,
            now: Instant::now(),
            window: Window::new(Position::without_epoch(0), None, true),
            assigned: AssignmentId(0),
            stored: (0, String::new()),
            running: Vec::new(),
            deferred: Vec::new(),
            done: BTreeSet::new(),
            out_of_order: BTreeSet::new(),
            blame: BTreeMap::new(),
        };
        world.reopen();
        world
    }

    fn stored_as_done(&self) -> BTreeSet<i64> {
        let map = DoneMap::decode(&self.stored.1, self.stored.0);
        let is_done =
            |offset: &i64| *offset < self.stored.0 || map.as_ref().is_some_and(|map| map.is_done(*offset));
        self.log.keys().copied().filter(is_done).collect()
    }

    fn reopen(&mut self) {
        self.scheduler.close(self.assigned);
        self.assigned.0 += 1;
        self.scheduler.open(self.assigned, 0);
        let inherited = DoneMap::decode(&self.stored.1, self.stored.0);
        self.window = Window::new(Position::without_epoch(self.stored.0), inherited, true);
        self.done = self.stored_as_done();
        self.out_of_order.clear();
        self.blame.clear();
    }

    fn fetch(&mut self, count: usize) {
        let mut chunk = ChunkBuilder::with_capacity("topic".into(), 0, count, count);
        let mut fetched = 0;
        for (offset, key) in self.log.range(self.window.next().offset..).take(count) {
            let key = key.as_ref().map(std::slice::from_ref);
            chunk.push(*offset, 0, TimestampType::CreateTime, 0, key, None, std::iter::empty());
            fetched += 1;
        }
        if fetched > 0 {
            self.window.stage(RecordSlice::new(chunk.finish()));
        }
        self.window.sweep();
        while let Some(slice) = self.window.release(METADATA_LIMIT, |_| true) {
            self.scheduler.push(self.assigned, slice, self.now);
        }
    }

    fn share_a_lane(&self, a: i64, b: i64) -> bool {
        match self.rules.ordering {
            Ordering::Partition => true,
            Ordering::Key => self.log[&a] == self.log[&b],
            Ordering::None => a == b,
        }
    }

    fn start(&mut self, reach: usize) -> bool {
        let Some(job) = self.scheduler.take(reach, self.now) else { return false };
        let records: Vec<RecordSlice> =
            job.slices().flat_map(|slice| slice.unsettled().map(|index| slice.one(index))).collect();
        let offsets: Vec<i64> = records.iter().map(RecordSlice::first_offset).collect();
        assert_eq!(job.assigned, self.assigned);
        assert!(offsets.is_sorted());
        assert!(self.rules.batch.is_none_or(|(max, _)| offsets.len() <= max));
        for offset in offsets.iter().copied() {
            assert!(!self.done.contains(&offset), "{offset} is repeated");
            let others = self.running.iter().filter(|other| other.job.assigned == self.assigned);
            let mut busy = others.flat_map(|other| &other.records).map(RecordSlice::first_offset);
            assert!(
                !busy.any(|other| self.share_a_lane(other, offset)),
                "the lane of {offset} is in two calls"
            );
            if !self.out_of_order.contains(&offset) {
                for earlier in self.log.range(..offset).map(|(earlier, _)| *earlier) {
                    let passed = self.done.contains(&earlier) || self.out_of_order.contains(&earlier);
                    let in_order =
                        passed || offsets.contains(&earlier) || !self.share_a_lane(earlier, offset);
                    assert!(in_order, "{offset} overtakes {earlier}");
                }
            }
            if job.recovery().is_some() {
                assert!(self.blame.get(&offset) >= Some(&ATTEMPTS), "{offset} is given up on too soon");
            } else {
                let tried = job.tries().failures;
                assert!(tried < ATTEMPTS || self.blame.len() >= 10, "{offset} gets too many attempts");
            }
        }
        self.running.push(Running { job, records });
        true
    }

    fn settle(&mut self, assigned: AssignmentId, records: &[RecordSlice]) {
        for record in records {
            record.settle(0);
            if assigned == self.assigned {
                self.done.insert(record.first_offset());
            }
        }
    }

    fn fault(&mut self, assigned: AssignmentId, culprit: Option<&RecordSlice>, retry: Retry) -> Fault<()> {
        let culprit = culprit.map(RecordSlice::first_offset);
        if let Some(offset) = culprit.filter(|_| assigned == self.assigned) {
            *self.blame.entry(offset).or_default() += if retry == Retry::Never { ATTEMPTS } else { 1 };
        }
        Fault { cause: Arc::new(()), culprit, retry }
    }

    fn narrow(&mut self, which: usize, at: &Index) {
        let Running { job, mut records } = self.running.swap_remove(which);
        if self.rules.batch.is_none() && job.can_narrow() && !records.is_empty() {
            let done: Vec<RecordSlice> = records.drain(..at.index(records.len())).collect();
            self.settle(job.assigned, &done);
            self.scheduler.narrow(&job, records[0].first_offset(), self.now);
            records.retain(|record| job.slices().any(|kept| kept.find(record.first_offset()).is_some()));
        }
        self.running.push(Running { job, records });
    }

    fn finish(&mut self, which: usize, ending: &Ending) {
        let Running { job, records } = self.running.swap_remove(which);
        let (assigned, is_batch) = (job.assigned, self.rules.batch.is_some());
        let (done_below, fault) = match ending {
            _ if records.is_empty() => (i64::MAX, None),
            Ending::Defer if job.recovery().is_none() => {
                if assigned == self.assigned {
                    self.out_of_order.extend(records.iter().map(RecordSlice::first_offset));
                }
                let calls = records.chunks(if is_batch { usize::MAX } else { 1 });
                self.deferred.extend(calls.map(|call| Deferred {
                    assigned,
                    records: call.to_vec(),
                    tries: job.tries(),
                }));
                (i64::MAX, None)
            }
            Ending::Succeed | Ending::Defer => {
                self.settle(assigned, &records);
                self.scheduler.note_success();
                (i64::MAX, None)
            }
            Ending::Yield(at) | Ending::Fail(at, _) => {
                let at = at.index(records.len());
                self.settle(assigned, &records[..at]);
                let fault = match ending {
                    Ending::Fail(_, retry) => Some(self.fault(assigned, Some(&records[at]), *retry)),
                    _ => None,
                };
                (records[at].first_offset(), fault)
            }
            Ending::FailUnnamed => {
                let culprit = (!is_batch || records.len() == 1).then(|| &records[0]);
                (0, Some(self.fault(assigned, culprit, Retry::WithBackoff)))
            }
        };
        self.scheduler.finish(job, JobOutcome { done_below, fault }, self.now);
    }

    /// Commits, and checks that the broker then knows exactly what is done.
    fn commit(&mut self) {
        let checkpoint = self.window.checkpoint(METADATA_LIMIT);
        assert!(PREFIX_BYTES + checkpoint.done_map.len() <= METADATA_LIMIT);
        self.stored = (checkpoint.position.offset, checkpoint.done_map);
        assert_eq!(self.stored_as_done(), self.done, "the commit {:?} is wrong", self.stored);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.scheduler.tick(self.now);
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Fetch(count) => self.fetch(*count),
            Step::Start(reach) => drop(self.start(*reach)),
            Step::Narrow(which, at) if !self.running.is_empty() => {
                self.narrow(which.index(self.running.len()), at)
            }
            Step::Finish(which, ending) if !self.running.is_empty() => {
                self.finish(which.index(self.running.len()), ending);
            }
            Step::LateAck(which) | Step::LateDrop(which) if !self.deferred.is_empty() => {
                let Deferred { assigned, records, tries } =
                    self.deferred.swap_remove(which.index(self.deferred.len()));
                if let Step::LateAck(_) = step {
                    self.settle(assigned, &records);
                } else {
                    let fault =
                        self.fault(assigned, (records.len() == 1).then(|| &records[0]), Retry::WithBackoff);
                    self.scheduler.fail_late(assigned, &records, tries, fault, self.now);
                }
            }
            Step::Narrow(..) | Step::Finish(..) | Step::LateAck(_) | Step::LateDrop(_) => {}
            Step::Wait(millis) => self.wait(Duration::from_millis(*millis)),
            Step::Commit => self.commit(),
            Step::Skip(which) => {
                if let Some(record) = self.window.find(self.pick_offset(which)) {
                    self.settle(self.assigned, std::slice::from_ref(&record));
                    self.scheduler.skip(self.assigned, record.get(0), self.now);
                }
            }
            // An operator's tool may well leave the old metadata in place.
            Step::Seek(to) => {
                self.stored.0 = self.pick_offset(to);
                self.reopen();
            }
            Step::Revoke => {
                self.scheduler.stop(self.assigned);
                assert!(self.scheduler.take(1, self.now).is_none());
                while !self.running.is_empty() {
                    self.finish(0, &Ending::Succeed);
                }
                assert!(!self.scheduler.has_jobs_out(self.assigned));
                self.commit();
                self.reopen();
            }
            Step::Crash => self.reopen(),
        }
    }

    fn pick_offset(&self, which: &Index) -> i64 {
        *which.get(&self.log.keys().copied().collect::<Vec<_>>())
    }

    /// With no more faults, everything gets done.
    fn converge(&mut self) {
        for Deferred { assigned, records, .. } in std::mem::take(&mut self.deferred) {
            self.settle(assigned, &records);
        }
        for _ in 0..=self.log.len() {
            self.fetch(50);
            if let Some(due) = self.scheduler.next_due() {
                self.wait(due.saturating_duration_since(self.now) + Duration::from_secs(1));
            }
            while self.start(1) || !self.running.is_empty() {
                self.finish(0, &Ending::Succeed);
            }
        }
        self.commit();
        assert_eq!(self.stored, (self.log.last_key_value().unwrap().0 + 1, String::new()));
        assert_eq!(self.window.load(), Default::default());
    }
}

proptest! {
    #[test]
    fn the_promises_hold_whatever_happens(
        log in logs(),
        ordering in prop::sample::select(vec![Ordering::Partition, Ordering::Key, Ordering::None]),
        batch in prop::option::of((1..12_usize, (0..3_u64).prop_map(|n| Duration::from_millis(20 * n)))),
        steps in steps(),
    ) {
        let mut world = World::new(log, ordering, batch);
        steps.iter().for_each(|step| world.step(step));
        world.converge();
    }
}

#[test]
fn a_map_from_before_a_truncation_skips_nothing() {
    let inherited = DoneMap { end: 4, epoch: 1, unsettled: vec![0] };
    let mut window = Window::new(Position::without_epoch(0), Some(inherited), true);
    let mut chunk = ChunkBuilder::with_capacity("topic".into(), 0, 4, 0);
    for (offset, epoch) in [(0, 1), (1, 1), (2, 2), (3, 2)] {
        chunk.push(offset, 0, TimestampType::CreateTime, epoch, None, None, std::iter::empty());
    }
    window.stage(RecordSlice::new(chunk.finish()));

    let released = window.release(METADATA_LIMIT, |_| true).unwrap();
    assert_eq!(released.unsettled().collect::<Vec<_>>(), [0, 2, 3]);
}
