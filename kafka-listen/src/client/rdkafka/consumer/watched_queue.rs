//! A queue that says when it has stopped being empty.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;

use super::message::Messages;
use crate::client::rdkafka::ffi as c;
use crate::client::rdkafka::queue::Queue;

pub(in crate::client::rdkafka) struct WatchedQueue {
    pub(in crate::client::rdkafka) queue: Queue,
    /// librdkafka holds a pointer to it.
    wakeup: Arc<QueueWakeup>,
}

struct QueueWakeup {
    is_set: AtomicBool,
    waker: Waker,
}

impl WatchedQueue {
    /// `waker` is called with the queue locked, so it must only signal. A queue has room for only one watcher.
    pub(in crate::client::rdkafka) fn new(queue: Queue, waker: Waker) -> Self {
        unsafe extern "C" fn set(_: *mut c::rd_kafka_t, wakeup: *mut c_void) {
            // SAFETY: `drop` removes this callback, under the queue's lock, before the wakeup is freed.
            let wakeup = unsafe { &*wakeup.cast::<QueueWakeup>() };
            wakeup.is_set.store(true, SeqCst);
            wakeup.waker.wake_by_ref();
        }
        let wakeup = Arc::new(QueueWakeup { is_set: AtomicBool::new(true), waker });
        // SAFETY: the queue is live, and `set` gets the pointer that it expects.
        unsafe { c::rd_kafka_queue_cb_event_enable(queue.ptr(), Some(set), Arc::as_ptr(&wakeup) as _) };
        Self { queue, wakeup }
    }

    /// Costs no lock.
    pub(super) fn may_have_messages(&self) -> bool {
        self.wakeup.is_set.load(SeqCst)
    }

    pub(super) fn len(&self) -> usize {
        if self.may_have_messages() { self.queue.len() } else { 0 }
    }

    /// Takes up to `most` messages without waiting.
    pub(super) fn take(&self, most: usize) -> Messages {
        self.wakeup.is_set.store(false, SeqCst);
        let messages = Messages::take(&self.queue, most);
        // librdkafka calls back only when the queue stops being empty, so the flag must stay set while messages are left.
        self.wakeup.is_set.fetch_or(messages.len() == most, SeqCst);
        messages
    }
}

impl Drop for WatchedQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is live.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut()) };
    }
}
