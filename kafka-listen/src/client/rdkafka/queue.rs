//! librdkafka's queues, and the events that come out of them.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::time::Duration;

use super::ffi::{self as c, ErrorCode, ErrorKind};
use super::{Native, events, millis, text};

/// Drop it before its client.
pub(super) struct Queue(NonNull<c::rd_kafka_queue_t>);

// SAFETY: a queue has its own lock.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    /// The queue for errors, log lines and delivery reports.
    pub(super) fn main(client: &Native) -> Self {
        // SAFETY: the client is live.
        unsafe { Self::adopt(c::rd_kafka_queue_get_main(client.ptr())) }
    }

    /// An empty queue, for the answer to one request.
    pub(super) fn new(client: &Native) -> Self {
        // SAFETY: the client is live.
        unsafe { Self::adopt(c::rd_kafka_queue_new(client.ptr())) }
    }

    /// # Safety
    /// `queue` is a reference to a live queue, which this takes over.
    pub(super) unsafe fn adopt(queue: *mut c::rd_kafka_queue_t) -> Self {
        Self(NonNull::new(queue).expect("librdkafka has this queue"))
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_queue_t {
        self.0.as_ptr()
    }

    pub(super) fn poll(&self, timeout: Duration) -> Option<Event> {
        // SAFETY: the queue is live, and the event is ours to free.
        NonNull::new(unsafe { c::rd_kafka_queue_poll(self.ptr(), millis(timeout)) }).map(Event)
    }

    /// Ends the wait in `poll`, or else the next one.
    pub(super) fn wake(&self) {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_yield(self.ptr()) };
    }

    /// Empties the queue, and returns the errors in it that say more than that all brokers are down.
    pub(super) fn errors(&self) -> impl Iterator<Item = (ErrorCode, String)> {
        let errors =
            std::iter::from_fn(|| self.poll(Duration::ZERO)).filter(|event| event.kind() == events::ERROR);
        errors.filter_map(|event| event.error()).filter(|(code, _)| code.kind() != ErrorKind::AllBrokersDown)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this gives up our one reference.
        unsafe { c::rd_kafka_queue_destroy(self.ptr()) };
    }
}

/// Drop it before its client.
pub(super) struct Event(NonNull<c::rd_kafka_event_t>);

// SAFETY: an event belongs to no thread.
unsafe impl Send for Event {}

impl Event {
    pub(super) fn ptr(&self) -> *mut c::rd_kafka_event_t {
        self.0.as_ptr()
    }

    pub(super) fn kind(&self) -> c_int {
        // SAFETY: the event is live.
        unsafe { c::rd_kafka_event_type(self.ptr()) }
    }

    pub(super) fn error(&self) -> Option<(ErrorCode, String)> {
        // SAFETY: the event is live, and its string is copied.
        unsafe {
            let code = c::rd_kafka_event_error(self.ptr());
            code.is_error().then(|| (code, code.message(text(c::rd_kafka_event_error_string(self.ptr())))))
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_event_destroy(self.ptr()) };
    }
}
