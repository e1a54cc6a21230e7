//! The sizes of a consumer's queues and fetches.

use super::Properties;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The least that a fetch asks of one partition. A broker sends only one larger batch in each response, while with
/// more, slow handlers on many partitions have most of what is fetched thrown away.
const LEAST_PARTITION_BYTES: usize = 128 * KIB;

/// librdkafka's default `message.max.bytes`, and the least that it takes.
const DEFAULT_MESSAGE_BYTES: usize = 1_000_000;
const LEAST_MESSAGE_BYTES: usize = 1000;

/// librdkafka's default `receive.message.max.bytes`.
const DEFAULT_RESPONSE_BYTES: usize = 100_000_000;

/// By how much librdkafka wants `receive.message.max.bytes` to exceed `fetch.max.bytes`.
const FRAMING_BYTES: usize = 512;

impl Properties {
    /// The budget of a consumer that is given no other.
    pub(crate) const DEFAULT_PREFETCH_BYTES: usize = 32 * MIB;

    /// Divides a prefetch budget between the partitions that a consumer could come to hold.
    ///
    /// librdkafka applies its limits to each partition's queue, and checks them only before a fetch. So these sizes only
    /// keep the queues near the budget.
    pub(crate) fn share_prefetch(&mut self, budget: usize, partitions: usize) {
        self.prefetch_bytes = budget;
        let share = budget / partitions.max(1);
        // The other half is for what librdkafka spends on each record. The client limits the number of records to suit.
        let queued_bytes = share / 2;
        self.set_default(
            "queued.max.messages.kbytes",
            (queued_bytes.max(2 * LEAST_PARTITION_BYTES) / KIB).min(MIB),
        );
        self.set_default("max.partition.fetch.bytes", share.clamp(LEAST_PARTITION_BYTES, MIB));

        let number = |name, usual: usize| self.get(name).map_or(Ok(usual), str::parse);
        // A value that is no number is left for librdkafka to refuse.
        let (Ok(message), Ok(response)) = (
            number("message.max.bytes", DEFAULT_MESSAGE_BYTES),
            number("receive.message.max.bytes", usize::MAX),
        ) else {
            return;
        };
        let usual = (budget / 8).min(50 * MIB).max(message).min(response.saturating_sub(FRAMING_BYTES));
        let Ok(fetch) = number("fetch.max.bytes", usual).map(|bytes| bytes.max(LEAST_MESSAGE_BYTES)) else {
            return;
        };
        if self.get("fetch.max.bytes").is_none() {
            self.largest_fetch_bytes = response.min(DEFAULT_RESPONSE_BYTES).saturating_sub(FRAMING_BYTES);
        }
        self.set("fetch.max.bytes", fetch);
        // Unlike Java, librdkafka refuses a fetch size below this. It limits no record that a consumer reads.
        if message > fetch {
            self.set("message.max.bytes", fetch);
        }
    }
}
