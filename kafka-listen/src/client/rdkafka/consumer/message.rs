//! One fetched record, or an error in the place of one.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use super::headers::Headers;
use crate::client::rdkafka::cache::prefetch;
use crate::client::rdkafka::ffi::{self as c, ErrorCode};
use crate::policy::flow::QUEUED_RECORD_OVERHEAD;
use crate::record::TimestampType;

/// It keeps its whole fetch response in memory.
#[repr(transparent)]
pub(super) struct Message(NonNull<c::rd_kafka_message_t>);

// SAFETY: librdkafka lets any thread read and free a message.
unsafe impl Send for Message {}

impl Message {
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    /// If there is one, the value holds the reason.
    pub(super) fn error(&self) -> Option<ErrorCode> {
        Some(self.fields().err).filter(|code| code.is_error())
    }

    pub(super) fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub(super) fn key(&self) -> Option<&[u8]> {
        // SAFETY: the bytes live as long as the message.
        unsafe { nullable(self.fields().key, self.fields().key_len) }
    }

    pub(super) fn value(&self) -> Option<&[u8]> {
        // SAFETY: as for the key.
        unsafe { nullable(self.fields().payload, self.fields().len) }
    }

    pub(super) fn leader_epoch(&self) -> i32 {
        // SAFETY: the message is live.
        unsafe { c::rd_kafka_message_leader_epoch(self.0.as_ptr()) }
    }

    pub(super) fn timestamp(&self) -> (i64, TimestampType) {
        const CREATE_TIME: c_int = c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_CREATE_TIME as c_int;
        const LOG_APPEND_TIME: c_int =
            c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME as c_int;
        let mut stamp = 0;
        // SAFETY: the message is live.
        let timestamp = unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), &raw mut stamp) };
        match stamp {
            CREATE_TIME => (timestamp, TimestampType::CreateTime),
            LOG_APPEND_TIME => (timestamp, TimestampType::LogAppendTime),
            _ => (timestamp, TimestampType::NotAvailable),
        }
    }

    /// The broker that it came from.
    pub(super) fn broker(&self) -> i32 {
        // SAFETY: the message is live.
        unsafe { c::rd_kafka_message_broker_id(self.0.as_ptr()) }
    }

    /// Starts to bring it into this core's cache, with what librdkafka has allocated around it.
    #[inline]
    pub(super) fn prefetch(&self) {
        const BEFORE: usize = 128;
        prefetch(self.0.as_ptr().wrapping_byte_sub(BEFORE), QUEUED_RECORD_OVERHEAD);
    }

    /// `None` for an error.
    #[inline]
    pub(super) fn headers(&self) -> Option<Headers<'_>> {
        // SAFETY: it is a record, the result borrows it, and a `Message` is not `Sync`.
        self.error().is_none().then(|| unsafe { Headers::of(self.0.as_ptr()) })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// Null stays distinct from empty.
///
/// # Safety
/// `start` is null, or points to `length` bytes that stay valid for `'a`.
pub(super) unsafe fn nullable<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for it.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}
