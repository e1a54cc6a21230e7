//! Decides how one handler call ends, from its return value, its acknowledgment, its sends and the work after it.
//!
//! The handler's return and the acknowledgment race. Whichever comes second settles or fails the records.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::assigned_partition::{AssignedPartition, CommitWaiter};
use super::{Task, caller};
use crate::ack::{Acknowledge, Acknowledgment, CommitError, CommitReply, Decline};
use crate::handler::{AfterHandler, Failure, FailureKind};
use crate::policy::record_slice::{self, RecordSlices};
use crate::policy::schedule::JobOutcome;
use crate::policy::work::{Fault, Retry, Tries};
use crate::producer::SendScope;

/// The handler was given an acknowledgment.
const ISSUED: u8 = 1;
const ACKNOWLEDGED: u8 = 2;
const DECLINED: u8 = 4;
/// The handler returned `Ok` and kept its acknowledgment.
const HELD: u8 = 8;
/// The worker has concluded or cancelled the call, so a later decline changes nothing.
const ENDED: u8 = 16;
const ANSWERED: u8 = ACKNOWLEDGED | DECLINED;

const ALL: usize = usize::MAX;

pub(crate) struct AckState {
    pub(crate) assigned: Arc<AssignedPartition>,
    pub(crate) slices: RecordSlices,
    pub(crate) tries: Tries,
    /// Set if the handler asked for a template.
    pub(crate) sends: OnceLock<SendScope>,
    /// Set if the call has registered work to run after the handler.
    pub(crate) work: OnceLock<AfterHandler>,
    /// False in a transaction, which settles the records itself when it commits.
    settles: bool,
    flags: AtomicU8,
    decline: Mutex<Decline>,
}

impl AckState {
    pub(crate) fn new(task: &Task, slices: RecordSlices, settles: bool) -> Self {
        Self {
            assigned: Arc::clone(&task.assigned),
            slices,
            tries: task.job.tries(),
            settles,
            sends: OnceLock::new(),
            work: OnceLock::new(),
            flags: AtomicU8::new(0),
            decline: Mutex::new(Decline::Dropped),
        }
    }

    /// Readies the state for another call.
    #[inline]
    pub(crate) fn reset(&mut self) {
        *self.flags.get_mut() = 0;
        self.sends.take();
        self.work.take();
    }

    pub(crate) fn issue(self: Arc<Self>) -> Acknowledgment {
        // An interceptor may run the handler again, and then only the newer answer counts.
        let outdated = if self.work.get().is_some() { ANSWERED } else { DECLINED };
        if self.flags.fetch_or(ISSUED, SeqCst) & outdated != 0 {
            self.flags.fetch_and(!outdated, SeqCst);
        }
        Acknowledgment::new(self)
    }

    /// Whether settling depends on sends, or on work after the handler.
    #[inline]
    fn must_wait(&self) -> bool {
        self.sends.get().is_some() || self.work.get().is_some()
    }

    /// Ends a call that returned `Ok` and has no pending work, if that takes no waiting. Returns whether it did.
    #[inline]
    pub(crate) fn succeed_at_once(&self) -> bool {
        let mut flags = self.flags.load(SeqCst);
        if flags == ISSUED {
            self.assigned.hold_ack();
            match self.flags.compare_exchange(ISSUED, ISSUED | HELD, SeqCst, SeqCst) {
                Ok(_) => return true,
                Err(answered) => flags = answered,
            }
            self.assigned.release_ack();
        }
        if flags & DECLINED != 0 || self.must_wait() {
            return false;
        }
        if flags & ISSUED == 0 {
            self.settle_first(ALL);
        }
        true
    }

    /// Ends a call that `succeed_at_once` could not end. Returns the outcome for the scheduler, if the records are not settled.
    pub(crate) async fn conclude(&self, result: Result<(), Failure>) -> Option<JobOutcome<Failure>> {
        let flags = self.flags.fetch_or(ENDED, SeqCst);
        let nack = (flags & DECLINED != 0).then(|| *self.decline.lock());
        // Work that did not succeed may have undone what the handler did for any of the records.
        let work_succeeded = self.work.get().is_none_or(AfterHandler::has_succeeded);
        let (handled, fault) = match (result, nack) {
            (Err(failure), _) if flags & ACKNOWLEDGED != 0 && work_succeeded => {
                let record = self.slices[0].get(0);
                tracing::warn!(
                    topic = %record.topic(), partition = record.partition(), offset = record.offset(),
                    error = ?failure.to_string(), "the handler failed after acknowledging, so the record stays settled"
                );
                (ALL, None)
            }
            (Ok(()), None) => (ALL, None),
            (Ok(()), Some(how)) => (0, Some(self.declined(how))),
            (Err(failure), nack) => {
                // In manual mode only the acknowledgment settles, whatever the failure names.
                let handled = failure
                    .index()
                    .filter(|_| flags & ISSUED == 0 && failure.handler_ran() && work_succeeded);
                let (index, retry) = match nack {
                    Some(Decline::Nack { index, delay }) => (failure.index().or(index), Retry::After(delay)),
                    _ => (failure.index(), Retry::WithBackoff),
                };
                let fault = self.fault(failure, index, retry);
                (handled.filter(|_| fault.culprit.is_some() && self.len() > 1).unwrap_or(0), Some(fault))
            }
        };
        let fault = match self.settle_once_sent(handled).await {
            Ok(()) => fault?,
            Err(failure) => self.fault(failure, None, Retry::WithBackoff),
        };
        Some(JobOutcome { done_below: self.slices[0].first_offset(), fault: Some(fault) })
    }

    /// Notes that the call was cancelled from outside.
    pub(crate) fn cancel(&self) {
        self.flags.fetch_or(ENDED, SeqCst);
    }

    pub(crate) fn len(&self) -> usize {
        self.slices.iter().map(record_slice::RecordSlice::len).sum()
    }

    #[inline]
    fn settle_first(&self, count: usize) {
        if !self.settles {
            return;
        }
        let mut left = count;
        for slice in &self.slices {
            (0..slice.len().min(left)).for_each(|index| self.assigned.settle(slice, index));
            left = left.saturating_sub(slice.len());
        }
        self.assigned.note_success();
    }

    async fn settle_once_sent(&self, count: usize) -> Result<(), Failure> {
        if count > 0 {
            self.sent().await?;
            self.settle_first(count);
        }
        Ok(())
    }

    /// Waits for the work after the handler and for the sends, then settles. An acknowledgment may come before either ends.
    async fn settle_after_work(&self, count: usize) -> Result<(), Failure> {
        if let Some(work) = self.work.get() {
            work.outcome().await?;
        }
        self.settle_once_sent(count).await
    }

    /// Waits for the call's sends. Fails if one of them failed, or if the handler declined its records.
    pub(crate) async fn confirmed(&self) -> Result<(), Failure> {
        self.sent().await?;
        let is_declined = self.flags.load(SeqCst) & DECLINED != 0;
        if is_declined { Err(Failure::clone(&self.declined(*self.decline.lock()).cause)) } else { Ok(()) }
    }

    async fn sent(&self) -> Result<(), Failure> {
        let Some(sends) = self.sends.get() else { return Ok(()) };
        sends.confirmed().await.map_err(Failure::send_failed)
    }

    fn declined(&self, how: Decline) -> Fault<Failure> {
        match how {
            Decline::Dropped => self.fault(Failure::unacknowledged(), None, Retry::WithBackoff),
            Decline::Nack { index, delay } => self.fault(Failure::nacked(), index, Retry::After(delay)),
        }
    }

    /// Attributes a failure to the record at `index`. A call with one record needs no index, and a wrong one is ignored.
    fn fault(&self, failure: Failure, index: Option<usize>, retry: Retry) -> Fault<Failure> {
        let index = if self.len() == 1 { Some(0) } else { index };
        let culprit = index
            .and_then(|index| record_slice::records(&self.slices).nth(index))
            .map(|record| record.offset());
        let retry = if failure.is_permanent() { Retry::Never } else { retry };
        Fault { cause: Arc::new(failure), culprit, retry }
    }

    /// Reports a failure that came after the handler had returned.
    fn fail_late(&self, fault: Fault<Failure>) {
        if let Some(dispatcher) = self.assigned.dispatcher.upgrade() {
            dispatcher.context.log_fault(&self.slices[0], self.assigned.hops, self.tries, &fault);
            dispatcher.schedule(|scheduler, now| {
                scheduler.fail_late(self.assigned.id, &self.slices, self.tries, fault, now)
            });
        }
    }

    /// Records an answer. Returns the flags from before it, and whether a returned call was waiting for it.
    #[inline]
    fn answer(&self, answer: u8) -> (u8, bool) {
        let before = self.flags.fetch_or(answer, SeqCst);
        (before, before & HELD != 0 && before & ANSWERED == 0)
    }

    fn await_commit(&self, stored: Option<CommitReply>) {
        if let Some(reply) = stored
            && let Some(last) = record_slice::records(&self.slices).last()
        {
            self.assigned.wait_for_commit(CommitWaiter { offset: last.offset(), reply });
        }
    }

    fn in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(dispatcher) = self.assigned.dispatcher.upgrade() {
            dispatcher.context.runtime.spawn(task);
        }
    }
}

impl Acknowledge for AckState {
    fn acknowledge(self: Arc<Self>, mut stored: Option<CommitReply>) {
        if !self.must_wait() {
            self.settle_first(ALL);
            self.await_commit(stored);
            if self.answer(ACKNOWLEDGED).1 {
                self.assigned.release_ack();
            }
            return;
        }
        // A handler that awaited the commit would never return, so its work would never run.
        if self.work.get().is_some_and(AfterHandler::is_pending)
            && self.assigned.dispatcher.upgrade().is_some_and(|dispatcher| caller::is_within(&dispatcher))
            && let Some(reply) = stored.take()
        {
            let reason = "the call has work to run after the handler returns; call `acknowledge()` instead";
            let _ = reply.send(Err(CommitError::AfterHandler(reason.to_owned())));
        }
        let (before, was_held) = self.answer(ACKNOWLEDGED);
        if before & (HELD | ENDED) == 0 && stored.is_none() {
            return; // The worker settles the records when the call ends.
        }
        let ack_state = Arc::clone(&self);
        self.in_background(async move {
            match ack_state.settle_after_work(ALL).await {
                Ok(()) => ack_state.await_commit(stored),
                Err(failure) => {
                    if let Some(reply) = stored {
                        let _ = reply.send(Err(match failure.kind() {
                            FailureKind::Send => CommitError::SendFailed(failure.to_string()),
                            _ => CommitError::AfterHandler(failure.to_string()),
                        }));
                    }
                    if was_held {
                        ack_state.fail_late(ack_state.fault(failure, None, Retry::WithBackoff));
                    }
                }
            }
            if was_held {
                ack_state.assigned.release_ack();
            }
        });
    }

    fn acknowledge_first(self: Arc<Self>, count: usize) {
        if self.must_wait() {
            // If a send or the work fails, these records stay unsettled and are retried with the rest.
            let ack_state = Arc::clone(&self);
            self.in_background(async move { drop(ack_state.settle_after_work(count).await) });
        } else if count > 0 {
            self.settle_first(count);
        }
    }

    fn decline(&self, how: Decline) {
        *self.decline.lock() = how;
        if self.answer(DECLINED).1 {
            self.fail_late(self.declined(how));
            self.assigned.release_ack();
        }
    }
}
