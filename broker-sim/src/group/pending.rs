//! Offsets that are committed inside transactions, and count only once those commit.

use std::collections::BTreeMap;

use super::committed::Committed;

/// A group, a topic and a partition.
pub(super) type Slot = (String, String, i32);

/// Taken before a transaction is verified with its coordinator. It shows whether a marker has ended the
/// transaction since, after which an offset would be pending for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MarkerGuard {
    era: u64,
    markers: u64,
}

#[derive(Default)]
pub(super) struct Pending {
    /// By producer id.
    transactions: BTreeMap<i64, BTreeMap<Slot, Committed>>,
    /// How many markers each producer has had in this era.
    markers: BTreeMap<i64, u64>,
    era: u64,
}

impl Pending {
    /// Forgets the counts of markers, and so voids every guard.
    pub fn begin_era(&mut self, era: u64) {
        self.markers.clear();
        self.era = era;
    }

    pub fn guard(&self, producer_id: i64) -> MarkerGuard {
        MarkerGuard { era: self.era, markers: self.markers.get(&producer_id).copied().unwrap_or(0) }
    }

    pub fn insert(&mut self, producer_id: i64, slot: Slot, committed: Committed) {
        self.transactions.entry(producer_id).or_default().insert(slot, committed);
    }

    /// A marker has come. Returns the transaction's offsets.
    pub fn end(&mut self, producer_id: i64) -> BTreeMap<Slot, Committed> {
        *self.markers.entry(producer_id).or_default() += 1;
        self.transactions.remove(&producer_id).unwrap_or_default()
    }

    pub fn forget(&mut self, slot: &Slot) {
        self.transactions.retain(|_, offsets| {
            offsets.remove(slot);
            !offsets.is_empty()
        });
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.transactions.values().flat_map(BTreeMap::keys)
    }

    /// The topics and partitions for which a group has offsets pending.
    pub fn of<'a>(&'a self, group_id: &str) -> impl Iterator<Item = (&'a str, i32)> {
        let first = (group_id.to_owned(), String::new(), i32::MIN);
        self.transactions.values().flat_map(move |offsets| {
            let from_first = offsets.range(&first..).map(|(slot, _)| slot);
            from_first
                .take_while(move |(group, ..)| group == group_id)
                .map(|(_, topic, index)| (topic.as_str(), *index))
        })
    }
}
