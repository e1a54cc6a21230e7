//! The future of a send, and the state that it shares with the send's delivery report.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use smallbox::space::S4;
use smallbox::{SmallBox, smallbox};

use super::hooks::{SendWatchers, contain_panic};
use super::in_flight::{LEAST_PACE, LinePosition, SendEntry};
use super::pipeline::Pipeline;
use crate::client::cache::prefetch;
use crate::client::producer::{SendOutcome, SendResult, SendToken};
use crate::error::SendError;

/// A send that is under way. It resolves when a broker has confirmed the record, or when the send has failed for good.
///
/// Dropping it cancels nothing. If the send then fails, that is logged.
pub struct SendFuture {
    /// `None` once the result has been taken.
    pending: Option<Arc<PendingSend>>,
    position: Option<LinePosition>,
}

impl SendFuture {
    /// Blocks this thread until the send resolves. It is for sync code, and needs no runtime.
    pub fn wait(self) -> Result<SendResult, SendError> {
        pollster::block_on(self)
    }

    /// Has exactly one of the two called when the send resolves. Awaiting the result waits only for room in the queue.
    ///
    /// Callbacks run one at a time on the template's callback thread, for each partition in the order of the sends.
    /// They may send, and may spawn tasks on the runtime that the template was made on. A slow one delays the others.
    /// For a send that was refused on the spot, `on_failure` runs here and now.
    #[inline]
    pub fn add_callback(
        mut self,
        on_success: impl FnOnce(SendResult) + Send + 'static,
        on_failure: impl FnOnce(SendError) + Send + 'static,
    ) -> Queued {
        let callback = move |outcome: SendOutcome| outcome.map_or_else(on_failure, on_success);
        let pending =
            self.pending.take().expect("`add_callback` on a `SendFuture` that has given its result");
        if let Some((callback, outcome)) = pending.set_callback(SendCallback::new(callback)) {
            match pending.pipeline.upgrade() {
                Some(pipeline) => self.position = pipeline.call_back_late(callback, outcome),
                None => callback.run(outcome),
            }
        }
        pending.room(self.position)
    }

    #[inline]
    pub(super) fn sent(pending: Arc<PendingSend>, position: Option<LinePosition>) -> Self {
        Self { pending: Some(pending), position }
    }

    /// Resolves a send that never reached a producer. Its hooks run on this thread.
    #[cold]
    pub(super) fn resolved(outcome: SendOutcome, watchers: SendWatchers) -> Self {
        let pending = PendingSend::new(watchers, Weak::new());
        pending.resolve(outcome).run();
        Self { pending: Some(Arc::new(pending)), position: None }
    }

    #[inline]
    pub(super) fn is_beyond_the_queue(&self) -> bool {
        self.position.is_some()
    }

    /// Waits for room in the queue, and leaves the result where it is.
    #[inline]
    pub(crate) fn room(&self) -> Queued {
        self.pending.as_ref().map_or(Queued(None), |pending| pending.room(self.position))
    }
}

impl Future for SendFuture {
    type Output = Result<SendResult, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let pending = self.pending.as_ref().expect("a `SendFuture` was polled after it had given its result");
        let outcome = ready!(pending.poll(context.waker()));
        self.pending = None;
        Poll::Ready(outcome)
    }
}

impl Drop for SendFuture {
    #[inline]
    fn drop(&mut self) {
        if let Some(error) = self.pending.as_ref().and_then(|pending| pending.abandon()) {
            log_unobserved(&error, 1);
        }
    }
}

impl fmt::Debug for SendFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendFuture").finish_non_exhaustive()
    }
}

/// Resolves when a send has room in the queue, which is at once unless the cluster or the callbacks are behind.
///
/// Await it to keep a fast loop of sends from ending in [`SendError::QueueFull`]. Dropping it cancels nothing.
pub struct Queued(Option<(Arc<Pipeline>, LinePosition)>);

impl Queued {
    /// Blocks this thread until there is room. It is for sync code, and needs no runtime.
    #[inline]
    pub fn wait(self) {
        if self.0.is_some() {
            pollster::block_on(self);
        }
    }
}

impl Future for Queued {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match &self.0 {
            Some((pipeline, position)) if !pipeline.wait_for(*position, context.waker()) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }
}

impl fmt::Debug for Queued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queued").finish_non_exhaustive()
    }
}

/// Some records of a [`send_all`](crate::KafkaTemplate::send_all) were not confirmed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SendAllError {
    /// What became of each record, in the order that they were given in.
    pub results: Vec<Result<SendResult, SendError>>,
}

impl fmt::Display for SendAllError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut failures = self.results.iter().filter_map(|result| result.as_ref().err());
        write!(f, "{} of {} records were not confirmed", failures.clone().count(), self.results.len())?;
        failures.next().map_or(Ok(()), |first| write!(f, "; the first: {first}"))
    }
}

impl std::error::Error for SendAllError {}

/// The user's callbacks. They take no allocation if they capture four words or fewer.
pub(super) struct SendCallback(SmallBox<dyn FnMut(SendOutcome) + Send, S4>);

impl SendCallback {
    #[inline]
    pub(super) fn new(callback: impl FnOnce(SendOutcome) + Send + 'static) -> Self {
        // Only a `Box` can call an unsized `FnOnce`.
        let mut unused = Some(callback);
        Self(smallbox!(move |outcome| unused.take().expect("`run` takes the callback")(outcome)))
    }

    /// A panic is logged, and goes no further.
    #[inline]
    pub(super) fn run(mut self, outcome: SendOutcome) {
        contain_panic(|| (self.0)(outcome));
    }
}

/// Where the result of a send meets whoever wants it, whichever comes first.
pub(super) struct PendingSend {
    state: Mutex<PendingState>,
    pub(super) entry: SendEntry,
    pub(super) watchers: SendWatchers,
    /// It stays when the state is reused, so a send does not change a count that all sending threads share.
    pipeline: Weak<Pipeline>,
}

enum PendingState {
    /// The future is alive, and has no result yet.
    Awaited(Option<Waker>),
    WantsCallback(SendCallback),
    /// The future has not taken the result yet.
    Resolved(SendOutcome),
    /// The result has been taken, or the future has been dropped.
    Over,
}

/// What is left to do once a send has its result.
pub(super) enum AfterSend {
    Nothing,
    /// The user's code, which must run on the callback thread.
    Run(SendCallback, SendOutcome),
    Unobserved(SendError),
}

impl AfterSend {
    fn run(self) {
        match self {
            Self::Nothing => {}
            Self::Run(callback, outcome) => callback.run(outcome),
            Self::Unobserved(error) => log_unobserved(&error, 1),
        }
    }
}

impl PendingSend {
    fn new(watchers: SendWatchers, pipeline: Weak<Pipeline>) -> Self {
        Self {
            state: Mutex::new(PendingState::Awaited(None)),
            entry: SendEntry::default(),
            watchers,
            pipeline,
        }
    }

    #[inline]
    fn room(&self, position: Option<LinePosition>) -> Queued {
        Queued(position.and_then(|position| Some((self.pipeline.upgrade()?, position))))
    }

    #[inline]
    pub(super) fn resolve(&self, outcome: SendOutcome) -> AfterSend {
        self.watchers.end(&outcome);
        let Some(hooks) = self.watchers.hooks.as_ref().filter(|hooks| hooks.wants_result()).cloned() else {
            return self.hand_over(outcome);
        };
        let after_send = self.hand_over(outcome.clone());
        let both = move |outcome| {
            hooks.on_result(&outcome);
            after_send.run();
        };
        AfterSend::Run(SendCallback::new(both), outcome)
    }

    /// Whether it may go back to the [`Pool`]. Hooks can hold a copy of the record, which must be freed at once.
    #[inline]
    pub(super) fn is_reusable(&self) -> bool {
        self.watchers.hooks.is_none()
    }

    #[inline]
    fn hand_over(&self, outcome: SendOutcome) -> AfterSend {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, PendingState::Over) {
            PendingState::Awaited(waker) => {
                *state = PendingState::Resolved(outcome);
                drop(state);
                waker.into_iter().for_each(Waker::wake);
                AfterSend::Nothing
            }
            PendingState::WantsCallback(callback) => AfterSend::Run(callback, outcome),
            PendingState::Over | PendingState::Resolved(_) => {
                outcome.map_or_else(AfterSend::Unobserved, |_| AfterSend::Nothing)
            }
        }
    }

    fn poll(&self, waker: &Waker) -> Poll<SendOutcome> {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, PendingState::Over) {
            PendingState::Resolved(outcome) => Poll::Ready(outcome),
            _ => {
                *state = PendingState::Awaited(Some(waker.clone()));
                Poll::Pending
            }
        }
    }

    /// Leaves the callback for the result, or returns both if the result is here already.
    #[inline]
    fn set_callback(&self, callback: SendCallback) -> Option<(SendCallback, SendOutcome)> {
        let mut state = self.state.lock();
        if let PendingState::Resolved(outcome) = std::mem::replace(&mut *state, PendingState::Over) {
            return Some((callback, outcome));
        }
        *state = PendingState::WantsCallback(callback);
        None
    }

    /// Notes that the future is gone. Returns the error if the send has failed already.
    #[inline]
    fn abandon(&self) -> Option<SendError> {
        match std::mem::replace(&mut *self.state.lock(), PendingState::Over) {
            PendingState::Resolved(outcome) => outcome.err(),
            _ => None,
        }
    }
}

impl SendToken for PendingSend {
    #[inline]
    fn partition(&self, partitions: i32) -> Option<i32> {
        /// No topic has this partition, so the send fails.
        const NOWHERE: i32 = i32::MAX;
        let hooks = self.watchers.hooks.as_ref()?;
        let chosen = catch_unwind(AssertUnwindSafe(|| hooks.partition(partitions))).unwrap_or(Some(NOWHERE));
        chosen.map(|partition| if partition < 0 { NOWHERE } else { partition })
    }

    fn size(&self) -> usize {
        self.entry.bytes.try_into().unwrap_or(usize::MAX)
    }
}

#[cold]
pub(super) fn log_unobserved(error: &SendError, records: u64) {
    tracing::error!(%error, records, "a send failed, and nothing awaited it or had a callback on it");
}

/// How many sends ahead of its use a state is fetched into the cache.
pub(super) const LOOKAHEAD: usize = 2;

/// The most states that are allocated at once.
const LARGEST_BUNCH: usize = 1024;

/// The states of sends that have ended, kept for reuse. Freeing them on the reporter's thread would fragment the
/// sending thread's heap, which costs more than all the rest of a send.
#[derive(Default)]
pub(super) struct Pool {
    /// Oldest first, since their futures are the most likely to be gone.
    states: VecDeque<Arc<PendingSend>>,
    last_bunch: usize,
}

impl Pool {
    /// The state for a new send of `pipeline`. It reuses one that no future holds.
    #[inline]
    pub(super) fn take(
        &mut self,
        entry: SendEntry,
        watchers: SendWatchers,
        pipeline: &Arc<Pipeline>,
    ) -> Arc<PendingSend> {
        loop {
            if let Some(soon) = self.states.get(LOOKAHEAD) {
                prefetch(soon);
            }
            let Some(mut spare) = self.states.pop_front() else {
                self.allocate(pipeline);
                continue;
            };
            if let Some(room) = Arc::get_mut(&mut spare) {
                (*room.state.get_mut(), room.entry, room.watchers) =
                    (PendingState::Awaited(None), entry, watchers);
                return spare;
            }
        }
    }

    /// Allocates many states side by side. Between the producer's copies of the records, they would keep freed memory
    /// from merging, and it would be reused in an order that defeats the processor's cache.
    #[cold]
    fn allocate(&mut self, pipeline: &Arc<Pipeline>) {
        self.last_bunch = (2 * self.last_bunch).clamp(1, LARGEST_BUNCH);
        let vacant = || Arc::new(PendingSend::new(SendWatchers::default(), Arc::downgrade(pipeline)));
        self.states.extend(std::iter::repeat_with(vacant).take(self.last_bunch));
    }

    /// Empties `over`, keeping as many as a fast sender can use.
    pub(super) fn add(&mut self, over: &mut Vec<Arc<PendingSend>>) {
        let room = (2 * LEAST_PACE as usize).saturating_sub(self.states.len());
        self.states.extend(over.drain(..).take(room));
    }
}
