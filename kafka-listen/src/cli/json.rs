//! Records as JSON, with nothing lost.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};

use crate::record::{RawHeaders, RawRecord};

/// A string if it is UTF-8, and otherwise `{"base64": "…"}`.
pub(super) struct Data<'a>(pub(super) &'a [u8]);

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", Base64Display::new(self.0, &STANDARD).to_string())]),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Record<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    #[serde(serialize_with = "in_order")]
    headers: RawHeaders<'a>,
}

impl<'a> From<RawRecord<'a>> for Record<'a> {
    fn from(record: RawRecord<'a>) -> Self {
        Self {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key().map(Data),
            value: record.value().map(Data),
            headers: record.headers(),
        }
    }
}

/// A list, since names may repeat.
fn in_order<S: Serializer>(headers: &RawHeaders<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Header<'a> {
        name: Data<'a>,
        value: Option<Data<'a>>,
    }
    serializer
        .collect_seq(headers.clone().map(|(name, value)| Header { name: Data(name), value: value.map(Data) }))
}

pub(super) fn push_line(buffer: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *buffer, value)?;
    buffer.push(b'\n');
    Ok(())
}
