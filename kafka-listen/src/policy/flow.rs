//! How the partitions of one consumer share its window and its prefetch budget.

use std::ops::AddAssign;

/// An amount of records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

/// What one partition has in the window, and the size that its next record is likely to have.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PartitionUsage {
    pub(crate) load: Load,
    pub(crate) record_bytes: usize,
}

/// The window of unsettled records. A quarter of it is set aside in equal places, so that partitions that are
/// stuck cannot shut out the others; the rest goes to whoever asks first.
pub(crate) struct WindowBudget {
    place: Load,
    /// What is neither used nor set aside.
    free: Load,
}

impl WindowBudget {
    pub(crate) fn new(limit: Load, usages: impl ExactSizeIterator<Item = PartitionUsage>) -> Self {
        let places = 4 * usages.len().max(1);
        let place = Load { records: (limit.records / places).max(1), bytes: limit.bytes / places };
        let mut window_budget = Self { place, free: limit };
        for usage in usages {
            window_budget.claim(Load::default(), window_budget.claim_of(usage));
        }
        window_budget
    }

    /// How many more records a partition with this `usage` may take. An empty partition may always take one.
    pub(crate) fn records_for(&self, usage: PartitionUsage) -> usize {
        let claim = self.claim_of(usage);
        let records = self.free.records + (claim.records - usage.load.records);
        let bytes = self.free.bytes + (claim.bytes - usage.load.bytes);
        records.min(bytes / usage.record_bytes.max(1))
    }

    /// Notes that a partition has taken records in.
    pub(crate) fn grow(&mut self, before: PartitionUsage, after: PartitionUsage) {
        self.claim(self.claim_of(before), self.claim_of(after));
    }

    fn claim(&mut self, before: Load, after: Load) {
        self.free.records = self.free.records.saturating_sub(after.records.saturating_sub(before.records));
        self.free.bytes = self.free.bytes.saturating_sub(after.bytes.saturating_sub(before.bytes));
    }

    fn claim_of(&self, usage: PartitionUsage) -> Load {
        Load {
            records: usage.load.records.max(self.place.records),
            bytes: usage.load.bytes.max(self.place.bytes).max(usage.record_bytes),
        }
    }
}

/// One partition's records that librdkafka has fetched and we have had no room for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Prefetched<P> {
    pub(crate) partition: P,
    pub(crate) bytes: usize,
    /// What the consumer has taken or dropped from other partitions while the oldest of these records waited. Each
    /// queued record keeps its whole fetch response alive, so this much may be held on their account.
    pub(crate) overtaken_by: usize,
    /// Records in the window: the more there are, the longer it can go without fetching.
    pub(crate) unsettled: usize,
}

/// The partitions to pause, which drops their prefetch, so that `waiting` fits in `budget` bytes.
pub(crate) fn partitions_to_pause<P>(mut waiting: Vec<Prefetched<P>>, budget: usize) -> Vec<P> {
    let mut paused: Vec<P> =
        waiting.extract_if(.., |p| p.overtaken_by > budget).map(|p| p.partition).collect();
    let mut total: usize = waiting.iter().map(|partition| partition.bytes).sum();
    if total > budget {
        // The oldest go first. What stays then came together, and keeps few responses alive.
        waiting.sort_unstable_by_key(|partition| (partition.overtaken_by, partition.unsettled));
        // Pausing is slow, so go well below the budget and not do it again at once.
        while total > budget / 4 * 3
            && let Some(partition) = waiting.pop()
        {
            total -= partition.bytes;
            paused.push(partition.partition);
        }
    }
    paused
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_window_holds_its_limit_and_a_place_for_each_partition(
            records in 1..5_000_usize,
            bytes in 1..500_000_usize,
            sizes in prop::collection::vec(1..3_000_usize, 1..40),
            steps in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>()), 0..200),
        ) {
            let mut usages: Vec<PartitionUsage> =
                sizes.iter().map(|size| PartitionUsage { load: Load::default(), record_bytes: *size }).collect();
            for (which, takes) in steps {
                let window_budget = WindowBudget::new(Load { records, bytes }, usages.iter().copied());
                prop_assert!(usages.iter().all(|usage| usage.load.records > 0 || window_budget.records_for(*usage) > 0));
                let usage = which.get_mut(&mut usages);
                let held = if takes { usage.load.records + window_budget.records_for(*usage) } else { usage.load.records / 3 };
                usage.load = Load { records: held, bytes: held * usage.record_bytes };

                let one_each: usize = sizes.iter().map(|size| (*size).max(bytes / 4 / sizes.len())).sum();
                prop_assert!(usages.iter().map(|t| t.load.records).sum::<usize>() <= records.max(sizes.len()));
                prop_assert!(usages.iter().map(|t| t.load.bytes).sum::<usize>() <= bytes.max(one_each));
            }
        }
    }

    #[test]
    fn pausing_takes_the_best_stocked_partitions_and_those_that_pin_old_fetches() {
        let partition = |partition, bytes, overtaken_by, unsettled| Prefetched {
            partition,
            bytes,
            overtaken_by,
            unsettled,
        };
        assert_eq!(
            partitions_to_pause(vec![partition(0, 50, 0, 9), partition(1, 50, 100, 1)], 100),
            [0_usize; 0]
        );
        assert_eq!(partitions_to_pause(vec![partition(0, 60, 0, 1), partition(1, 60, 0, 9)], 100), [1]);
        assert_eq!(partitions_to_pause(vec![partition(0, 60, 5, 1), partition(1, 60, 0, 9)], 100), [0]);
        assert_eq!(partitions_to_pause(vec![partition(0, 1, 101, 1), partition(1, 60, 0, 9)], 100), [0]);
    }
}
