//! Follows each fetch on its connection thread: what it asks for, and when librdkafka has unpacked its response.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::zstd::ZstdLimit;
use crate::client::rdkafka::interceptor::{FETCH_API, Interceptor};

thread_local! {
    /// The size of this thread's last response. librdkafka has unpacked that when it sends the next fetch.
    static UNPACKING: Cell<usize> = const { Cell::new(0) };

    /// The most that this thread's next response was asked for. librdkafka reads the fetch size at some time between a
    /// response and the next request, so this is the larger of the sizes at those two times.
    static ASKED: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct FetchedBytes {
    fetch_size: AtomicUsize,
    bytes: AtomicUsize,
    pub(super) zstd: Arc<ZstdLimit>,
}

impl FetchedBytes {
    pub(super) fn new() -> Self {
        Self { fetch_size: 0.into(), bytes: 0.into(), zstd: Arc::new(ZstdLimit::new()) }
    }

    pub(super) fn note_fetch_size(&self, bytes: usize) {
        self.fetch_size.store(bytes, Relaxed);
    }

    /// The size on the wire of the responses that have been unpacked. It may wrap.
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

impl Interceptor for FetchedBytes {
    fn response_received(&self, api: i16, bytes: usize) {
        if api == FETCH_API {
            let asked = ASKED.replace(self.fetch_size.load(Relaxed));
            // A response also has about 40 bytes for each partition. On many partitions those can outweigh well
            // compressed records, which would then seem to swell far less than they do.
            UNPACKING.set(bytes.min(asked));
            self.zstd.start_response(asked, bytes);
        }
    }

    fn request_sent(&self, _broker: i32, api: i16) {
        if api == FETCH_API {
            ASKED.set(ASKED.get().max(self.fetch_size.load(Relaxed)));
            self.bytes.fetch_add(UNPACKING.take(), Relaxed);
            ZstdLimit::finish_response();
        }
    }
}
