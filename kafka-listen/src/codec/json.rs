//! JSON, through serde.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::common::derefs_to_inner;
use super::decode::{Decode, DecodeContext, DecodeError};
use super::encode::{Encode, EncodeContext, EncodeError};

/// A key, a value or a header as JSON.
///
/// A tombstone is not JSON's `null`: `Option<Json<T>>` accepts the first, and `Json<Option<T>>` the second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Json<T>(pub T);

derefs_to_inner!(Json);

impl<T: Serialize> Encode for Json<T> {
    #[inline]
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        _: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        serde_json::to_writer(&mut *buffer, &self.0).map_err(EncodeError::new)?;
        Ok(Some(buffer))
    }
}

impl<T: DeserializeOwned + Send + 'static> Decode for Json<T> {
    #[inline]
    async fn decode(bytes: &[u8], _: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        serde_json::from_str(json_text(bytes)?).map(Self).map_err(DecodeError::new)
    }
}

/// One pass over the whole text is faster than serde_json's check of each string in it.
#[inline]
pub(super) fn json_text(bytes: &[u8]) -> Result<&str, DecodeError> {
    let text = str::from_utf8(bytes).map_err(DecodeError::new)?;
    // A file piped into a console producer may start with a byte-order mark, which Jackson accepts too.
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}
