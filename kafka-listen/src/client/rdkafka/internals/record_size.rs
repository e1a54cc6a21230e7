//! The memory that records take in librdkafka's queues, which a consumer has to know to keep within its budget.
//!
//! It relies on the size of the private struct that librdkafka allocates for each record. The test below measures that.

use crate::config::Properties;
use crate::policy::flow::Load;

const RECORD_OVERHEAD: usize = 320;

/// If one small fetch filled a queue, its partition would be left out of the next fetch, however soon it was drained.
const LEAST_QUEUED_RECORDS: usize = 1024;

pub(crate) fn queued_bytes(load: Load) -> usize {
    load.bytes + load.records * RECORD_OVERHEAD
}

/// librdkafka's limit on a queue's bytes counts only values. This lets the records' overhead take as much again.
pub(crate) fn limit_queued_records(properties: &mut Properties) {
    if let Some(Ok(kibibytes)) = properties.get("queued.max.messages.kbytes").map(str::parse::<usize>) {
        let records = kibibytes.saturating_mul(1024) / RECORD_OVERHEAD;
        properties.set_default("queued.min.messages", records.clamp(LEAST_QUEUED_RECORDS, 100_000));
    }
}

#[cfg(all(test, feature = "testing", target_os = "linux"))]
mod tests {
    use std::ffi::c_void;
    use std::time::Duration;

    use rdkafka::consumer::{BaseConsumer, Consumer as _};
    use rdkafka::producer::{BaseProducer, BaseRecord};
    use rdkafka::{ClientConfig, Offset, TopicPartitionList};

    use super::*;

    unsafe extern "C" {
        fn malloc_usable_size(allocation: *mut c_void) -> usize;
    }

    #[test]
    fn the_overhead_is_within_a_tenth_of_what_librdkafka_allocates_for_a_record() {
        let cluster = broker_sim::Cluster::builder().topic("orders", 1, 1).start().unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        let producer: BaseProducer = config.create().unwrap();
        producer.send(BaseRecord::<(), _>::to("orders").payload("v")).unwrap();
        let consumer: BaseConsumer = config.set("group.id", "g").create().unwrap();
        let mut start = TopicPartitionList::new();
        start.add_partition_offset("orders", 0, Offset::Offset(0)).unwrap();
        consumer.assign(&start).unwrap();

        let record = consumer.poll(Duration::from_secs(60)).expect("the record comes").unwrap();
        // SAFETY: the record is live, and its private pointer is the allocation that holds it.
        let allocated = unsafe { malloc_usable_size((*record.ptr())._private) };
        assert!(allocated.abs_diff(RECORD_OVERHEAD) <= RECORD_OVERHEAD / 10, "{allocated} bytes");
    }
}
