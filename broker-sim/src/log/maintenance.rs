//! What a log does as time passes: flushing, retention, compaction and checkpoints.

use std::sync::{Arc, Weak};

use super::Log;
use super::compaction::{Compacted, Compaction};
use super::error::Result;
use super::flush::Flush;

/// Kafka's default for `replica.high.watermark.checkpoint.interval.ms`.
const CHECKPOINT_INTERVAL_MS: i64 = 5000;

/// When each duty was last done, and the chore that is under way.
pub(super) struct Schedule {
    flushed_at: i64,
    checkpointed_at: i64,
    expired_producers_at: i64,
    retention_at: i64,
    compaction_at: i64,
    /// A chore holds a [`Permit`] from this. Replacing it voids the chore.
    permits: Arc<()>,
}

impl Schedule {
    pub fn new(now: i64) -> Self {
        Schedule {
            flushed_at: now,
            checkpointed_at: now,
            expired_producers_at: now,
            retention_at: now,
            compaction_at: now,
            permits: Arc::default(),
        }
    }

    fn has_chore(&self) -> bool {
        Arc::weak_count(&self.permits) > 0
    }

    /// The segments are about to change under any chore that is running.
    pub fn cancel_chore(&mut self) {
        if self.has_chore() {
            self.permits = Arc::default();
        }
    }
}

fn is_due(last: &mut i64, interval_ms: i64, now: i64) -> bool {
    let is_due = now.saturating_sub(*last) >= interval_ms;
    if is_due {
        *last = now;
    }
    is_due
}

/// Valid for as long as the segments that a chore works on stay as they are.
pub(super) struct Permit(Weak<()>);

impl Permit {
    pub fn is_valid(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// Slow work that needs no access to the log. The log hands out no other until this one is finished or dropped.
pub(crate) struct Chore {
    work: Work,
    permit: Permit,
}

enum Work {
    Flush(Flush),
    Compaction(Box<Compaction>),
}

/// The outcome of a [`Chore`], for [`Log::finish`].
pub(crate) struct Done {
    outcome: Result<Outcome>,
    permit: Permit,
}

enum Outcome {
    Flushed(Flush),
    Compacted(Compacted),
}

impl Chore {
    /// Blocks for as long as the disk takes.
    pub fn run(self) -> Done {
        let outcome = match self.work {
            Work::Flush(flush) => flush.run().map(|()| Outcome::Flushed(flush)),
            Work::Compaction(compaction) => compaction.run(&self.permit).map(Outcome::Compacted),
        };
        Done { outcome, permit: self.permit }
    }
}

impl Log {
    /// Does the quick duties that are due, and returns a slow one if that is. Failures are logged.
    pub fn maintain(&mut self, high_watermark: i64, now: i64) -> Option<Chore> {
        if self.closed {
            return None;
        }
        self.checkpoint.high_watermark = high_watermark;
        self.history.producers.replicated(high_watermark);
        let _ = self.attempt(|log| log.active_mut().write_indexes());
        if is_due(&mut self.schedule.checkpointed_at, CHECKPOINT_INTERVAL_MS, now) {
            let _ = self.attempt(Log::save_checkpoint);
        }
        if is_due(&mut self.schedule.expired_producers_at, self.config.producer_id_check_interval_ms, now) {
            self.history.producers.expire(now.saturating_sub(self.config.producer_id_expiration_ms));
        }
        if self.schedule.has_chore() {
            return None;
        }
        if is_due(&mut self.schedule.retention_at, self.config.retention_check_interval_ms, now) {
            let _ = self.attempt(|log| log.apply_retention(high_watermark, now));
        }
        let work = self.attempt(|log| log.next_work(high_watermark, now)).ok()??;
        Some(Chore { work, permit: Permit(Arc::downgrade(&self.schedule.permits)) })
    }

    fn next_work(&mut self, high_watermark: i64, now: i64) -> Result<Option<Work>> {
        let is_overdue = self.flushed_offset < self.end_offset()
            && is_due(&mut self.schedule.flushed_at, self.config.flush_ms, now);
        if is_overdue || self.checkpoint.sealed_below < self.active().extent.base_offset {
            let flush = self.plan_flush(is_overdue)?;
            if flush.is_slow() {
                return Ok(Some(Work::Flush(flush)));
            }
            self.flushed(&flush);
        }
        if self.config.compact
            && is_due(&mut self.schedule.compaction_at, self.config.cleaner_backoff_ms, now)
        {
            return Ok(self.plan_compaction(high_watermark, now)?.map(Box::new).map(Work::Compaction));
        }
        Ok(None)
    }

    /// Takes in what a chore has done, unless the log has changed under it. Failures are logged.
    pub fn finish(&mut self, done: Done) {
        if !done.permit.is_valid() {
            return;
        }
        let _ = self.attempt(|log| match done.outcome? {
            Outcome::Flushed(flush) => {
                log.flushed(&flush);
                Ok(())
            }
            Outcome::Compacted(compacted) => log.or_close(|log| log.swap_in(compacted)),
        });
    }
}
