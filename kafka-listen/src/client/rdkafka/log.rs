//! Passes librdkafka's log to `tracing`, with the target `librdkafka`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The level of the lines that the `debug` property turns on.
pub(super) const DEBUG_LEVEL: c_int = 7;

/// A connection failure that any client has logged is logged only at debug level for this long.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

pub(super) struct LogLine<'a> {
    /// As in syslog.
    pub(super) level: c_int,
    pub(super) facility: Cow<'a, str>,
    pub(super) text: Cow<'a, str>,
}

impl LogLine<'_> {
    pub(super) fn emit(&self) {
        let (facility, line) = (&*self.facility, &*self.text);
        let is_repeat = facility == "FAIL" && self.level < DEBUG_LEVEL && is_repeat(line);
        // librdkafka calls this property experimental. We set it ourselves, so a user can do nothing about the warning.
        let is_ours = facility == "CONFWARN" && line.contains("enable.gapless.guarantee");
        // A subscriber that panics must not end the thread that polls the client.
        let _ =
            std::panic::catch_unwind(|| match if is_repeat || is_ours { DEBUG_LEVEL } else { self.level } {
                // A lost connection is routine, and librdkafka makes a new one.
                ..=3 if facility != "FAIL" => tracing::error!(target: "librdkafka", facility, "{line}"),
                ..=4 => tracing::warn!(target: "librdkafka", facility, "{line}"),
                5..=6 => tracing::info!(target: "librdkafka", facility, "{line}"),
                _ => tracing::debug!(target: "librdkafka", facility, "{line}"),
            });
    }
}

fn is_repeat(line: &str) -> bool {
    static LOGGED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    // The rest of the line says how many milliseconds the attempt took.
    let error = line.split_once(" (after ").map_or(line, |(error, _)| error);
    let mut logged = LOGGED.lock();
    logged.retain(|_, at| at.elapsed() < REPEAT_AFTER);
    logged.contains_key(error) || logged.insert(error.to_owned(), Instant::now()).is_some()
}
