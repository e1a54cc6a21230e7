//! Tells whoever awaits a send of its success from librdkafka's connection thread, while few sends are under way.
//!
//! The report still follows. Waiting for it would put one more thread's wake-up into each round trip, a fifth of its
//! time. With many sends under way that cost is shared, and the connection thread has better things to do.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Token, Written};
use crate::client::rdkafka::ffi as c;
use crate::client::rdkafka::interceptor::Interceptor;
use crate::client::rdkafka::text;

const MOST_SENDS: u64 = 32;

/// For a producer that gives each record a `T`.
pub(super) struct Shortcut<T> {
    is_open: AtomicBool,
    tokens: PhantomData<T>,
}

impl<T> Shortcut<T> {
    pub(super) fn new() -> Self {
        Self { is_open: AtomicBool::new(true), tokens: PhantomData }
    }

    /// Takes the number of sends that have no report yet.
    #[inline]
    pub(super) fn adapt_to(&self, sends: u64) {
        let is_open = sends < MOST_SENDS;
        // librdkafka's connection threads read it for each record, so it is not written for nothing.
        if self.is_open.load(Relaxed) != is_open {
            self.is_open.store(is_open, Relaxed);
        }
    }
}

impl<T: Token> Interceptor for Shortcut<T> {
    const WATCHES_RECORDS: bool = true;

    #[inline]
    fn record_stored(&self, record: &c::rd_kafka_message_t) {
        if self.is_open.load(Relaxed) {
            // SAFETY: the record is librdkafka's, and holds its topic and its token until it has been reported.
            let (token, topic, written) = unsafe {
                (&*record._private.cast::<T>(), text(c::rd_kafka_topic_name(record.rkt)), Written::of(record))
            };
            // It wakes a task, and a waker can be anyone's code.
            drop(catch_unwind(AssertUnwindSafe(|| token.confirm(&topic, written))));
        }
    }
}
