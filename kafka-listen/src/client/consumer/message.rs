//! One fetched record, or an error in the place of one.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code, rd_kafka_timestamp_type_t as Stamp};

use crate::record::TimestampType;

/// It keeps its whole fetch response in memory.
#[repr(transparent)]
pub(super) struct Message(NonNull<c::rd_kafka_message_t>);

impl Message {
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    /// If there is one, the value holds the reason.
    pub(super) fn error(&self) -> Option<Code> {
        Some(self.fields().err).filter(|code| *code != Code::RD_KAFKA_RESP_ERR_NO_ERROR)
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
        let mut stamp = Stamp::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is live.
        let timestamp = unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), &raw mut stamp) };
        match stamp {
            Stamp::RD_KAFKA_TIMESTAMP_CREATE_TIME => (timestamp, TimestampType::CreateTime),
            Stamp::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => (timestamp, TimestampType::LogAppendTime),
            Stamp::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => (timestamp, TimestampType::NotAvailable),
        }
    }

    /// Call it once: librdkafka allocates to find out that there are none, and does not remember.
    pub(super) fn headers(&self) -> Headers<'_> {
        let mut parsed = ptr::null_mut();
        // SAFETY: the message is live, and only this thread has it.
        let count = unsafe {
            match c::rd_kafka_message_headers(self.0.as_ptr(), &raw mut parsed) {
                Code::RD_KAFKA_RESP_ERR_NO_ERROR => c::rd_kafka_header_cnt(parsed),
                _ => 0,
            }
        };
        Headers { parsed, count, owner: PhantomData }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Headers<'a> {
    parsed: *const c::rd_kafka_headers_t,
    count: usize,
    owner: PhantomData<&'a Message>,
}

impl<'a> Headers<'a> {
    /// Names are bytes, since a producer may have sent any.
    pub(super) fn iter(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        (0..self.count).map(move |index| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the index is in range, so the name is set and ends in a NUL. The message owns both.
            unsafe {
                c::rd_kafka_header_get_all(
                    self.parsed,
                    index,
                    &raw mut name,
                    &raw mut value,
                    &raw mut length,
                );
                (CStr::from_ptr(name).to_bytes(), nullable(value, length))
            }
        })
    }
}

/// Null stays distinct from empty.
///
/// # Safety
/// `start` is null, or points to `length` bytes that stay valid for `'a`.
unsafe fn nullable<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for it.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}
