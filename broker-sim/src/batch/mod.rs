//! Kafka's record batches, format 2.
//!
//! kafka-protocol's record codec is not used: it merges repeated header keys, drops the header fields that a
//! log needs, and decompresses without a limit.

mod builder;
mod codec;
mod header;
mod marker;
mod record;
#[cfg(test)]
mod tests;
mod validate;
mod varint;

use std::borrow::Cow;

use bytes::Bytes;

pub(crate) use builder::BatchBuilder;
pub(crate) use codec::Codec;
pub(crate) use header::{CHECKED_FROM, HEADER_BYTES, Header, NO_TIMESTAMP};
pub(crate) use marker::Marker;
pub(crate) use record::{RawRecord, RecordIter};
pub(crate) use validate::{BatchRules, FIRST_PRODUCE_WITH_ZSTD, Rejection, validate};
pub(crate) use varint::{get_unsigned, put_unsigned};

/// Why some bytes are not a batch.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadBatch {
    #[error("the batch is cut short")]
    Incomplete,
    #[error("{0} is not a possible length of a batch")]
    Length(i32),
    #[error("the batch has format {0}, not 2")]
    Format(i8),
    #[error("the batch's checksum does not match its bytes")]
    Checksum,
    #[error("the batch names the unknown codec {0}")]
    UnknownCodec(i16),
    #[error("the batch cannot be decompressed: {0}")]
    Compression(String),
    #[error("the batch holds more than {0} bytes once decompressed")]
    Inflated(usize),
    #[error("the batch has a malformed record: {0}")]
    Record(&'static str),
}

/// One whole batch, as it lies in a request or a log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub header: Header,
    /// The whole batch, including its header.
    pub bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`. Its checksum is not yet checked.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BadBatch> {
        let header = Header::parse(bytes)?;
        Ok(Batch { header, bytes: bytes.get(..header.size).ok_or(BadBatch::Incomplete)? })
    }

    pub fn check_crc(&self) -> Result<(), BadBatch> {
        let matches = crc_fast::crc32_iscsi(&self.bytes[CHECKED_FROM..]) == self.header.crc;
        if matches { Ok(()) } else { Err(BadBatch::Checksum) }
    }

    /// The bytes after the header.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// Decompresses the records, if they are compressed.
    pub fn unpack(&self) -> Result<Unpacked<'a>, BadBatch> {
        Ok(Unpacked { header: self.header, plain: self.header.codec()?.decompress(self.body())? })
    }
}

/// The batches that lie one after another in `bytes`. Ends after the first error.
pub(crate) fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BadBatch>> {
    std::iter::from_fn(move || {
        let next = (!bytes.is_empty()).then(|| Batch::parse(bytes))?;
        bytes = next.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
        Some(next)
    })
}

/// Calls `visit` with each record of each batch in `bytes`.
pub(crate) fn for_each_record(
    bytes: &[u8],
    mut visit: impl FnMut(&Header, RawRecord<'_>),
) -> Result<(), BadBatch> {
    for batch in batches(bytes) {
        let unpacked = batch?.unpack()?;
        for record in unpacked.records() {
            visit(&unpacked.header, record?);
        }
    }
    Ok(())
}

/// A batch whose records have been decompressed.
pub(crate) struct Unpacked<'a> {
    header: Header,
    plain: Cow<'a, [u8]>,
}

impl Unpacked<'_> {
    pub fn records(&self) -> RecordIter<'_> {
        RecordIter::new(&self.header, &self.plain)
    }
}

/// A valid batch, ready to be appended. The header is separate from the body, so that a log can set the
/// offset and epoch without copying the records out of the request.
#[derive(Debug, Clone)]
pub(crate) struct NewBatch {
    pub header: Header,
    pub body: Bytes,
}

impl NewBatch {
    /// Builds a batch, and computes the header's size and CRC.
    pub fn sealed(mut header: Header, body: Bytes) -> Self {
        header.size = HEADER_BYTES + body.len();
        let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        digest.update(&header.encode()[CHECKED_FROM..]);
        digest.update(&body);
        header.crc = digest.finalize() as u32;
        NewBatch { header, body }
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.encode()[..], &self.body].concat()
    }
}
