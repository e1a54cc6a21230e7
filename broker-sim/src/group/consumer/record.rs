//! A consumer group as records: version 0 of Kafka's `ConsumerGroup…Value` schemas.

use std::collections::{BTreeMap, BTreeSet};

use super::member::{ClassicMemberMetadata, ConsumerMember, MemberState, Progress, Subscription};
use super::{Assignor, ConsumerGroup, PartitionSet, TopicIdPartition, by_topic};
use crate::group::context::{ClientInfo, Context};
use crate::group::embedded::Protocol;
use crate::group::record::Key;
use crate::shard::schema::{Malformed, Reader, Writer};

const VERSION: i16 = 0;

fn writer() -> Writer {
    Writer::new(VERSION, true)
}

impl ConsumerGroup {
    /// Writes all of the group's records. The group must have no regexes yet.
    pub fn store(&self, cx: &mut Context<'_>) {
        self.store_epoch(cx);
        self.store_target_epoch(cx);
        self.members.iter().for_each(|(member_id, member)| member.store(cx, member_id));
    }

    /// Writes a tombstone for each record. The group epoch's comes last, because it deletes the group on
    /// replay.
    pub fn erase(&self, cx: &mut Context<'_>) {
        self.members.keys().for_each(|member_id| erase_member(cx, member_id));
        self.regexes.keys().for_each(|regex| cx.erase(Key::Regex { regex: regex.into() }));
        cx.erase(Key::TargetEpoch);
        cx.erase(Key::GroupEpoch);
    }

    pub(super) fn store_epoch(&self, cx: &mut Context<'_>) {
        cx.write(
            Key::GroupEpoch,
            writer().i32(self.epoch).end_with_tag(|tag| tag.i64(self.topics_hash)).finish(),
        );
    }

    pub(super) fn store_target_epoch(&self, cx: &mut Context<'_>) {
        let value =
            writer().i32(self.target_epoch).end_with_tag(|tag| tag.i64(self.target_computed_at)).finish();
        cx.write(Key::TargetEpoch, value);
    }

    /// After compaction a member's records may come in any order.
    pub fn replay(&mut self, key: Key<'_>, value: Option<&[u8]>) -> Result<(), Malformed> {
        let Some(value) = value else {
            match key {
                Key::Subscription { member_id } => drop(self.members.remove(&*member_id)),
                Key::Regex { regex } => drop(self.regexes.remove(&*regex)),
                // A member's other tombstones are written together with that of its subscription.
                _ => {}
            }
            return Ok(());
        };
        let (VERSION, mut value) = Reader::open(value, VERSION)? else { return Err(Malformed) };
        let value = &mut value;

        match key {
            Key::GroupEpoch => (self.epoch, self.topics_hash) = epoch_and_tag(value)?,
            Key::TargetEpoch => (self.target_epoch, self.target_computed_at) = epoch_and_tag(value)?,
            Key::Subscription { member_id } => {
                self.replayed(&member_id).subscription = Subscription::decode(value)?
            }
            Key::Target { member_id } => {
                self.replayed(&member_id).target = read_partitions(value, 0)?.into_keys().collect()
            }
            Key::Progress { member_id } => self.replayed(&member_id).progress = Progress::decode(value)?,
            Key::Regex { regex } => {
                drop(self.regexes.insert(regex.into_owned(), value.array(Reader::string)?))
            }
            Key::Offset { .. } | Key::ClassicGroup => return Err(Malformed),
        }
        Ok(())
    }

    fn replayed(&mut self, member_id: &str) -> &mut ConsumerMember {
        self.members.entry(member_id.to_owned()).or_default()
    }
}

impl ConsumerMember {
    pub(super) fn store(&self, cx: &mut Context<'_>, member_id: &str) {
        self.subscription.store(cx, member_id);
        store_target(cx, member_id, &self.target);
        self.progress.store(cx, member_id);
    }
}

pub(super) fn erase_member(cx: &mut Context<'_>, member_id: &str) {
    cx.erase(Key::Progress { member_id: member_id.into() });
    cx.erase(Key::Target { member_id: member_id.into() });
    cx.erase(Key::Subscription { member_id: member_id.into() });
}

pub(super) fn store_target(cx: &mut Context<'_>, member_id: &str, target: &PartitionSet) {
    let mut value = writer();
    value.array(by_topic(target), |value, (topic, indexes)| {
        value.uuid(topic).array(indexes, Writer::i32).end()
    });
    cx.write(Key::Target { member_id: member_id.into() }, value.end().finish());
}

pub(super) fn store_regex(cx: &mut Context<'_>, regex: &str, topics: &BTreeSet<String>) {
    // The metadata version is always written as 0, because a new coordinator matches the regexes again
    // anyway.
    let value = writer().array(topics, |value, name| value.string(name)).i64(0).i64(cx.now).end().finish();
    cx.write(Key::Regex { regex: regex.into() }, value);
}

impl Subscription {
    pub(super) fn store(&self, cx: &mut Context<'_>, member_id: &str) {
        let mut value = writer();
        value
            .nullable_string(self.instance_id.as_deref())
            .nullable_string(self.rack_id.as_deref())
            .string(&self.client.id)
            .string(&self.client.host)
            .array(&self.topics, |value, name| value.string(name))
            .string(&self.regex)
            .i32(self.rebalance_timeout_ms)
            .nullable_string(self.assignor.map(Assignor::name));
        match &self.classic {
            None => value.end(),
            // A nullable struct starts with 1 if it is there.
            Some(classic_metadata) => value.end_with_tag(|tag| {
                tag.varint(1).i32(classic_metadata.session_timeout_ms);
                tag.array(&classic_metadata.protocols, |tag, protocol| {
                    tag.string(&protocol.name).bytes(&protocol.metadata).end()
                })
                .end()
            }),
        };
        cx.write(Key::Subscription { member_id: member_id.into() }, value.finish());
    }

    fn decode(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        let read_classic_metadata = |mut tag: Reader<'_>| {
            if tag.varint()? == 0 {
                return Ok(None);
            }
            let session_timeout_ms = tag.i32()?;
            let protocols = tag.array(|tag| {
                let protocol = Protocol { name: tag.string()?, metadata: tag.bytes()? };
                tag.end().map(|_| protocol)
            })?;
            Ok(Some(ClassicMemberMetadata { session_timeout_ms, protocols }))
        };
        Ok(Subscription {
            instance_id: value.nullable_string()?,
            rack_id: value.nullable_string()?,
            client: ClientInfo { id: value.string()?, host: value.string()? },
            topics: value.array(Reader::string)?,
            regex: value.nullable_string()?.unwrap_or_default(),
            rebalance_timeout_ms: value.i32()?,
            assignor: value.nullable_string()?.as_deref().and_then(Assignor::from_name),
            classic: value.end()?.map_or(Ok::<_, Malformed>(None), read_classic_metadata)?,
        })
    }
}

impl Progress {
    pub(super) fn store(&self, cx: &mut Context<'_>, member_id: &str) {
        let mut value = writer();
        value.i32(self.epoch).i32(self.previous_epoch).i8(self.state as i8);
        for partitions in [&self.assigned, &self.revoking] {
            value.array(by_topic(partitions.keys()), |value, (topic, indexes)| {
                let epochs = indexes.iter().map(|index| partitions[&(topic, *index)]);
                value.uuid(topic).array(indexes.iter().copied(), Writer::i32);
                value.end_with_tag(|tag| tag.array(epochs, Writer::i32))
            });
        }
        cx.write(Key::Progress { member_id: member_id.into() }, value.end().finish());
    }

    fn decode(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (epoch, previous_epoch, state) = (value.i32()?, value.i32()?, value.i8()?);
        let states = [MemberState::Stable, MemberState::Revoking, MemberState::Waiting];
        let state = states.into_iter().find(|known| *known as i8 == state).ok_or(Malformed)?;
        let (assigned, revoking) = (read_partitions(value, epoch)?, read_partitions(value, epoch)?);
        Ok(Progress { epoch, previous_epoch, state, assigned, revoking })
    }
}

/// Each partition comes with the epoch at which it was assigned, or `default_epoch` if none is stored.
fn read_partitions(
    value: &mut Reader<'_>,
    default_epoch: i32,
) -> Result<BTreeMap<TopicIdPartition, i32>, Malformed> {
    let mut partitions = BTreeMap::new();
    value.array::<(), ()>(|value| {
        let (topic, indexes): (_, Vec<i32>) = (value.uuid()?, value.array(Reader::i32)?);
        let epochs: Vec<i32> = value.end()?.map_or(Ok(Vec::new()), |mut tag| tag.array(Reader::i32))?;
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        partitions.extend(indexes.into_iter().map(|index| (topic, index)).zip(epochs));
        Ok(())
    })?;
    Ok(partitions)
}

fn epoch_and_tag(value: &mut Reader<'_>) -> Result<(i32, i64), Malformed> {
    Ok((value.i32()?, value.end()?.map_or(Ok(0), |mut tag| tag.i64())?))
}
