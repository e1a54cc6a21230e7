//! Reading a request from a frame, within the limits.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::RequestBody;
use crate::limits::{MAX_ARRAY_ITEMS, MAX_REQUEST_FIELDS};

pub(crate) struct Request {
    pub key: ApiKey,
    pub header: RequestHeader,
    pub body: RequestBody,
}

/// Why a frame is not a request that can be served. As in Kafka, the broker then closes the connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidRequestFrame {
    #[error("the frame is too short for a request header")]
    NoHeader,
    #[error("version {version} of API {key} is not served")]
    NotServed { key: i16, version: i16 },
    #[error("the request has more than {MAX_REQUEST_FIELDS} fields")]
    TooManyFields,
    #[error("the request is malformed, or has an array of more than {MAX_ARRAY_ITEMS} items: {0}")]
    Malformed(String),
}

/// Parses a frame whose length prefix has been removed.
pub(crate) fn parse(frame: Bytes) -> Result<Request, InvalidRequestFrame> {
    let mut start = &frame[..];
    let (Ok(code), Ok(version)) = (start.try_get_i16(), start.try_get_i16()) else {
        return Err(InvalidRequestFrame::NoHeader);
    };
    let not_served = || InvalidRequestFrame::NotServed { key: code, version };
    let key = ApiKey::try_from(code).map_err(|_| not_served())?;
    let mut fields = BoundedBuf { bytes: frame, budget: MAX_REQUEST_FIELDS };
    let header = fields.decode(key.request_header_version(version))?;
    let body = RequestBody::decode(key, version, &mut fields).ok_or_else(not_served)??;
    Ok(Request { key, header, body })
}

/// A buffer that limits how much memory the decoder can allocate for one frame.
///
/// The decoder allocates an array as soon as its count is within [`Buf::remaining`], and also calls
/// `remaining` before it reads a number. So `remaining` reports at most `MAX_ARRAY_ITEMS`, and reports 0 once
/// the budget of fields is spent. Strings and record batches are read through `try_get_bytes`, which uses the
/// real length.
pub(super) struct BoundedBuf {
    bytes: Bytes,
    budget: usize,
}

impl BoundedBuf {
    pub fn decode<T: Decodable>(&mut self, version: i16) -> Result<T, InvalidRequestFrame> {
        T::decode(self, version).map_err(|error| match self.budget {
            0 => InvalidRequestFrame::TooManyFields,
            _ => InvalidRequestFrame::Malformed(error.to_string()),
        })
    }
}

impl Buf for BoundedBuf {
    fn remaining(&self) -> usize {
        if self.budget == 0 { 0 } else { self.bytes.len().min(MAX_ARRAY_ITEMS) }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.budget = self.budget.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for BoundedBuf {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}
