//! Runs our code on librdkafka's own threads, at the points that it offers to interceptors.

use std::ffi::{CString, c_char, c_int, c_void};

use super::consumer::list::{Entry, entries};
use super::ffi::{self as c, ErrorCode};
use super::text;

/// Kafka's number for the Fetch request.
pub(super) const FETCH_API: i16 = 1;

const OK: ErrorCode = ErrorCode::NONE;

/// Each method runs with none of librdkafka's locks held, so it may wait. It must not call the client, or panic.
pub(super) trait Interceptor: Sync {
    /// Whether [`record_stored`](Self::record_stored) is wanted, which costs a call for each record.
    const WATCHES_RECORDS: bool = false;

    /// Runs on the new thread.
    fn thread_started(&self, _name: &str) {}

    /// Runs on librdkafka's connection thread, once the whole request has been written.
    fn request_sent(&self, _broker: i32, _api: i16) {}

    /// Runs on librdkafka's connection thread, and again on the main one if that parses the response.
    fn response_received(&self, _api: i16, _bytes: usize) {}

    /// Runs on librdkafka's connection thread, before the record's delivery report is queued.
    fn record_stored(&self, _record: &c::rd_kafka_message_t) {}

    /// Runs on the main thread, before the commit's event is queued, if the commit failed for any partition.
    fn commit_failed(&self, _entries: &[Entry]) {}
}

/// # Safety
/// `conf` is live, and `interceptor` stays where it is until the client that is made from `conf` has been destroyed.
pub(super) unsafe fn install<I: Interceptor>(conf: *mut c::rd_kafka_conf_t, interceptor: &I) {
    let interceptor = std::ptr::from_ref(interceptor).cast_mut().cast();
    // SAFETY: the caller vouches for both pointers, and the name is copied.
    unsafe { c::rd_kafka_conf_interceptor_add_on_new(conf, name::<I>().as_ptr(), on_new::<I>, interceptor) };
}

/// librdkafka ignores a second interceptor of one name.
fn name<I>() -> CString {
    CString::new(std::any::type_name::<I>()).expect("a type's name has no NUL")
}

unsafe extern "C" fn on_new<I: Interceptor>(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    interceptor: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> ErrorCode {
    let owned = name::<I>();
    let name = owned.as_ptr();
    // SAFETY: this is the one place where a client takes interceptors, and the name is copied.
    unsafe {
        if I::WATCHES_RECORDS {
            c::rd_kafka_interceptor_add_on_acknowledgement(
                client,
                name,
                on_acknowledgement::<I>,
                interceptor,
            );
        }
        c::rd_kafka_interceptor_add_on_commit(client, name, on_commit::<I>, interceptor);
        c::rd_kafka_interceptor_add_on_thread_start(client, name, on_thread_start::<I>, interceptor);
        c::rd_kafka_interceptor_add_on_request_sent(client, name, on_request_sent::<I>, interceptor);
        c::rd_kafka_interceptor_add_on_response_received(client, name, on_response::<I>, interceptor)
    }
}

unsafe extern "C" fn on_thread_start<I: Interceptor>(
    _: *mut c::rd_kafka_t,
    _thread_type: c_int,
    name: *const c_char,
    interceptor: *mut c_void,
) -> ErrorCode {
    // SAFETY: the name outlives the call, and `install` asks that the interceptor outlive the client's threads.
    unsafe { (*interceptor.cast::<I>()).thread_started(&text(name)) };
    OK
}

unsafe extern "C" fn on_request_sent<I: Interceptor>(
    _: *mut c::rd_kafka_t,
    _socket: c_int,
    _name: *const c_char,
    broker: i32,
    api: i16,
    _version: i16,
    _correlation_id: i32,
    _bytes: usize,
    interceptor: *mut c_void,
) -> ErrorCode {
    // SAFETY: `install` asks that it outlive the client's threads.
    unsafe { &*interceptor.cast::<I>() }.request_sent(broker, api);
    OK
}

unsafe extern "C" fn on_response<I: Interceptor>(
    _: *mut c::rd_kafka_t,
    _socket: c_int,
    _name: *const c_char,
    _broker: i32,
    api: i16,
    _version: i16,
    _correlation_id: i32,
    bytes: usize,
    _round_trip: i64,
    _error: ErrorCode,
    interceptor: *mut c_void,
) -> ErrorCode {
    // A request that has failed without a response comes here too, from any thread and with locks held.
    if bytes > 0 {
        // SAFETY: `install` asks that it outlive the client's threads.
        unsafe { &*interceptor.cast::<I>() }.response_received(api, bytes);
    }
    OK
}

unsafe extern "C" fn on_commit<I: Interceptor>(
    _: *mut c::rd_kafka_t,
    offsets: *const c::rd_kafka_topic_partition_list_t,
    error: ErrorCode,
    interceptor: *mut c_void,
) -> ErrorCode {
    if error.is_error() {
        // SAFETY: the list outlives the call, and `install` asks that the interceptor outlive the client's threads.
        unsafe { (*interceptor.cast::<I>()).commit_failed(entries(offsets)) };
    }
    OK
}

unsafe extern "C" fn on_acknowledgement<I: Interceptor>(
    _: *mut c::rd_kafka_t,
    record: *mut c::rd_kafka_message_t,
    interceptor: *mut c_void,
) -> ErrorCode {
    // SAFETY: the record outlives the call, and `install` asks that the interceptor outlive the client's threads.
    let (status, record, interceptor) =
        unsafe { (c::rd_kafka_message_status(record), &*record, &*interceptor.cast::<I>()) };
    // Failures come here too. So, with no offset and with a lock held, do records that only a later
    // batch shows to be stored.
    if record.err == OK
        && status == c::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_PERSISTED as c_int
        && record.offset >= 0
    {
        interceptor.record_stored(record);
    }
    OK
}
