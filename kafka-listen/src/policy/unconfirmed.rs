//! The calls of one partition whose records wait for a broker to confirm sends. `F` is whatever describes a failure.
//!
//! A lane goes on to its next record while the sends of earlier ones are in flight. A call is *confirmed* once its own
//! sends are, and those of every earlier call in its lanes. Only then are its records settled. If a send fails, its
//! call and all later calls in its lanes are rewound, so that their records come again in order.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use super::lanes::LaneMap;
use super::record_slice::{self, RecordSlices};
use super::work::{Fault, Handled, HandledAs, LaneId, LaneIds, Retry};

/// Room for this many calls is kept when the table is shrunk.
const KEPT_CALLS: usize = 16;

/// A call's index in the table, and a serial number that tells it from other calls that have had that index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(pub(crate) u64);

impl CallId {
    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// Why a call cannot be confirmed.
pub(crate) enum NotConfirmed<F> {
    /// One of its own sends has failed. The caller has to fail its records.
    Failed(Arc<F>),
    /// The call no longer counts, because of this failure or because the partition is gone.
    Rewound(Option<Arc<F>>),
}

/// What has happened since [`Unconfirmed::take_progress`] was last called.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) has_settled: bool,
    /// The handler has succeeded with some of the settled records.
    pub(crate) has_succeeded: bool,
    pub(crate) needs_rewind: bool,
}

pub(crate) struct Unconfirmed<F> {
    calls: Vec<Option<Call<F>>>,
    vacant: Vec<u32>,
    serial: u32,
    /// The newest call of each lane that later calls have to wait for.
    newest: LaneMap<CallId>,
    /// Calls that have failed, and have no unconfirmed call before them.
    failed: Vec<CallId>,
    /// How many calls a lane may run ahead. A rewind sets it to 0 and each confirmed call adds one, so the work that
    /// the next failure repeats is no more than the work that has succeeded since the last.
    limit: u32,
    progress: Progress,
}

struct Call<F> {
    id: CallId,
    stage: Stage<F>,
    /// Its owner may still ask about it, and calls `release` when it no longer will.
    has_owner: bool,
    /// Its records come again because of `failure`. It stays queued while it has earlier calls in other lanes.
    is_rewound: bool,
    unresolved_sends: u32,
    failure: Option<Arc<F>>,
    /// How many of the calls just before it are unconfirmed. A batch can have one in each lane.
    earlier: u32,
    later: SmallVec<[CallId; 1]>,
    /// How many calls have come before it since its lanes last had nothing unconfirmed.
    depth: u32,
    waiters: Vec<Waker>,
}

enum Stage<F> {
    /// No later call waits for it, and its owner decides what becomes of its records.
    Open,
    /// Later calls wait for it. `handled` is `None` once it is withdrawn or rewound, and only keeps their order.
    Queued { lanes: LaneIds, handled: Option<Handled<F>>, settles: bool },
}

impl<F> Call<F> {
    fn is_confirmed(&self) -> bool {
        self.earlier == 0 && self.unresolved_sends == 0 && self.failure.is_none()
    }

    fn take_handled(&mut self) -> Option<Handled<F>> {
        let Stage::Queued { handled, .. } = &mut self.stage else { return None };
        handled.take()
    }

    fn records(&self) -> Option<&RecordSlices> {
        let Stage::Queued { handled, .. } = &self.stage else { return None };
        handled.as_ref().map(|handled| &handled.records)
    }
}

impl<F> Default for Unconfirmed<F> {
    fn default() -> Self {
        let (calls, vacant, newest, failed, progress) = Default::default();
        Self { calls, vacant, serial: 0, newest, failed, limit: u32::MAX, progress }
    }
}

impl<F> Unconfirmed<F> {
    /// Whether no call is queued.
    pub(crate) fn is_empty(&self) -> bool {
        self.newest.is_empty()
    }

    pub(crate) fn take_progress(&mut self) -> Progress {
        std::mem::take(&mut self.progress)
    }

    /// Opens a call that waits for no other.
    pub(crate) fn open(&mut self) -> CallId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.calls.push(None);
            (self.calls.len() - 1) as u32
        });
        self.serial = self.serial.wrapping_add(1);
        let id = CallId(u64::from(self.serial) << u32::BITS | u64::from(index));
        self.calls[id.index()] = Some(Call {
            id,
            stage: Stage::Open,
            has_owner: true,
            is_rewound: false,
            unresolved_sends: 0,
            failure: None,
            earlier: 0,
            later: SmallVec::new(),
            depth: 0,
            waiters: Vec::new(),
        });
        id
    }

    /// Opens a call that waits for the unconfirmed calls of `lanes`, if there are any.
    pub(crate) fn follow(&mut self, lanes: &[LaneId]) -> Option<CallId> {
        let (mut opened, mut count, mut depth) = (None, 0, 0);
        for lane in lanes {
            let Some(&newest) = self.newest.get(lane) else { continue };
            let id = *opened.get_or_insert_with(|| self.open());
            let earlier = self.call(newest).expect("a call leaves its lanes before it is removed");
            if earlier.later.last() != Some(&id) {
                earlier.later.push(id);
                (count, depth) = (count + 1, depth.max(earlier.depth.saturating_add(1)));
            }
        }
        let call = self.call(opened?)?;
        (call.earlier, call.depth) = (count, depth);
        opened
    }

    pub(crate) fn begin_send(&mut self, id: CallId) {
        if let Some(call) = self.call(id) {
            call.unresolved_sends += 1;
        }
    }

    pub(crate) fn end_send(&mut self, id: CallId, failure: Option<Arc<F>>) {
        let Some(call) = self.call(id) else { return };
        call.unresolved_sends = call.unresolved_sends.saturating_sub(1);
        call.failure = call.failure.take().or(failure);
        if call.unresolved_sends == 0 {
            self.advance(id);
        }
    }

    /// Whether the call's lanes may go on before it is confirmed.
    pub(crate) fn may_run_ahead(&mut self, id: CallId) -> bool {
        let limit = self.limit;
        self.open_call(id).is_some_and(|call| call.failure.is_none() && call.depth < limit)
    }

    pub(crate) fn is_confirmed(&mut self, id: CallId) -> bool {
        self.open_call(id).is_some_and(|call| call.is_confirmed())
    }

    pub(crate) fn is_open(&mut self, id: CallId) -> bool {
        self.open_call(id).is_some()
    }

    pub(crate) fn has_earlier(&mut self, id: CallId) -> bool {
        self.call(id).is_some_and(|call| call.earlier > 0)
    }

    /// Takes over the records of an open call, and makes later calls in `lanes` wait for it.
    /// Without `settles`, the records wait for an acknowledgment too. Returns `false` if the call has been rewound.
    pub(crate) fn queue(&mut self, id: CallId, lanes: &[LaneId], handled: Handled<F>, settles: bool) -> bool {
        let Some(call) = self.open_call(id) else { return false };
        call.stage = Stage::Queued { lanes: LaneIds::from_slice(lanes), handled: Some(handled), settles };
        let has_resolved = call.unresolved_sends == 0;
        lanes.iter().for_each(|lane| _ = self.newest.insert(*lane, id));
        if has_resolved {
            self.advance(id);
        }
        true
    }

    /// Has a queued call settle its records when it is confirmed. Returns whether the call is queued.
    pub(crate) fn acknowledge(&mut self, id: CallId) -> bool {
        let Some(Call { stage: Stage::Queued { settles, .. }, .. }) = self.call(id) else { return false };
        *settles = true;
        true
    }

    /// Returns a call's records to its owner. Returns `false` if it has been rewound, so that they come again already.
    pub(crate) fn withdraw(&mut self, id: CallId) -> bool {
        let Some(call) = self.call(id).filter(|call| !call.is_rewound) else { return false };
        call.take_handled();
        self.advance(id);
        true
    }

    /// Notes that the call's owner has no more use for it.
    pub(crate) fn release(&mut self, id: CallId) {
        if let Some(call) = self.call(id) {
            call.has_owner = false;
            self.remove_if_unused(id);
        }
    }

    pub(crate) fn poll_confirmed(&mut self, id: CallId, waker: &Waker) -> Poll<Result<(), NotConfirmed<F>>> {
        let Some(call) = self.call(id) else { return Poll::Ready(Err(NotConfirmed::Rewound(None))) };
        match call.stage {
            _ if call.is_rewound => Poll::Ready(Err(NotConfirmed::Rewound(call.failure.clone()))),
            Stage::Open if call.earlier == 0 && call.unresolved_sends == 0 => {
                Poll::Ready(call.failure.clone().map_or(Ok(()), |failure| Err(NotConfirmed::Failed(failure))))
            }
            _ => {
                if !call.waiters.iter().any(|waiter| waiter.will_wake(waker)) {
                    call.waiters.push(waker.clone());
                }
                Poll::Pending
            }
        }
    }

    /// Rewinds the calls that have failed, and all that wait for them. Returns their records, for the scheduler.
    pub(crate) fn rewind(&mut self) -> Vec<(Handled<F>, Option<Fault<F>>)> {
        let (mut rewound, mut seen) = (Vec::new(), HashSet::new());
        for failed in std::mem::take(&mut self.failed) {
            let Some(call) = self.call(failed).filter(|call| call.records().is_some()) else { continue };
            let cause = call.failure.clone().expect("a call is listed because of its failure");
            let mut pending = vec![failed];
            while let Some(id) = pending.pop() {
                let Some(call) = self.call(id).filter(|_| seen.insert(id)) else { continue };
                (call.is_rewound, call.failure) = (true, Some(Arc::clone(&cause)));
                call.waiters.drain(..).for_each(Waker::wake);
                pending.extend(&call.later);
                rewound.extend(call.take_handled().map(|handled| {
                    let (cause, culprit) = (Arc::clone(&cause), handled.culprit());
                    (handled, (id == failed).then_some(Fault { cause, culprit, retry: Retry::WithBackoff }))
                }));
            }
            self.limit = 0;
            self.advance(failed);
        }
        rewound
    }

    /// The queued call that has the record at `offset`.
    pub(crate) fn find(&self, offset: i64) -> Option<CallId> {
        let has_it = |records: &RecordSlices| records.iter().any(|slice| slice.find(offset).is_some());
        self.calls.iter().flatten().find(|call| call.records().is_some_and(has_it)).map(|call| call.id)
    }

    /// Stops waiting for the sends of a record that the user has skipped, unless its batch has other records left.
    pub(crate) fn skip(&mut self, offset: i64) {
        let is_done = |records: &RecordSlices| records.iter().all(|slice| slice.unsettled_count() == 0);
        if let Some(id) = self.find(offset)
            && self.call(id).and_then(|call| call.records()).is_some_and(is_done)
        {
            self.withdraw(id);
        }
    }

    /// Forgets every call. Their records stay unsettled.
    pub(crate) fn clear(&mut self) {
        let old = std::mem::replace(self, Self { serial: self.serial, ..Self::default() });
        old.calls.into_iter().flatten().flat_map(|call| call.waiters).for_each(Waker::wake);
    }

    /// Frees capacity after a burst. Otherwise each partition could keep enough for the listener's whole window.
    pub(crate) fn trim(&mut self) {
        let used = self.calls.len() - self.vacant.len();
        if self.calls.len() > 4 * used + KEPT_CALLS {
            let end = self.calls.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
            self.calls.truncate(end);
            self.calls.shrink_to(KEPT_CALLS);
            // The lowest indexes are used first, so that the next trim finds the end vacant.
            self.vacant =
                (0..end as u32).rev().filter(|index| self.calls[*index as usize].is_none()).collect();
            self.newest.shrink_to(2 * self.newest.len());
        }
    }

    #[inline]
    fn call(&mut self, id: CallId) -> Option<&mut Call<F>> {
        self.calls.get_mut(id.index())?.as_mut().filter(|call| call.id == id)
    }

    fn open_call(&mut self, id: CallId) -> Option<&mut Call<F>> {
        self.call(id).filter(|call| matches!(call.stage, Stage::Open) && !call.is_rewound)
    }

    /// Confirms or fails a call if it waits for nothing more, and then the calls that have waited for it.
    fn advance(&mut self, id: CallId) {
        let mut pending = SmallVec::<[CallId; 2]>::from_slice(&[id]);
        while let Some(id) = pending.pop() {
            let Some(call) = self.call(id).filter(|call| call.earlier == 0) else { continue };
            match &call.stage {
                Stage::Queued { handled: Some(_), .. } if call.unresolved_sends > 0 => continue,
                Stage::Queued { handled: Some(_), .. } if call.failure.is_some() => {
                    self.progress.needs_rewind |= self.failed.is_empty();
                    self.failed.push(id);
                    continue;
                }
                _ => call.waiters.drain(..).for_each(Waker::wake),
            }
            if !matches!(call.stage, Stage::Queued { .. }) {
                continue;
            }
            let later = std::mem::take(&mut call.later);
            if let Stage::Queued { lanes, handled, settles } = std::mem::replace(&mut call.stage, Stage::Open)
            {
                self.leave_lanes(id, &lanes);
                self.limit = self.limit.saturating_add(handled.is_some().into());
                if let Some(handled) = handled.filter(|_| settles) {
                    record_slice::settle_all(&handled.records);
                    self.progress.has_settled = true;
                    self.progress.has_succeeded |= matches!(handled.kind, HandledAs::Success);
                }
            }
            self.remove_if_unused(id);
            for next in later {
                if let Some(call) = self.call(next) {
                    call.earlier -= 1;
                    pending.push(next);
                }
            }
        }
    }

    fn leave_lanes(&mut self, id: CallId, lanes: &[LaneId]) {
        for lane in lanes {
            if let Entry::Occupied(newest) = self.newest.entry(*lane)
                && *newest.get() == id
            {
                newest.remove();
            }
        }
    }

    fn remove_if_unused(&mut self, id: CallId) {
        if self.call(id).is_some_and(|call| !call.has_owner && !matches!(call.stage, Stage::Queued { .. })) {
            self.calls[id.index()] = None;
            self.vacant.push(id.index() as u32);
        }
    }
}
