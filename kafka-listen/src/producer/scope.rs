//! The sends that belong to one handler call, or to one transaction.

use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::SendError;

/// Resolves when a send that was beyond the template's queue has room in it.
pub(crate) type Room = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Keeps count of the sends of many scopes, so that a scope needs no allocation. Its methods must not block or send.
pub(crate) trait SendCounter: Send + Sync {
    fn begin(&self, scope: u64);

    fn end(&self, scope: u64, failure: Option<&SendError>);

    /// The scope's latest send is beyond the queue, so its owner should wait before it sends more.
    fn lacks_room(&self, scope: u64, room: Room);
}

#[derive(Clone)]
pub(crate) struct SendScope {
    pub(crate) counter: Arc<dyn SendCounter>,
    pub(crate) number: u64,
}

impl SendScope {
    pub(super) fn begin(&self) {
        self.counter.begin(self.number);
    }

    pub(super) fn end(&self, failure: Option<&SendError>) {
        self.counter.end(self.number, failure);
    }
}

/// The counter of a single scope.
#[derive(Default)]
pub(crate) struct ScopedSends {
    /// How many sends are unresolved, and the first failure.
    state: Mutex<(usize, Option<SendError>)>,
    resolved: Notify,
    room: Mutex<Option<Room>>,
}

impl ScopedSends {
    /// Waits until no send of the scope is unresolved, and returns the first that failed.
    pub(crate) async fn confirmed(&self) -> Result<(), SendError> {
        loop {
            let resolved = self.resolved.notified();
            if let (0, failure) = &*self.state.lock() {
                return failure.clone().map_or(Ok(()), Err);
            }
            resolved.await;
        }
    }

    pub(crate) fn take_room(&self) -> Option<Room> {
        self.room.lock().take()
    }
}

impl SendCounter for ScopedSends {
    fn begin(&self, _: u64) {
        self.state.lock().0 += 1;
    }

    fn end(&self, _: u64, failure: Option<&SendError>) {
        let mut state = self.state.lock();
        *state = (state.0 - 1, state.1.take().or_else(|| failure.cloned()));
        if state.0 == 0 {
            drop(state);
            self.resolved.notify_waiters();
        }
    }

    fn lacks_room(&self, _: u64, room: Room) {
        *self.room.lock() = Some(room);
    }
}
