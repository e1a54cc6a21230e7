//! Offsets that are committed inside transactions, and take effect only when those transactions commit.

use std::collections::BTreeMap;

use super::committed::CommittedOffset;

/// A group, a topic and a partition.
pub(super) type OffsetKey = (String, String, i32);

/// Taken before a transaction is verified with its coordinator. It shows whether a marker has ended the
/// transaction since then, in which case a new offset would stay pending for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MarkerGuard {
    guard_epoch: u64,
    markers: u64,
}

#[derive(Default)]
pub(super) struct Pending {
    /// The pending offsets, by producer id.
    transactions: BTreeMap<i64, BTreeMap<OffsetKey, CommittedOffset>>,
    /// How many markers each producer has had since the guards were last invalidated.
    markers: BTreeMap<i64, u64>,
    guard_epoch: u64,
}

impl Pending {
    /// Clears the marker counts. The new epoch invalidates every existing guard.
    pub fn invalidate_guards(&mut self, guard_epoch: u64) {
        self.markers.clear();
        self.guard_epoch = guard_epoch;
    }

    pub fn guard(&self, producer_id: i64) -> MarkerGuard {
        MarkerGuard {
            guard_epoch: self.guard_epoch,
            markers: self.markers.get(&producer_id).copied().unwrap_or(0),
        }
    }

    pub fn insert(&mut self, producer_id: i64, offset_key: OffsetKey, committed: CommittedOffset) {
        self.transactions.entry(producer_id).or_default().insert(offset_key, committed);
    }

    /// Called when a marker arrives. Removes and returns the transaction's offsets.
    pub fn end(&mut self, producer_id: i64) -> BTreeMap<OffsetKey, CommittedOffset> {
        *self.markers.entry(producer_id).or_default() += 1;
        self.transactions.remove(&producer_id).unwrap_or_default()
    }

    pub fn forget(&mut self, offset_key: &OffsetKey) {
        self.transactions.retain(|_, offsets| {
            offsets.remove(offset_key);
            !offsets.is_empty()
        });
    }

    pub fn offset_keys(&self) -> impl Iterator<Item = &OffsetKey> {
        self.transactions.values().flat_map(BTreeMap::keys)
    }

    /// The topics and partitions for which a group has offsets pending.
    pub fn of<'a>(&'a self, group_id: &str) -> impl Iterator<Item = (&'a str, i32)> {
        let first = (group_id.to_owned(), String::new(), i32::MIN);
        self.transactions.values().flat_map(move |offsets| {
            let from_first = offsets.range(&first..).map(|(offset_key, _)| offset_key);
            from_first
                .take_while(move |(group, ..)| group == group_id)
                .map(|(_, topic, index)| (topic.as_str(), *index))
        })
    }
}
