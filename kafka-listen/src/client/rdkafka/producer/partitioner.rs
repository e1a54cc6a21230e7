//! Asks the user's partitioner where a record goes, and falls back on one of librdkafka's.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::client::producer::SendToken;
use crate::client::rdkafka::ffi as c;

/// `fallback` names one of librdkafka's partitioners.
///
/// # Safety
/// `conf` is live, and the opaque of each record that its client takes is a live `T`.
pub(super) unsafe fn install<T: SendToken>(conf: *mut c::rd_kafka_conf_t, fallback: Option<&str>) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let topics = c::rd_kafka_conf_get_default_topic_conf(conf);
        assert!(!topics.is_null(), "the producer's properties include `partitioner`");
        c::rd_kafka_topic_conf_set_opaque(topics, built_in_partitioner(fallback) as *mut c_void);
        c::rd_kafka_topic_conf_set_partitioner_cb(topics, Some(choose_partition::<T>));
    }
}

type PartitionFn = unsafe extern "C" fn(
    *const c::rd_kafka_topic_t,
    *const c_void,
    usize,
    i32,
    *mut c_void,
    *mut c_void,
) -> i32;

fn built_in_partitioner(name: Option<&str>) -> PartitionFn {
    match name {
        Some("random") => c::rd_kafka_msg_partitioner_random,
        Some("consistent") => c::rd_kafka_msg_partitioner_consistent,
        Some("consistent_random") => c::rd_kafka_msg_partitioner_consistent_random,
        Some("murmur2") => c::rd_kafka_msg_partitioner_murmur2,
        Some("fnv1a") => c::rd_kafka_msg_partitioner_fnv1a,
        Some("fnv1a_random") => c::rd_kafka_msg_partitioner_fnv1a_random,
        // librdkafka has refused any other name.
        _ => c::rd_kafka_msg_partitioner_murmur2_random,
    }
}

/// Runs inside `send`, or on librdkafka's main thread for a record that was sent before the topic was known.
unsafe extern "C" fn choose_partition<T: SendToken>(
    topic: *const c::rd_kafka_topic_t,
    key: *const c_void,
    key_length: usize,
    partitions: i32,
    fallback: *mut c_void,
    token: *mut c_void,
) -> i32 {
    /// No topic has this partition, so the send fails.
    const NOWHERE: c_int = c_int::MAX;
    // SAFETY: the record still holds its token, and the topic's opaque is the function that `install` stored.
    unsafe {
        match catch_unwind(AssertUnwindSafe(|| (*token.cast::<T>()).partition(partitions))) {
            Ok(None) => {
                let fallback = std::mem::transmute::<*mut c_void, PartitionFn>(fallback);
                fallback(topic, key, key_length, partitions, ptr::null_mut(), ptr::null_mut())
            }
            Ok(Some(partition)) if partition >= 0 => partition,
            _ => NOWHERE,
        }
    }
}
