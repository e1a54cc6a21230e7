//! Records as JSON, with nothing lost.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};

use crate::record::RawRecord;

/// Bytes that are written as a string if they are UTF-8, and otherwise as `{"base64": "…"}`.
pub(super) struct JsonBytes<'a>(pub(super) &'a [u8]);

impl Serialize for JsonBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", Base64Display::new(self.0, &STANDARD).to_string())]),
        }
    }
}

#[derive(Serialize)]
pub(super) struct JsonRecord<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<JsonBytes<'a>>,
    value: Option<JsonBytes<'a>>,
    /// A list, since names may repeat.
    headers: Vec<JsonHeader<'a>>,
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    name: JsonBytes<'a>,
    value: Option<JsonBytes<'a>>,
}

impl<'a> From<RawRecord<'a>> for JsonRecord<'a> {
    fn from(record: RawRecord<'a>) -> Self {
        let header =
            |(name, value): (_, Option<_>)| JsonHeader { name: JsonBytes(name), value: value.map(JsonBytes) };
        Self {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key().map(JsonBytes),
            value: record.value().map(JsonBytes),
            headers: record.headers().map(header).collect(),
        }
    }
}

pub(super) fn push_line(buffer: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *buffer, value)?;
    buffer.push(b'\n');
    Ok(())
}
