//! Runs our code on librdkafka's own threads, at the points that it offers to interceptors.
//!
//! rdkafka.h says that an interceptor MUST NOT block or call the client. None of ours calls the client, but `pacing` and
//! `fetch_throttle` block. They rely on librdkafka holding no lock when a thread starts or a response arrives.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use crate::client::rdkafka::ffi::{self as c, ErrorCode, RawClient, RawList, RawText, text};
use crate::client::rdkafka::list::{Entry, entries};

/// Kafka's numbers for these requests.
const FETCH_API: i16 = 1;
const FIND_COORDINATOR_API: i16 = 10;

const NAME: *const c_char = c"kafka-listen".as_ptr();

/// No method may call the client or panic.
pub(crate) trait Interceptor: Send + Sync {
    /// Runs on the new thread.
    fn thread_started(&self, _name: &str) {}

    /// Runs on librdkafka's connection thread, once the whole request has been written.
    fn fetch_sent(&self) {}

    /// Runs on librdkafka's connection thread, for a response of any kind.
    fn response_received(&self, _round_trip: Duration) {}

    /// Runs on librdkafka's connection thread, before the response is unpacked.
    fn fetch_received(&self, _bytes: usize, _broker: i32) {}

    /// Runs on librdkafka's connection thread, when a request for a coordinator's address has been answered.
    fn coordinator_received(&self, _round_trip: Duration) {}

    /// Runs on librdkafka's main thread, before the commit's event is queued, if the commit failed for any partition.
    fn commit_failed(&self, _entries: &[Entry]) {}

    /// Runs before the client is destroyed. From then on no method may block.
    fn end(&self) {}
}

/// The interceptors of one client.
pub(crate) struct Interceptors(pub(crate) Vec<Arc<dyn Interceptor>>);

impl Interceptors {
    /// # Safety
    /// `conf` is live, and `self` stays where it is until the client that is made from `conf` has been destroyed.
    pub(crate) unsafe fn install(&self, conf: *mut c::rd_kafka_conf_t) {
        // SAFETY: the caller vouches for both pointers.
        unsafe { rd_kafka_conf_interceptor_add_on_new(conf, NAME, on_new, self) };
    }

    pub(crate) fn end(&self) {
        self.each(|interceptor| interceptor.end());
    }

    fn each(&self, call: impl Fn(&dyn Interceptor)) -> ErrorCode {
        self.0.iter().for_each(|interceptor| call(&**interceptor));
        ErrorCode::NONE
    }
}

// These are declared again for the reason that `ffi` gives. librdkafka passes each last argument on to the callback.
#[rustfmt::skip]
#[expect(improper_ctypes, reason = "librdkafka never looks behind the pointer to the interceptors")]
unsafe extern "C" {
    fn rd_kafka_conf_interceptor_add_on_new(conf: *mut c::rd_kafka_conf_t, name: RawText, call: unsafe extern "C" fn(RawClient, *const c_void, &Interceptors, RawText, usize) -> ErrorCode, all: &Interceptors) -> ErrorCode;
    fn rd_kafka_interceptor_add_on_thread_start(client: RawClient, name: RawText, call: unsafe extern "C" fn(RawClient, c_int, RawText, &Interceptors) -> ErrorCode, all: &Interceptors) -> ErrorCode;
    fn rd_kafka_interceptor_add_on_request_sent(client: RawClient, name: RawText, call: extern "C" fn(RawClient, c_int, RawText, i32, i16, i16, i32, usize, &Interceptors) -> ErrorCode, all: &Interceptors) -> ErrorCode;
    fn rd_kafka_interceptor_add_on_response_received(client: RawClient, name: RawText, call: extern "C" fn(RawClient, c_int, RawText, i32, i16, i16, i32, usize, i64, ErrorCode, &Interceptors) -> ErrorCode, all: &Interceptors) -> ErrorCode;
    fn rd_kafka_interceptor_add_on_commit(client: RawClient, name: RawText, call: unsafe extern "C" fn(RawClient, *const RawList, ErrorCode, &Interceptors) -> ErrorCode, all: &Interceptors) -> ErrorCode;
}

unsafe extern "C" fn on_new(
    client: RawClient,
    _: *const c_void,
    all: &Interceptors,
    _: RawText,
    _: usize,
) -> ErrorCode {
    // SAFETY: this callback is the one place where a client takes interceptors, and they outlive the client.
    unsafe {
        rd_kafka_interceptor_add_on_thread_start(client, NAME, on_thread_start, all);
        rd_kafka_interceptor_add_on_request_sent(client, NAME, on_request_sent, all);
        rd_kafka_interceptor_add_on_response_received(client, NAME, on_response_received, all);
        rd_kafka_interceptor_add_on_commit(client, NAME, on_commit, all)
    }
}

unsafe extern "C" fn on_thread_start(
    _: RawClient,
    _type: c_int,
    name: RawText,
    all: &Interceptors,
) -> ErrorCode {
    // SAFETY: the name outlives the call.
    let name = unsafe { text(name) };
    all.each(|interceptor| interceptor.thread_started(&name))
}

extern "C" fn on_request_sent(
    _: RawClient,
    _socket: c_int,
    _broker_name: RawText,
    _broker: i32,
    api: i16,
    _version: i16,
    _correlation_id: i32,
    _bytes: usize,
    all: &Interceptors,
) -> ErrorCode {
    if api == FETCH_API { all.each(|interceptor| interceptor.fetch_sent()) } else { ErrorCode::NONE }
}

extern "C" fn on_response_received(
    _: RawClient,
    _socket: c_int,
    _broker_name: RawText,
    broker: i32,
    api: i16,
    _version: i16,
    _correlation_id: i32,
    bytes: usize,
    round_trip_micros: i64,
    _error: ErrorCode,
    all: &Interceptors,
) -> ErrorCode {
    // A request that has failed without a response comes here too, from any thread and with locks held.
    if bytes == 0 {
        return ErrorCode::NONE;
    }
    let round_trip = Duration::from_micros(round_trip_micros.try_into().unwrap_or(0));
    all.each(|interceptor| interceptor.response_received(round_trip));
    match api {
        FETCH_API => all.each(|interceptor| interceptor.fetch_received(bytes, broker)),
        FIND_COORDINATOR_API => all.each(|interceptor| interceptor.coordinator_received(round_trip)),
        _ => ErrorCode::NONE,
    }
}

unsafe extern "C" fn on_commit(
    _: RawClient,
    offsets: *const RawList,
    error: ErrorCode,
    all: &Interceptors,
) -> ErrorCode {
    // SAFETY: the list outlives the call.
    let entries = unsafe { entries(offsets) };
    if error.is_error() {
        all.each(|interceptor| interceptor.commit_failed(entries))
    } else {
        ErrorCode::NONE
    }
}
