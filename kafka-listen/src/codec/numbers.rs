//! The two ways in which producers write a number. Guessing would read one as the other, so bare numbers have no codec.

use std::fmt::Display;
use std::io::Write;
use std::str::FromStr;

use super::common::derefs_to_inner;
use super::decode::{Decode, DecodeContext, DecodeError};
use super::encode::{Encode, EncodeContext, EncodeError};

/// A value as UTF-8 text, through `Display` and `FromStr`: `Text(42)` is the two bytes `42`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text<T>(pub T);

/// A number as Java's `LongSerializer`, `IntegerSerializer`, `DoubleSerializer` and their kin write it.
///
/// The width must match: Java's `Long` is `BigEndian<i64>`, and its `Integer` is `BigEndian<i32>`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BigEndian<T>(pub T);

derefs_to_inner!(Text, BigEndian);

impl<T: Display> Encode for Text<T> {
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        _: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        write!(buffer, "{}", self.0).map_err(EncodeError::new)?;
        Ok(Some(buffer))
    }
}

impl<T: FromStr<Err: Display> + Send + 'static> Decode for Text<T> {
    async fn decode(bytes: &[u8], _: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        let text = str::from_utf8(bytes).map_err(DecodeError::new)?;
        text.parse().map(Self).map_err(|error| DecodeError::new(error.to_string()))
    }
}

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Encode for BigEndian<$number> {
            fn encode<'a>(
                &'a self,
                buffer: &'a mut Vec<u8>,
                _: &mut EncodeContext<'_>,
            ) -> Result<Option<&'a [u8]>, EncodeError> {
                buffer.extend(self.0.to_be_bytes());
                Ok(Some(buffer))
            }
        }

        impl Decode for BigEndian<$number> {
            async fn decode(bytes: &[u8], _: &DecodeContext<'_>) -> Result<Self, DecodeError> {
                let wrong_width = |_| {
                    let (name, width) = (stringify!($number), size_of::<$number>());
                    DecodeError::new(format!("a big-endian {name} has {width} bytes, not {}", bytes.len()))
                };
                Ok(Self(<$number>::from_be_bytes(bytes.try_into().map_err(wrong_width)?)))
            }
        }
    )*};
}
big_endian!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128, f32, f64);
