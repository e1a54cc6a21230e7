//! What encoders and decoders have in common.

use std::fmt;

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
