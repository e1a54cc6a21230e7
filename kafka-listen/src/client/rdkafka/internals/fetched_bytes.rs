//! Counts the bytes of fetch responses. A consumer compares them with the memory of their records to size its fetches.
//!
//! It relies on librdkafka having one fetch out on each connection thread, and unpacking the response on that thread
//! before it sends the next fetch. Test: `consumer/tests.rs`.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::interceptor::Interceptor;
use super::zstd::ZstdLimit;

thread_local! {
    /// The size of this thread's last response.
    static UNPACKING: Cell<usize> = const { Cell::new(0) };

    /// The most that this thread's next response was asked for. librdkafka reads the fetch size at some time between a
    /// response and the next request, so this is the larger of the sizes at those two times.
    static ASKED: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(crate) struct FetchedBytes {
    fetch_size: AtomicUsize,
    bytes: AtomicUsize,
    pub(crate) zstd: Arc<ZstdLimit>,
}

impl FetchedBytes {
    pub(crate) fn note_fetch_size(&self, bytes: usize) {
        self.fetch_size.store(bytes, Relaxed);
    }

    /// The size on the wire of the responses that have been unpacked. It may wrap.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

impl Interceptor for FetchedBytes {
    fn fetch_received(&self, bytes: usize) {
        let asked = ASKED.replace(self.fetch_size.load(Relaxed));
        // A response also has about 40 bytes for each partition. On many partitions those can outweigh well
        // compressed records, which would then seem to swell far less than they do.
        UNPACKING.set(bytes.min(asked));
        self.zstd.start_response(asked, bytes);
    }

    fn fetch_sent(&self) {
        ASKED.set(ASKED.get().max(self.fetch_size.load(Relaxed)));
        self.bytes.fetch_add(UNPACKING.take(), Relaxed);
        ZstdLimit::finish_response();
    }
}
