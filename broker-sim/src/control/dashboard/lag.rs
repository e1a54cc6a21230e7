//! Each group's lag over the last minutes.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::Serialize;

use crate::{GroupInfo, GroupState, Result};

pub(super) const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
/// How many samples of each group the overview has.
const RECENT_SAMPLES: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) struct Sample {
    at_ms: u64,
    /// `None` if the group has no commits, or its coordinator or one of its partitions could not be read.
    lag: Option<i64>,
}

#[derive(Default)]
pub(super) struct LagHistory {
    /// `None` until the first sample.
    groups: Option<BTreeMap<String, Tracked>>,
    failure: Option<String>,
}

struct Tracked {
    state: GroupState,
    members: usize,
    samples: VecDeque<Sample>,
}

#[derive(Serialize)]
pub(super) struct Groups {
    rows: Vec<GroupSummary>,
    /// The error of the latest sample, if it failed. The rows are then out of date.
    failure: Option<String>,
}

#[derive(Serialize)]
struct GroupSummary {
    id: String,
    state: GroupState,
    members: usize,
    /// Oldest first, and never empty.
    lags: Vec<Option<i64>>,
}

impl LagHistory {
    pub fn note(&mut self, at_ms: u64, found: Result<Vec<GroupInfo>>) {
        self.failure = found.as_ref().err().map(ToString::to_string);
        let groups = self.groups.get_or_insert_default();
        let Ok(found) = found else {
            return groups
                .values_mut()
                .for_each(|group| add(&mut group.samples, Sample { at_ms, lag: None }));
        };
        let mut before = std::mem::take(groups);
        for group in found {
            // A sum that omits the leaderless partitions would look like a drop in lag.
            let is_known = !group.offsets.is_empty() && group.offsets.iter().all(|it| it.lag.is_some());
            let mut samples = before.remove(&group.id).map(|it| it.samples).unwrap_or_default();
            add(&mut samples, Sample { at_ms, lag: is_known.then(|| group.lag()) });
            groups.insert(group.id, Tracked { state: group.state, members: group.members.len(), samples });
        }
    }

    pub fn groups(&self) -> Option<Groups> {
        let rows = self.groups.as_ref()?.iter().map(|(id, Tracked { state, members, samples })| {
            let recent = samples.range(samples.len().saturating_sub(RECENT_SAMPLES)..);
            let lags = recent.map(|sample| sample.lag).collect();
            GroupSummary { id: id.clone(), state: *state, members: *members, lags }
        });
        Some(Groups { rows: rows.collect(), failure: self.failure.clone() })
    }

    pub fn samples(&self, group: &str) -> Vec<Sample> {
        let found = self.groups.as_ref().and_then(|groups| groups.get(group));
        found.map(|group| group.samples.iter().copied().collect()).unwrap_or_default()
    }
}

fn add(samples: &mut VecDeque<Sample>, sample: Sample) {
    let oldest_ms = sample.at_ms.saturating_sub(KEPT_FOR.as_millis() as u64);
    samples.drain(..samples.partition_point(|it| it.at_ms < oldest_ms));
    samples.push_back(sample);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_samples_go() {
        let mut samples = VecDeque::new();
        for minute in 0..30 {
            add(&mut samples, Sample { at_ms: minute * 60_000, lag: Some(minute as i64) });
        }
        assert!(samples.iter().map(|it| it.lag.unwrap()).eq(19..30));
    }
}
