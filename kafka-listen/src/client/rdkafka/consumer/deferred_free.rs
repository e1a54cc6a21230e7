//! Hands copied records back to the thread that fetched them, to be freed there.
//!
//! librdkafka allocates for each record on a connection thread. Freeing on the poll thread has the two fight over the
//! allocator's lock and three reference counts, which doubles the cost of a record. A connection thread has nothing to
//! do just after it has sent a request, so that is when it frees them.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::message::Message;
use crate::client::rdkafka::interceptor::{FETCH_API, Interceptor};

/// Fewer are freed on the spot: that costs little, and they may be large.
const LEAST_RECORDS: usize = 64;

/// After this long librdkafka's connection thread has stopped fetching, and the poll thread frees them after all.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// How many records ahead of being freed one is fetched into the cache.
const LOOKAHEAD: usize = 8;

/// What waits here was in a partition's queue before, and goes before the next response comes.
#[derive(Default)]
pub(super) struct DeferredFree(Mutex<Vec<Lot>>);

struct Lot {
    broker: i32,
    since: Instant,
    messages: Vec<Message>,
}

impl DeferredFree {
    pub(super) fn add(&self, messages: Vec<Message>) {
        if messages.len() >= LEAST_RECORDS {
            let lot = Lot { broker: messages[0].broker(), since: Instant::now(), messages };
            self.0.lock().push(lot);
        }
    }

    pub(super) fn free_overdue(&self) {
        if self.0.lock().first().is_some_and(|oldest| oldest.since.elapsed() > LONGEST_WAIT) {
            self.free_all();
        }
    }

    /// librdkafka cannot be destroyed while one of its records lives.
    pub(super) fn free_all(&self) {
        self.free(|_| true);
    }

    fn free(&self, is_due: impl Fn(&Lot) -> bool) {
        // Collected first, so that nobody waits for the lock meanwhile.
        let due: Vec<Lot> = self.0.lock().extract_if(.., |lot| is_due(lot)).collect();
        for mut messages in due.into_iter().map(|lot| lot.messages.into_iter()) {
            while let Some(_freed) = messages.next() {
                messages.as_slice().get(LOOKAHEAD).inspect(|soon| soon.prefetch());
            }
        }
    }
}

impl Interceptor for DeferredFree {
    /// Freeing a record does not call the client: this thread does the same to the records that a seek has voided.
    fn request_sent(&self, broker: i32, api: i16) {
        if api == FETCH_API {
            self.free(|lot| lot.broker == broker);
        }
    }
}
