//! The header that addresses a replayed dead letter to the group that failed, so that other groups skip it.

use crate::record::RawRecord;

/// The value is `<topic>/<group>`. Naming the topic makes the header void on a copy that is sent elsewhere.
pub(super) const REPLAY_FOR: &str = "kafka_listen-replay-for";

/// Marks a record that is about to be sent to `topic` as meant for `group` alone.
#[cfg(any(feature = "cli", test))]
pub(super) fn address_replay(headers: &mut crate::record::Headers, topic: &str, group: impl AsRef<[u8]>) {
    headers.insert(REPLAY_FOR, [topic.as_bytes(), b"/", group.as_ref()].concat());
}

/// The one group that a record is meant for, if it is a replay.
pub(super) fn addressee(record: RawRecord<'_>) -> Option<&[u8]> {
    record.headers().get(REPLAY_FOR)?.strip_prefix(record.topic().as_bytes())?.strip_prefix(b"/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{ChunkBuilder, Headers, TimestampType};

    #[test]
    fn the_mark_holds_only_on_the_topic_of_the_replay() {
        let mut headers = Headers::new();
        address_replay(&mut headers, "orders", "earlier");
        address_replay(&mut headers, "orders", "shop/billing");
        for (topic, group) in [("orders", Some("shop/billing")), ("orders-dlt", None), ("order", None)] {
            let mut chunk = ChunkBuilder::with_capacity(topic.into(), 0, 1, 0);
            chunk.push(0, 1, TimestampType::CreateTime, -1, None, None, &headers);
            assert_eq!(addressee(chunk.finish().get(0)), group.map(str::as_bytes), "on {topic}");
        }
    }
}
