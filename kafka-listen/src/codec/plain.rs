//! Bytes, UTF-8 text and null: the codecs that leave a record as it is.

use std::borrow::Cow;

use bytes::Bytes;

use super::decode::{Decode, DecodeContext, DecodeError};
use super::encode::{Encode, EncodeContext, EncodeError};
use crate::record::TopicName;

/// Sends a null value, which on a compacted topic deletes the key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tombstone;

impl Encode for Tombstone {
    fn encode<'a>(
        &'a self,
        _: &'a mut Vec<u8>,
        _: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        Ok(None)
    }
}

macro_rules! encodes_as_it_is {
    ($($bytes:ty $(where const $length:ident)?),*) => {$(
        impl $(<const $length: usize>)? Encode for $bytes {
            #[inline]
            fn encode<'a>(&'a self, _: &'a mut Vec<u8>, _: &mut EncodeContext<'_>) -> Result<Option<&'a [u8]>, EncodeError> {
                Ok(Some(self[..].as_ref()))
            }
        }
    )*};
}
encodes_as_it_is!(str, String, Cow<'_, str>, TopicName, [u8], [u8; N] where const N, Vec<u8>, Bytes);

/// Shares the buffer that the record was fetched into. Take a `Vec<u8>` to keep the bytes for long.
impl Decode for Bytes {
    #[inline]
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        Ok(context.share(bytes))
    }
}

impl Decode for Vec<u8> {
    #[inline]
    async fn decode(bytes: &[u8], _: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        Ok(bytes.to_vec())
    }
}

/// Bytes that are not UTF-8 are an error.
impl Decode for String {
    #[inline]
    async fn decode(bytes: &[u8], _: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        str::from_utf8(bytes).map(str::to_owned).map_err(DecodeError::new)
    }
}
