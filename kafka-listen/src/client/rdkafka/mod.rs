//! The Kafka client, built on the rdkafka crate. No other module imports that crate.
//!
//! The crate's safe API configures and creates each client, and builds lists of partitions. The other calls go through
//! `rdkafka::bindings`, for three reasons. The crate's consumers and producers take no interceptors, poll in steps of
//! 100 ms, and hide leader epochs. Its calls that return a broker's error code read it into a Rust enum, which is
//! unsound (see `ffi`). And it lacks most of the admin calls that we make.
//!
//! Any call here may block, so none belongs on a tokio worker.

#![allow(unsafe_code)]

pub(crate) mod admin;
pub(crate) mod consumer;
mod ffi;
mod internals;
mod interop;
mod list;
mod log;
mod native;
pub(crate) mod producer;
mod queue;
mod security;
mod version;

use self::ffi::{array, events, millis, text};
use self::native::{Kind, Native};
use self::queue::{Event, Queue, QueueName};
