//! Fetched records, and errors in the place of records.

use std::ffi::{CStr, c_int};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use crate::client::cache::prefetch_bytes;
use crate::client::rdkafka::ffi::{self as c, ErrorCode, array};
use crate::client::rdkafka::native::Native;
use crate::client::rdkafka::queue::Queue;
use crate::record::TimestampType;

/// Messages from one queue, with a handle that keeps their client alive.
pub(super) struct Messages {
    messages: Vec<Message>,
    _client: Native,
}

/// It keeps its whole fetch response in memory.
#[repr(transparent)]
pub(super) struct Message(NonNull<c::rd_kafka_message_t>);

/// The contents of a message.
pub(super) struct MessageFields<'m> {
    /// If this is an error, the value holds the reason.
    pub(super) code: ErrorCode,
    pub(super) offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) timestamp: i64,
    pub(super) timestamp_type: TimestampType,
    pub(super) key: Option<&'m [u8]>,
    pub(super) value: Option<&'m [u8]>,
    /// Null if there are none.
    headers: *mut c::rd_kafka_headers_t,
}

impl Messages {
    /// Takes up to `most` messages from a partition's queue, without waiting.
    pub(super) fn take(queue: &Queue, most: usize) -> Self {
        let mut messages: Vec<Message> = Vec::with_capacity(most);
        // SAFETY: a `Message` is a bare pointer, and librdkafka fills in as many as it says, at most `most`.
        unsafe {
            let count = c::rd_kafka_consume_batch_queue(queue.ptr(), 0, messages.as_mut_ptr().cast(), most);
            messages.set_len(count.try_into().unwrap_or(0));
        }
        Self { messages, _client: queue.client().clone() }
    }
}

impl Deref for Messages {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.messages
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        const LOOKAHEAD: usize = 8;
        let mut messages = self.messages.drain(..);
        while let Some(_freed) = messages.next() {
            if let Some(soon) = messages.as_slice().get(LOOKAHEAD) {
                // This is about the allocation that the message lies in. A wrong guess costs only time.
                prefetch_bytes(soon.0.as_ptr().wrapping_byte_sub(128), 384);
            }
        }
    }
}

impl Message {
    #[inline]
    pub(super) fn fields(&self) -> MessageFields<'_> {
        const CREATE_TIME: c_int = c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_CREATE_TIME as c_int;
        const LOG_APPEND_TIME: c_int =
            c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME as c_int;
        let (message, mut stamp, mut headers) = (self.0.as_ptr(), 0, ptr::null_mut());
        // SAFETY: the message is ours, and owns its key, value and headers. librdkafka parses the headers into the
        // message without a lock, and a `Message` is not `Sync`.
        unsafe {
            let c::rd_kafka_message_t { err: code, offset, key, key_len, payload, len, .. } = *message;
            if !code.is_error() {
                c::rd_kafka_message_headers(message, &raw mut headers);
            }
            MessageFields {
                code,
                offset,
                leader_epoch: c::rd_kafka_message_leader_epoch(message),
                timestamp: c::rd_kafka_message_timestamp(message, &raw mut stamp),
                timestamp_type: match stamp {
                    CREATE_TIME => TimestampType::CreateTime,
                    LOG_APPEND_TIME => TimestampType::LogAppendTime,
                    _ => TimestampType::NotAvailable,
                },
                key: (!key.is_null()).then(|| array(key.cast(), key_len)),
                value: (!payload.is_null()).then(|| array(payload.cast(), len)),
                headers,
            }
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

impl<'m> MessageFields<'m> {
    /// Names are bytes, since a producer may have sent any. librdkafka ends a name at its first NUL.
    #[inline]
    pub(super) fn headers(&self) -> impl Iterator<Item = (&'m [u8], Option<&'m [u8]>)> {
        (0..).map_while(|index| {
            let headers = NonNull::new(self.headers)?.as_ptr();
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the message owns the headers. If this one exists, its name is set and ends in a NUL.
            unsafe {
                let found = c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
                found.result().ok()?;
                Some((
                    CStr::from_ptr(name).to_bytes(),
                    (!value.is_null()).then(|| array(value.cast(), length)),
                ))
            }
        })
    }
}
