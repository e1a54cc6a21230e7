//! Keeps what librdkafka fetches ahead within a budget, and fits the size and the wait of fetches to the records.
//!
//! Three limits work together. The fetch size follows what earlier responses have unpacked to. A zstd response that
//! swells far more than those is cut short. No response is unpacked while the partitions' queues are over the budget.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::client::rdkafka::internals::fetch_throttle::FetchThrottle;
use crate::client::rdkafka::internals::fetched_bytes::FetchedBytes;
use crate::client::rdkafka::internals::live_setting::LiveSetting;
use crate::client::rdkafka::internals::record_size::queued_bytes;
use crate::client::rdkafka::internals::zstd::ZstdLimit;
use crate::client::rdkafka::native::Native;
use crate::config::Properties;
use crate::policy::fetch_link::{Intake, LinkEffect};
use crate::policy::fetch_size::{self, FetchSize, Traffic};
use crate::policy::fetch_wait::FetchWait;
use crate::policy::flow::Load;

/// The part of the budget that the zstd batches of one response may unpack to. Small records take several times that.
const ZSTD_SHARE: usize = 4;

/// Under a tiny budget, most responses would otherwise be cut short and wait out a back-off.
const LEAST_ZSTD_BYTES: usize = 1 << 20;

pub(super) struct Prefetch {
    pub(super) budget: usize,
    /// The size of the latest records, which stands in for that of a partition that has not been read yet.
    pub(super) record_bytes: usize,
    /// The size of the records that have left the queues, without librdkafka's overhead. It may wrap.
    pub(super) chunk_bytes: usize,
    /// The memory of the records that have left the queues. It may wrap.
    bytes_gone: usize,
    /// The bytes on the wire when the queues were last measured.
    measured_at: usize,
    /// The memory in the queues at that time.
    measured_bytes: usize,
    fetched: Arc<FetchedBytes>,
    pub(super) throttle: Arc<FetchThrottle>,
    pub(super) fetch_size: FetchSize,
    fetch_size_setting: LiveSetting,
    /// The largest fetch on a long link. On a short one it is the setting's value at the start.
    largest_fetch: usize,
    intake: Intake,
    link: LinkEffect,
    pub(super) fetch_wait: FetchWait,
}

impl Prefetch {
    /// `fetched` and `throttle` are interceptors of `client`.
    pub(super) fn new(
        client: &Native,
        properties: &Properties,
        fetched: Arc<FetchedBytes>,
        throttle: Arc<FetchThrottle>,
    ) -> Self {
        let (budget, now) = (properties.prefetch_bytes, Instant::now());
        let full_queue = Load {
            records: LiveSetting::of(client, c"queued.min.messages").at_start,
            bytes: LiveSetting::of(client, c"queued.max.messages.kbytes").at_start * 1000,
        };
        Self {
            budget,
            chunk_bytes: 0,
            record_bytes: 0,
            bytes_gone: 0,
            measured_at: 0,
            measured_bytes: 0,
            fetched,
            throttle,
            fetch_size: FetchSize::new(budget, Traffic::default()),
            fetch_size_setting: LiveSetting::of(client, c"fetch.max.bytes"),
            largest_fetch: properties.largest_fetch_bytes,
            intake: Intake::new(now),
            link: LinkEffect::NONE,
            fetch_wait: FetchWait::new(full_queue, now),
        }
    }

    pub(super) fn zstd(&self) -> &ZstdLimit {
        &self.fetched.zstd
    }

    /// Makes fetches small and short before new partitions start. Nothing is known of their records yet, and the first
    /// partition to start must not hold the others up.
    pub(super) fn restart(&mut self, queued_bytes: usize, now: Instant) {
        let memory_bytes = self.bytes_gone.wrapping_add(queued_bytes);
        self.fetch_size =
            FetchSize::new(self.budget, Traffic { wire_bytes: self.fetched.bytes(), memory_bytes });
        self.fetch_wait.restart(now);
        self.fetched.forget_brokers();
        self.zstd().set((self.budget / ZSTD_SHARE).max(LEAST_ZSTD_BYTES));
    }

    /// How much of the budget the queues leave for records that have been taken and not yet freed.
    pub(super) fn spare_bytes(&self) -> usize {
        self.budget.saturating_sub(self.measured_bytes).min(self.budget / 2)
    }

    pub(super) fn note_taken(&mut self, taken: Load) {
        self.record_bytes = taken.bytes.div_ceil(taken.records);
        self.note_gone(taken);
        self.intake.bytes = self.intake.bytes.saturating_add(queued_bytes(taken));
        self.fetch_wait.note_taken(taken);
    }

    /// Notes records that have been taken from a queue or thrown away.
    pub(super) fn note_gone(&mut self, gone: Load) {
        self.chunk_bytes = self.chunk_bytes.wrapping_add(gone.bytes);
        self.bytes_gone = self.bytes_gone.wrapping_add(queued_bytes(gone));
    }

    /// Measures the queues if anything has come, sets the fetch size, and returns the fetch wait.
    pub(super) fn review(&mut self, measure: impl Fn(&Self) -> usize, now: Instant) -> Duration {
        let wire_bytes = self.fetched.bytes();
        let has_grown = std::mem::replace(&mut self.measured_at, wire_bytes) != wire_bytes;
        let queued = (has_grown || self.throttle.awaits_measurement()).then(|| measure(self));
        let traffic =
            queued.map(|queued| Traffic { wire_bytes, memory_bytes: self.bytes_gone.wrapping_add(queued) });
        if let Some(traffic) = traffic.filter(|traffic| self.fetch_size.is_due(*traffic)) {
            self.link = self.intake.review(self.fetched.link(), self.budget / fetch_size::SHARE, now);
            self.fetch_size.review(traffic, self.link);
        }
        self.fetch_size.limit_to(self.zstd().take_fetch_size());
        let usual = self.fetch_size_setting.at_start;
        let largest = ((usual as f64 * self.link.scale) as usize).min(self.largest_fetch).max(usual);
        let size = self.fetch_size.get().min(largest);
        self.fetch_size_setting.set(size);
        self.fetched.note_fetch_size(size);

        if let Some(queued) = queued {
            self.measured_bytes = queued;
            // A listener pauses partitions at the budget itself. The margin lets its other partitions go on.
            let is_full = queued > self.budget.saturating_add(self.budget / 2);
            self.throttle.note_measurement(is_full, self.fetch_size.most_unseen());
        }
        self.throttle.limit_waits(now);
        self.fetch_wait.at(now)
    }
}
