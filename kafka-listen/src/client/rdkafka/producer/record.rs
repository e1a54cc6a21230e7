//! Gives librdkafka one record, and reads why one has failed.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::client::producer::Outgoing;
use crate::client::rdkafka::ffi::rd_kafka_vtype_t::*;
use crate::client::rdkafka::ffi::{
    self as c, ErrorCode, ErrorKind, rd_kafka_vu_s__bindgen_ty_1 as Argument,
    rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory, rd_kafka_vu_t as Vu,
};
use crate::client::rdkafka::native::{Native, TopicHandle};
use crate::error::SendError;
use crate::record::{Headers, TopicName};

const ANY_PARTITION: i32 = -1;

/// Copies the record. If this succeeds, `opaque` comes back in its delivery report.
#[inline]
pub(super) fn produce(
    client: &Native,
    topic: &TopicHandle,
    record: &Outgoing<'_>,
    opaque: *mut c_void,
) -> Result<(), ErrorCode> {
    let headers = native_headers(record.headers);
    // Written out, since `map` would copy each of these large unions twice.
    let arguments = [
        Vu { vtype: RD_KAFKA_VTYPE_RKT, u: Argument { rkt: topic.ptr() } },
        Vu {
            vtype: RD_KAFKA_VTYPE_PARTITION,
            u: Argument { i32_: record.partition.unwrap_or(ANY_PARTITION) },
        },
        Vu { vtype: RD_KAFKA_VTYPE_MSGFLAGS, u: Argument { i: c::RD_KAFKA_MSG_F_COPY } },
        Vu { vtype: RD_KAFKA_VTYPE_KEY, u: Argument { mem: memory(record.key) } },
        Vu { vtype: RD_KAFKA_VTYPE_VALUE, u: Argument { mem: memory(record.value) } },
        Vu { vtype: RD_KAFKA_VTYPE_TIMESTAMP, u: Argument { i64_: record.timestamp.unwrap_or(0) } },
        Vu { vtype: RD_KAFKA_VTYPE_OPAQUE, u: Argument { ptr: opaque } },
        Vu { vtype: RD_KAFKA_VTYPE_HEADERS, u: Argument { headers } },
    ];
    // SAFETY: the key and the value are copied. The headers are librdkafka's if it takes the record, and still ours if
    // it returns an error.
    unsafe {
        let error = c::rd_kafka_produceva(client.ptr(), arguments.as_ptr(), arguments.len());
        if error.is_null() {
            return Ok(());
        }
        let code = c::rd_kafka_error_code(error);
        c::rd_kafka_error_destroy(error);
        if !headers.is_null() {
            c::rd_kafka_headers_destroy(headers);
        }
        Err(code)
    }
}

/// For the delivery report of a record that has failed.
pub(super) fn is_possibly_written(message: &c::rd_kafka_message_t) -> bool {
    // SAFETY: the message is live.
    let status = unsafe { c::rd_kafka_message_status(message) };
    status != c::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED as c_int
}

#[cold]
pub(super) fn send_error(
    code: ErrorCode,
    topic: &TopicName,
    size: usize,
    possibly_written: bool,
) -> SendError {
    let topic = topic.clone();
    match code.kind() {
        ErrorKind::MessageTimedOut => SendError::TimedOut { topic, possibly_written },
        ErrorKind::UnknownPartition => SendError::UnknownPartition { topic },
        ErrorKind::UnknownTopic | ErrorKind::UnknownTopicOrPartition => SendError::UnknownTopic { topic },
        ErrorKind::MessageSizeTooLarge | ErrorKind::MessageBatchTooLarge => {
            SendError::over_topic_limit(topic, size)
        }
        _ => SendError::Failed { topic, reason: code.to_string(), possibly_written },
    }
}

#[inline]
fn memory(bytes: Option<&[u8]>) -> Memory {
    Memory {
        ptr: bytes.map_or(ptr::null(), <[u8]>::as_ptr).cast_mut().cast(),
        size: bytes.map_or(0, <[u8]>::len),
    }
}

/// Null if there are none. The caller owns the result.
#[inline]
fn native_headers(headers: &Headers) -> *mut c::rd_kafka_headers_t {
    if headers.is_empty() {
        return ptr::null_mut();
    }
    // SAFETY: names and values are given with their lengths, and are copied.
    unsafe {
        let native = c::rd_kafka_headers_new(headers.len());
        for (name, value) in headers {
            let value = memory(value);
            c::rd_kafka_header_add(
                native,
                name.as_ptr().cast(),
                name.len().cast_signed(),
                value.ptr,
                value.size.cast_signed(),
            );
        }
        native
    }
}
