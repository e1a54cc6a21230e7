//! What librdkafka's transactional calls take and return.

use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use crate::client::producer::{ErrorClass, GroupMetadata, TxnCause, TxnError, TxnOffset};
use crate::client::rdkafka::ffi::{self as c, ErrorKind};
use crate::client::rdkafka::list::List;
use crate::client::rdkafka::native::Native;
use crate::client::rdkafka::{millis, text};

impl GroupMetadata {
    /// # Safety
    /// `metadata` is live, and ours to free.
    pub(in crate::client::rdkafka) unsafe fn adopt(
        metadata: *mut c::rd_kafka_consumer_group_metadata_t,
    ) -> Self {
        assert!(!metadata.is_null(), "a consumer with a group has its metadata");
        // SAFETY: the caller vouches for it, and its strings are copied before it is freed.
        unsafe {
            let instance_id = c::rd_kafka_consumer_group_metadata_group_instance_id(metadata);
            let copy = Self {
                group_id: text(c::rd_kafka_consumer_group_metadata_group_id(metadata)).into_owned(),
                generation: c::rd_kafka_consumer_group_metadata_generation_id(metadata),
                member_id: text(c::rd_kafka_consumer_group_metadata_member_id(metadata)).into_owned(),
                instance_id: (!instance_id.is_null()).then(|| text(instance_id).into_owned()),
            };
            c::rd_kafka_consumer_group_metadata_destroy(metadata);
            copy
        }
    }
}

pub(super) fn send_offset(client: &Native, offset: TxnOffset, timeout: Duration) -> Result<(), TxnError> {
    let (group, partition, position, metadata) = offset;
    let mut list = List::new();
    list.add(&partition.topic, partition.partition).set_position(position).set_metadata(metadata.as_bytes());
    let c_string = |id: String| CString::new(id).expect("the ids were read from C strings");
    let (group_id, member_id) = (c_string(group.group_id), c_string(group.member_id));
    let instance_id = group.instance_id.map(c_string);
    // SAFETY: the client is live, and each call copies its arguments.
    unsafe {
        let group = c::rd_kafka_consumer_group_metadata_new_with_genid(
            group_id.as_ptr(),
            group.generation,
            member_id.as_ptr(),
            instance_id.as_ref().map_or(ptr::null(), |id| id.as_ptr()),
        );
        let error = c::rd_kafka_send_offsets_to_transaction(client.ptr(), list.ptr(), group, millis(timeout));
        c::rd_kafka_consumer_group_metadata_destroy(group);
        check(error)
    }
}

/// Makes one of the transactional calls that take only the client and a timeout.
pub(super) fn call(
    client: &Native,
    call: unsafe extern "C" fn(c::RawClient, std::ffi::c_int) -> *mut c::rd_kafka_error_t,
    timeout: Duration,
) -> Result<(), TxnError> {
    // SAFETY: the client is live, and the error is ours.
    unsafe { check(call(client.ptr(), millis(timeout))) }
}

/// # Safety
/// `error` is null, or ours to free.
pub(super) unsafe fn check(error: *mut c::rd_kafka_error_t) -> Result<(), TxnError> {
    use ErrorKind::*;
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller vouches for it, and its text is copied before it is freed.
    unsafe {
        let class = match (c::rd_kafka_error_txn_requires_abort(error), c::rd_kafka_error_is_retriable(error))
        {
            (0, 0) => ErrorClass::Fatal,
            (0, _) => ErrorClass::Retriable,
            _ => ErrorClass::Abortable,
        };
        let code = c::rd_kafka_error_code(error);
        let cause = match code.kind() {
            TransactionalIdAuthorizationFailed
            | ClusterAuthorizationFailed
            | GroupAuthorizationFailed
            | InvalidTransactionTimeout
            | UnsupportedFeature
            | UnsupportedVersion => TxnCause::Refused,
            Fenced | ProducerFenced | InvalidProducerEpoch => TxnCause::Fenced,
            _ => TxnCause::Other,
        };
        let reason = code.message(text(c::rd_kafka_error_string(error)));
        c::rd_kafka_error_destroy(error);
        Err(TxnError { class, cause, reason })
    }
}
