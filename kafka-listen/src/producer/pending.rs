//! One send between `send` and its report: the meeting place of the result and whoever wants it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use smallbox::space::S4;
use smallbox::{SmallBox, smallbox};

use super::hooks::Watchers;
use super::in_flight::Place;
use super::{SendResult, SendScope};
use crate::client::rdkafka::producer::Token;
use crate::error::SendError;

pub(super) type Outcome = Result<SendResult, SendError>;

/// The user's callbacks. They take no allocation if they capture four words or fewer.
pub(super) struct Callback(SmallBox<dyn FnMut(Outcome) + Send, S4>);

impl Callback {
    #[inline]
    pub(super) fn new(callback: impl FnOnce(Outcome) + Send + 'static) -> Self {
        // Only a `Box` can call an unsized `FnOnce`.
        let mut unused = Some(callback);
        Self(smallbox!(move |outcome| unused.take().expect("`run` takes the callback")(outcome)))
    }

    /// A panic is logged, and goes no further.
    #[inline]
    pub(super) fn run(mut self, outcome: Outcome) {
        contain_panic(|| (self.0)(outcome));
    }
}

pub(super) struct Pending {
    state: Mutex<State>,
    pub(super) place: Place,
    scope: Option<SendScope>,
    watchers: Watchers,
}

enum State {
    /// The future is alive, and has no result yet.
    Awaited(Option<Waker>),
    WantsCallback(Callback),
    /// The future has not taken it yet.
    Resolved(Outcome),
    /// Nobody will look.
    Over,
}

/// What is left to do once a send has its result.
pub(super) enum AfterSend {
    Nothing,
    /// The user's code, which belongs on the callback thread.
    Run(Callback, Outcome),
    Unobserved(SendError),
}

impl Pending {
    #[inline]
    pub(super) fn new(place: Place, scope: Option<SendScope>, watchers: Watchers) -> Self {
        Self { state: Mutex::new(State::Awaited(None)), place, scope, watchers }
    }

    /// Whether it holds nothing that should go as soon as the send is over, such as a copy of the record.
    #[inline]
    pub(super) fn is_light(&self) -> bool {
        self.watchers.send_hooks.is_none()
    }

    #[inline]
    pub(super) fn resolve(&self, outcome: Outcome) -> AfterSend {
        self.watchers.measure(&outcome);
        if let Some(scope) = &self.scope {
            scope.end(outcome.as_ref().err());
        }
        let Some(send_hooks) =
            self.watchers.send_hooks.as_ref().filter(|send_hooks| send_hooks.wants_result()).cloned()
        else {
            return self.hand_over(outcome);
        };
        let after_send = self.hand_over(outcome.clone());
        let both = move |outcome| {
            send_hooks.tell(&outcome);
            match after_send {
                AfterSend::Nothing => {}
                AfterSend::Run(callback, outcome) => callback.run(outcome),
                AfterSend::Unobserved(error) => log_unobserved(&error, 1),
            }
        };
        AfterSend::Run(Callback::new(both), outcome)
    }

    #[inline]
    fn hand_over(&self, outcome: Outcome) -> AfterSend {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Over) {
            State::Awaited(waker) => {
                *state = State::Resolved(outcome);
                drop(state);
                waker.into_iter().for_each(Waker::wake);
                AfterSend::Nothing
            }
            State::WantsCallback(callback) => AfterSend::Run(callback, outcome),
            State::Over | State::Resolved(_) => {
                outcome.map_or_else(AfterSend::Unobserved, |_| AfterSend::Nothing)
            }
        }
    }

    pub(super) fn poll(&self, waker: &Waker) -> Poll<Outcome> {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Over) {
            State::Resolved(outcome) => Poll::Ready(outcome),
            _ => {
                *state = State::Awaited(Some(waker.clone()));
                Poll::Pending
            }
        }
    }

    /// Leaves the callback for the result, or hands both back if the result is here already.
    #[inline]
    pub(super) fn set_callback(&self, callback: Callback) -> Option<(Callback, Outcome)> {
        match self.take_or(State::WantsCallback(callback))? {
            (outcome, State::WantsCallback(callback)) => Some((callback, outcome)),
            _ => unreachable!("`take_or` hands back what it was given"),
        }
    }

    /// Notes that nobody will look, and returns the result if it is here already.
    #[inline]
    pub(super) fn abandon(&self) -> Option<Outcome> {
        self.take_or(State::Over).map(|(outcome, _)| outcome)
    }

    /// Takes the result and hands `next` back, or if there is no result yet, moves on to `next`.
    #[inline]
    fn take_or(&self, next: State) -> Option<(Outcome, State)> {
        let mut state = self.state.lock();
        if let State::Resolved(outcome) = std::mem::replace(&mut *state, State::Over) {
            return Some((outcome, next));
        }
        *state = next;
        None
    }
}

impl Token for Pending {
    #[inline]
    fn partition(&self, partitions: i32) -> Option<i32> {
        let (partitioner, record) = &**self.watchers.send_hooks.as_ref()?.partitioner.get()?;
        partitioner(record, partitions)
    }

    fn size(&self) -> usize {
        self.place.bytes.try_into().unwrap_or(usize::MAX)
    }
}

#[inline]
pub(super) fn contain_panic(callback: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(callback)).is_err() {
        tracing::error!("a send callback panicked");
    }
}

#[cold]
pub(super) fn log_unobserved(error: &SendError, records: u64) {
    tracing::error!(%error, records, "a send failed, and nothing awaited it or had a callback on it");
}
