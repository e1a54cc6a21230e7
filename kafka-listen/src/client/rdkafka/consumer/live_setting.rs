//! A numeric property that librdkafka reads afresh each time it needs it, and so can change while the consumer runs.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int};
use std::ptr;

use rdkafka_sys::bindings as c;

use crate::client::rdkafka::{Native, text};

pub(super) struct LiveSetting {
    name: &'static CStr,
    pub(super) at_start: c_int,
    in_force: Cell<c_int>,
}

impl LiveSetting {
    pub(super) fn of(client: &Native, name: &'static CStr) -> Self {
        let mut digits = [0; 16];
        let mut size = digits.len();
        // SAFETY: the client is live, and the buffer has the size given and stays NUL-terminated.
        let value = unsafe {
            let settings = c::rd_kafka_conf(client.ptr());
            c::rd_kafka_conf_get(settings, name.as_ptr(), digits.as_mut_ptr(), &raw mut size);
            text(digits.as_ptr()).parse()
        };
        let at_start = value.expect("librdkafka has this property, and it is a number");
        Self { name, at_start, in_force: Cell::new(at_start) }
    }

    pub(super) fn change(&self, client: &Native, to: c_int) {
        if self.in_force.replace(to) == to {
            return;
        }
        let value = CString::new(to.to_string()).expect("digits are not NUL");
        // SAFETY: librdkafka offers a running client's settings only for reading, because most are used once or own
        // memory. This one is an aligned `int`, and the old value will do as well as the new. The strings are not kept.
        unsafe {
            let settings = c::rd_kafka_conf(client.ptr()).cast_mut();
            c::rd_kafka_conf_set(settings, self.name.as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
        }
    }
}
