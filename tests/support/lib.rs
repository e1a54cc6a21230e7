//! What the end-to-end tests share: a cluster to run on, and what the product logged.

pub mod backlog;
mod kafka;
pub mod listening;
pub mod logs;
#[cfg(doctest)]
mod manual;
pub mod member;
pub mod shell;

pub use kafka::{Kafka, unique};
pub use wire::{Process, Record, tools, wait};
