//! The states of sends that are over, kept for the sends to come.
//!
//! Freeing them on the reporter's thread would scatter the sender's heap, and cost it more than all else that it does.

use std::collections::VecDeque;
use std::sync::Arc;

use super::hooks::Watchers;
use super::in_flight::{LEAST_PACE, Place};
use super::pending::Pending;
use crate::client::rdkafka::cache::prefetch_shared;

/// How many sends ahead of its use a state is fetched into the cache.
const LOOKAHEAD: usize = 2;

/// The most that are allocated in one go.
const LARGEST_BUNCH: usize = 1024;

#[derive(Default)]
pub(super) struct Pool {
    /// Oldest first, since their futures are the most likely to be gone.
    states: VecDeque<Arc<Pending>>,
    last_bunch: usize,
}

impl Pool {
    /// Like `Arc::new`, but reuses a state that no future holds.
    #[inline]
    pub(super) fn wrap(&mut self, pending: Pending) -> Arc<Pending> {
        loop {
            if let Some(soon) = self.states.get(LOOKAHEAD) {
                prefetch_shared(Arc::as_ptr(soon));
            }
            let Some(mut spare) = self.states.pop_front() else {
                self.allocate();
                continue;
            };
            if let Some(room) = Arc::get_mut(&mut spare) {
                *room = pending;
                return spare;
            }
        }
    }

    /// Side by side, and not each between two of librdkafka's records. Those could then never merge when they are
    /// freed, and would be reused in an order that defeats the processor's cache.
    #[cold]
    fn allocate(&mut self) {
        self.last_bunch = (2 * self.last_bunch).clamp(1, LARGEST_BUNCH);
        let vacant = || Arc::new(Pending::new(Place::default(), None, Watchers::default()));
        self.states.extend(std::iter::repeat_with(vacant).take(self.last_bunch));
    }

    /// Empties `over`, keeping as many as a fast sender can use.
    pub(super) fn add(&mut self, over: &mut Vec<Arc<Pending>>) {
        let room = (2 * LEAST_PACE as usize).saturating_sub(self.states.len());
        self.states.extend(over.drain(..).take(room));
    }
}
