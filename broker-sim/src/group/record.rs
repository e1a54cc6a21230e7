//! The keys of `__consumer_offsets`, in Kafka's schemas. Each value is encoded beside the state it holds.

use std::borrow::Cow;

use bytes::Bytes;

use crate::shard::StateRecord;
use crate::shard::schema::{Malformed, Oversized, Reader, Writer};

pub(super) type Value = Result<Bytes, Oversized>;

/// What follows the group id in a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Key<'a> {
    Offset { topic: Cow<'a, str>, partition: i32 },
    ClassicGroup,
    GroupEpoch,
    Subscription { member_id: Cow<'a, str> },
    TargetEpoch,
    Target { member_id: Cow<'a, str> },
    Progress { member_id: Cow<'a, str> },
    Regex { regex: Cow<'a, str> },
}

impl Key<'_> {
    pub fn record(&self, group_id: &str, value: Option<Value>) -> Result<StateRecord, Oversized> {
        let (record_type, name) = match self {
            Key::Offset { topic, .. } => (1, Some(topic)),
            Key::ClassicGroup => (2, None),
            Key::GroupEpoch => (3, None),
            Key::Subscription { member_id } => (5, Some(member_id)),
            Key::TargetEpoch => (6, None),
            Key::Target { member_id } => (7, Some(member_id)),
            Key::Progress { member_id } => (8, Some(member_id)),
            Key::Regex { regex } => (16, Some(regex)),
        };
        let mut key = Writer::new(record_type, false);
        key.string(group_id);
        if let Some(name) = name {
            key.string(name);
        }
        if let Key::Offset { partition, .. } = self {
            key.i32(*partition);
        }
        Ok(StateRecord { key: key.finish()?, value: value.transpose()? })
    }

    /// Decodes the group id and the rest of a key. Like Kafka, it ignores unknown record types.
    pub fn decode(bytes: &[u8]) -> Result<Option<(String, Key<'static>)>, Malformed> {
        let (record_type, mut key) = Reader::open(bytes, i16::MAX)?;
        let group_id = key.string();
        let rest = match record_type {
            0 | 1 => Key::Offset { topic: key.string()?.into(), partition: key.i32()? },
            2 => Key::ClassicGroup,
            3 => Key::GroupEpoch,
            5 => Key::Subscription { member_id: key.string()?.into() },
            6 => Key::TargetEpoch,
            7 => Key::Target { member_id: key.string()?.into() },
            8 => Key::Progress { member_id: key.string()?.into() },
            16 => Key::Regex { regex: key.string()?.into() },
            _ => return Ok(None),
        };
        Ok(Some((group_id?, rest)))
    }
}
