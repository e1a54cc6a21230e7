//! Annotated Kafka listeners and a `KafkaTemplate` for Rust services.
//!
//! ```no_run
//! use kafka_listen::prelude::*;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     dish: String,
//! }
//!
//! #[kafka_listener(topic = "orders", group = "kitchen")]
//! async fn on_order(Json(order): Json<Order>) {
//!     println!("cooking {}", order.dish);
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let app = KafkaApp::new(KafkaConfig::load()?).listeners(listeners![on_order]).start().await?;
//!     app.template().send("orders", Json(Order { dish: "soup".into() })).await?;
//!     Ok(app.run_until_signal().await?)
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Handle records | [`kafka_listener`], or [`Listener::builder`] at run time |
//! | Choose a handler's arguments | [`FromCall`], [`Batch`], [`Acknowledgment`] |
//! | Read and write your own formats | [`Decode`], [`Encode`] |
//! | Send | [`KafkaTemplate`] |
//! | Publish what a handler returns; ask and answer | [`Publish`], [`Requester`] |
//! | Start, watch and stop a service | [`KafkaApp`], [`AppHandle`] |
//! | Configure it | [`KafkaConfig`] |
//! | Test it | [`#[kafka_listen::test]`](macro@crate::test) |

// The macros name the crate, and its unit tests use them.
#[cfg(test)]
extern crate self as kafka_listen;

mod ack;
mod admin;
mod app;
#[cfg(feature = "cli")]
pub mod cli;
mod client;
mod codec;
mod config;
mod consumer;
mod dispatch;
mod error;
mod handler;
mod health;
mod listener;
mod policy;
mod producer;
mod record;
mod recovery;
mod reply;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

#[doc(hidden)]
#[path = "macro_support.rs"]
pub mod __private;

pub use async_trait::async_trait;
#[doc(no_inline)]
pub use bytes::Bytes;
#[cfg(feature = "testing")]
pub use kafka_listen_macros::test;
#[cfg(not(feature = "testing"))]
pub use kafka_listen_macros::test_without_the_kit as test;
pub use kafka_listen_macros::{kafka_listener, listener, listeners};

#[doc(no_inline)]
pub use rdkafka;

pub use self::ack::*;
pub use self::app::*;
pub use self::codec::*;
pub use self::config::*;
pub use self::consumer::*;
pub use self::error::*;
pub use self::handler::*;
pub use self::health::*;
pub use self::listener::*;
pub use self::producer::*;
pub use self::record::*;
pub use self::reply::*;
#[cfg(feature = "testing")]
#[doc(no_inline)]
pub use self::testing::TestKafka;

/// What most services need: `use kafka_listen::prelude::*`.
pub mod prelude {
    #[cfg(feature = "testing")]
    #[doc(no_inline)]
    pub use crate::testing::TestKafka;
    #[doc(no_inline)]
    pub use crate::{
        Acknowledgment, AppHandle, Attempt, Batch, BigEndian, Bytes, ConsumerRecord, Decode, DecodeContext,
        DecodeError, Encode, EncodeContext, EncodeError, FailedAt, Failure, Headers, Json, KafkaApp,
        KafkaConfig, KafkaTemplate, Key, Listener, NewTopic, OnFailure, Ordering, Permanent, ProducerRecord,
        Requester, ResultExt as _, RunningApp, SendError, SendFuture, SendResult, StartFrom, State, Text,
        Tombstone, Topic, TopicName, TopicPartition, Typed, kafka_listener, listener, listeners,
    };
}
