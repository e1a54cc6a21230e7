//! Judges the journal of a run. It knows the listener's promises, and nothing of how they are kept.
//!
//! - **Nothing is lost.** No commit passes a record that is not done, and every poison record is dead-lettered.
//! - **Order holds.** In a lane, calls do not overlap, and a record starts only after the one before it has ended
//!   well. A record whose acknowledgment was deferred gives up its place, for its own retries.
//! - **Repeats have a cause.** A record that is done comes again only if another tenure has it, the earlier of the two
//!   ended in a crash or a failed commit, and the broker had not confirmed the record by then.

pub mod history;
mod tenures;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::tenures::{Mishap, Tenure, tenures};
use crate::journal::{Event, Kind};
use crate::{Order, is_poison, key_at};

/// A broken promise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Breach {
    NeverHandled,
    CommitPassedOpenRecord,
    NotDeadLettered,
    WronglyDeadLettered,
    DeadLetteredAgain,
    NotAssigned,
    WorkAfterHandover,
    CallsOverlap,
    OutOfOrder,
    RepeatInOneTenure,
    RepeatAfterCleanHandover,
    RepeatOfConfirmedRecord,
}

/// A breach, with the record and the journal line that show it.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation {
    pub breach: Breach,
    pub partition: i32,
    pub offset: i64,
    pub line: usize,
}

/// What a run went through. A test looks here to see that it tested something.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub records: usize,
    pub failed_calls: usize,
    pub dead_letters: usize,
    pub clean_handovers: usize,
    /// Records done before the one ahead of them in their partition.
    pub overtakings: usize,
    pub repeats_after_crash: usize,
    pub repeats_after_failed_commit: usize,
}

#[derive(Debug, Default, Clone)]
struct Record {
    /// The offset of the record before it in its lane.
    follows: Option<i64>,
    done_in: Vec<usize>,
    poisoned_in: Vec<usize>,
    deferred_in: Vec<usize>,
    /// Tenures from this one on began after the broker had confirmed the record.
    confirmed_from: Option<usize>,
    dead_letters: usize,
}

impl Record {
    fn has_ended(&self) -> bool {
        !self.done_in.is_empty() || !self.poisoned_in.is_empty()
    }
}

#[derive(Debug, Default)]
struct Lane {
    running: bool,
    /// The last record that started in its turn.
    head: Option<i64>,
    head_has_ended: bool,
}

#[derive(Debug, Default)]
struct Partition {
    records: Vec<Record>,
    committed: i64,
    newest_tenure: Option<usize>,
}

struct Checker {
    order: Order,
    tenures: Vec<Tenure>,
    tenures_begun: usize,
    held: HashMap<(u16, i32), usize>,
    partitions: Vec<Partition>,
    lanes: HashMap<(usize, u64), Lane>,
    line: usize,
    tally: Tally,
    violations: Vec<Violation>,
}

/// Checks a finished run over `partitions` partitions of `records_each` records.
pub fn check(events: &[Event], order: Order, partitions: i32, records_each: i64) -> (Tally, Vec<Violation>) {
    let mut last_in_lane = HashMap::new();
    let record =
        |offset| Record { follows: last_in_lane.insert(lane_of(order, offset), offset), ..Record::default() };
    let records: Vec<Record> = (0..records_each).map(record).collect();
    let mut checker = Checker {
        order,
        tenures: tenures(events),
        tenures_begun: 0,
        held: HashMap::new(),
        partitions: (0..partitions)
            .map(|_| Partition { records: records.clone(), ..Partition::default() })
            .collect(),
        lanes: HashMap::new(),
        line: 0,
        tally: Tally::default(),
        violations: Vec::new(),
    };
    for event in events {
        checker.line += 1;
        checker.observe(*event);
    }
    for partition in 0..partitions {
        (0..records_each).for_each(|offset| checker.check_fate(partition, offset));
    }
    (checker.tally, checker.violations)
}

fn lane_of(order: Order, offset: i64) -> u64 {
    match order {
        Order::Partition => 0,
        Order::Key => key_at(offset),
        Order::None => offset.unsigned_abs(),
    }
}

impl Checker {
    fn observe(&mut self, event: Event) {
        let Event { member, kind, partition, offset } = event;
        match kind {
            Kind::Assigned => {
                let tenure = self.tenures_begun;
                self.tenures_begun += 1;
                self.held.insert((member, partition), tenure);
                let before = self.partitions[partition as usize].newest_tenure.replace(tenure);
                self.tally.clean_handovers +=
                    usize::from(before.is_some_and(|old| self.tenures[old].mishap.is_none()));
            }
            Kind::Committed => {
                let known = &mut self.partitions[partition as usize].committed;
                for passed in std::mem::replace(known, offset.max(*known))..offset {
                    if !self.record(partition, passed).has_ended() {
                        self.report(Breach::CommitPassedOpenRecord, partition, passed);
                    }
                    self.confirm(partition, passed);
                }
            }
            Kind::Stored => self.confirm(partition, offset),
            Kind::DeadLetter => self.record(partition, offset).dead_letters += 1,
            Kind::Start | Kind::Fail | Kind::Poison | Kind::Done | Kind::Defer | Kind::LateAck => {
                self.observe_work(event)
            }
            Kind::Revoked | Kind::Unsaved | Kind::Evicted | Kind::Overdue | Kind::Killed | Kind::Exited => {}
            Kind::Written | Kind::Deleted | Kind::Truncated => panic!("{event} is for `History` to judge"),
        }
    }

    fn observe_work(&mut self, Event { member, kind, partition, offset }: Event) {
        let Some(&tenure) = self.held.get(&(member, partition)) else {
            return self.report(Breach::NotAssigned, partition, offset);
        };
        if self.partitions[partition as usize].newest_tenure != Some(tenure)
            && self.tenures[tenure].mishap.is_none()
        {
            self.report(Breach::WorkAfterHandover, partition, offset);
        }
        if kind == Kind::Start {
            self.check_repeat(tenure, partition, offset);
            return self.check_turn(tenure, partition, offset);
        }
        if kind != Kind::LateAck {
            let lane = self.lane(tenure, offset);
            lane.running = false;
            lane.head_has_ended |= lane.head == Some(offset) && kind != Kind::Fail;
        }
        match kind {
            Kind::Fail => self.tally.failed_calls += 1,
            Kind::Poison => self.record(partition, offset).poisoned_in.push(tenure),
            Kind::Defer => self.record(partition, offset).deferred_in.push(tenure),
            _ => {
                self.tally.overtakings +=
                    usize::from(offset > 0 && !self.record(partition, offset - 1).has_ended());
                self.record(partition, offset).done_in.push(tenure);
            }
        }
    }

    fn check_repeat(&mut self, tenure: usize, partition: i32, offset: i64) {
        let record = &self.partitions[partition as usize].records[offset as usize];
        let excuses = || record.done_in.iter().map(|other| self.tenures[tenure.min(*other)].mishap);
        if record.done_in.contains(&tenure) || record.poisoned_in.contains(&tenure) {
            self.report(Breach::RepeatInOneTenure, partition, offset);
        } else if record.confirmed_from.is_some_and(|first| tenure >= first) {
            self.report(Breach::RepeatOfConfirmedRecord, partition, offset);
        } else if excuses().any(|excuse| excuse.is_none()) {
            self.report(Breach::RepeatAfterCleanHandover, partition, offset);
        } else if let Some(excuse) = excuses().next_back().flatten() {
            match excuse {
                Mishap::Crash => self.tally.repeats_after_crash += 1,
                Mishap::FailedCommit => self.tally.repeats_after_failed_commit += 1,
            }
        }
    }

    fn check_turn(&mut self, tenure: usize, partition: i32, offset: i64) {
        if std::mem::replace(&mut self.lane(tenure, offset).running, true) {
            self.report(Breach::CallsOverlap, partition, offset);
        }
        let record = self.record(partition, offset);
        if record.deferred_in.contains(&tenure) {
            return;
        }
        let follows_an_end = record.follows.is_none_or(|before| {
            let before = self.record(partition, before);
            before.has_ended() || before.deferred_in.contains(&tenure)
        });
        let lane = self.lane(tenure, offset);
        let is_next = lane.head.is_none_or(|head| head == offset || (head < offset && lane.head_has_ended));
        (lane.head, lane.head_has_ended) = (Some(offset), false);
        if !follows_an_end || !is_next {
            self.report(Breach::OutOfOrder, partition, offset);
        }
    }

    fn check_fate(&mut self, partition: i32, offset: i64) {
        let record = &self.partitions[partition as usize].records[offset as usize];
        let unsure =
            |tenure: &&usize| self.tenures[**tenure].mishap.is_some() || self.tenures[**tenure].overdue;
        let most_copies = 1 + record.poisoned_in.iter().filter(unsure).count();
        self.tally.records += 1;
        self.tally.dead_letters += record.dead_letters;
        let breach = match (is_poison(offset), record.dead_letters) {
            (false, 0) if record.done_in.is_empty() => Breach::NeverHandled,
            (false, 1..) => Breach::WronglyDeadLettered,
            (true, 0) => Breach::NotDeadLettered,
            (true, copies) if copies > most_copies => Breach::DeadLetteredAgain,
            _ => return,
        };
        self.report(breach, partition, offset);
    }

    fn confirm(&mut self, partition: i32, offset: i64) {
        let next_tenure = self.tenures_begun;
        self.record(partition, offset).confirmed_from.get_or_insert(next_tenure);
    }

    fn record(&mut self, partition: i32, offset: i64) -> &mut Record {
        &mut self.partitions[partition as usize].records[offset as usize]
    }

    fn lane(&mut self, tenure: usize, offset: i64) -> &mut Lane {
        self.lanes.entry((tenure, lane_of(self.order, offset))).or_default()
    }

    fn report(&mut self, breach: Breach, partition: i32, offset: i64) {
        self.violations.push(Violation { breach, partition, offset, line: self.line });
    }
}
