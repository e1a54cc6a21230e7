//! Safe wrappers around librdkafka. Nothing else imports rdkafka-sys, or has unsafe code.
//!
//! They call the C functions directly: the rdkafka crate's clients poll in steps of 100 ms, look the topic up for each
//! record, and hide leader epochs and commit results. Any call here may block, so none belongs on a tokio worker.

#![allow(unsafe_code)]

pub(crate) mod admin;
pub(crate) mod cache;
pub(crate) mod consumer;
pub(super) mod driver;
mod ffi;
mod interceptor;
mod log;
mod log_position;
mod native;
mod pacing;
pub(crate) mod producer;
mod queue;
mod security;
mod version;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::time::Duration;

use self::log::log;
use self::native::{Kind, Native};
use self::queue::{Event, Queue};
pub(crate) use super::producer::GroupMetadata;

/// librdkafka's `RD_KAFKA_EVENT_*` values.
mod events {
    pub(super) use super::ffi::{
        RD_KAFKA_EVENT_DR as DELIVERY, RD_KAFKA_EVENT_ERROR as ERROR, RD_KAFKA_EVENT_LOG as LOG,
    };
}

/// A timeout as librdkafka takes it, rounded up so that a wait does not end just short of its deadline.
fn millis(timeout: Duration) -> c_int {
    timeout.as_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX)
}

/// Reads a C string. Null reads as empty.
///
/// # Safety
/// `text` is null, or ends in a NUL and stays valid for `'a`.
unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller vouches for it.
    if text.is_null() { Cow::Borrowed("") } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// Reads a C array. Null reads as empty.
///
/// # Safety
/// `first` is null, or points to `count` items that stay valid for `'a`.
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
