//! Passes librdkafka's log to `tracing`, with the target `librdkafka`.

use std::ffi::{c_char, c_int};

use rdkafka::bindings::rd_kafka_t;

use super::text;

/// Logs one line. `level` is syslog's.
pub(super) fn log(level: c_int, facility: &str, line: &str) {
    match level {
        // A lost connection is routine, and librdkafka makes a new one.
        ..=3 if facility != "FAIL" => tracing::error!(target: "librdkafka", facility, "{line}"),
        ..=4 => tracing::warn!(target: "librdkafka", facility, "{line}"),
        5..=6 => tracing::info!(target: "librdkafka", facility, "{line}"),
        _ => tracing::debug!(target: "librdkafka", facility, "{line}"),
    }
}

pub(super) unsafe extern "C" fn on_log(_: *const rd_kafka_t, level: c_int, facility: *const c_char, line: *const c_char) {
    // SAFETY: both strings outlive the call.
    let (facility, line) = unsafe { (text(facility), text(line)) };
    // A subscriber that panics must not unwind into C.
    let _ = std::panic::catch_unwind(|| log(level, &facility, &line));
}
