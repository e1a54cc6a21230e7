//! What a log does as time passes: flushing, retention, compaction and checkpoints.

use std::sync::{Arc, Weak};

use super::Log;
use super::compaction::{Compacted, Compaction};
use super::error::LogResult;
use super::flush::Flush;

/// Kafka's default for `replica.high.watermark.checkpoint.interval.ms`.
const CHECKPOINT_INTERVAL_MS: i64 = 5000;

/// When each periodic job last ran, and whether a maintenance task is running.
pub(super) struct Schedule {
    flushed_at: i64,
    checkpointed_at: i64,
    expired_producers_at: i64,
    retention_at: i64,
    compaction_at: i64,
    /// A running task holds a [`TaskToken`] that points here. Replacing this `Arc` cancels the task.
    token_source: Arc<()>,
}

impl Schedule {
    pub fn new(now: i64) -> Self {
        Schedule {
            flushed_at: now,
            checkpointed_at: now,
            expired_producers_at: now,
            retention_at: now,
            compaction_at: now,
            token_source: Arc::default(),
        }
    }

    fn has_task(&self) -> bool {
        Arc::weak_count(&self.token_source) > 0
    }

    /// Cancels the running task, if any. Call it before changing the segments.
    pub fn cancel_task(&mut self) {
        if self.has_task() {
            self.token_source = Arc::default();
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

/// Stays valid for as long as the segments that a maintenance task works on are unchanged.
pub(super) struct TaskToken(Weak<()>);

impl TaskToken {
    pub fn is_valid(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// A flush or a compaction, which runs without access to the log. The log starts no other task until this one
/// is finished or dropped.
pub(crate) struct MaintenanceTask {
    work: Work,
    token: TaskToken,
}

enum Work {
    Flush(Flush),
    Compaction(Box<Compaction>),
}

/// The result of a [`MaintenanceTask`], to be passed to [`Log::finish`].
pub(crate) struct MaintenanceResult {
    outcome: LogResult<TaskOutput>,
    token: TaskToken,
}

enum TaskOutput {
    Flushed(Flush),
    Compacted(Compacted),
}

impl MaintenanceTask {
    /// Does the work. This blocks on disk I/O.
    pub fn run(self) -> MaintenanceResult {
        let outcome = match self.work {
            Work::Flush(flush) => flush.run().map(|()| TaskOutput::Flushed(flush)),
            Work::Compaction(compaction) => compaction.run(&self.token).map(TaskOutput::Compacted),
        };
        MaintenanceResult { outcome, token: self.token }
    }
}

impl Log {
    /// Runs the quick periodic jobs that are due, and returns a slow task if one is due. Failures are logged.
    pub fn maintain(&mut self, high_watermark: i64, now: i64) -> Option<MaintenanceTask> {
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
        if self.schedule.has_task() {
            return None;
        }
        if is_due(&mut self.schedule.retention_at, self.config.retention_check_interval_ms, now) {
            let _ = self.attempt(|log| log.apply_retention(high_watermark, now));
        }
        let work = self.attempt(|log| log.next_work(high_watermark, now)).ok()??;
        Some(MaintenanceTask { work, token: TaskToken(Arc::downgrade(&self.schedule.token_source)) })
    }

    fn next_work(&mut self, high_watermark: i64, now: i64) -> LogResult<Option<Work>> {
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

    /// Applies the result of a maintenance task, unless the task was cancelled. Failures are logged.
    pub fn finish(&mut self, done: MaintenanceResult) {
        if !done.token.is_valid() {
            return;
        }
        let _ = self.attempt(|log| match done.outcome? {
            TaskOutput::Flushed(flush) => {
                log.flushed(&flush);
                Ok(())
            }
            TaskOutput::Compacted(compacted) => log.or_close(|log| log.swap_in(compacted)),
        });
    }
}
