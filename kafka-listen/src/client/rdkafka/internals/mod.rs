//! Everything that relies on more of librdkafka than rdkafka.h promises. An upgrade of librdkafka has to check each file.
//!
//! Each file says what it relies on, why that is worth it, and which test fails if it stops being true.

pub(super) mod fetch_throttle;
pub(super) mod fetched_bytes;
pub(super) mod interceptor;
pub(super) mod live_setting;
pub(super) mod metadata_log;
pub(super) mod pacing;
pub(super) mod partial_commits;
pub(super) mod record_size;
pub(super) mod rejection;
pub(super) mod timing;
pub(super) mod zstd;
