//! How keys, values and headers become bytes, and bytes become them.

mod decode;
mod encode;
mod json;
mod numbers;
mod plain;
mod states;
#[cfg(test)]
mod tests;
mod typed;

use std::fmt;

pub use self::decode::{Decode, DecodeContext, DecodeError};
pub use self::encode::{Encode, EncodeContext, EncodeError};
pub use self::json::Json;
pub use self::numbers::{BigEndian, Text};
pub use self::plain::Tombstone;
pub use self::states::StateType;
pub(crate) use self::states::States;
pub use self::typed::Typed;

/// Any error. `?` makes one from other errors, from `anyhow::Error` and from strings.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Which part of a record is being encoded or decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The key.
    Key,
    /// The value.
    Value,
    /// The value of a header.
    Header,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
            Self::Header => "header",
        })
    }
}

/// Lets a one-field wrapper stand in for what it wraps.
macro_rules! derefs_to_inner {
    ($($wrapper:ident),*) => {$(
        impl<T> std::ops::Deref for $wrapper<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<T> std::ops::DerefMut for $wrapper<T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.0
            }
        }
    )*};
}
pub(crate) use derefs_to_inner;
