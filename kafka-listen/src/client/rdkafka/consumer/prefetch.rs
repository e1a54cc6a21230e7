//! Keeps what librdkafka fetches ahead within a budget, and fits the size and the wait of fetches to the records.
//!
//! Three limits work together. The fetch size follows what earlier responses have unpacked to. A zstd response that
//! swells far more than those is cut short. No response is unpacked while the partitions' queues are over the budget.

use std::rc::Weak;
use std::time::{Duration, Instant};

use super::Client;
use super::live_setting::LiveSetting;
use super::queue::QueuedRecords;
use crate::client::rdkafka::Native;
use crate::config::Properties;
use crate::policy::fetch_size::{FetchSize, Traffic};
use crate::policy::fetch_wait::FetchWait;
use crate::policy::flow::Load;

/// The part of the budget that the zstd batches of one response may unpack to. Small records take several times that.
const ZSTD_SHARE: usize = 4;

/// Under a tiny budget, cuts and their back-offs would otherwise be the rule.
const LEAST_ZSTD_BYTES: usize = 1 << 20;

pub(super) struct Prefetch {
    budget: usize,
    queues: Vec<Weak<QueuedRecords>>,
    /// The size of the latest records, which stands in for that of a partition that has not been read yet.
    record_bytes: usize,
    /// The memory of the records that have left the queues. It may wrap.
    bytes_gone: usize,
    /// The bytes on the wire when the queues were last measured.
    measured_at: usize,
    fetch_size: FetchSize,
    fetch_size_setting: LiveSetting,
    fetch_wait: FetchWait,
}

impl Prefetch {
    pub(super) fn new(native: &Native) -> Self {
        let setting = |name| LiveSetting::of(native, name).at_start.unsigned_abs() as usize;
        let full_queue = Load {
            records: setting(c"queued.min.messages"),
            bytes: setting(c"queued.max.messages.kbytes") * 1000,
        };
        Self {
            budget: Properties::DEFAULT_PREFETCH_BYTES,
            queues: Vec::new(),
            record_bytes: 0,
            bytes_gone: 0,
            measured_at: 0,
            fetch_size: FetchSize::new(Properties::DEFAULT_PREFETCH_BYTES, Traffic::default()),
            fetch_size_setting: LiveSetting::of(native, c"fetch.max.bytes"),
            fetch_wait: FetchWait::new(full_queue, Instant::now()),
        }
    }

    /// It applies from the next assignment on.
    pub(super) fn set_budget(&mut self, bytes: usize) {
        self.budget = bytes;
    }

    pub(super) fn add_queue(&mut self, queue: Weak<QueuedRecords>) {
        self.queues.push(queue);
    }

    /// Call before partitions start fetching. Nothing is known of their records, and the first to start must not hold
    /// the others up.
    pub(super) fn restart(&mut self, client: &Client, now: Instant) {
        self.queues.retain(|queue| queue.strong_count() > 0);
        let memory_bytes = self.bytes_gone.wrapping_add(self.queued_bytes());
        self.fetch_size =
            FetchSize::new(self.budget, Traffic { wire_bytes: client.fetched_bytes.bytes(), memory_bytes });
        self.fetch_wait.restart(now);
        client.fetched_bytes.zstd.set((self.budget / ZSTD_SHARE).max(LEAST_ZSTD_BYTES));
    }

    pub(super) fn usual_record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// Notes records that have been taken from a queue.
    pub(super) fn note_taken(&mut self, taken: Load) {
        self.record_bytes = taken.bytes.div_ceil(taken.records);
        self.bytes_gone = self.bytes_gone.wrapping_add(taken.queued_bytes());
        self.fetch_wait.note_taken(taken);
    }

    /// Notes records that have been thrown away.
    pub(super) fn note_dropped(&mut self, dropped: Load) {
        self.bytes_gone = self.bytes_gone.wrapping_add(dropped.queued_bytes());
    }

    /// Notes that some of what is on its way will be thrown away unseen.
    pub(super) fn expect_waste(&mut self) {
        self.fetch_size.expect_waste();
    }

    /// Measures the queues if anything has come, sets the fetch size, and returns the fetch wait.
    pub(super) fn review(&mut self, client: &Client, now: Instant) -> Duration {
        let wire_bytes = client.fetched_bytes.bytes();
        let has_grown = std::mem::replace(&mut self.measured_at, wire_bytes) != wire_bytes;
        let queued_bytes = (has_grown || client.throttle.awaits_measurement()).then(|| self.queued_bytes());
        let traffic = queued_bytes
            .map(|queued| Traffic { wire_bytes, memory_bytes: self.bytes_gone.wrapping_add(queued) });
        if let Some(traffic) = traffic.filter(|traffic| self.fetch_size.is_due(*traffic)) {
            self.fetch_size.review(traffic);
        }
        self.fetch_size.limit_to(client.fetched_bytes.zstd.take_fetch_size());
        let size = self.fetch_size.get().min(self.fetch_size_setting.at_start.unsigned_abs() as usize);
        self.fetch_size_setting.change(&client.native, size as i32);
        client.fetched_bytes.note_fetch_size(size);

        if let Some(queued_bytes) = queued_bytes {
            // A listener pauses partitions at the budget itself. The margin lets its other partitions go on.
            let is_full = queued_bytes > self.budget.saturating_add(self.budget / 2);
            client.throttle.note_measurement(is_full, self.fetch_size.most_unseen());
        }
        client.throttle.limit_waits(now);
        self.fetch_wait.at(now)
    }

    /// When [`review`](Self::review) will next return a longer wait, if no records come.
    pub(super) fn changes_at(&self, now: Instant) -> Option<Instant> {
        self.fetch_wait.grows_at(now)
    }

    fn queued_bytes(&self) -> usize {
        let queues = self.queues.iter().filter_map(Weak::upgrade);
        queues.map(|queue| queue.load(self.record_bytes).queued_bytes()).sum()
    }
}
