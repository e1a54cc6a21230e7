//! Counts the bytes of the fetch responses that librdkafka has finished unpacking.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::client::interceptor::{FETCH_API, Interceptor};

thread_local! {
    /// The response that this broker's thread has last had. It is done with that when it sends the next fetch.
    static UNPACKING: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(super) struct Tally(AtomicUsize);

impl Tally {
    /// It may wrap.
    pub(super) fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Interceptor for Tally {
    fn response_received(&self, api: i16, bytes: usize) {
        if api == FETCH_API {
            UNPACKING.set(bytes);
        }
    }

    fn request_sent(&self, _broker: i32, api: i16) {
        if api == FETCH_API {
            self.0.fetch_add(UNPACKING.take(), Relaxed);
        }
    }
}
