//! The records inside a batch.

use super::{BadBatch, Header, varint};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RawRecord<'a> {
    pub offset: i64,
    /// The timestamp that a consumer sees: the log append time if the batch has one, or else the create time.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The header count and the headers, still encoded.
    pub(super) encoded_headers: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// Names and values, in order. A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.encoded_headers;
        let count = varint::get_i32(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| next_header(&mut rest).ok())
    }
}

#[inline]
fn next_header<'a>(bytes: &mut &'a [u8]) -> Result<(&'a [u8], Option<&'a [u8]>), BadBatch> {
    let name = varint::get_bytes(bytes)?.ok_or(BadBatch::Record("a header has no name"))?;
    Ok((name, varint::get_bytes(bytes)?))
}

/// Reads and checks one record after another. Ends after the first error.
pub(crate) struct RecordIter<'a> {
    header: &'a Header,
    rest: &'a [u8],
    left: i32,
}

impl<'a> RecordIter<'a> {
    pub(super) fn new(header: &'a Header, plain: &'a [u8]) -> Self {
        RecordIter { header, rest: plain, left: header.record_count }
    }

    #[inline(always)]
    fn read(&mut self) -> Result<RawRecord<'a>, BadBatch> {
        if self.left <= 0 {
            return Err(BadBatch::Record("there are more records than the batch says"));
        }
        if self.rest.is_empty() {
            return Err(BadBatch::Record("there are fewer records than the batch says"));
        }
        self.left -= 1;
        let body = varint::get_bytes(&mut self.rest)?;
        // Skip the attributes byte, which Kafka does not use yet.
        let mut body = body.and_then(|body| body.get(1..)).ok_or(BadBatch::Record("it is empty"))?;
        let created = self.header.base_timestamp.wrapping_add(varint::get_i64(&mut body)?);
        let record = RawRecord {
            timestamp: self.header.log_append_time().unwrap_or(created),
            offset: self.header.base_offset.saturating_add(varint::get_i32(&mut body)?.into()),
            key: varint::get_bytes(&mut body)?,
            value: varint::get_bytes(&mut body)?,
            encoded_headers: body,
        };
        let header_count = varint::get_i32(&mut body)?;
        for _ in 0..header_count {
            next_header(&mut body)?;
        }
        if header_count < 0 || !body.is_empty() {
            return Err(BadBatch::Record("its fields do not add up to its length"));
        }
        Ok(record)
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<RawRecord<'a>, BadBatch>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left == 0 && self.rest.is_empty() {
            return None;
        }
        Some(self.read().inspect_err(|_| (self.left, self.rest) = (0, &[])))
    }
}
