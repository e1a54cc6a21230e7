//! Hands copied records back to the thread that fetched them, to be freed there.
//!
//! librdkafka allocates for each record on a broker's thread. Freeing on the poll thread has the two fight over the
//! allocator's lock and three reference counts, which doubles the cost of a record. A broker's thread has nothing to
//! do just after it has sent a request, so that is when it frees them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code};

use super::FETCH_API;
use super::message::Message;

const NAME: &CStr = c"kafka-listen spent records";

/// Fewer are freed on the spot: that costs little, and they may be large.
const LEAST_RECORDS: usize = 64;

/// After this long the broker's thread has stopped fetching, and the poll thread frees them after all.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// How many records ahead of being freed one is fetched into the cache.
const LOOKAHEAD: usize = 8;

/// What waits here was in a partition's queue before, and goes before the next response comes.
#[derive(Default)]
pub(super) struct Spent(Mutex<Vec<Lot>>);

struct Lot {
    broker: i32,
    since: Instant,
    messages: Vec<Message>,
}

impl Spent {
    /// # Safety
    /// `conf` is live, and `self` stays where it is until the client that is made from `conf` has been destroyed.
    pub(super) unsafe fn install(&self, conf: *mut c::rd_kafka_conf_t) {
        let spent = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the caller vouches for both pointers.
        unsafe { c::rd_kafka_conf_interceptor_add_on_new(conf, NAME.as_ptr(), Some(on_new), spent) };
    }

    pub(super) fn add(&self, messages: Vec<Message>) {
        if messages.len() >= LEAST_RECORDS {
            let lot = Lot { broker: messages[0].broker(), since: Instant::now(), messages };
            self.0.lock().push(lot);
        }
    }

    pub(super) fn free_overdue(&self) {
        if self.0.lock().first().is_some_and(|oldest| oldest.since.elapsed() > LONGEST_WAIT) {
            self.free_all();
        }
    }

    /// librdkafka cannot be destroyed while one of its records lives.
    pub(super) fn free_all(&self) {
        self.free(|_| true);
    }

    fn free(&self, is_due: impl Fn(&Lot) -> bool) {
        // Collected first, so that nobody waits for the lock meanwhile.
        let due: Vec<Lot> = self.0.lock().extract_if(.., |lot| is_due(lot)).collect();
        for mut messages in due.into_iter().map(|lot| lot.messages.into_iter()) {
            while let Some(_freed) = messages.next() {
                messages.as_slice().get(LOOKAHEAD).inspect(|soon| soon.prefetch());
            }
        }
    }
}

unsafe extern "C" fn on_new(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    spent: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    // SAFETY: this is the one place where a client takes interceptors.
    unsafe {
        c::rd_kafka_interceptor_add_on_request_sent(client, NAME.as_ptr(), Some(on_request_sent), spent)
    }
}

/// Runs on a broker's thread, with no lock held. It must not call the client, and freeing a record does not: that
/// thread does the same to the records that a seek has voided.
unsafe extern "C" fn on_request_sent(
    _: *mut c::rd_kafka_t,
    _socket: c_int,
    _name: *const c_char,
    broker: i32,
    api_key: i16,
    _version: i16,
    _correlation_id: i32,
    _size: usize,
    spent: *mut c_void,
) -> Code {
    if api_key == FETCH_API {
        // SAFETY: `install` asks that it outlive the client's threads.
        unsafe { &*spent.cast::<Spent>() }.free(|lot| lot.broker == broker);
    }
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}
