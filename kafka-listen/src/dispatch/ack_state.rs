//! Decides how one handler call ends, from its return value, its acknowledgment, its sends and the work after it.
//!
//! The handler's return and the acknowledgment race. Whichever comes second settles or fails the records.
//! If sends are still unconfirmed by then, the records are queued in the partition's [`Sends`], and the lane goes on.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::assigned_partition::{AssignedPartition, CommitWaiter, Sends};
use super::{Task, caller};
use crate::ack::{Acknowledge, Acknowledgment, CommitError, CommitReply, Decline};
use crate::handler::{AfterHandler, Failure, FailureKind};
use crate::policy::record_slice::{self, RecordSlices};
use crate::policy::schedule::JobOutcome;
use crate::policy::unconfirmed::{CallId, NotConfirmed};
use crate::policy::work::{Fault, Handled, HandledAs, LaneIds, Retry, Tries};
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
    pub(crate) lanes: LaneIds,
    /// Set if the handler asked for a template, or earlier calls in its lanes are unconfirmed.
    call: OnceLock<CallId>,
    /// `call` has been released, so nothing more can be asked about it.
    is_released: AtomicBool,
    /// How many leading records of a batch have been acknowledged, if they could not be settled at once.
    acknowledged: AtomicUsize,
    /// Set if the call has registered work to run after the handler.
    pub(crate) work: OnceLock<AfterHandler>,
    /// False in a transaction, which settles the records itself when it commits.
    settles: bool,
    flags: AtomicU8,
    decline: Mutex<Decline>,
}

impl AckState {
    pub(crate) fn new(task: &Task, slices: RecordSlices, lanes: LaneIds, settles: bool) -> Self {
        Self {
            assigned: Arc::clone(&task.assigned),
            slices,
            tries: task.job.tries(),
            settles,
            lanes,
            call: OnceLock::new(),
            is_released: AtomicBool::new(false),
            acknowledged: AtomicUsize::new(0),
            work: OnceLock::new(),
            flags: AtomicU8::new(0),
            decline: Mutex::new(Decline::Dropped),
        }
    }

    /// Readies the state for another call.
    #[inline]
    pub(crate) fn reset(&mut self) {
        *self.flags.get_mut() = 0;
        *self.acknowledged.get_mut() = 0;
        self.release();
        self.work.take();
    }

    #[inline]
    fn release(&mut self) {
        if let Some(call) = self.call.take()
            && !std::mem::take(self.is_released.get_mut())
        {
            self.assigned.with_sends(|sends| sends.release(call));
        }
    }

    /// Makes the call wait for any unconfirmed calls of its lanes: see [`AssignedPartition::follow`].
    #[inline]
    pub(crate) fn follow(&mut self) {
        if let Some(call) = self.assigned.follow(&self.lanes) {
            self.call = call.into();
        }
    }

    /// The scope in which the call's sends are counted.
    #[inline]
    pub(crate) fn scope(&self) -> SendScope {
        let call = self.call.get_or_init(|| self.assigned.with_sends(|sends| sends.calls.open()));
        SendScope { counter: self.assigned.clone(), number: call.0 }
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
        self.call.get().is_some() || self.work.get().is_some()
    }

    /// Ends a call that returned `Ok` and has no pending work, if that takes no waiting. Returns whether it did.
    #[inline]
    pub(crate) fn succeed_at_once(&self) -> bool {
        if let Some(&call) = self.call.get() {
            return self.succeed_once_confirmed(call);
        }
        let flags = self.hold_if_unanswered();
        if flags & HELD != 0 {
            return true;
        }
        if flags & DECLINED != 0 || self.must_wait() {
            return false;
        }
        if flags & ISSUED == 0 {
            self.settle_first(ALL);
        }
        true
    }

    fn succeed_once_confirmed(&self, call: CallId) -> bool {
        // The lock is held throughout, so that an answer which finds the call held also finds it queued.
        self.assigned.with_sends(|sends| {
            if !self.may_go_on(sends, call) {
                return false;
            }
            let flags = self.hold_if_unanswered();
            if flags & DECLINED != 0 {
                return false;
            }
            sends.calls.queue(call, &self.lanes, self.handled(ALL), flags & HELD == 0);
            if flags & ISSUED == 0 {
                sends.release(call);
                self.is_released.store(true, Relaxed);
            }
            true
        })
    }

    /// Settles a record that is not for the handler, once the calls before it are confirmed.
    /// Returns `false` if one of those has failed, so that the record has to come again.
    pub(crate) fn ignore(&self) -> bool {
        let Some(&call) = self.call.get() else {
            self.assigned.settle(&self.slices[0], 0);
            return true;
        };
        let handled = Handled { kind: HandledAs::Filtered, ..self.handled(ALL) };
        self.assigned.with_sends(|sends| sends.calls.queue(call, &self.lanes, handled, true))
    }

    /// Notes that the handler has returned with its acknowledgment unused, if it has. Returns the flags.
    #[inline]
    fn hold_if_unanswered(&self) -> u8 {
        let flags = self.flags.load(SeqCst);
        if flags != ISSUED {
            return flags;
        }
        self.assigned.hold_ack();
        let held = self.flags.compare_exchange(ISSUED, ISSUED | HELD, SeqCst, SeqCst);
        held.map(|_| ISSUED | HELD).unwrap_or_else(|answered| {
            self.assigned.release_ack();
            answered
        })
    }

    /// Whether the call's lanes may go on now. A retry waits for its sends, since they are likely to fail again.
    fn may_go_on(&self, sends: &mut Sends, call: CallId) -> bool {
        let may_run_ahead = self.tries.calls == 0 && sends.calls.may_run_ahead(call);
        (may_run_ahead && !sends.lacking_room.contains_key(&call)) || sends.calls.is_confirmed(call)
    }

    #[inline]
    fn handled(&self, count: usize) -> Handled<Failure> {
        let records = record_slice::first(&self.slices, count);
        Handled { records, was_alone: self.len() == 1, tries: self.tries, kind: HandledAs::Success }
    }

    /// Ends a call whose handler and work have ended. Returns the outcome for the scheduler, unless it has succeeded.
    pub(crate) async fn end(&self, result: Result<(), Failure>) -> Option<JobOutcome<Failure>> {
        loop {
            if result.is_ok() && self.succeed_at_once() {
                return None;
            }
            let Some(&call) = self.call.get() else { break };
            if let Some(room) = self.assigned.with_sends(|sends| sends.lacking_room.remove(&call)) {
                room.await;
            } else if result.is_err() || self.flags.load(SeqCst) & DECLINED != 0 {
                break;
            } else if let Err(why) = self.assigned.confirmed(call).await {
                self.cancel();
                return Some(self.not_confirmed(why));
            }
        }
        self.conclude(result).await
    }

    async fn conclude(&self, result: Result<(), Failure>) -> Option<JobOutcome<Failure>> {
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
        let handled = handled.max(if work_succeeded { self.acknowledged.load(SeqCst) } else { 0 });
        let Some(&call) = self.call.get() else {
            if handled > 0 {
                self.settle_first(handled);
            }
            return Some(JobOutcome { done_below: self.slices[0].first_offset(), fault: Some(fault?) });
        };
        // Work after the handler waits for earlier calls too, and that must not cost this one an attempt.
        let was_held_up = self.work.get().is_some()
            && fault.as_ref().is_some_and(|fault| fault.cause.kind() == FailureKind::Timeout)
            && self.assigned.with_sends(|sends| sends.calls.has_earlier(call));
        if was_held_up {
            let why = self.assigned.confirmed(call).await.err();
            return Some(self.not_confirmed(why.unwrap_or(NotConfirmed::Rewound(None))));
        }
        let queue = |sends: &mut Sends| {
            if handled == 0 {
                return sends.calls.is_open(call);
            }
            self.may_go_on(sends, call) && sends.calls.queue(call, &self.lanes, self.handled(handled), true)
        };
        while !self.assigned.with_sends(queue) {
            if let Err(why) = self.assigned.confirmed(call).await {
                return Some(self.not_confirmed(why));
            }
        }
        let done_below = record_slice::records(&self.slices).nth(handled)?.offset();
        Some(JobOutcome { done_below, fault })
    }

    /// The records come again. They lose an attempt only if the send that failed was their own.
    fn not_confirmed(&self, why: NotConfirmed<Failure>) -> JobOutcome<Failure> {
        JobOutcome { done_below: self.slices[0].first_offset(), fault: self.own_fault(why) }
    }

    fn own_fault(&self, why: NotConfirmed<Failure>) -> Option<Fault<Failure>> {
        let NotConfirmed::Failed(failure) = why else { return None };
        Some(self.fault(Arc::unwrap_or_clone(failure), None, Retry::WithBackoff))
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

    /// Waits for the work after the handler and for the sends, then settles. An acknowledgment may come before either ends.
    async fn settle_after_work(&self, count: usize) -> Result<(), NotConfirmed<Failure>> {
        if let Some(work) = self.work.get() {
            work.outcome().await.map_err(|failure| NotConfirmed::Failed(Arc::new(failure)))?;
        }
        self.sent().await?;
        self.settle_first(count);
        Ok(())
    }

    /// Waits for the sends of the call and of those before it. Fails if one failed, or if the handler declined its records.
    pub(crate) async fn confirmed(&self) -> Result<(), Failure> {
        self.sent().await.map_err(|why| match why {
            NotConfirmed::Failed(failure) | NotConfirmed::Rewound(Some(failure)) => {
                Arc::unwrap_or_clone(failure)
            }
            NotConfirmed::Rewound(None) => Failure::new("the listener no longer holds the partition"),
        })?;
        let is_declined = self.flags.load(SeqCst) & DECLINED != 0;
        if is_declined { Err(Failure::clone(&self.declined(*self.decline.lock()).cause)) } else { Ok(()) }
    }

    async fn sent(&self) -> Result<(), NotConfirmed<Failure>> {
        let Some(&call) = self.call.get() else { return Ok(()) };
        self.assigned.confirmed(call).await
    }

    /// Gives a held acknowledgment its effect, if that takes no task. Returns whether it did.
    fn acknowledge_late(&self) -> bool {
        let Some(&call) = self.call.get().filter(|_| self.work.get().is_none()) else { return false };
        self.assigned.with_sends(|sends| {
            let is_confirmed = sends.calls.is_confirmed(call);
            if is_confirmed {
                self.settle_first(ALL);
            }
            is_confirmed || sends.calls.acknowledge(call)
        })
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

    /// Reports a failure that came after the handler had returned, unless a failed send has brought the records back.
    fn fail_late(&self, fault: Fault<Failure>) {
        if self.call.get().is_none_or(|call| self.assigned.with_sends(|sends| sends.calls.withdraw(*call)))
            && let Some(dispatcher) = self.assigned.dispatcher.upgrade()
        {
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

impl Drop for AckState {
    fn drop(&mut self) {
        self.release();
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
        if was_held && stored.is_none() && self.acknowledge_late() {
            return self.assigned.release_ack();
        }
        let ack_state = Arc::clone(&self);
        self.in_background(async move {
            match ack_state.settle_after_work(ALL).await {
                Ok(()) => ack_state.await_commit(stored),
                Err(why) => {
                    if let Some(reply) = stored
                        && let NotConfirmed::Failed(failure) | NotConfirmed::Rewound(Some(failure)) = &why
                    {
                        let _ = reply.send(Err(match failure.kind() {
                            FailureKind::Send => CommitError::SendFailed(failure.to_string()),
                            _ => CommitError::AfterHandler(failure.to_string()),
                        }));
                    }
                    if was_held && let Some(fault) = ack_state.own_fault(why) {
                        ack_state.fail_late(fault);
                    }
                }
            }
            if was_held {
                ack_state.assigned.release_ack();
            }
        });
    }

    fn acknowledge_first(self: Arc<Self>, count: usize) {
        if count == 0 {
            return;
        }
        if self.must_wait() {
            // If a send or the work fails, these records stay unsettled and are retried with the rest.
            self.acknowledged.fetch_max(count, SeqCst);
            let ack_state = Arc::clone(&self);
            self.in_background(async move { drop(ack_state.settle_after_work(count).await) });
        } else {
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
