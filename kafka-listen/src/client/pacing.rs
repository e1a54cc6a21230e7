//! Backs off a client that cannot reach any broker.
//!
//! Each time all brokers are down, librdkafka forgets them and starts afresh from the bootstrap addresses, with new
//! threads and no memory of its back-off: some 80 connections a second. Turning that off would strand a client whose
//! brokers come back at other addresses, so those threads are made to wait before they start.

use std::ffi::{CStr, c_char, c_void};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::bindings::{self as c, rd_kafka_resp_err_t as Code};

use super::text;

const NAME: &CStr = c"kafka-listen pacing";

/// Fresh starts are not delayed for this long, so that a client's first connection never is.
const GRACE: Duration = Duration::from_millis(100);

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// This long without a fresh start means that the last one worked, or was slow by itself.
const CALM: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Pacing {
    /// The first and the latest fresh start of this outage.
    outage: Mutex<Option<(Instant, Instant)>>,
    ended: Mutex<bool>,
    has_ended: Condvar,
}

impl Pacing {
    /// # Safety
    /// `conf` is live, and `self` stays where it is until the client that is made from `conf` has been destroyed.
    pub(super) unsafe fn install(&self, conf: *mut c::rd_kafka_conf_t) {
        let pacing = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the caller vouches for both pointers.
        unsafe { c::rd_kafka_conf_interceptor_add_on_new(conf, NAME.as_ptr(), Some(on_new), pacing) };
    }

    /// Lets every thread go, so that the client can be destroyed without delay.
    pub(super) fn end(&self) {
        *self.ended.lock() = true;
        self.has_ended.notify_all();
    }

    /// Notes a fresh start, and returns how long it has to wait: half of what the outage has lasted.
    fn wait_at(&self, now: Instant) -> Duration {
        let mut outage = self.outage.lock();
        let began =
            outage.filter(|(_, latest)| now.duration_since(*latest) < CALM).map_or(now, |(began, _)| began);
        *outage = Some((began, now));
        LONGEST_WAIT.min(now.duration_since(began).saturating_sub(GRACE) / 2)
    }
}

unsafe extern "C" fn on_new(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    pacing: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    // SAFETY: this is the one place where a client takes interceptors.
    unsafe {
        c::rd_kafka_interceptor_add_on_thread_start(client, NAME.as_ptr(), Some(on_thread_start), pacing)
    }
}

/// Runs on the new thread, before it has taken any lock.
unsafe extern "C" fn on_thread_start(
    _: *mut c::rd_kafka_t,
    _: c::rd_kafka_thread_type_t,
    name: *const c_char,
    pacing: *mut c_void,
) -> Code {
    // SAFETY: the name outlives the call, and `install` asks that the pacing outlive the client's threads.
    let (name, pacing) = unsafe { (text(name), &*pacing.cast::<Pacing>()) };
    if name.ends_with("/bootstrap") {
        let wait = pacing.wait_at(Instant::now());
        if !wait.is_zero() {
            pacing.has_ended.wait_while_for(&mut pacing.ended.lock(), |ended| !*ended, wait);
        }
    }
    Code::RD_KAFKA_RESP_ERR_NO_ERROR
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_through_an_outage_and_is_forgotten_after_it() {
        let (pacing, start) = (Pacing::default(), Instant::now());
        let waits = [0, 50, 500, 2_000, 4_000, 6_000, 60_000]
            .map(|at| pacing.wait_at(start + Duration::from_millis(at)).as_millis());
        assert_eq!(waits, [0, 0, 200, 950, 1_000, 1_000, 0]);
    }
}
