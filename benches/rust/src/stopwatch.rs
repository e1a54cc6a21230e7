use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tokio::sync::Notify;

use crate::{Outcome, Trial};

/// Counts records, and times them from the first to the last, which leaves out connecting and joining.
pub struct Stopwatch {
    expected: u64,
    seen: AtomicU64,
    first: OnceLock<Instant>,
    last: OnceLock<Instant>,
    started: Notify,
    finished: Notify,
}

impl Stopwatch {
    /// Leaked, so that handing it to a handler or callback costs no reference count.
    pub fn new(expected: u64) -> &'static Self {
        Box::leak(Box::new(Self {
            expected,
            seen: AtomicU64::new(0),
            first: OnceLock::new(),
            last: OnceLock::new(),
            started: Notify::new(),
            finished: Notify::new(),
        }))
    }

    /// Counts one record, and tells whether it was the last.
    #[inline]
    pub fn count(&self) -> bool {
        let seen = self.seen.fetch_add(1, Ordering::Relaxed) + 1;
        if seen == 1 {
            self.first.get_or_init(Instant::now);
            self.started.notify_one();
        }
        if seen == self.expected {
            self.last.get_or_init(Instant::now);
            self.finished.notify_one();
        }
        seen == self.expected
    }

    /// Waits for the first record. A sender holds back the rest until then, so that all of them are timed.
    pub async fn started(&self) {
        self.started.notified().await;
    }

    /// Waits for the last record.
    pub async fn finished(&self) {
        self.finished.notified().await;
    }

    /// Read after the client has closed, so that a surplus record shows in the count.
    pub fn outcome(&self) -> Outcome {
        let elapsed = self.first.get().zip(self.last.get()).map(|(first, last)| *last - *first);
        Outcome {
            records: self.seen.load(Ordering::Relaxed),
            seconds: elapsed.unwrap_or_default().as_secs_f64(),
        }
    }
}

/// Runs a cycle once for each of the trial's records, and times them all.
pub async fn time_cycles(
    trial: &Trial,
    cycle: impl AsyncFn() -> anyhow::Result<()>,
) -> anyhow::Result<Outcome> {
    let start = Instant::now();
    for _ in 0..trial.records {
        cycle().await?;
    }
    Ok(Outcome { records: trial.records, seconds: start.elapsed().as_secs_f64() })
}
