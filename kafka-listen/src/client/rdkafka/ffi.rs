//! librdkafka's C API: `rdkafka::bindings`, with the enums that a broker can influence read as integers.
//!
//! The bindings declare C's enums as Rust enums, and a Rust enum with a value that it does not list is undefined
//! behaviour. librdkafka passes on whatever number a broker sends, and newer brokers have more error codes. So each
//! function that hands out such an enum, and each struct that holds one, is declared again here under its own name,
//! which hides the bindings' version. A test in `tests/faults/error_codes` names any function that is missing.

#![allow(non_camel_case_types)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::time::Duration;

use rdkafka::bindings;
pub(super) use rdkafka::bindings::*;
pub(super) use rdkafka::error::RDKafkaErrorCode as ErrorKind;

/// librdkafka's `RD_KAFKA_EVENT_*` values.
pub(super) mod events {
    pub(crate) use rdkafka::bindings::{
        RD_KAFKA_EVENT_DR as DELIVERY, RD_KAFKA_EVENT_ERROR as ERROR, RD_KAFKA_EVENT_LOG as LOG,
    };
}

/// A timeout as librdkafka takes it, rounded up so that a wait does not end just short of its deadline.
pub(super) fn millis(timeout: Duration) -> c_int {
    timeout.as_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX)
}

/// Reads a C string. Null reads as empty.
///
/// # Safety
/// `text` is null, or ends in a NUL and stays valid for `'a`.
pub(super) unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller vouches for it.
    if text.is_null() { Cow::Borrowed("") } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// Reads a C array. Null reads as empty.
///
/// # Safety
/// `first` is null, or points to `count` items that stay valid for `'a`.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// An error code of librdkafka or of a broker. It can be any number.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ErrorCode(c_int);

impl ErrorCode {
    pub(super) const NONE: Self = Self(0);

    #[inline]
    pub(super) fn is_error(self) -> bool {
        self != Self::NONE
    }

    pub(super) fn result(self) -> Result<(), Self> {
        if self.is_error() { Err(self) } else { Ok(()) }
    }

    /// What to match on. A code that librdkafka does not know is `Unknown`, as in the Java client.
    pub(super) fn kind(self) -> ErrorKind {
        self.known_kind().unwrap_or(ErrorKind::Unknown)
    }

    fn known_kind(self) -> Option<ErrorKind> {
        let kind = bindings::rd_kafka_resp_err_t::try_from(self.0).ok()?.into();
        (!matches!(kind, ErrorKind::Begin | ErrorKind::EndAll)).then_some(kind)
    }

    /// The message for this error, given the `reason` that came with it, which may be empty.
    pub(super) fn message(self, reason: impl Into<String>) -> String {
        let reason = reason.into();
        if reason.is_empty() {
            return self.to_string();
        }
        if self.known_kind().is_some() {
            return reason;
        }
        // librdkafka writes an unknown code like this. A broker's own message does not have the number.
        let placeholder = format!("Err-{}?", self.0);
        if reason.contains(&placeholder) {
            reason.replace(&placeholder, &self.to_string())
        } else {
            format!("{reason} ({self})")
        }
    }
}

impl From<ErrorKind> for ErrorCode {
    fn from(kind: ErrorKind) -> Self {
        Self(kind as c_int)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known_kind() {
            // SAFETY: the string is static or thread-local, and is copied at once.
            Some(_) => f.write_str(&unsafe { text(rd_kafka_err2str(*self)) }),
            None => write!(f, "Broker: unknown error code {}", self.0),
        }
    }
}

#[repr(C)]
pub(super) struct rd_kafka_message_t {
    pub(super) err: ErrorCode,
    pub(super) rkt: *mut rd_kafka_topic_t,
    pub(super) partition: i32,
    pub(super) payload: *mut c_void,
    pub(super) len: usize,
    pub(super) key: *mut c_void,
    pub(super) key_len: usize,
    pub(super) offset: i64,
    pub(super) _private: *mut c_void,
}

#[repr(C)]
pub(super) struct rd_kafka_topic_partition_t {
    pub(super) topic: *mut c_char,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) metadata: *mut c_void,
    pub(super) metadata_size: usize,
    pub(super) opaque: *mut c_void,
    pub(super) err: ErrorCode,
    pub(super) _private: *mut c_void,
}

#[repr(C)]
pub(super) struct rd_kafka_metadata_topic_t {
    pub(super) topic: *mut c_char,
    pub(super) partition_cnt: c_int,
    pub(super) partitions: *mut rd_kafka_metadata_partition_t,
    pub(super) err: ErrorCode,
}

#[repr(C)]
pub(super) struct rd_kafka_metadata_partition_t {
    pub(super) id: i32,
    err: ErrorCode,
    pub(super) leader: i32,
    replica_cnt: c_int,
    replicas: *mut i32,
    isr_cnt: c_int,
    isrs: *mut i32,
}

/// Fails the build unless our struct has the size of the bindings' struct, and these fields in the same places.
macro_rules! same_layout {
    ($name:ident: $($field:ident),*) => {
        const _: () = {
            assert!(size_of::<$name>() == size_of::<bindings::$name>());
            $(assert!(std::mem::offset_of!($name, $field) == std::mem::offset_of!(bindings::$name, $field));)*
        };
    };
}

same_layout!(rd_kafka_message_t: err, rkt, partition, payload, len, key, key_len, offset, _private);
same_layout!(rd_kafka_topic_partition_t: topic, partition, offset, metadata, metadata_size, opaque, err);
same_layout!(rd_kafka_metadata_topic_t: topic, partition_cnt, partitions, err);
same_layout!(rd_kafka_metadata_partition_t: id, err, leader, replica_cnt, replicas, isr_cnt, isrs);

pub(super) type RawClient = *mut rd_kafka_t;
pub(super) type RawList = rd_kafka_topic_partition_list_t;
type RawMessage = rd_kafka_message_t;
pub(super) type RawText = *const c_char;
type Opaque = *mut c_void;

type CommitCallback = unsafe extern "C" fn(RawClient, ErrorCode, *mut RawList, Opaque);

// One line for each function reads as a table.
#[rustfmt::skip]
unsafe extern "C" {
    // Errors.
    fn rd_kafka_err2str(code: ErrorCode) -> RawText;
    pub(super) fn rd_kafka_last_error() -> ErrorCode;
    pub(super) fn rd_kafka_error_code(error: *const rd_kafka_error_t) -> ErrorCode;
    pub(super) fn rd_kafka_event_error(event: *mut rd_kafka_event_t) -> ErrorCode;
    pub(super) fn rd_kafka_fatal_error(client: RawClient, reason: *mut c_char, size: usize) -> ErrorCode;

    // Any client.
    pub(super) fn rd_kafka_metadata(client: RawClient, all_topics: c_int, topic: *mut rd_kafka_topic_t, found: *mut *const rd_kafka_metadata_t, timeout: c_int) -> ErrorCode;
    pub(super) fn rd_kafka_offsets_for_times(client: RawClient, offsets: *mut RawList, timeout: c_int) -> ErrorCode;
    pub(super) fn rd_kafka_oauthbearer_set_token(client: RawClient, token: RawText, expiry: i64, principal: RawText, extensions: *mut RawText, count: usize, reason: *mut c_char, size: usize) -> ErrorCode;
    pub(super) fn rd_kafka_oauthbearer_set_token_failure(client: RawClient, reason: RawText) -> ErrorCode;

    // Records.
    pub(super) fn rd_kafka_event_message_next(event: *mut rd_kafka_event_t) -> *const RawMessage;
    pub(super) fn rd_kafka_message_destroy(message: *mut RawMessage);
    pub(super) fn rd_kafka_message_timestamp(message: *const RawMessage, timestamp_type: *mut c_int) -> i64;
    pub(super) fn rd_kafka_message_leader_epoch(message: *const RawMessage) -> i32;
    pub(super) fn rd_kafka_message_status(message: *const RawMessage) -> c_int;
    pub(super) fn rd_kafka_message_headers(message: *const RawMessage, found: *mut *mut rd_kafka_headers_t) -> ErrorCode;
    pub(super) fn rd_kafka_header_add(headers: *mut rd_kafka_headers_t, name: RawText, name_size: isize, value: *const c_void, value_size: isize) -> ErrorCode;
    pub(super) fn rd_kafka_header_get_all(headers: *const rd_kafka_headers_t, index: usize, name: *mut RawText, value: *mut *const c_void, size: *mut usize) -> ErrorCode;

    // Producers.
    pub(super) fn rd_kafka_flush(client: RawClient, timeout: c_int) -> ErrorCode;
    pub(super) fn rd_kafka_purge(client: RawClient, flags: c_int) -> ErrorCode;
    pub(super) fn rd_kafka_query_watermark_offsets(client: RawClient, topic: RawText, partition: i32, start: *mut i64, end: *mut i64, timeout: c_int) -> ErrorCode;

    // Consumers.
    pub(super) fn rd_kafka_poll_set_consumer(client: RawClient) -> ErrorCode;
    pub(super) fn rd_kafka_subscribe(client: RawClient, topics: *const RawList) -> ErrorCode;
    pub(super) fn rd_kafka_unsubscribe(client: RawClient) -> ErrorCode;
    pub(super) fn rd_kafka_assign(client: RawClient, partitions: *const RawList) -> ErrorCode;
    pub(super) fn rd_kafka_assignment(client: RawClient, found: *mut *mut RawList) -> ErrorCode;
    pub(super) fn rd_kafka_pause_partitions(client: RawClient, partitions: *mut RawList) -> ErrorCode;
    pub(super) fn rd_kafka_resume_partitions(client: RawClient, partitions: *mut RawList) -> ErrorCode;
    pub(super) fn rd_kafka_committed(client: RawClient, partitions: *mut RawList, timeout: c_int) -> ErrorCode;
    pub(super) fn rd_kafka_commit_queue(client: RawClient, offsets: *const RawList, queue: *mut rd_kafka_queue_t, call: Option<CommitCallback>, opaque: Opaque) -> ErrorCode;
    pub(super) fn rd_kafka_get_watermark_offsets(client: RawClient, topic: RawText, partition: i32, start: *mut i64, end: *mut i64) -> ErrorCode;
    pub(super) fn rd_kafka_topic_partition_get_leader_epoch(entry: *const rd_kafka_topic_partition_t) -> i32;
    pub(super) fn rd_kafka_topic_partition_set_leader_epoch(entry: *mut rd_kafka_topic_partition_t, epoch: i32);

    // Admin requests.
    pub(super) fn rd_kafka_AdminOptions_set_request_timeout(options: *mut rd_kafka_AdminOptions_t, timeout: c_int, reason: *mut c_char, size: usize) -> ErrorCode;
    pub(super) fn rd_kafka_AdminOptions_set_broker(options: *mut rd_kafka_AdminOptions_t, broker: i32, reason: *mut c_char, size: usize) -> ErrorCode;
    pub(super) fn rd_kafka_NewTopic_set_config(topic: *mut rd_kafka_NewTopic_t, name: RawText, value: RawText) -> ErrorCode;
    pub(super) fn rd_kafka_NewTopic_set_replica_assignment(topic: *mut rd_kafka_NewTopic_t, partition: i32, brokers: *mut i32, count: usize, reason: *mut c_char, size: usize) -> ErrorCode;
    pub(super) fn rd_kafka_topic_result_error(result: *const rd_kafka_topic_result_t) -> ErrorCode;
    pub(super) fn rd_kafka_ConfigResource_error(resource: *const rd_kafka_ConfigResource_t) -> ErrorCode;
    pub(super) fn rd_kafka_ConfigEntry_source(entry: *const rd_kafka_ConfigEntry_t) -> c_int;
    pub(super) fn rd_kafka_NewPartitions_set_replica_assignment(partitions: *mut rd_kafka_NewPartitions_t, index: i32, brokers: *mut i32, count: usize, reason: *mut c_char, size: usize) -> ErrorCode;
    pub(super) fn rd_kafka_ConsumerGroupListing_state(group: *const rd_kafka_ConsumerGroupListing_t) -> c_int;
    pub(super) fn rd_kafka_ConsumerGroupListing_type(group: *const rd_kafka_ConsumerGroupListing_t) -> c_int;
    pub(super) fn rd_kafka_ConsumerGroupDescription_state(group: *const rd_kafka_ConsumerGroupDescription_t) -> c_int;
    pub(super) fn rd_kafka_ConsumerGroupDescription_type(group: *const rd_kafka_ConsumerGroupDescription_t) -> c_int;
    pub(super) fn rd_kafka_consumer_group_state_name(state: c_int) -> RawText;
    pub(super) fn rd_kafka_consumer_group_type_name(group_type: c_int) -> RawText;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_that_librdkafka_lacks_is_named_by_its_number() {
        for number in [-201, -200, 134, 135, 200, i16::MAX.into()] {
            let (code, words) = (ErrorCode(number), format!("Broker: unknown error code {number}"));
            // SAFETY: the string is thread-local, and is copied at once.
            let from_librdkafka = format!("Fetch failed: {}", unsafe { text(rd_kafka_err2str(code)) });
            assert_eq!(code.kind(), ErrorKind::Unknown);
            assert_eq!(code.message(""), words);
            assert_eq!(code.message(from_librdkafka), format!("Fetch failed: {words}"));
            assert_eq!(code.message("too busy"), format!("too busy ({words})"));
        }
    }

    #[test]
    fn a_known_code_keeps_its_number_and_its_reason() {
        for code in (-199..=200).map(ErrorCode).filter(|code| code.known_kind().is_some()) {
            assert_eq!(ErrorCode::from(code.kind()), code);
            assert_eq!(code.message("too busy"), "too busy");
        }
        assert_eq!(ErrorCode(29).message(""), "Broker: Topic authorization failed");
    }
}
