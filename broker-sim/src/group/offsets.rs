//! Committed offsets: the latest of each, the latest that is replicated, and those that are pending.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::committed::CommittedOffset;
use super::context::Context;
use super::pending::{OffsetKey, Pending};
use super::record::Key;
use crate::batch::Marker;
use crate::shard::NEVER;

/// One group's offsets, by topic and partition.
type GroupOffsets = BTreeMap<String, BTreeMap<i32, CommittedOffset>>;

/// The value that an unreplicated change replaced.
struct Replaced {
    group_id: String,
    topic: String,
    partition: i32,
    previous: Option<CommittedOffset>,
    /// [`NEVER`] until the change is appended.
    end_offset: i64,
}

/// A change to [`Pending`], which is made once its record is appended.
enum Staged {
    Commit(i64, OffsetKey, CommittedOffset),
    Deletion(OffsetKey),
    Marker(Marker),
}

#[derive(Default)]
pub(super) struct Offsets {
    latest: BTreeMap<String, GroupOffsets>,
    unreplicated: VecDeque<Replaced>,
    pub pending: Pending,
    staged: Vec<Staged>,
    last_position: u64,
}

impl Offsets {
    pub fn group_ids(&self) -> impl Iterator<Item = &str> {
        self.latest
            .keys()
            .chain(self.pending.offset_keys().map(|(group_id, ..)| group_id))
            .map(String::as_str)
    }

    pub fn has_any(&self, group_id: &str) -> bool {
        self.latest.contains_key(group_id) || self.pending.of(group_id).next().is_some()
    }

    /// A group's offsets, with or without the unreplicated changes, which a failover could still lose.
    pub fn view(&self, group_id: &str, with_unreplicated: bool) -> BTreeMap<(&str, i32), &CommittedOffset> {
        let mut view = BTreeMap::new();
        for (topic, partitions) in self.latest.get(group_id).into_iter().flatten() {
            view.extend(partitions.iter().map(|(index, committed)| ((topic.as_str(), *index), committed)));
        }
        let hidden =
            self.unreplicated.iter().filter(|change| !with_unreplicated && change.group_id == group_id);
        for change in hidden.rev() {
            let key = (change.topic.as_str(), change.partition);
            match &change.previous {
                Some(previous) => view.insert(key, previous),
                None => view.remove(&key),
            };
        }
        view
    }

    /// Commits an offset, or deletes it.
    pub fn store(
        &mut self,
        cx: &mut Context<'_>,
        topic: &str,
        partition: i32,
        value: Option<CommittedOffset>,
    ) {
        let key = Key::Offset { topic: topic.into(), partition };
        match &value {
            Some(committed) => cx.write(key, committed.encode()),
            None => cx.erase(key),
        }
        let value = value.map(|committed| self.positioned(committed));
        self.replace((cx.group_id.to_owned(), topic.to_owned(), partition), value);
    }

    /// Commits an offset in the transaction that the step's records belong to.
    pub fn store_pending(
        &mut self,
        cx: &mut Context<'_>,
        producer_id: i64,
        topic: &str,
        partition: i32,
        value: CommittedOffset,
    ) {
        cx.write(Key::Offset { topic: topic.into(), partition }, value.encode());
        let (offset_key, value) =
            ((cx.group_id.to_owned(), topic.to_owned(), partition), self.positioned(value));
        self.staged.push(Staged::Commit(producer_id, offset_key, value));
    }

    /// Ends a transaction, once the step's marker has been appended.
    pub fn store_marker(&mut self, marker: Marker) {
        self.staged.push(Staged::Marker(marker));
    }

    pub fn replay(
        &mut self,
        offset_key: OffsetKey,
        value: Option<CommittedOffset>,
        transaction: Option<i64>,
    ) {
        match (value.map(|committed| self.positioned(committed)), transaction) {
            (Some(committed), Some(producer_id)) => self.pending.insert(producer_id, offset_key, committed),
            (value, _) => {
                if value.is_none() {
                    self.pending.forget(&offset_key);
                }
                self.set(&offset_key.0, &offset_key.1, offset_key.2, value);
            }
        }
    }

    pub fn replay_marker(&mut self, marker: Marker) {
        for ((group_id, topic, index), committed) in self.end_transaction(marker) {
            self.set(&group_id, &topic, index, Some(committed));
        }
    }

    /// Returns the transaction's offsets that now take effect. A plain commit that was written after a
    /// pending offset wins over it.
    fn end_transaction(&mut self, marker: Marker) -> BTreeMap<OffsetKey, CommittedOffset> {
        let mut offsets = self.pending.end(marker.producer_id);
        offsets.retain(|offset_key, pending| {
            marker.committed && self.get(offset_key).is_none_or(|latest| latest.position < pending.position)
        });
        offsets
    }

    fn get(&self, (group_id, topic, index): &OffsetKey) -> Option<&CommittedOffset> {
        self.latest.get(group_id)?.get(topic)?.get(index)
    }

    fn positioned(&mut self, committed: CommittedOffset) -> CommittedOffset {
        self.last_position += 1;
        CommittedOffset { position: self.last_position, ..committed }
    }

    fn replace(&mut self, offset_key: OffsetKey, value: Option<CommittedOffset>) {
        if value.is_none() {
            self.staged.push(Staged::Deletion(offset_key.clone()));
        }
        let (group_id, topic, partition) = offset_key;
        let previous = self.set(&group_id, &topic, partition, value);
        self.unreplicated.push_back(Replaced { group_id, topic, partition, previous, end_offset: NEVER });
    }

    /// Deletes the offsets for which `should_delete` is true, except those of partitions that have a pending
    /// transactional offset.
    pub fn delete_where(
        &mut self,
        cx: &mut Context<'_>,
        should_delete: impl Fn(&str, &CommittedOffset) -> bool,
    ) {
        let pending: BTreeSet<_> = self.pending.of(cx.group_id).collect();
        let mut keys = Vec::new();
        for (topic, partitions) in self.latest.get(cx.group_id).into_iter().flatten() {
            let partitions = partitions.iter().filter(|(index, committed)| {
                should_delete(topic, committed) && !pending.contains(&(topic.as_str(), **index))
            });
            keys.extend(partitions.map(|(index, _)| (topic.clone(), *index)));
        }
        for (topic, partition) in keys {
            self.store(cx, &topic, partition, None);
        }
    }

    pub fn delete_all(&mut self, cx: &mut Context<'_>) {
        let all = self.view(cx.group_id, true).into_keys().chain(self.pending.of(cx.group_id));
        for (topic, partition) in all.map(|(topic, index)| (topic.to_owned(), index)).collect::<BTreeSet<_>>()
        {
            self.store(cx, &topic, partition, None);
        }
    }

    /// Changes memory only, and returns what was there.
    fn set(
        &mut self,
        group_id: &str,
        topic: &str,
        index: i32,
        value: Option<CommittedOffset>,
    ) -> Option<CommittedOffset> {
        let topics = self.latest.entry(group_id.to_owned()).or_default();
        let partitions = topics.entry(topic.to_owned()).or_default();
        let previous = match value {
            Some(committed) => partitions.insert(index, committed),
            None => partitions.remove(&index),
        };
        if partitions.is_empty() {
            topics.remove(topic);
        }
        if topics.is_empty() {
            self.latest.remove(group_id);
        }
        previous
    }

    pub fn appended(&mut self, end_offset: i64) {
        for staged in std::mem::take(&mut self.staged) {
            match staged {
                Staged::Commit(producer_id, offset_key, committed) => {
                    self.pending.insert(producer_id, offset_key, committed)
                }
                Staged::Deletion(offset_key) => self.pending.forget(&offset_key),
                Staged::Marker(marker) => {
                    for (offset_key, committed) in self.end_transaction(marker) {
                        self.replace(offset_key, Some(committed));
                    }
                }
            }
        }
        let fresh = self.unreplicated.iter_mut().rev().take_while(|change| change.end_offset == NEVER);
        fresh.for_each(|change| change.end_offset = end_offset);
    }

    /// Reverts the changes that were not appended, and returns how many there were.
    pub fn undo(&mut self) -> usize {
        let appended = self.unreplicated.partition_point(|change| change.end_offset != NEVER);
        let refused = self.unreplicated.split_off(appended);
        let staged = self.staged.drain(..).filter(|staged| !matches!(staged, Staged::Deletion(_)));
        let count = refused.len() + staged.count();
        for change in refused.into_iter().rev() {
            self.set(&change.group_id, &change.topic, change.partition, change.previous);
        }
        count
    }

    pub fn replicated(&mut self, high_watermark: i64) {
        let safe = self.unreplicated.partition_point(|change| change.end_offset <= high_watermark);
        self.unreplicated.drain(..safe);
    }
}
