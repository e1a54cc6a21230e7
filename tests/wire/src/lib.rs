//! What tests need to talk to any Kafka broker.
//!
//! It shares no code with broker-sim or kafka-listen, so a mistake in either cannot hide behind the
//! same mistake here.

mod batch;
mod client;
mod codec;
mod connection;
mod link;
mod process;
mod record;
pub mod tools;
pub mod wait;

pub use batch::Batch;
pub use client::{Client, Committed, Transactional};
pub use codec::Codec;
pub use connection::Connection;
pub use link::Link;
pub use process::Process;
pub use record::Record;

use kafka_protocol::protocol::StrBytes;

/// Makes any of the protocol's string types: `StrBytes`, `TopicName`, `GroupId` and the like.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}
