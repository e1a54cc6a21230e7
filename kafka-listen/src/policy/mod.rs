//! The rules for offsets, ordering, retries and flow control.
//!
//! Nothing here does I/O or reads a clock, so property tests can drive all of it.

pub(crate) mod span;
