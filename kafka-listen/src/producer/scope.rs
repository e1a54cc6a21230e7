//! The sends that belong to one handler call.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::SendError;

#[derive(Clone, Default)]
pub(crate) struct SendScope(Arc<ScopeState>);

#[derive(Default)]
struct ScopeState {
    /// How many sends are unresolved, and the first failure.
    state: Mutex<(usize, Option<SendError>)>,
    resolved: Notify,
}

impl SendScope {
    /// Waits until no send of the scope is unresolved, and returns the first that failed.
    pub(crate) async fn confirmed(&self) -> Result<(), SendError> {
        loop {
            let resolved = self.0.resolved.notified();
            if let (0, failure) = &*self.0.state.lock() {
                return failure.clone().map_or(Ok(()), Err);
            }
            resolved.await;
        }
    }

    pub(super) fn begin(&self) {
        self.0.state.lock().0 += 1;
    }

    pub(super) fn end(&self, failure: Option<&SendError>) {
        let mut state = self.0.state.lock();
        *state = (state.0 - 1, state.1.take().or_else(|| failure.cloned()));
        if state.0 == 0 {
            drop(state);
            self.0.resolved.notify_waiters();
        }
    }
}
