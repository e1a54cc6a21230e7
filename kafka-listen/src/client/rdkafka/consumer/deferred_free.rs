//! Puts off freeing copied messages while librdkafka's connection thread unpacks a response.
//!
//! That thread allocates for each record. If the poll thread frees records meanwhile, the two fight over the
//! allocator's lock and three reference counts, which costs a quarter of a listener's speed. So the poll thread frees
//! them once the next fetch has been sent, while the connection thread waits for the broker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::message::Messages;
use crate::client::rdkafka::internals::interceptor::Interceptor;

/// Fewer are freed at once, because that costs less than waking the poll thread for them.
const LEAST_RECORDS: usize = 64;

/// No fetch follows a response if the queues are full or paused, so messages wait no longer than this.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

pub(super) struct DeferredFree<T = Messages> {
    activity: Arc<FetchActivity>,
    /// Oldest first.
    waiting: VecDeque<Waiting<T>>,
    bytes: usize,
    /// The memory that the messages which wait may take.
    most_bytes: usize,
}

struct Waiting<T> {
    _messages: T,
    bytes: usize,
    deadline: Instant,
}

/// With several brokers, it follows whichever connection did something last. A wrong guess costs only time.
struct FetchActivity {
    is_unpacking: AtomicBool,
    wants_wake_up: AtomicBool,
    waker: Waker,
}

impl<T> DeferredFree<T> {
    pub(super) fn new(waker: Waker) -> Self {
        let activity = FetchActivity { is_unpacking: false.into(), wants_wake_up: false.into(), waker };
        Self { activity: Arc::new(activity), waiting: VecDeque::new(), bytes: 0, most_bytes: 0 }
    }

    pub(super) fn interceptor(&self) -> Arc<dyn Interceptor> {
        self.activity.clone()
    }

    pub(super) fn add(&mut self, messages: T, records: usize, bytes: usize, most_bytes: usize) {
        self.most_bytes = most_bytes;
        if records >= LEAST_RECORDS {
            let now = Instant::now();
            self.waiting.push_back(Waiting { _messages: messages, bytes, deadline: now + LONGEST_WAIT });
            self.bytes += bytes;
            self.free_due(now);
        }
    }

    /// Frees what is due, and returns when to call again. The waker asks for an earlier call.
    pub(super) fn prepare_to_wait(&mut self, now: Instant) -> Option<Instant> {
        self.activity.wants_wake_up.store(true, SeqCst);
        self.free_due(now);
        self.activity.wants_wake_up.fetch_and(!self.waiting.is_empty(), SeqCst);
        self.waiting.front().map(|oldest| oldest.deadline)
    }

    fn free_due(&mut self, now: Instant) {
        while let Some(oldest) = self.waiting.front()
            && (!self.activity.is_unpacking.load(SeqCst)
                || self.bytes > self.most_bytes
                || now >= oldest.deadline)
        {
            self.bytes -= oldest.bytes;
            self.waiting.pop_front();
        }
    }
}

impl Interceptor for FetchActivity {
    fn fetch_received(&self, _bytes: usize, _broker: i32) {
        self.is_unpacking.store(true, SeqCst);
    }

    fn fetch_sent(&self) {
        self.is_unpacking.store(false, SeqCst);
        if self.wants_wake_up.swap(false, SeqCst) {
            self.waker.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    /// One whose client has just got a response.
    fn unpacking() -> (DeferredFree<()>, Arc<Woken>) {
        let woken = Arc::new(Woken::default());
        let deferred = DeferredFree::new(woken.clone().into());
        deferred.interceptor().fetch_received(1, 0);
        (deferred, woken)
    }

    #[test]
    fn messages_wait_until_the_next_fetch_is_sent_which_wakes_the_poll_thread() {
        let ((mut deferred, woken), start) = (unpacking(), Instant::now());
        deferred.add((), LEAST_RECORDS, 10, 100);
        assert!(deferred.prepare_to_wait(start).is_some());
        deferred.interceptor().fetch_sent();
        assert!(woken.0.swap(false, SeqCst));
        assert_eq!(deferred.prepare_to_wait(start), None);

        deferred.interceptor().fetch_sent();
        assert!(!woken.0.load(SeqCst), "nothing waits");
    }

    #[test]
    fn without_another_fetch_they_are_freed_at_the_deadline() {
        let ((mut deferred, _), start) = (unpacking(), Instant::now());
        deferred.add((), LEAST_RECORDS, 10, 100);
        let deadline = deferred.prepare_to_wait(start).unwrap();
        assert_eq!(deferred.prepare_to_wait(deadline), None);
    }

    #[test]
    fn neither_a_few_records_nor_more_than_the_limit_wait() {
        let (mut deferred, _) = unpacking();
        deferred.add((), LEAST_RECORDS - 1, 10, 100);
        assert_eq!(deferred.bytes, 0);
        deferred.add((), LEAST_RECORDS, 60, 100);
        deferred.add((), LEAST_RECORDS, 50, 100);
        assert_eq!(deferred.bytes, 50);
    }
}
