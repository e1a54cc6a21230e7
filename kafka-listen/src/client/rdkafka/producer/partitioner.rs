//! Places the records of a transactional producer, which librdkafka takes before their partitions are known.

use std::ffi::c_void;
use std::ptr;

use crate::client::producer::SendToken;
use crate::client::rdkafka::ffi::{self as c, array};
use crate::policy::partitioner::Partitioner;

/// # Safety
/// `conf` is live, and the opaque of each record that its client takes is a live `T`.
pub(super) unsafe fn install<T: SendToken>(conf: *mut c::rd_kafka_conf_t, partitioner: Partitioner) {
    let index = Partitioner::NAMES.iter().position(|(_, named)| *named == partitioner).unwrap_or(0);
    // SAFETY: the caller vouches for it.
    unsafe {
        let topics = c::rd_kafka_conf_get_default_topic_conf(conf);
        assert!(!topics.is_null(), "the producer's properties include `partitioner`");
        c::rd_kafka_topic_conf_set_opaque(topics, ptr::without_provenance_mut(index));
        c::rd_kafka_topic_conf_set_partitioner_cb(topics, Some(choose_partition::<T>));
    }
}

/// Runs inside `send`, or on librdkafka's main thread for a record that was sent before the topic was known.
unsafe extern "C" fn choose_partition<T: SendToken>(
    topic: *const c::rd_kafka_topic_t,
    key: *const c_void,
    key_length: usize,
    partitions: i32,
    index: *mut c_void,
    token: *mut c_void,
) -> i32 {
    let (partitioner, none) = (Partitioner::NAMES[index.addr()].1, ptr::null_mut());
    // SAFETY: the record still holds its token and its key, and the topic is live.
    unsafe {
        let bytes = (!key.is_null()).then(|| array(key.cast(), key_length));
        let chosen =
            (*token.cast::<T>()).partition(partitions).or_else(|| partitioner.partition(bytes, partitions));
        chosen.unwrap_or_else(|| {
            c::rd_kafka_msg_partitioner_random(topic, key, key_length, partitions, none, none)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_places_a_key_where_librdkafka_does() {
        type Rule = unsafe extern "C" fn(
            *const c::rd_kafka_topic_t,
            *const c_void,
            usize,
            i32,
            *mut c_void,
            *mut c_void,
        ) -> i32;
        let rules: [(Partitioner, Rule); 3] = [
            (Partitioner::Consistent, c::rd_kafka_msg_partitioner_consistent),
            (Partitioner::Murmur2, c::rd_kafka_msg_partitioner_murmur2),
            (Partitioner::Fnv1a, c::rd_kafka_msg_partitioner_fnv1a),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (ours, theirs) in rules.into_iter().cycle().take(3_000) {
            let key: Vec<u8> = (0..random.usize(..20)).map(|_| random.u8(..)).collect();
            let (partitions, none) = (random.i32(1..1_000), ptr::null_mut());
            // SAFETY: the key is live, and these three rules read nothing else.
            let expected =
                unsafe { theirs(ptr::null(), key.as_ptr().cast(), key.len(), partitions, none, none) };
            assert_eq!(ours.partition(Some(&key), partitions), Some(expected), "{ours:?} of {key:?}");
        }
    }
}
