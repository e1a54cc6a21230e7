//! How keys, values and headers become bytes, and bytes become them.

mod common;
mod decode;
mod encode;
mod json;
mod numbers;
mod plain;
mod states;
#[cfg(test)]
mod tests;
mod typed;

pub(crate) use self::common::derefs_to_inner;
pub use self::common::{BoxError, Part};
pub use self::decode::{Decode, DecodeContext, DecodeError};
pub use self::encode::{Encode, EncodeContext, EncodeError};
pub use self::json::Json;
pub use self::numbers::{BigEndian, Text};
pub use self::plain::Tombstone;
pub use self::states::StateType;
pub(crate) use self::states::States;
pub use self::typed::Typed;
