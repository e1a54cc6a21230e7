//! The calls of a transactional producer. Each blocks, and one that has run out of time is resumed by calling it again.

use std::ptr::NonNull;
use std::time::Duration;

use crate::client::rdkafka::consumer::Commit;
use crate::client::rdkafka::consumer::list::List;
use crate::client::rdkafka::ffi::{self as c, ErrorKind};
use crate::client::rdkafka::{Native, millis, text};

/// A member's standing in its group. With it the broker refuses the offsets of a member that has been replaced.
pub(crate) struct GroupMetadata(NonNull<c::rd_kafka_consumer_group_metadata_t>);

// SAFETY: it is plain data, which refers to no client and is only read.
unsafe impl Send for GroupMetadata {}
// SAFETY: as above.
unsafe impl Sync for GroupMetadata {}

impl GroupMetadata {
    /// # Safety
    /// `metadata` is ours to free.
    pub(in crate::client::rdkafka) unsafe fn adopt(
        metadata: *mut c::rd_kafka_consumer_group_metadata_t,
    ) -> Self {
        Self(NonNull::new(metadata).expect("a consumer with a group has its metadata"))
    }

    /// Under the `consumer` protocol, this is the member's epoch.
    pub(in crate::client::rdkafka) fn generation(&self) -> i32 {
        // SAFETY: the metadata is live.
        unsafe { c::rd_kafka_consumer_group_metadata_generation_id(self.0.as_ptr()) }
    }
}

impl Drop for GroupMetadata {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_consumer_group_metadata_destroy(self.0.as_ptr()) };
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TxnError {
    pub(crate) class: ErrorClass,
    pub(crate) verdict: Verdict,
    pub(crate) reason: String,
}

/// What the producer needs next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    CallAgain,
    Abort,
    Discard,
}

/// What the error says about the transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// No producer of ours will do better.
    Refused,
    /// The broker has aborted it. No other producer has our id, so it ran out of time.
    Fenced,
    Open,
}

pub(crate) struct Transactions<'a>(pub(in crate::client::rdkafka) &'a Native);

impl Transactions<'_> {
    pub(crate) fn init(&self, timeout: Duration) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_init_transactions(self.0.ptr(), millis(timeout))) }
    }

    pub(crate) fn begin(&self) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_begin_transaction(self.0.ptr())) }
    }

    pub(crate) fn send_offset(
        &self,
        group: &GroupMetadata,
        Commit { partition, position, metadata }: Commit<'_>,
        timeout: Duration,
    ) -> Result<(), TxnError> {
        let mut list = List::new();
        list.add(&partition.topic, partition.partition).set_position(position).set_metadata(metadata);
        // SAFETY: the client is live, and the call copies the list and the metadata.
        unsafe {
            check(c::rd_kafka_send_offsets_to_transaction(
                self.0.ptr(),
                list.ptr(),
                group.0.as_ptr(),
                millis(timeout),
            ))
        }
    }

    /// Waits for the reports of all sends first, so another thread must be taking them.
    pub(crate) fn commit(&self, timeout: Duration) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_commit_transaction(self.0.ptr(), millis(timeout))) }
    }

    pub(crate) fn abort(&self, timeout: Duration) -> Result<(), TxnError> {
        // SAFETY: the client is live.
        unsafe { check(c::rd_kafka_abort_transaction(self.0.ptr(), millis(timeout))) }
    }
}

/// # Safety
/// `error` is null, or ours to free.
unsafe fn check(error: *mut c::rd_kafka_error_t) -> Result<(), TxnError> {
    use ErrorKind::*;
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller vouches for it, and its text is copied before it is freed.
    unsafe {
        let class = match (c::rd_kafka_error_txn_requires_abort(error), c::rd_kafka_error_is_retriable(error))
        {
            (0, 0) => ErrorClass::Discard,
            (0, _) => ErrorClass::CallAgain,
            _ => ErrorClass::Abort,
        };
        let code = c::rd_kafka_error_code(error);
        let verdict = match code.kind() {
            TransactionalIdAuthorizationFailed
            | ClusterAuthorizationFailed
            | GroupAuthorizationFailed
            | InvalidTransactionTimeout
            | UnsupportedFeature
            | UnsupportedVersion => Verdict::Refused,
            Fenced | ProducerFenced | InvalidProducerEpoch => Verdict::Fenced,
            _ => Verdict::Open,
        };
        let reason = code.message(text(c::rd_kafka_error_string(error)));
        c::rd_kafka_error_destroy(error);
        Err(TxnError { class, verdict, reason })
    }
}
