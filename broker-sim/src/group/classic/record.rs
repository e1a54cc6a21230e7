//! A classic group as one record: Kafka's `GroupMetadataValue`, version 3.

use std::collections::BTreeMap;

use super::{ClassicGroup, ClassicMember, ClassicState, Session};
use crate::group::context::{ClientInfo, Context};
use crate::group::embedded::Protocol;
use crate::group::record::Key;
use crate::shard::schema::{Malformed, Reader, Writer};

const VERSION: i16 = 3;

impl ClassicGroup {
    /// Only an empty or stable group is stored, so a new coordinator resumes from the last empty or stable
    /// state.
    pub fn store(&self, cx: &mut Context<'_>) {
        let mut value = Writer::new(VERSION, false);
        value
            .string(self.protocol_type.as_deref().unwrap_or_default())
            .i32(self.generation)
            .nullable_string(self.protocol.as_deref())
            .nullable_string(self.leader.as_deref())
            .i64(self.changed_at.unwrap_or(cx.now))
            .array(&self.members, |value, (member_id, member)| {
                value
                    .string(member_id)
                    .nullable_string(member.instance_id.as_deref())
                    .string(&member.client.id)
                    .string(&member.client.host)
                    .i32(member.rebalance_timeout_ms)
                    .i32(member.session_timeout_ms)
                    .bytes(&self.metadata(member))
                    .bytes(&member.assignment)
            });
        cx.write(Key::ClassicGroup, value.finish());
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (VERSION, mut value) = Reader::open(bytes, VERSION + 1)? else { return Err(Malformed) };
        let protocol_type = Some(value.string()?).filter(|name| !name.is_empty());
        let (generation, protocol, leader) =
            (value.i32()?, value.nullable_string()?, value.nullable_string()?);
        let changed_at = Some(value.i64()?);
        let members: BTreeMap<_, _> = value.array(|value| {
            let member_id = value.string()?;
            let member = ClassicMember {
                instance_id: value.nullable_string()?,
                client: ClientInfo { id: value.string()?, host: value.string()? },
                rebalance_timeout_ms: value.i32()?,
                session_timeout_ms: value.i32()?,
                protocols: vec![Protocol {
                    name: protocol.clone().ok_or(Malformed)?,
                    metadata: value.bytes()?,
                }],
                assignment: value.bytes()?,
                session: Session::default(),
            };
            Ok((member_id, member))
        })?;
        let state = if members.is_empty() { ClassicState::Empty } else { ClassicState::Stable };
        Ok(ClassicGroup {
            state,
            changed_at,
            generation,
            protocol_type,
            protocol,
            leader,
            members,
            ..Self::default()
        })
    }
}
