//! Encodes a reply to Fetch without copying its batches.
//!
//! Each message is first encoded with its one large field (an array, or the records) empty. The empty length
//! is then replaced by the real one, and the content is appended.

use bytes::BufMut;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::protocol::Encodable;

use super::PartitionRead;
use crate::api::Reply;
use crate::batch::put_unsigned;

/// `response` must have no topics. They are encoded from `parts`.
pub(super) fn encode(
    response: &FetchResponse,
    parts: &[PartitionRead],
    version: i16,
) -> Result<Reply, String> {
    let mut encoder = Encoder { reply: Reply::default(), version };
    let topics = parts.chunk_by(|a, b| {
        let (a, b) = (&a.wanted.key, &b.wanted.key);
        a.topic_id == b.topic_id && a.topic == b.topic
    });
    let topics_at = if version >= 7 { 10 } else { 4 };
    encoder.reply.put(response, version)?;
    let tagged_fields = encoder.reply.fields.split_off(topics_at + encoder.empty_length_bytes());
    encoder.replace_length(topics.clone().count());
    for parts in topics {
        let key = &parts[0].wanted.key;
        let topic =
            FetchableTopicResponse::default().with_topic(key.topic.clone()).with_topic_id(key.topic_id);
        encoder.open(&topic, parts.len())?;
        for part in parts {
            if part.bytes == 0 {
                encoder.reply.put(&part.data, version)?;
            } else {
                encoder.open(&part.data, part.bytes)?;
                part.batches.iter().for_each(|batches| encoder.reply.attach(batches.clone()));
                encoder.close();
            }
        }
        encoder.close();
    }
    encoder.reply.fields.extend(tagged_fields);
    Ok(encoder.reply)
}

struct Encoder {
    reply: Reply,
    version: i16,
}

impl Encoder {
    fn is_flexible(&self) -> bool {
        self.version >= 12
    }

    fn empty_length_bytes(&self) -> usize {
        if self.is_flexible() { 1 } else { 4 }
    }

    /// Encodes a message whose last field is empty, and sets that field's length to `length`. The message
    /// must have no tagged fields.
    fn open(&mut self, message: &impl Encodable, length: usize) -> Result<(), String> {
        self.reply.put(message, self.version)?;
        if self.is_flexible() {
            self.reply.fields.pop();
        }
        self.replace_length(length);
        Ok(())
    }

    fn close(&mut self) {
        if self.is_flexible() {
            self.reply.fields.put_u8(0);
        }
    }

    fn replace_length(&mut self, length: usize) {
        let (is_flexible, empty) = (self.is_flexible(), self.empty_length_bytes());
        let fields = &mut self.reply.fields;
        fields.truncate(fields.len() - empty);
        if is_flexible { put_unsigned(fields, length as u64 + 1) } else { fields.put_u32(length as u32) }
    }
}
