//! The cluster's time: the machine's, plus whatever a test has skipped.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::watch;

use crate::error::{Error, Result};
use crate::limits::MAX_SKIPPED_YEARS;

#[derive(Debug, Clone, Default)]
pub(crate) struct Clock {
    skipped_ms: watch::Sender<i64>,
}

impl Clock {
    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        millis(real_time()).saturating_add(self.skipped_ms())
    }

    /// How much time has been skipped in all.
    pub fn skipped_ms(&self) -> i64 {
        *self.skipped_ms.borrow()
    }

    pub fn advance(&self, by: Duration) -> Result<()> {
        let fits = self.skipped_ms.send_if_modified(|skipped| {
            let total = skipped.saturating_add(millis(by));
            (total <= MAX_SKIPPED_YEARS * 365 * 24 * 3_600_000).then(|| *skipped = total).is_some()
        });
        let too_far =
            || Error::Invalid(format!("time can be advanced by at most {MAX_SKIPPED_YEARS} years in all"));
        fits.then_some(()).ok_or_else(too_far)
    }

    /// Waits until the clock reads `deadline_ms`, whether time passes or is skipped.
    pub async fn sleep_until(&self, deadline_ms: i64) {
        /// A long wait is split into sleeps of this length, which are within the timer's range.
        const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
        let mut skips = self.skipped_ms.subscribe();
        while let left_ms @ 1.. = deadline_ms.saturating_sub(self.now_ms()) {
            let _ = tokio::time::timeout(duration(left_ms).min(LONGEST_SLEEP), skips.changed()).await;
        }
    }
}

/// The machine's time since the Unix epoch, without skipped time. Use it for times that clients compare with
/// their own clocks.
pub(crate) fn real_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Converts milliseconds from a request or a setting. A negative value becomes zero.
pub(crate) fn duration(ms: impl Into<i64>) -> Duration {
    Duration::from_millis(ms.into().try_into().unwrap_or(0))
}
