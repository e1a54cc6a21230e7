//! The state that the poll thread, the workers and the acknowledgments share for one assignment of one partition.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Dispatcher;
use crate::ack::CommitReply;
use crate::client::GroupMetadata;
use crate::error::SendError;
use crate::handler::Failure;
use crate::policy::commit_metadata::Incarnation;
use crate::policy::record_slice::{self, RecordSlice};
use crate::policy::schedule::AssignmentId;
use crate::policy::unconfirmed::{CallId, NotConfirmed, Unconfirmed};
use crate::policy::window::Position;
use crate::policy::work::LaneId;
use crate::producer::{Room, SendCounter};

/// What a transaction needs to commit an offset: who the member is, and which incarnation of the topic it reads.
pub(crate) type CommitIdentity = (GroupMetadata, Option<Incarnation>);

/// A call to `Acknowledgment::commit` that waits for the broker.
pub(crate) struct CommitWaiter {
    /// The highest offset that it acknowledged.
    pub(crate) offset: i64,
    pub(crate) reply: CommitReply,
}

/// The sends of a partition's calls.
#[derive(Default)]
pub(crate) struct Sends {
    pub(crate) calls: Unconfirmed<Failure>,
    /// The open calls whose latest send is beyond the template's queue.
    pub(crate) lacking_room: BTreeMap<CallId, Room>,
}

impl Sends {
    #[inline]
    pub(crate) fn release(&mut self, call: CallId) {
        self.lacking_room.remove(&call);
        self.calls.release(call);
    }
}

pub(crate) struct AssignedPartition {
    pub(crate) id: AssignmentId,
    /// How many retry topics the partition's records have passed through.
    pub(crate) hops: usize,
    /// Weak, so that an acknowledgment kept in the app's own state does not keep the app alive.
    pub(crate) dispatcher: Weak<Dispatcher>,
    poll_thread: Waker,
    /// A record has been settled since the poll thread last called `take_changed`.
    changed: AtomicBool,
    /// A handler of the listener has succeeded since the dispatcher last told the scheduler so.
    succeeded: Arc<AtomicBool>,
    /// Acknowledgments that handlers have kept past their return.
    held_acks: AtomicUsize,
    /// Never take the dispatcher's lock while holding this one.
    sends: Mutex<Sends>,
    /// Whether any call has returned and is not confirmed yet. A listener that sends nothing reads only this.
    has_unconfirmed: AtomicBool,
    /// Dispatch has stopped for good, and the last call has ended.
    drained: AtomicBool,
    /// `None` once nothing more will be committed.
    commit_waiters: Mutex<Option<Vec<CommitWaiter>>>,
    abandoned: AtomicBool,
    skipped: Mutex<Vec<i64>>,
    /// Notified when `abandoned` or `skipped` changes.
    interrupt: Notify,
    membership_requests: Mutex<Vec<oneshot::Sender<CommitIdentity>>>,
    /// The position that the latest transaction committed, until the poll thread takes it.
    stored: Mutex<Option<Position>>,
    /// A transaction may or may not have been committed.
    in_doubt: AtomicBool,
    /// The latest transaction of a job was committed.
    pub(super) is_committing_well: AtomicBool,
}

/// Makes the assigned partitions of one member.
pub(crate) struct PartitionFactory {
    pub(crate) dispatcher: Weak<Dispatcher>,
    pub(crate) poll_thread: Waker,
    pub(crate) succeeded: Arc<AtomicBool>,
}

impl PartitionFactory {
    pub(crate) fn make(&self, hops: usize) -> Arc<AssignedPartition> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(AssignedPartition {
            id: AssignmentId(NEXT_ID.fetch_add(1, Relaxed)),
            hops,
            dispatcher: self.dispatcher.clone(),
            poll_thread: self.poll_thread.clone(),
            changed: AtomicBool::new(false),
            succeeded: Arc::clone(&self.succeeded),
            held_acks: AtomicUsize::new(0),
            sends: Mutex::default(),
            has_unconfirmed: AtomicBool::new(false),
            drained: AtomicBool::new(false),
            commit_waiters: Mutex::new(Some(Vec::new())),
            abandoned: AtomicBool::new(false),
            skipped: Mutex::default(),
            interrupt: Notify::new(),
            membership_requests: Mutex::default(),
            stored: Mutex::default(),
            in_doubt: AtomicBool::new(false),
            is_committing_well: AtomicBool::new(false),
        })
    }
}

impl AssignedPartition {
    /// Settles one record. Under load this is one atomic write and one read.
    #[inline]
    pub(crate) fn settle(&self, slice: &RecordSlice, index: usize) {
        slice.settle(index);
        self.mark_changed();
    }

    #[inline]
    pub(crate) fn mark_changed(&self) {
        if !self.changed.load(SeqCst) {
            self.changed.store(true, SeqCst);
            self.poll_thread.wake_by_ref();
        }
    }

    #[inline]
    pub(crate) fn note_success(&self) {
        if !self.succeeded.load(Relaxed) {
            self.succeeded.store(true, Relaxed);
        }
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.changed.load(SeqCst)
    }

    /// Call this before reading the settled bits, so that a record settled later wakes the poll thread again.
    pub(crate) fn take_changed(&self) -> bool {
        self.changed.swap(false, SeqCst)
    }

    pub(crate) fn hold_ack(&self) {
        self.held_acks.fetch_add(1, SeqCst);
    }

    pub(crate) fn release_ack(&self) {
        if self.held_acks.fetch_sub(1, SeqCst) == 1 && self.is_drained() {
            self.poll_thread.wake_by_ref();
        }
    }

    pub(crate) fn mark_drained(&self) {
        self.drained.store(true, SeqCst);
        self.poll_thread.wake_by_ref();
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.drained.load(SeqCst)
    }

    /// Whether calls that have returned still wait for an acknowledgment, or for their sends.
    pub(crate) fn awaits_settling(&self) -> bool {
        self.held_acks.load(SeqCst) > 0 || self.has_unconfirmed.load(SeqCst)
    }

    /// Runs `change` on the sends, then tells the poll thread and the dispatcher what has followed from it.
    #[inline]
    pub(crate) fn with_sends<R>(&self, change: impl FnOnce(&mut Sends) -> R) -> R {
        let mut sends = self.sends.lock();
        let result = change(&mut sends);
        let (progress, has_unconfirmed) = (sends.calls.take_progress(), !sends.calls.is_empty());
        if progress.has_succeeded {
            self.note_success();
        }
        if progress.has_settled {
            self.mark_changed();
        }
        // This comes after the mark, so that a drain which it ends finds the settled records for its last commit.
        if self.has_unconfirmed.load(Relaxed) != has_unconfirmed {
            self.has_unconfirmed.store(has_unconfirmed, SeqCst);
            if self.is_drained() {
                self.poll_thread.wake_by_ref();
            }
        }
        drop(sends);
        if progress.needs_rewind
            && let Some(dispatcher) = self.dispatcher.upgrade()
        {
            dispatcher.rewind_soon(self.id);
        }
        result
    }

    /// Opens a call that waits for the unconfirmed calls of `lanes`, if there are any.
    ///
    /// Check for an interruption afterwards. A rewind then either includes the call, or has interrupted its job.
    #[inline]
    pub(crate) fn follow(&self, lanes: &[LaneId]) -> Option<CallId> {
        if self.has_unconfirmed.load(SeqCst) { self.sends.lock().calls.follow(lanes) } else { None }
    }

    /// Waits for the sends of a call, and of the calls before it in its lanes.
    pub(crate) async fn confirmed(&self, call: CallId) -> Result<(), NotConfirmed<Failure>> {
        poll_fn(|cx| self.sends.lock().calls.poll_confirmed(call, cx.waker())).await
    }

    pub(crate) fn wait_for_commit(&self, waiter: CommitWaiter) {
        if let Some(waiters) = self.commit_waiters.lock().as_mut() {
            waiters.push(waiter);
        }
        self.changed.store(true, SeqCst);
        self.poll_thread.wake_by_ref();
    }

    pub(crate) fn has_commit_waiters(&self) -> bool {
        self.commit_waiters.lock().as_ref().is_some_and(|waiters| !waiters.is_empty())
    }

    pub(crate) fn take_commit_waiters(&self) -> Vec<CommitWaiter> {
        self.commit_waiters.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The identity under which a transaction may commit an offset. `None` if it may not.
    pub(crate) async fn membership(&self) -> Option<CommitIdentity> {
        let (request, answer) = oneshot::channel();
        self.membership_requests.lock().push(request);
        self.poll_thread.wake_by_ref();
        answer.await.ok()
    }

    pub(crate) fn take_membership_requests(&self) -> Vec<oneshot::Sender<CommitIdentity>> {
        std::mem::take(&mut self.membership_requests.lock())
    }

    /// Call before settling the records that the transaction covered.
    pub(crate) fn note_stored(&self, position: Position) {
        *self.stored.lock() = Some(position);
    }

    pub(crate) fn take_stored(&self) -> Option<Position> {
        self.stored.lock().take()
    }

    pub(crate) fn doubt(&self) {
        self.in_doubt.store(true, SeqCst);
        self.poll_thread.wake_by_ref();
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.in_doubt.load(SeqCst)
    }

    /// Settles a record that the user chose to skip, and cancels the call that has it.
    pub(crate) fn skip(&self, record: &RecordSlice) {
        self.settle(record, 0);
        self.with_sends(|sends| sends.calls.skip(record.first_offset()));
        self.skipped.lock().push(record.first_offset());
        self.interrupt.notify_waiters();
    }

    /// Cancels every call that is still running.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
        self.interrupt.notify_waiters();
    }

    pub(crate) fn close(&self) {
        self.abandon();
        self.commit_waiters.lock().take();
        self.with_sends(|sends| sends.calls.clear());
    }

    /// Runs `work`, but drops it and returns `None` if the partition is abandoned first.
    pub(crate) async fn unless_abandoned<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.interrupted(&[]) => None,
            result = work => Some(result),
        }
    }

    /// Resolves when work on `slices` is to be cancelled.
    pub(crate) async fn interrupted(&self, slices: &[RecordSlice]) {
        let is_ours = |offset: &i64| record_slice::records(slices).any(|record| record.offset() == *offset);
        loop {
            let notified = self.interrupt.notified();
            if self.abandoned.load(SeqCst) || self.skipped.lock().iter().any(is_ours) {
                return;
            }
            notified.await;
        }
    }
}

impl SendCounter for AssignedPartition {
    fn begin(&self, call: u64) {
        self.sends.lock().calls.begin_send(CallId(call));
    }

    fn end(&self, call: u64, failure: Option<&SendError>) {
        let failure = failure.map(|error| Arc::new(Failure::send_failed(error.clone())));
        self.with_sends(|sends| sends.calls.end_send(CallId(call), failure));
    }

    fn lacks_room(&self, call: u64, room: Room) {
        let mut sends = self.sends.lock();
        if sends.calls.is_open(CallId(call)) {
            sends.lacking_room.insert(CallId(call), room);
        }
    }
}
