//! One committed offset, and its record: Kafka's `OffsetCommitValue`.

use uuid::Uuid;

use super::record::Value;
use crate::shard::Catalog;
use crate::shard::schema::{Malformed, Reader, Writer};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CommittedOffset {
    pub offset: i64,
    /// -1 if the client gave none.
    pub leader_epoch: i32,
    pub metadata: String,
    pub committed_at: i64,
    /// Set only by old clients, which choose their own retention.
    pub expires_at: Option<i64>,
    /// Nil if the record's version has no topic id.
    pub topic_id: Uuid,
    /// A sequence number among the commits that this coordinator has seen. It follows their order in the log.
    pub position: u64,
}

impl CommittedOffset {
    /// False once the topic is deleted, even if it has been recreated.
    pub(super) fn topic_exists(&self, name: &str, catalog: &dyn Catalog) -> bool {
        catalog.topic_metadata(name).is_some_and(|topic| self.topic_id.is_nil() || self.topic_id == topic.id)
    }

    pub(super) fn encode(&self) -> Value {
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
        Ok(CommittedOffset {
            offset: value.i64()?,
            leader_epoch: if version >= 3 { value.i32()? } else { -1 },
            metadata: value.string()?,
            committed_at: value.i64()?,
            expires_at: if version == 1 { Some(value.i64()?) } else { None },
            topic_id: value.end()?.map_or(Ok(Uuid::nil()), |mut tag| tag.uuid())?,
            position: 0,
        })
    }
}
