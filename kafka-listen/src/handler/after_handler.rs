//! Work that runs after a handler and before its records are settled: see `Call::after_handler`.

use std::pin::Pin;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::failure::Failure;
use super::panic::{catch, catch_async};

type AfterHandlerStep = Box<dyn FnOnce(Result<(), Failure>) -> RunningStep + Send>;
type RunningStep = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;

/// The work that one call has registered. A call that registers none never creates this.
#[derive(Default)]
pub(crate) struct AfterHandler {
    steps: Mutex<Vec<AfterHandlerStep>>,
    /// `None` while the work is pending.
    outcome: watch::Sender<Option<Result<(), Failure>>>,
}

impl AfterHandler {
    pub(super) fn push(&self, step: AfterHandlerStep) {
        self.steps.lock().push(step);
        self.outcome.send_replace(None);
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    /// Whether the handler and all the work have succeeded.
    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(*self.outcome.borrow(), Some(Ok(())))
    }

    /// Waits until the work has ended or has been dropped.
    pub(crate) async fn outcome(&self) -> Result<(), Failure> {
        let mut changes = self.outcome.subscribe();
        let ended = changes.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        ended.expect("the sender is borrowed, so the wait ends only with an outcome")
    }

    /// Runs the steps, newest first, and returns the first failure. A panic leaves the work pending.
    pub(super) async fn run(&self, mut result: Result<(), Failure>) -> Result<(), Failure> {
        let next = || self.steps.lock().pop();
        while let Some(step) = next() {
            let so_far = result.clone();
            result = result.and(catch_async(async { step(so_far).await }).await?);
        }
        self.outcome.send_replace(Some(result.clone()));
        result
    }

    /// Drops the work if it is pending.
    pub(super) fn abandon(&self) {
        if self.is_pending() {
            let steps = std::mem::take(&mut *self.steps.lock());
            let _ = catch(|| drop(steps));
            self.outcome.send_replace(Some(Err(Failure::new("the call ended before its work had run"))));
        }
    }
}
