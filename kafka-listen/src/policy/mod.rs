//! The rules for offsets, ordering, retries and flow control.
//!
//! Nothing here does I/O or reads a clock, so property tests can drive all of it.

pub(crate) mod commit;
pub(crate) mod commit_metadata;
pub(crate) mod done_map;
pub(crate) mod fetch_link;
pub(crate) mod fetch_size;
pub(crate) mod fetch_wait;
pub(crate) mod flow;
mod lanes;
pub(crate) mod partitioner;
pub(crate) mod record_slice;
pub(crate) mod retry;
pub(crate) mod schedule;
pub(crate) mod unconfirmed;
pub(crate) mod window;
pub(crate) mod work;

#[cfg(test)]
mod model_tests;
#[cfg(test)]
mod unconfirmed_tests;
