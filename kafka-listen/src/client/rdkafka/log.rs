//! Passes librdkafka's log to `tracing`, with the target `librdkafka`.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ffi::rd_kafka_t;
use super::text;

/// How long one kind of error from one broker stays out of the log after it has been in it, for all clients together.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

/// Logs one line. `level` is syslog's.
pub(super) fn log(level: c_int, facility: &str, line: &str) {
    let level = if facility == "FAIL" && level < 7 && is_repeat(line) { 7 } else { level };
    match level {
        // A lost connection is routine, and librdkafka makes a new one.
        ..=3 if facility != "FAIL" => tracing::error!(target: "librdkafka", facility, "{line}"),
        ..=4 => tracing::warn!(target: "librdkafka", facility, "{line}"),
        5..=6 => tracing::info!(target: "librdkafka", facility, "{line}"),
        _ => tracing::debug!(target: "librdkafka", facility, "{line}"),
    }
}

fn is_repeat(line: &str) -> bool {
    static LOGGED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    // The rest says how many milliseconds the attempt took.
    let error = line.split_once(" (after ").map_or(line, |(error, _)| error);
    let mut logged = LOGGED.lock();
    logged.retain(|_, at| at.elapsed() < REPEAT_AFTER);
    logged.contains_key(error) || logged.insert(error.to_owned(), Instant::now()).is_some()
}

pub(super) unsafe extern "C" fn on_log(
    _: *const rd_kafka_t,
    level: c_int,
    facility: *const c_char,
    line: *const c_char,
) {
    // SAFETY: both strings outlive the call.
    let (facility, line) = unsafe { (text(facility), text(line)) };
    // A subscriber that panics must not unwind into C.
    let _ = std::panic::catch_unwind(|| log(level, &facility, &line));
}
