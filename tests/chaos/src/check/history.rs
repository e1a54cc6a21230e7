//! Judges a run in which the topic is created again and its logs are cut short.
//!
//! An offset then stands for several records in turn, so each record has a number of its own, which the journal gives
//! in the place of an offset. A record may go unhandled only if its topic was deleted or a truncation cut it off.

use std::collections::{BTreeMap, HashSet};

use crate::journal::{Event, Kind};

/// The numbers of each partition's records, in the order of their offsets.
pub type Logs = BTreeMap<i32, Vec<i64>>;

/// A broken promise, or a journal that does not tell the truth about the logs.
#[derive(Debug, PartialEq, Eq)]
pub enum Loss {
    /// The group has committed past `count` records that no handler has had, of which the first is at `offset`.
    Skipped { partition: i32, offset: usize, count: usize },
    /// A partition does not hold what the journal says, so the journal may have excused the wrong records.
    LogDiffers { partition: i32 },
}

/// What the logs hold and what has been handled, as far as the journal has been read.
#[derive(Debug, Default)]
pub struct History {
    logs: Logs,
    handled: HashSet<i64>,
    /// How many records left the logs before they were handled. A test looks here to see that it tested something.
    pub removed_unhandled: usize,
}

impl History {
    pub fn observe(&mut self, Event { kind, partition, offset, .. }: Event) {
        let mut removed = Vec::new();
        match kind {
            Kind::Written => self.logs.entry(partition).or_default().push(offset),
            Kind::Done => _ = self.handled.insert(offset),
            Kind::Deleted => removed.extend(std::mem::take(&mut self.logs).into_values().flatten()),
            Kind::Truncated => removed = self.logs.entry(partition).or_default().split_off(offset as usize),
            _ => {}
        }
        self.removed_unhandled += removed.iter().filter(|number| !self.handled.contains(number)).count();
    }

    /// The offset that a partition's next record will have.
    pub fn end(&self, partition: i32) -> i64 {
        self.logs.get(&partition).map_or(0, Vec::len) as i64
    }

    /// Checks a moment when the group has committed the end of every log, given what the brokers hold.
    ///
    /// Call it before each change too, or the change would excuse the records that the last one made the group skip.
    pub fn check(&self, found: &Logs) -> Vec<Loss> {
        let log = |logs: &Logs, partition| logs.get(&partition).cloned().unwrap_or_default();
        let mut partitions: Vec<i32> = self.logs.keys().chain(found.keys()).copied().collect();
        partitions.sort_unstable();
        partitions.dedup();
        let loss = |partition| {
            let records = log(found, partition);
            if records != log(&self.logs, partition) {
                return Some(Loss::LogDiffers { partition });
            }
            let mut skipped = (0..records.len()).filter(|at| !self.handled.contains(&records[*at]));
            Some(Loss::Skipped { partition, offset: skipped.next()?, count: 1 + skipped.count() })
        };
        partitions.into_iter().filter_map(loss).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::parse;

    /// Checks a history of `kind partition number` steps, when the brokers hold `logs`.
    fn losses(steps: &str, logs: &[&[i64]]) -> Vec<Loss> {
        let mut history = History::default();
        let lines: String = steps.split(',').map(|step| format!("1 {step}\n")).collect();
        parse(&lines).into_iter().for_each(|event| history.observe(event));
        history.check(&(0..).zip(logs.iter().map(|log| log.to_vec())).collect())
    }

    fn skipped(partition: i32, offset: usize, count: usize) -> Vec<Loss> {
        vec![Loss::Skipped { partition, offset, count }]
    }

    #[test]
    fn only_the_records_of_a_deleted_topic_may_go_unhandled() {
        let recreated = "Written 0 1, Written 0 2, Done 0 1, Deleted 0 0, Written 0 3, Written 0 4";
        assert_eq!(losses(&format!("{recreated}, Done 0 3, Done 0 4"), &[&[3, 4]]), []);
        // The old topic's commit has the group start at offset 1.
        assert_eq!(losses(&format!("{recreated}, Done 0 4"), &[&[3, 4]]), skipped(0, 0, 1));
        assert_eq!(losses(&format!("{recreated}, Done 0 2"), &[&[3, 4]]), skipped(0, 0, 2));
    }

    #[test]
    fn only_the_records_that_a_truncation_cuts_off_may_go_unhandled() {
        let truncated = "Written 0 1, Written 0 2, Written 0 3, Written 1 4, Truncated 0 1, Written 0 5";
        let after = |done: &str| losses(&format!("{truncated}, {done}"), &[&[1, 5], &[4]]);
        assert_eq!(after("Done 0 1, Done 0 5, Done 1 4"), []);
        assert_eq!(after("Done 0 1, Done 0 2, Done 1 4"), skipped(0, 1, 1), "it took the place of record 2");
        assert_eq!(after("Done 0 5, Done 1 4"), skipped(0, 0, 1), "it lies before the cut");
        assert_eq!(after("Done 0 1, Done 0 5"), skipped(1, 0, 1), "its partition was not cut");
    }

    #[test]
    fn a_record_that_the_brokers_still_hold_is_not_excused() {
        let differs = [Loss::LogDiffers { partition: 0 }];
        assert_eq!(losses("Written 0 1, Truncated 0 0", &[&[]]), []);
        assert_eq!(losses("Written 0 1, Truncated 0 0", &[&[1]]), differs);
        assert_eq!(losses("Written 0 1, Deleted 0 0", &[&[1]]), differs);
        assert_eq!(losses("Written 0 1, Done 0 1", &[]), differs);
    }
}
