//! Counts the bytes of fetch responses, and times the link. A consumer sizes its fetches by those and its records' memory.
//!
//! It relies on librdkafka having one fetch out on each connection thread, and unpacking the response on that thread
//! before it sends the next fetch. Test: `consumer/tests.rs`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::interceptor::Interceptor;
use super::zstd::ZstdLimit;
use crate::policy::fetch_link::Link;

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
    /// That of the quickest request of any kind, since a broker may work on a fetch for long, or hold it.
    round_trip: Mutex<Option<Duration>>,
    brokers: Mutex<BTreeSet<i32>>,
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

    pub(crate) fn link(&self) -> Link {
        Link { round_trip: self.round_trip.lock().unwrap_or_default(), brokers: self.brokers.lock().len() }
    }

    /// New partitions may be on other brokers.
    pub(crate) fn forget_brokers(&self) {
        self.brokers.lock().clear();
    }
}

impl Interceptor for FetchedBytes {
    fn response_received(&self, round_trip: Duration) {
        let mut quickest = self.round_trip.lock();
        *quickest = Some(quickest.map_or(round_trip, |so_far| so_far.min(round_trip)));
    }

    fn fetch_received(&self, bytes: usize, broker: i32) {
        self.brokers.lock().insert(broker);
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
