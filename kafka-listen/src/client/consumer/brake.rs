//! Holds librdkafka's fetching back while the poll thread is behind.
//!
//! librdkafka limits each partition's queue, but not their sum. The poll thread keeps that to the budget, which it can
//! do only as often as it comes round. On a busy machine a backlog of many partitions would flood in meanwhile.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code};

use super::FETCH_API;

const NAME: &CStr = c"kafka-listen brake";

/// Once this much has come since the poll thread's last round, the next response waits before it is parsed.
const MOST_UNSEEN_BYTES: usize = 2 << 20;

/// The poll thread may itself be waiting for an answer that this broker's thread has to read.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Brake {
    /// `None` once the client is closing.
    unseen_bytes: Mutex<Option<usize>>,
    released: Condvar,
    wake_poll_thread: Box<dyn Fn() + Send + Sync>,
}

impl Brake {
    pub(super) fn new(wake_poll_thread: impl Fn() + Send + Sync + 'static) -> Self {
        let wake_poll_thread = Box::new(wake_poll_thread);
        Self { unseen_bytes: Mutex::new(Some(0)), released: Condvar::new(), wake_poll_thread }
    }

    /// # Safety
    /// `conf` is live, and `self` stays where it is until the client that is made from `conf` has been destroyed.
    pub(super) unsafe fn install(&self, conf: *mut c::rd_kafka_conf_t) {
        let brake = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the caller vouches for both pointers.
        unsafe { c::rd_kafka_conf_interceptor_add_on_new(conf, NAME.as_ptr(), Some(on_new), brake) };
    }

    /// Notes that the poll thread has come round.
    pub(super) fn release(&self) {
        *self.unseen_bytes.lock() = Some(0);
        self.released.notify_all();
    }

    /// Lets every thread go for good, so that the client can be destroyed without delay.
    pub(super) fn end(&self) {
        *self.unseen_bytes.lock() = None;
        self.released.notify_all();
    }

    /// Waits for up to `patience` until a response of this size may be parsed. Says whether it had to give up.
    fn admit(&self, bytes: usize, patience: Duration) -> bool {
        let is_behind = |unseen: &mut Option<usize>| unseen.is_some_and(|unseen| unseen >= MOST_UNSEEN_BYTES);
        let mut unseen = self.unseen_bytes.lock();
        if is_behind(&mut unseen) {
            (self.wake_poll_thread)();
        }
        let gave_up = self.released.wait_while_for(&mut unseen, is_behind, patience).timed_out();
        *unseen = unseen.map(|unseen| unseen.saturating_add(bytes));
        gave_up
    }
}

unsafe extern "C" fn on_new(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    brake: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    // SAFETY: this is the one place where a client takes interceptors.
    unsafe {
        c::rd_kafka_interceptor_add_on_response_received(client, NAME.as_ptr(), Some(on_response), brake)
    }
}

/// For a response that has really come, it runs on the broker's thread with no lock held.
unsafe extern "C" fn on_response(
    _: *mut c::rd_kafka_t,
    _socket: c_int,
    _name: *const c_char,
    _broker: i32,
    api_key: i16,
    _version: i16,
    _correlation_id: i32,
    size: usize,
    _round_trip: i64,
    _error: Code,
    brake: *mut c_void,
) -> Code {
    if api_key == FETCH_API && size > 0 {
        // SAFETY: `install` asks that it outlive the client's threads.
        unsafe { &*brake.cast::<Brake>() }.admit(size, LONGEST_WAIT);
    }
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_response_waits_for_the_round_that_sees_those_before_it() {
        let (wake, woken) = mpsc::channel();
        let brake = Brake::new(move || wake.send(()).unwrap());
        assert!(!brake.admit(MOST_UNSEEN_BYTES, Duration::ZERO) && woken.try_recv().is_err());
        assert!(brake.admit(1, Duration::ZERO));
        woken.try_recv().unwrap();

        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| brake.admit(MOST_UNSEEN_BYTES, Duration::from_secs(60)));
            woken.recv().unwrap();
            brake.release();
            assert!(!waiter.join().unwrap());
        });

        brake.end();
        assert!(!brake.admit(MOST_UNSEEN_BYTES, Duration::ZERO) && !brake.admit(1, Duration::ZERO));
    }
}
