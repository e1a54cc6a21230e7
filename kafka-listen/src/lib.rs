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

pub use self::ack::{AckOutcome, AckProbe, Acknowledgment, CommitError};
pub use self::app::{AppHandle, KafkaApp, RunningApp};
pub use self::codec::{
    BigEndian, BoxError, Decode, DecodeContext, DecodeError, Encode, EncodeContext, EncodeError, Json, Part,
    StateType, Text, Tombstone, Typed,
};
pub use self::config::{BearerToken, ClientKind, KafkaConfig, NewTopic, OnFailure, Ordering, StartFrom};
pub use self::consumer::SeekTo;
pub use self::error::{ConfigError, Error, SendError, TransactionError, Uncommitted, Unfinished, Unsent};
#[doc(hidden)]
pub use self::handler::Needs;
pub use self::handler::{
    ArgumentKind, Attempt, Batch, BlockingHandler, Call, FailedAt, Failure, FailureKind, FromCall, Handler,
    HandlerInterceptor, HandlerOutput, Key, Next, Outbox, Permanent, Publish, Recoverer, ResultExt, State,
    Topic,
};
pub use self::health::{
    Health, ListenerHealth, ListenerState, PartitionHealth, Problem, ProblemKind, StuckRecord,
};
pub use self::listener::{Listener, ListenerBuilder, Publishing};
pub use self::producer::{
    KafkaTemplate, Queued, SendAllError, SendFuture, SendInterceptor, SendProbe, SendResult,
};
pub use self::record::{
    ConsumerRecord, Headers, ProducerRecord, RawHeaders, RawRecord, TimestampType, TopicName, TopicPartition,
};
pub use self::reply::{RequestError, Requester};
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
