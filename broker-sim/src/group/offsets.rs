//! Committed offsets: the latest of each, and the latest that is replicated.

use std::collections::{BTreeMap, VecDeque};

use uuid::Uuid;

use super::context::Context;
use super::record::{Key, Value};
use crate::shard::schema::{Malformed, Reader, Writer};
use crate::shard::{Catalog, NEVER};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Committed {
    pub offset: i64,
    /// -1 if the client gave none.
    pub leader_epoch: i32,
    pub metadata: String,
    pub committed_at: i64,
    /// Set only by old clients, which choose their own retention.
    pub expires_at: Option<i64>,
    /// Nil when the record's version has no room for it.
    pub topic_id: Uuid,
}

impl Committed {
    /// False once the topic is deleted, even if another has taken its name.
    pub(super) fn topic_exists(&self, name: &str, catalog: &dyn Catalog) -> bool {
        catalog.shape(name).is_some_and(|topic| self.topic_id.is_nil() || self.topic_id == topic.id)
    }

    fn encode(&self) -> Value {
        let mut value = match self.expires_at {
            Some(_) => Writer::new(1, false),
            None => Writer::new(4, true),
        };
        value.i64(self.offset);
        match self.expires_at {
            Some(expires_at) => value.string(&self.metadata).i64(self.committed_at).i64(expires_at),
            None => {
                value.i32(self.leader_epoch).string(&self.metadata).i64(self.committed_at);
                value.end_with_tag(|tag| tag.uuid(self.topic_id))
            }
        };
        value.finish()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (version, mut value) = Reader::open(bytes, 4)?;
        Ok(Committed {
            offset: value.i64()?,
            leader_epoch: if version >= 3 { value.i32()? } else { -1 },
            metadata: value.string()?,
            committed_at: value.i64()?,
            expires_at: if version == 1 { Some(value.i64()?) } else { None },
            topic_id: value.end()?.map_or(Ok(Uuid::nil()), |mut tag| tag.uuid())?,
        })
    }
}

/// One group's offsets, by topic and partition.
type GroupOffsets = BTreeMap<String, BTreeMap<i32, Committed>>;

/// What a change that is not yet replicated replaced.
struct Replaced {
    group_id: String,
    topic: String,
    partition: i32,
    previous: Option<Committed>,
    /// [`NEVER`] until the change is appended.
    end_offset: i64,
}

#[derive(Default)]
pub(super) struct Offsets {
    latest: BTreeMap<String, GroupOffsets>,
    unreplicated: VecDeque<Replaced>,
}

impl Offsets {
    pub fn group_ids(&self) -> impl Iterator<Item = &str> {
        self.latest.keys().map(String::as_str)
    }

    pub fn has_any(&self, group_id: &str) -> bool {
        self.latest.contains_key(group_id)
    }

    /// A group's offsets, with or without the changes that a failover could still take back.
    pub fn view(&self, group_id: &str, with_unreplicated: bool) -> BTreeMap<(&str, i32), &Committed> {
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
    pub fn store(&mut self, cx: &mut Context<'_>, topic: &str, partition: i32, value: Option<Committed>) {
        let key = Key::Offset { topic: topic.into(), partition };
        match &value {
            Some(committed) => cx.write(key, committed.encode()),
            None => cx.erase(key),
        }
        let previous = self.set(cx.group_id, topic, partition, value);
        let (group_id, topic) = (cx.group_id.to_owned(), topic.to_owned());
        self.unreplicated.push_back(Replaced { group_id, topic, partition, previous, end_offset: NEVER });
    }

    pub fn delete_where(&mut self, cx: &mut Context<'_>, doomed: impl Fn(&str, &Committed) -> bool) {
        let mut keys = Vec::new();
        for (topic, partitions) in self.latest.get(cx.group_id).into_iter().flatten() {
            let partitions = partitions.iter().filter(|(_, committed)| doomed(topic, committed));
            keys.extend(partitions.map(|(index, _)| (topic.clone(), *index)));
        }
        for (topic, partition) in keys {
            self.store(cx, &topic, partition, None);
        }
    }

    /// Changes memory only, and returns what was there.
    pub fn set(
        &mut self,
        group_id: &str,
        topic: &str,
        index: i32,
        value: Option<Committed>,
    ) -> Option<Committed> {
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
        let fresh = self.unreplicated.iter_mut().rev().take_while(|change| change.end_offset == NEVER);
        fresh.for_each(|change| change.end_offset = end_offset);
    }

    /// Takes back the changes that were not appended, and counts them.
    pub fn undo(&mut self) -> usize {
        let appended = self.unreplicated.partition_point(|change| change.end_offset != NEVER);
        let refused = self.unreplicated.split_off(appended);
        let count = refused.len();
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
