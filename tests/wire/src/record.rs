//! One record, and its layout inside a batch.

use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes};

/// A record to write, or one that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The partition that it was read from.
    pub partition: i32,
    /// The offset that it was read at.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key.
    pub key: Option<Bytes>,
    /// The value; `None` is a tombstone.
    pub value: Option<Bytes>,
    /// The headers in order, repeated names included.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl Record {
    /// A record with this value, the present time and no key.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(copy(value)), ..Self::tombstone() }
    }

    /// A record with a null value.
    pub fn tombstone() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970");
        let timestamp = now.as_millis() as i64;
        Self { partition: 0, offset: 0, timestamp, key: None, value: None, headers: Vec::new() }
    }

    /// Sets the key.
    pub fn with_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(copy(key)), ..self }
    }

    /// Adds a header.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.to_owned(), Some(copy(value))));
        self
    }

    /// Sets the timestamp.
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    /// The value as text. Panics if it is null or not UTF-8.
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_ref().expect("the value is not null")).expect("the value is text")
    }

    /// The key as text. Panics if it is null or not UTF-8.
    pub fn key_text(&self) -> &str {
        str::from_utf8(self.key.as_ref().expect("the key is not null")).expect("the key is text")
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|header| header.0 == name)?.1.as_deref()
    }

    pub(crate) fn encode(&self, base_offset: i64, base_timestamp: i64, out: &mut Vec<u8>) {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp.wrapping_sub(base_timestamp));
        put_varint(&mut body, self.offset - base_offset);
        put_sized(&mut body, self.key.as_deref());
        put_sized(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_sized(&mut body, Some(name.as_bytes()));
            put_sized(&mut body, value.as_deref());
        }
        put_sized(out, Some(&body));
    }

    pub(crate) fn decode(base_offset: i64, base_timestamp: i64, input: &mut Bytes) -> Result<Self> {
        let body = &mut get_sized(input)?.unwrap_or_default();
        let _attributes = body.try_get_i8()?;
        let timestamp = base_timestamp.wrapping_add(get_varint(body)?);
        let offset = base_offset + get_varint(body)?;
        let (key, value) = (get_sized(body)?, get_sized(body)?);
        let mut headers = Vec::new();
        for _ in 0..get_varint(body)? {
            let name = String::from_utf8(get_sized(body)?.unwrap_or_default().into())?;
            headers.push((name, get_sized(body)?));
        }
        Ok(Self { partition: 0, offset, timestamp, key, value, headers })
    }
}

impl From<&str> for Record {
    fn from(value: &str) -> Self {
        Self::new(value)
    }
}

impl From<String> for Record {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

fn copy(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.put_u8(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.put_u8(zigzag as u8);
}

fn get_varint(input: &mut Bytes) -> Result<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.try_get_u8()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    bail!("a varint is longer than 10 bytes")
}

fn put_sized(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(bytes.unwrap_or_default());
}

fn get_sized(input: &mut Bytes) -> Result<Option<Bytes>> {
    let Ok(size) = usize::try_from(get_varint(input)?) else { return Ok(None) };
    ensure!(size <= input.len(), "a field of {size} bytes is cut short");
    Ok(Some(input.split_to(size)))
}
