//! A numeric property that is changed while a consumer runs. `timing` and the consumer's prefetch budget need that.
//!
//! rdkafka.h offers a running client's configuration only for reading. This relies on librdkafka reading
//! `fetch.max.bytes` and `fetch.wait.max.ms` afresh for each fetch, and `retry.backoff.ms` for each retry.
//! Tests, in that order: `memory::well_compressed` in `tests/chaos`,
//! `small_queues_do_not_make_a_backlog_look_like_idleness` in `tests/e2e`, and `consumer/tests.rs`.

use std::ffi::{CStr, CString};
use std::ptr;

use crate::client::rdkafka::ffi::{self as c, text};
use crate::client::rdkafka::native::Native;

pub(crate) struct LiveSetting {
    client: Native,
    name: &'static CStr,
    pub(crate) at_start: usize,
    in_force: usize,
}

impl LiveSetting {
    pub(crate) fn of(client: &Native, name: &'static CStr) -> Self {
        let mut digits = [0; 16];
        let mut size = digits.len();
        // SAFETY: the client is live, and the buffer has the size given and stays NUL-terminated.
        let value = unsafe {
            let settings = c::rd_kafka_conf(client.ptr());
            c::rd_kafka_conf_get(settings, name.as_ptr(), digits.as_mut_ptr(), &raw mut size);
            text(digits.as_ptr()).parse()
        };
        let at_start = value.expect("librdkafka has this property, and it is a number");
        Self { client: client.clone(), name, at_start, in_force: at_start }
    }

    pub(crate) fn set(&mut self, value: usize) {
        if std::mem::replace(&mut self.in_force, value) == value {
            return;
        }
        let value = CString::new(value.to_string()).expect("digits are not NUL");
        // SAFETY: the property is an aligned `int` that owns no memory, and a thread that still reads the old value
        // comes to no harm. librdkafka does not keep the strings.
        unsafe {
            let settings = c::rd_kafka_conf(self.client.ptr()).cast_mut();
            c::rd_kafka_conf_set(settings, self.name.as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
        }
    }
}
